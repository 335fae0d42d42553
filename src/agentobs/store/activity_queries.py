"""Queries for agents' activity: sessions, tool calls, notes, decisions and the aggregates that pruning leaves."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Text,
    and_,
    bindparam,
    case,
    cast,
    func,
    literal_column,
    select,
    union_all,
)

from agentobs._util.clock import MINUTE_MS, SLOT_MS
from agentobs.store.models import Call, Decision, Limit, Note, PrunedActivity, Request, Rollup, Session, State
from agentobs.store.rows import SHADOW_PREFIX, UNTIERED, CallRow, DecisionRow, LimitRow, SessionRow, Spend
from agentobs.store.spend_queries import select_spend
from agentobs.store.sql import (
    PreparedStatement,
    Transaction,
    build_json_membership_test,
    encode_json_array,
    get_columns,
)
from agentobs.store.writer import CALLS, DECISIONS, LIMITS, SESSIONS

INPUT_PREFIX_CHARS = 200  # enough of a call's input to identify its program or skill

# The duration of a declined or blocked call is the time that a person took to decide, so it is not counted.
CALL_DURATION_MS = case(
    (Call.status.in_(["success", "error"]), func.coalesce(Call.duration_ms, Call.ended_at - Call.at))
)
LATEST_RULE = (
    select(Decision.rule)
    .where(Decision.call == Call.key, ~Decision.action.startswith(SHADOW_PREFIX))
    .order_by(Decision.at.desc(), Decision.key)
    .limit(1)
    .scalar_subquery()
)
INPUT_PREFIX = func.substr(Call.input, 1, INPUT_PREFIX_CHARS)
HAS_TOOL_NAME = Call.name.is_not(None)

_CALL_GROUP_COLUMNS = Call.session, Call.name, Call.status
_CALL_END_MS = func.coalesce(func.nullif(Call.ended_at, 0), Call.at)
_IS_MAIN_THREAD_PROMPT = (Note.kind == "prompt") & (Note.thread == "")


def build_session_condition(model: Any) -> ColumnElement[bool]:
    """Return the condition that a row of `model` belongs to a session of the `QueryScope` in the bind parameters."""
    return build_json_membership_test(model.session, bindparam("sessions_json", type_=Text))


def build_scope_condition(model: Any) -> ColumnElement[bool]:
    """Return the condition that a row of `model` is in the sessions and time range of the bound `QueryScope`."""
    return and_(build_session_condition(model), model.at >= bindparam("since_ms"), model.at < bindparam("until_ms"))


def _build_sum(column: Any) -> ColumnElement[int]:
    return cast(func.coalesce(func.sum(column), 0), BigInteger)


# Most reports run these statements, and building one takes longer than executing it on a short range.
_IS_CALL_IN_SCOPE = and_(HAS_TOOL_NAME, build_scope_condition(Call))
_IS_NOTE_IN_SCOPE = build_scope_condition(Note)
_IS_ROLLUP_IN_SCOPE = build_scope_condition(Rollup)
_IS_LISTED_TOOL = build_json_membership_test(Call.name, bindparam("tools_json", type_=Text))
_IS_IN_CALL_GROUP = [column == bindparam(column.key) for column in _CALL_GROUP_COLUMNS]
_SELECT_SESSIONS = select(*SESSIONS.columns, Session.unlisted_at).where(Session.last_at >= bindparam("since_ms"))
_SELECT_CALL_COUNTS = (
    select(*_CALL_GROUP_COLUMNS, func.count().label("call_count"))
    .where(_IS_CALL_IN_SCOPE)
    .group_by(*_CALL_GROUP_COLUMNS)
)
_SELECT_PRUNED_ACTIVITY = select(
    *get_columns(PrunedActivity, ("session", "at", "minutes", "name", "subject", "status", "count")),
    *get_columns(PrunedActivity, ("input_chars", "output_chars", "largest", "timed", "duration_ms")),
).where(build_scope_condition(PrunedActivity))
_SELECT_PROMPT_COUNTS = (
    select(Note.session, func.count()).where(_IS_MAIN_THREAD_PROMPT, _IS_NOTE_IN_SCOPE).group_by(Note.session)
)
_SELECT_ACTIVE_MINUTES = [
    select(model.session, func.aggregate_strings(cast(model.at // MINUTE_MS, Text), ","))
    .where(build_scope_condition(model))
    .group_by(model.session)
    for model in (Call, Note)
]
_SELECT_INPUT_PREFIXES = select(Call.session, INPUT_PREFIX).where(_IS_LISTED_TOOL, _IS_CALL_IN_SCOPE)
_SELECT_REQUEST_ROW_COUNTS = (
    select(Rollup.session, func.count(case(((Rollup.band != UNTIERED) & (Rollup.quality != "unrecorded"), 1))))
    .where(_IS_ROLLUP_IN_SCOPE)
    .group_by(Rollup.session)
)
_SELECT_ROLLUPS = select_spend(Rollup).where(_IS_ROLLUP_IN_SCOPE)
_SELECT_DECISIONS = (
    select(*DECISIONS.columns, Call.input)
    .outerjoin_from(Decision, Call, Call.key == Decision.call)
    .where(build_scope_condition(Decision))
    .order_by(Decision.at.desc(), Decision.key.desc())
)
_SELECT_PRUNE_HORIZON = select(State.pruned_before)

# These index lookups run once for each session or call of a report, so they are prepared.
_SELECT_FIRST_PROMPT = PreparedStatement.from_statement(
    select(Note.text)
    .where(Note.session == bindparam("session"), _IS_MAIN_THREAD_PROMPT)
    .order_by(Note.at, Note.key)
    .limit(1),
    "session",
)
_SELECT_STEPS = PreparedStatement.from_statement(
    union_all(
        select(
            _CALL_END_MS, Call.thread, Call.name, Call.status, case((Call.status != "success", Call.key), else_="")
        ).where(Call.session == bindparam("session"), HAS_TOOL_NAME),
        select(Note.at, Note.thread, literal_column("''"), Note.kind, Note.key).where(
            Note.session == bindparam("session")
        ),
    ),
    "session",
)
_SELECT_CALL_KEY = PreparedStatement.from_statement(
    select(Call.key)
    .where(*_IS_IN_CALL_GROUP, bindparam("end_ms") == _CALL_END_MS)
    .order_by(Call.at, Call.key.desc())
    .limit(1),
    *("session", "name", "status", "end_ms"),
)
_SELECT_CALLS_AT_TIME = PreparedStatement.from_statement(
    select(*CALLS.columns, CALL_DURATION_MS, LATEST_RULE)
    .where(*_IS_IN_CALL_GROUP, Call.at == bindparam("at"))
    .order_by(Call.key),
    *("session", "name", "status", "at"),
)
_SELECT_MAIN_THREAD_REQUEST = PreparedStatement.from_statement(
    select(Request.at)
    .where(Request.at.between(bindparam("first_ms"), bindparam("last_ms")), Request.session == bindparam("session"))
    .where(Request.thread == "", Request.requests > 0)
    .limit(1),
    *("session", "first_ms", "last_ms"),
)


class QueryScope(NamedTuple):
    """The sessions in the JSON array `sessions_json`, during the half-open range [`since_ms`, `until_ms`)."""

    sessions_json: str
    since_ms: int
    until_ms: int

    @classmethod
    def from_sessions(cls, session_keys: Iterable[str], since_ms: int, until_ms: int) -> QueryScope:
        """Return the scope of `session_keys` from `since_ms` to `until_ms`."""
        return cls(encode_json_array(session_keys), since_ms, until_ms)

    def to_parameters(self, **extra_parameters: object) -> dict[str, Any]:
        """Return the bind parameters of `build_scope_condition`, together with `extra_parameters`."""
        return self._asdict() | extra_parameters


class CallCount(NamedTuple):
    """The number of calls with the same session, tool name and status."""

    session: str
    name: str
    status: str
    call_count: int


class CallAggregate(NamedTuple):
    """The sums over calls with the same session, tool name, subject and status.

    `duration_ms` covers the `timed_count` calls whose duration is known.
    """

    session: str
    name: str
    subject: str
    status: str
    call_count: int
    input_chars: int
    output_chars: int
    max_output_chars: int
    timed_count: int
    duration_ms: int


class PrunedSummary(NamedTuple):
    """The aggregates of pruned rows. `active_minutes` has an entry for every session with pruned activity."""

    calls: list[CallAggregate]
    prompt_counts: list[tuple[str, int]]
    active_minutes: dict[str, set[int]]


def iter_sessions_since(transaction: Transaction, since_ms: int) -> Iterator[tuple[SessionRow, bool]]:
    """Yield each session last active at or after `since_ms`, and whether it is listed."""
    for *fields, unlisted_at in transaction.execute(_SELECT_SESSIONS, {"since_ms": since_ms}).all():
        session = SessionRow._make(fields)
        yield session, unlisted_at is None or (session.last_at or 0) > unlisted_at


def count_calls(transaction: Transaction, scope: QueryScope) -> list[CallCount]:
    """Return the number of calls in `scope` for each session, tool and status."""
    return transaction.fetch_rows(CallCount, _SELECT_CALL_COUNTS, scope.to_parameters())


def aggregate_calls(transaction: Transaction, scope: QueryScope) -> list[CallAggregate]:
    """Return the sums of the calls in `scope` for each session, tool and status, with an empty `subject`."""
    query = select(
        Call.session,
        Call.name,
        literal_column("''", Text).label("subject"),
        Call.status,
        func.count().label("call_count"),
        _build_sum(Call.input_chars).label("input_chars"),
        _build_sum(Call.output_chars).label("output_chars"),
        func.coalesce(func.max(Call.output_chars), 0).label("max_output_chars"),
        func.count(CALL_DURATION_MS).label("timed_count"),
        _build_sum(CALL_DURATION_MS).label("duration_ms"),
    )
    query = query.where(_IS_CALL_IN_SCOPE).group_by(*_CALL_GROUP_COLUMNS)
    return transaction.fetch_rows(CallAggregate, query, scope.to_parameters())


def fetch_pruned_summary(transaction: Transaction, scope: QueryScope) -> PrunedSummary:
    """Return the aggregates of the pruned rows in `scope`, which the other queries here do not include."""
    summary = PrunedSummary([], [], {})
    rows = transaction.stream_results(_SELECT_PRUNED_ACTIVITY, scope.to_parameters())
    for session_key, slot_start_ms, minute_bits, name, subject, status, count, *sums in rows:
        if name:
            summary.calls.append(CallAggregate(session_key, name, subject, status, count, *sums))
        elif status == "prompt":
            summary.prompt_counts.append((session_key, count))
        first_minute = slot_start_ms // MINUTE_MS
        minutes = (first_minute + offset for offset in range(SLOT_MS // MINUTE_MS) if minute_bits >> offset & 1)
        summary.active_minutes.setdefault(session_key, set()).update(minutes)
    return summary


def get_prune_horizon(transaction: Transaction) -> int:
    """Return the time, in milliseconds, before which rows may have been pruned, or 0."""
    return int(transaction.execute(_SELECT_PRUNE_HORIZON).scalar_one() or 0)


def count_prompts(transaction: Transaction, scope: QueryScope) -> Sequence[tuple[str, int]]:
    """Return the key and the number of main thread prompts of each session in `scope` that has any."""
    return transaction.fetch_tuples(_SELECT_PROMPT_COUNTS, scope.to_parameters())


def get_first_prompt(transaction: Transaction, session_key: str) -> str | None:
    """Return the text of the first main thread prompt of `session_key`, or `None`."""
    return next((text for (text,) in transaction.fetch_prepared(_SELECT_FIRST_PROMPT, (session_key,))), None)


def iter_active_minutes(transaction: Transaction, scope: QueryScope) -> Iterator[tuple[str, Iterable[int]]]:
    """Yield each session in `scope` with the epoch minutes of its calls, and then with those of its notes."""
    for query in _SELECT_ACTIVE_MINUTES:
        for session_key, minutes_text in transaction.execute(query, scope.to_parameters()).all():
            yield session_key, map(int, set(minutes_text.split(",")))


def iter_call_details(
    transaction: Transaction, scope: QueryScope, tools_with_prefix: Collection[str]
) -> Iterator[tuple[str, str, str, str, int, int | None, int | None, int | None, str | None]]:
    """Yield the session, tool, status, thread, time, input size, output size, duration and input prefix of each call.

    The input prefix is `None` except for `tools_with_prefix`.
    """
    input_prefix = case((_IS_LISTED_TOOL, INPUT_PREFIX))
    query = select(
        *_CALL_GROUP_COLUMNS, Call.thread, Call.at, Call.input_chars, Call.output_chars, CALL_DURATION_MS, input_prefix
    )
    parameters = scope.to_parameters(tools_json=encode_json_array(tools_with_prefix))
    return transaction.stream_results(query.where(_IS_CALL_IN_SCOPE), parameters)


def fetch_input_prefixes(
    transaction: Transaction, scope: QueryScope, tools: Collection[str]
) -> Sequence[tuple[str, str]]:
    """Return the session key and the input prefix of each call in `scope` to one of `tools`."""
    if not tools:
        return ()
    return transaction.fetch_tuples(_SELECT_INPUT_PREFIXES, scope.to_parameters(tools_json=encode_json_array(tools)))


def iter_call_inputs(transaction: Transaction, scope: QueryScope) -> Iterator[tuple[str, str, str, int, str]]:
    """Yield the key, session, tool, time and input summary of each call in `scope`."""
    query = select(Call.key, Call.session, Call.name, Call.at, Call.input)
    return transaction.stream_results(query.where(_IS_CALL_IN_SCOPE), scope.to_parameters())


def iter_long_inputs(
    transaction: Transaction, scope: QueryScope, longer_than_chars: int
) -> Iterator[tuple[str, str, int | None]]:
    """Yield the tool, input summary and untruncated size of each call whose summary exceeds `longer_than_chars`."""
    query = select(Call.name, Call.input, Call.input_chars).where(func.length(Call.input) > longer_than_chars)
    return transaction.stream_results(query.where(_IS_CALL_IN_SCOPE), scope.to_parameters())


def iter_request_times(transaction: Transaction, scope: QueryScope) -> Iterator[tuple[str, str, int]]:
    """Yield the session, thread and time of each request in `scope`."""
    query = select(Request.session, Request.thread, Request.at)
    return transaction.stream_results(
        query.where(Request.requests > 0, build_scope_condition(Request)), scope.to_parameters()
    )


def iter_compaction_times(transaction: Transaction, scope: QueryScope) -> Iterator[tuple[str, str, int]]:
    """Yield the session, thread and time of each compaction in `scope`."""
    query = select(Note.session, Note.thread, Note.at)
    return transaction.stream_results(query.where(Note.kind == "compaction", _IS_NOTE_IN_SCOPE), scope.to_parameters())


def fetch_steps(transaction: Transaction, session_key: str) -> list[tuple[int, str, str, str, str]]:
    """Return the end time, thread, tool, status and key of each call and note of `session_key`, in order.

    A note has an empty tool, and its kind as the status. A successful call has an empty key, because the covering
    index does not contain keys.
    """
    return sorted(transaction.fetch_prepared(_SELECT_STEPS, (session_key,)))


def get_call_key(transaction: Transaction, session_key: str, tool_name: str, status: str, end_ms: int) -> str:
    """Return the key of the call that `fetch_steps` listed with `tool_name`, `status` and `end_ms`."""
    [(key,)] = transaction.fetch_prepared(_SELECT_CALL_KEY, (session_key, tool_name, status, end_ms))
    return str(key)


def iter_rollups(transaction: Transaction, scope: QueryScope) -> Iterator[Spend]:
    """Yield the spend of each rollup in `scope`."""
    return transaction.stream_rows(Spend, _SELECT_ROLLUPS, scope.to_parameters())


def fetch_request_row_flags(transaction: Transaction, scope: QueryScope) -> dict[str, bool]:
    """Return, for each session in `scope` with any spend, whether some of it was recorded request by request."""
    rows = transaction.execute(_SELECT_REQUEST_ROW_COUNTS, scope.to_parameters()).all()
    return {session_key: row_count > 0 for session_key, row_count in rows}


def has_request(transaction: Transaction, session_key: str, first_ms: int, last_ms: int) -> bool:
    """Return whether the main thread of `session_key` made a request from `first_ms` to `last_ms`, inclusive."""
    return bool(transaction.fetch_prepared(_SELECT_MAIN_THREAD_REQUEST, (session_key, first_ms, last_ms)))


def fetch_call_page(
    transaction: Transaction, scope: QueryScope, tool_name: str | None, status: str | None, offset: int, limit: int
) -> list[tuple[CallRow, int | None, str | None]]:
    """Return one page of the calls in `scope`, newest first, each with its duration and the last rule applied to it.

    `tool_name` and `status` filter the calls unless they are `None`. Only index entries are sorted, and then the
    page's rows are looked up.
    """
    query = select(*_CALL_GROUP_COLUMNS, Call.at).where(_IS_CALL_IN_SCOPE)
    for column, value in ((Call.name, tool_name), (Call.status, status)):
        if value is not None:
            query = query.where(column == value)
    query = query.order_by(Call.at.desc(), *_CALL_GROUP_COLUMNS).limit(offset + limit)
    entries = transaction.fetch_tuples(query, scope.to_parameters())
    if not (page_entries := entries[offset:]):
        return []
    calls = [
        (CallRow._make(fields), duration_ms, rule)
        for entry in dict.fromkeys(page_entries)
        for *fields, duration_ms, rule in transaction.fetch_prepared(_SELECT_CALLS_AT_TIME, entry)
    ]
    skipped_count = entries[:offset].count(page_entries[0])  # calls with the same timestamp can span two pages
    return calls[skipped_count : skipped_count + limit]


def iter_decisions(transaction: Transaction, scope: QueryScope) -> Iterator[tuple[DecisionRow, str | None]]:
    """Yield each decision in `scope`, newest first, with the input summary of its call."""
    rows = transaction.stream_results(_SELECT_DECISIONS, scope.to_parameters())
    return ((DecisionRow._make(fields), call_input) for *fields, call_input in rows)


def fetch_active_slots(transaction: Transaction) -> dict[str, list[int]]:
    """Return, for each agent, the ascending start times of the slots in which it made a request."""
    slots_by_agent: dict[str, set[int]] = {}
    query = select(Session.agent, Rollup.at).join_from(Rollup, Session, Session.key == Rollup.session)
    for agent, slot_start_ms in transaction.stream_results(query):
        slots_by_agent.setdefault(agent, set()).add(slot_start_ms)
    return {agent: sorted(slot_starts) for agent, slot_starts in slots_by_agent.items()}


def fetch_rate_limits(transaction: Transaction, window_minutes: int) -> list[LimitRow]:
    """Return every vendor's reports of windows that last `window_minutes`, in order of reset time."""
    query = select(*LIMITS.columns).where(Limit.minutes == window_minutes).order_by(Limit.resets_at)
    return transaction.fetch_rows(LimitRow, query)
