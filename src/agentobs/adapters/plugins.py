"""Loading of third-party adapters from the entry point group `agentobs.adapters`."""

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
lazy from importlib.metadata import EntryPoint, entry_points

from agentobs._util.formatting import format_error
from agentobs.adapters.base import Adapter, Cursor, Plan, override_roots
from agentobs.errors import ConfigError
from agentobs.events import BadRecord, Event
from agentobs.redaction import summarise
lazy from agentobs.adapters import Registry

ENTRY_POINT_GROUP = "agentobs.adapters"


class PluginAdapter(Adapter):
    """Wrapper of a third-party `adapter` that logs its file discovery errors, so other agents are unaffected."""

    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.id, self.label, self.verified, self.caveat = adapter.id, adapter.label, adapter.verified, adapter.caveat
        self.needs_detail_for_scoring, self.revision = adapter.needs_detail_for_scoring, adapter.revision

    def roots(self) -> list[Path]:
        return self._list_safely(lambda: map(Path, self.adapter.roots()))

    def accepts(self, path: str) -> bool:
        return self.adapter.accepts(path)

    def sources(self) -> Iterator[str]:
        return iter(self._list_safely(lambda: map(str, self.adapter.sources())))

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        return iter(self._list_safely(lambda: map(str, self.adapter.session_sources(session, transcript))))

    def session_events(self, session: str) -> Iterator[Event | BadRecord]:
        return self.adapter.session_events(session)

    def stamp(self, path: str) -> tuple[int, int]:
        try:
            modified_ns, size_bytes = self.adapter.stamp(path)
        except OSError:
            raise
        except Exception as error:
            raise OSError(0, _redact_error(error)) from error
        return modified_ns, size_bytes

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        return self.adapter.read(path, cursor, detail=detail, limit=limit)

    def expects_usage(self, path: str, cursor: Cursor) -> bool:
        return self.adapter.expects_usage(path, cursor)

    def plan(self) -> Plan | None:
        return next(iter(self._list_safely(lambda: [self.adapter.plan()])), None)

    def add_roots(self, directories: Iterable[Path]) -> None:
        extra_roots = list(directories)
        try:
            self.adapter.add_roots(extra_roots)
        except Exception as error:
            self._log_failure(error)
            override_roots(self.adapter, extra_roots)

    def set_working_directory(self, directory: Path) -> None:
        self.adapter.set_working_directory(directory)

    def _list_safely[T](self, get_items: Callable[[], Iterable[T]]) -> list[T]:
        try:
            return list(get_items())
        except Exception as error:
            self._log_failure(error)
            return []

    def _log_failure(self, error: Exception) -> None:
        logging.getLogger("agentobs").warning("The adapter %r failed (%s).", self.id, _redact_error(error))


def register_plugins(registry: Registry) -> None:
    for entry_point in _find_entry_points(tuple(sys.path)):
        try:
            plugin = _load_plugin(entry_point)
            if (existing_adapter := registry.find(plugin.id)) and not registry.is_replaceable(existing_adapter):
                raise ValueError(f"the id {plugin.id!r} is taken")
        except (Exception, SystemExit) as error:
            package_name = entry_point.dist.name if entry_point.dist else entry_point.module
            error_message = f"the adapter {entry_point.name!r} cannot be loaded ({_redact_error(error)})"
            registry.problems.append(ConfigError(error_message, fix=f"Update or uninstall the package {package_name}."))
        else:
            registry.add(plugin, "plugin")


def _load_plugin(entry_point: EntryPoint) -> PluginAdapter:
    loaded_object = entry_point.load()
    adapter = loaded_object if isinstance(loaded_object, Adapter) else loaded_object()
    if not isinstance(adapter, Adapter):
        raise TypeError(f"{entry_point.value} is not an agentobs.adapters.Adapter")
    if not adapter.id.strip() or ":" in adapter.id:
        raise ValueError(f"id must be non-empty and contain no colon, got {adapter.id!r}")
    return PluginAdapter(adapter)


@functools.lru_cache(maxsize=1)
def _find_entry_points(search_paths: tuple[str, ...]) -> list[EntryPoint]:
    # Querying importlib.metadata takes longer than most reports, so check the files first.
    if not any(map(has_adapter_entry_points, search_paths)):
        return []
    try:
        return sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry_point: entry_point.name)
    except (TypeError, ValueError) as error:  # any installed package may have a malformed entry_points.txt
        logging.getLogger("agentobs").warning("Third-party adapters cannot be listed (%s).", _redact_error(error))
        return []


def has_adapter_entry_points(directory: str) -> bool:
    try:
        names = os.listdir(directory or ".")
    except OSError:
        return os.path.isfile(directory)  # a zip archive
    for name in (name for name in names if name.endswith((".dist-info", ".egg-info"))):
        with contextlib.suppress(OSError), open(os.path.join(directory, name, "entry_points.txt"), "rb") as file:
            if ENTRY_POINT_GROUP.encode() in file.read():
                return True
    return False


def _redact_error(error: BaseException) -> str:
    return summarise(format_error(error), 200)
