"""Daemon side of `report_client`, which builds the reports that the caller would build in its own process."""

import contextlib
import functools
import json
import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import attrs
import msgspec

from agentobs import adapters, pricing, reports
from agentobs._util.files import get_file_version
from agentobs.adapters import plugins
from agentobs.hooks import DAEMON_REPORTS
from agentobs.hooks.daemon import report_client
from agentobs.ingest.history import import_pending_files
from agentobs.ingest.pending_files import PendingFiles
from agentobs.ingest.refresh import refresh_ledger
from agentobs.reports.cache import ReportCache
from agentobs.reports.documents import build_report
from agentobs.store.ledger import open_ledger

_TIME_INDEPENDENT_REPORTS = ("usage", "projects", "tools")  # the others also depend on the current time
_DECLINED_REPLY = b"null"
_MAX_CACHE_ENTRIES = 8
_MAX_IMPORT_BYTES = 16 * 2**20  # a larger import would delay hooks and grow the daemon's memory

_prefetches_by_caller: dict[str, tuple[PendingFiles, list[str]]] = {}  # only the latest prefetch
_report_lock = threading.Lock()  # one report at a time, which bounds memory


class _CallerEnvironment(msgspec.Struct):
    id: str
    working_directory: str = msgspec.field(name="folder")
    variables: dict[str, str]
    import_paths: tuple[str, ...] = msgspec.field(name="packages")


class _ReportRequest(msgspec.Struct):
    name: str
    filter_arguments: dict[str, Any] = msgspec.field(name="where")
    options: dict[str, Any]
    sync: bool
    as_json: bool
    caller: _CallerEnvironment


def prefetch_pending_files(body: bytes, acknowledge: Callable[[], None]) -> None:
    """Scan for changed files while the caller in `body` starts. Its report request decides whether to import them."""
    if not _report_lock.acquire(blocking=False):
        return acknowledge()
    try:
        acknowledge()
        _prefetches_by_caller.clear()
        with _capture_warnings() as warnings, contextlib.suppress(Exception):
            if _has_same_environment(caller := msgspec.json.decode(body, type=_CallerEnvironment)):
                _prefetches_by_caller[caller.id] = _find_pending_files(caller), warnings
    finally:
        _report_lock.release()


def handle_report_request(body: bytes) -> bytes:
    """Return a JSON line of warnings followed by the report that `body` requests.

    After any error the report is `null`, so the caller builds it in its own process and raises the same error.
    """
    report = _DECLINED_REPLY
    with _report_lock, _capture_warnings() as warnings, contextlib.suppress(Exception):
        request = msgspec.json.decode(body, type=_ReportRequest)
        pending_files, prefetch_warnings = _prefetches_by_caller.pop(request.caller.id, (None, []))
        if request.name in DAEMON_REPORTS and _has_same_environment(request.caller):
            warnings += prefetch_warnings if request.sync else ()
            report = _build_report_reply(
                request, (pending_files or _find_pending_files(request.caller)) if request.sync else None
            )
    return json.dumps(warnings).encode() + b"\n" + report


def _has_same_environment(caller: _CallerEnvironment) -> bool:
    """Return whether `caller` has the daemon's variables and no plugin adapters, which may depend on process state."""
    has_plugins = _has_plugins(caller.import_paths, *map(get_file_version, caller.import_paths))
    return caller.variables == report_client.get_adapter_variables() and not has_plugins


@functools.lru_cache(maxsize=4)
def _has_plugins(directories: tuple[str, ...], *versions: object) -> bool:
    return any(map(plugins.has_adapter_entry_points, directories))


def _build_report_reply(request: _ReportRequest, pending_files: PendingFiles | None) -> bytes:
    time.tzset()  # the system time zone may have changed
    report_filter = reports.Filter(**request.filter_arguments)
    if pending_files:
        if pending_files.count_unread_bytes() > _MAX_IMPORT_BYTES:
            return _DECLINED_REPLY
        for problem in import_pending_files(pending_files).problems:
            logging.getLogger("agentobs").warning("%s", problem)
    ledger = refresh_ledger(sync=False)
    serialize_report = functools.partial(_serialize_report, request, report_filter)
    if request.name in _TIME_INDEPENDENT_REPORTS:
        key = request.name, report_filter, report_filter.window(), request.as_json, *request.options.items()
        reply = _report_cache.get_result(key, serialize_report)
    else:
        reply = serialize_report()
    ledger.release_page_cache()
    return reply


def _serialize_report(request: _ReportRequest, report_filter: reports.Filter) -> bytes:
    report = build_report(request.name, report_filter, request.options, request.as_json)
    return json.dumps(report if request.as_json else _encode_tagged_value(report), default=float).encode()


def _find_pending_files(caller: _CallerEnvironment) -> PendingFiles:
    known_adapters = adapters.known()
    for adapter in known_adapters:
        adapter.set_working_directory(Path(caller.working_directory))
    return PendingFiles.from_paths([(adapter, adapter.sources()) for adapter in known_adapters], None)


def _get_inputs_version() -> Hashable:
    """Return the version of a time-independent report's inputs, or `None` if the ledger has no version."""
    if not (ledger_version := open_ledger().get_version()):
        return None
    plans = tuple(adapters.subscriptions(adapters.BUILTIN).items())
    return ledger_version, pricing.table(), plans, get_file_version("/etc/localtime")


_report_cache = ReportCache(_get_inputs_version, _MAX_CACHE_ENTRIES)


def _encode_tagged_value(value: Any) -> object:
    """Convert `value` to JSON data in which every object has a single key that names its type."""
    value_type = type(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Decimal | date):
        return {value_type.__name__: str(value)}
    if isinstance(value, dict):
        return {"dict": _encode_tagged_value(value.items())}
    if field_names := _list_attribute_names(value_type):  # type: ignore[arg-type]
        return {"fields": [(name, _encode_tagged_value(getattr(value, name))) for name in field_names]}
    return list(map(_encode_tagged_value, value))


@functools.cache
def _list_attribute_names(value_type: type) -> tuple[str, ...]:
    field_names = attrs.fields_dict(value_type) if attrs.has(value_type) else getattr(value_type, "_fields", ())
    return (*field_names, *(name for name in dir(value_type) if isinstance(getattr(value_type, name, None), property)))


@contextlib.contextmanager
def _capture_warnings() -> Iterator[list[str]]:
    """Collect the messages that the current thread logs, instead of emitting them."""
    messages: list[str] = []
    thread_id, logger = threading.get_ident(), logging.getLogger("agentobs")

    def capture_record(record: logging.LogRecord) -> bool:
        if record.thread == thread_id:
            messages.append(record.getMessage())
        return record.thread != thread_id

    logger.addFilter(capture_record)
    try:
        yield messages
    finally:
        logger.removeFilter(capture_record)
