"""Observers, which receive a redacted record of a guard's runs, tool calls, model calls and decisions."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from decimal import Decimal
from typing import Any, Literal, Protocol

import attrs

from agentobs import costs, pricing
from agentobs._util import clock
from agentobs.errors import ConfigError
from agentobs.events import Quality, Status
from agentobs.guard.enforcer import Enforcer, global_observers
from agentobs.store.rows import Batch, DecisionRow, RequestRow, SessionRow, Spend
from agentobs.usage import Usage

type RunStatus = Literal["completed", "failed", "canceled"]


@attrs.frozen(kw_only=True)
class Record:
    """The base class of observed records.

    `agent` is the guard's name, `session_id` and `labels` are those of the run, and `timestamp_ms` is the start of
    the call in milliseconds since the Unix epoch.
    """

    agent: str
    session_id: str
    labels: Mapping[str, str]
    timestamp_ms: int


@attrs.frozen(kw_only=True)
class ToolCallRecord(Record):
    """A tool call that ended or was refused, with `input` and `output` redacted and truncated to 500 characters."""

    call_id: str
    tool: str | None
    input: str | None
    status: Status
    output: str | None
    end_timestamp_ms: int | None


@attrs.frozen(kw_only=True)
class ModelCallRecord(Record):
    """A model call that was charged, where `usd` is `None` unless all of `usage` has a price."""

    model: str
    provider: str
    usage: Usage
    quality: Quality
    usd: Decimal | None


@attrs.frozen(kw_only=True)
class DecisionRecord(Record):
    """An entry in the audit trail, where `call_id` and `tool` are `None` for a refused model call.

    `approval_id` identifies the request if the call was queued or answered, and `decided_by` names its approver.
    """

    call_id: str | None
    tool: str | None
    action: str
    rule: str | None
    reason: str
    approval_id: str | None = None
    decided_by: str | None = None


@attrs.frozen(kw_only=True)
class RunStartRecord(Record):
    """The start of a run, or its continuation through `Guard.resume` if `is_resumed`."""

    is_resumed: bool


@attrs.frozen(kw_only=True)
class RunEndRecord(Record):
    """The end of a run, where `error_type` is the class name of the exception that ended it abnormally."""

    status: RunStatus
    error_type: str | None
    end_timestamp_ms: int


type Observer = Callable[[Record], object]
"""A callback that receives each `Record`."""


class RunTrace(Protocol):
    """An observer's handle on one open run, such as a tracing span."""

    def activate(self) -> AbstractContextManager[object]:
        """Return a context manager that is entered wherever the run becomes the current one."""

    def end(self, record: RunEndRecord) -> None:
        """Close the handle, after the run has ended as `record` describes."""


_run_tracers: dict[str, Callable[[RunStartRecord], RunTrace]] = {}


def add_observer(
    name: str, observer: Observer, *, trace_run: Callable[[RunStartRecord], RunTrace] | None = None
) -> None:
    """Pass the records of every guard in this process to `observer`, replacing any observer with the same `name`.

    `observer` is called synchronously, possibly in a worker thread, with the context variables of the recorded call.
    An exception from it is logged as a warning and does not affect the call. `trace_run` is called when a run starts.
    """
    remove_observer(name)
    global_observers[name] = observer
    if trace_run:
        _run_tracers[name] = trace_run


def remove_observer(name: str) -> None:
    """Remove the observer that was added as `name`, if there is one."""
    global_observers.pop(name, None)
    _run_tracers.pop(name, None)


def publish_batch(enforcer: Enforcer, batch: Batch) -> None:
    """Pass the finished tool calls and the model calls in `batch` to the observers of `enforcer`."""
    if not batch.sessions:
        return
    session_fields = _get_session_fields(enforcer, session := batch.sessions[-1])
    for call in batch.calls:
        if call.status != "pending":
            record = ToolCallRecord(
                **session_fields,
                timestamp_ms=call.at,
                call_id=call.key,
                tool=call.name,
                input=call.input,
                status=call.status,
                output=call.output,
                end_timestamp_ms=call.ended_at,
            )
            _publish_record(enforcer, record)
    for request in batch.requests:
        if request.requests:
            _publish_record(enforcer, _build_model_call_record(request, session, session_fields))


def publish_decision(enforcer: Enforcer, session: SessionRow, row: DecisionRow, approval_id: str | None) -> None:
    """Pass the audit `row` of `session`, with its `approval_id`, to the observers of `enforcer`."""
    record = DecisionRecord(
        **_get_session_fields(enforcer, session),
        timestamp_ms=row.at,
        call_id=row.call,
        tool=row.tool,
        action=row.action,
        rule=row.rule,
        reason=row.reason,
        approval_id=approval_id,
        decided_by=row.decided_by,
    )
    _publish_record(enforcer, record)


def publish_run_start(enforcer: Enforcer, session: SessionRow, started_at_ms: int, is_resumed: bool) -> list[RunTrace]:
    """Tell the observers of `enforcer` that the run `session` began at `started_at_ms`, and return their traces."""
    traces: list[RunTrace] = []
    if enforcer.has_observers:
        record = RunStartRecord(
            **_get_session_fields(enforcer, session), timestamp_ms=started_at_ms, is_resumed=is_resumed
        )
        _publish_record(enforcer, record)
        for name, trace_run in tuple(_run_tracers.items()):
            with _warn_on_error(enforcer, name):
                traces.append(trace_run(record))
    return traces


def publish_run_end(
    enforcer: Enforcer,
    session: SessionRow,
    started_at_ms: int,
    status: RunStatus,
    error: BaseException | None,
    traces: list[RunTrace],
) -> None:
    """Tell the observers of `enforcer`, and `traces`, that the run `session` ended with `status` and `error`."""
    if enforcer.has_observers or traces:
        record = RunEndRecord(
            **_get_session_fields(enforcer, session),
            timestamp_ms=started_at_ms,
            status=status,
            error_type=None if status == "completed" else type(error).__name__,
            end_timestamp_ms=clock.now_ms(),
        )
        _publish_record(enforcer, record)
        for trace in traces:
            with _warn_on_error(enforcer, type(trace).__name__):
                trace.end(record)


def _publish_record(enforcer: Enforcer, record: Record) -> None:
    for name, observer in (*global_observers.items(), ("on_event", enforcer.on_event)):
        if observer:
            with _warn_on_error(enforcer, name):
                observer(record)


@contextlib.contextmanager
def _warn_on_error(enforcer: Enforcer, observer_name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        enforcer.warn(f"The guard observer {observer_name!r} raised {type(error).__name__}.")


def _get_session_fields(enforcer: Enforcer, session: SessionRow) -> dict[str, Any]:
    return {
        "agent": session.agent,
        "session_id": session.key.removeprefix(f"{session.agent}:"),
        "labels": enforcer.redactor.mask_labels(json.loads(session.labels or "{}")),
    }


def _build_model_call_record(row: RequestRow, session: SessionRow, session_fields: dict[str, Any]) -> ModelCallRecord:
    try:
        prices = pricing.table()
    except ConfigError:  # the user's price overrides are invalid
        prices = None
    picodollars, is_complete = costs.compute_cost(Spend.from_request(row, session), prices) if prices else (None, False)
    return ModelCallRecord(
        **session_fields,
        timestamp_ms=row.at,
        model=row.model,
        provider=(prices or pricing.builtin_table()).name(row.model).provider,
        usage=Usage.of(*row.counts, *row.detail_counts),
        quality=row.quality,
        usd=pricing.to_usd(picodollars) if is_complete and picodollars is not None else None,
    )
