"""Queries for spend. Budget checks use them on every guarded call, so they are prepared statements."""

import functools
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from sqlalchemy import BigInteger, Dialect, Text, bindparam, case, cast, func, literal_column, or_, select

from agentobs._util.clock import FAR_FUTURE_MS, SLOT_MS
from agentobs.store.models import Request, Rollup, Session
from agentobs.store.rows import COUNTER_FIELDS, PRICE_FIELDS, UNTIERED, Spend
from agentobs.store.sql import PreparedStatement, Transaction, get_columns

type ModelPredicate = Callable[[str], bool]

_SESSION_FIELDS = ("agent", "cwd", "project", "labels")
_REQUEST_FIELDS = tuple(name for name in Spend._fields if name not in _SESSION_FIELDS)
_SESSION_FIELD_INDEX = _REQUEST_FIELDS.index("session")
_GROUP_FIELDS = ("session", *PRICE_FIELDS)

_make_spend: Callable[[Iterable[Any]], Spend] = functools.partial(tuple.__new__, Spend)  # twice as fast as `_make`


def select_spend(model: Any, *, exact_band: bool = False) -> Any:
    """Return a query for the fields of `Spend` from `model`, which is `Rollup`, `Request` or `Hold`.

    With `exact_band`, the band of a single request reflects its exact prompt size.
    """
    columns = dict(zip(_REQUEST_FIELDS, get_columns(model, _REQUEST_FIELDS), strict=True))
    columns |= zip(_SESSION_FIELDS, get_columns(Session, _SESSION_FIELDS), strict=True)
    if exact_band:
        prompt_tokens = model.input + model.cache_read + model.cache_write + model.cache_write_1h
        columns["band"] = case((model.band == UNTIERED, UNTIERED), else_=prompt_tokens - 1).label("band")
    return select(*(columns[name] for name in Spend._fields)).join_from(model, Session, Session.key == model.session)


def build_session_tree_condition(column: Any) -> Any:
    """Return the condition that `column` is the bind parameter `session` or the key of a run nested in it.

    A nested run's key is its parent's key followed by a slash and an id.
    """
    session = bindparam("session", type_=Text)
    return (column >= session) & (column < session.concat("0")) & ((column == session) | (column > session.concat("/")))


def _build_range_condition(model: Any) -> Any:
    return (model.at >= bindparam("since")) & (model.at < bindparam("until"))


def _build_burst_query(_: Dialect) -> Any:
    group_columns = [*get_columns(Request, _GROUP_FIELDS), *get_columns(Session, _SESSION_FIELDS)]
    counter_columns = get_columns(Request, COUNTER_FIELDS)
    columns = {"at": func.min(Request.at)} | {column.key: column for column in group_columns}
    columns |= {column.key: cast(func.sum(column), BigInteger) for column in counter_columns}
    has_usage = or_(*(column > 0 for column in counter_columns if column.key != "requests"))
    return (
        select(func.max(Request.at), func.count(), *(columns[name] for name in Spend._fields))
        .join_from(Request, Session, Session.key == Request.session)
        .where(_build_range_condition(Request), has_usage)
        .group_by(Request.at // literal_column(str(SLOT_MS), BigInteger), *group_columns)
    )


_SELECT_ROLLUPS = PreparedStatement(
    lambda _: select_spend(Rollup).where(_build_range_condition(Rollup)), "since", "until"
)
_SELECT_ALL_ROLLUPS = PreparedStatement(lambda _: select(*get_columns(Rollup, _REQUEST_FIELDS)))
_SELECT_SESSION_FIELDS = PreparedStatement(lambda _: select(Session.key, *get_columns(Session, _SESSION_FIELDS)))
_SELECT_SESSION_ROLLUPS = PreparedStatement(
    lambda _: select_spend(Rollup).where(build_session_tree_condition(Rollup.session)), "session"
)
_SELECT_REQUESTS = PreparedStatement(
    lambda _: select_spend(Request, exact_band=True).where(_build_range_condition(Request)), "since", "until"
)
_SELECT_ROLLUP_REQUESTS = PreparedStatement(
    lambda _: select_spend(Request, exact_band=True).where(
        Request.at >= bindparam("at"),
        Request.at < bindparam("at") + SLOT_MS,
        *(column == bindparam(column.key) for column in get_columns(Request, _GROUP_FIELDS)),
    ),
    *("at", *_GROUP_FIELDS),
)
_SELECT_BURSTS = PreparedStatement(_build_burst_query, "since", "until")
_SELECT_LAST_REQUEST_ID = PreparedStatement(lambda _: select(func.max(Request.id)))
_SELECT_NEWER_REQUESTS = PreparedStatement(
    lambda _: select(func.max(Request.id), func.min(Request.at + 0)).where(Request.id > bindparam("id")), "id"
)


def _prepare_request_time_query(sort_order: Any) -> PreparedStatement:
    return PreparedStatement(
        lambda _: (
            select(Request.at)
            .join(Session, Session.key == Request.session)
            .where(_build_range_condition(Request))
            .where(func.lower(Session.agent) == func.lower(func.coalesce(bindparam("agent"), Session.agent)))
            .order_by(sort_order)
            .limit(1)
        ),
        *("since", "until", "agent"),
    )


_SELECT_FIRST_REQUEST_TIME = _prepare_request_time_query(Request.at)
_SELECT_LAST_REQUEST_TIME = _prepare_request_time_query(Request.at.desc())


def iter_spend_between(
    transaction: Transaction, since_ms: int, until_ms: int, needs_request_rows: ModelPredicate
) -> Iterator[Spend]:
    """Yield all spend in [`since_ms`, `until_ms`): rollups for whole slots, and requests for partial ones.

    The rollups of a model for which `needs_request_rows` is true are replaced with their requests.
    """
    if (since_ms, until_ms) == (0, FAR_FUTURE_MS):
        # A scan in storage order, with each session's fields read once, takes half as long as the index and a join.
        session_rows = transaction.stream_prepared(_SELECT_SESSION_FIELDS)
        fields_by_session = {key: tuple(fields) for key, *fields in session_rows}
        rollup_rows = transaction.stream_prepared(_SELECT_ALL_ROLLUPS)
        joined_rows = (row + fields_by_session[row[_SESSION_FIELD_INDEX]] for row in rollup_rows)
        return _expand_rollups(transaction, joined_rows, needs_request_rows)
    slots_start_ms, slots_end_ms = min(since_ms + -since_ms % SLOT_MS, until_ms), until_ms - until_ms % SLOT_MS
    partial_ranges = ((since_ms, slots_start_ms), (max(slots_start_ms, slots_end_ms), until_ms))
    request_rows = chain.from_iterable(
        transaction.stream_prepared(_SELECT_REQUESTS, (start_ms, end_ms))
        for start_ms, end_ms in partial_ranges
        if start_ms < end_ms
    )
    rollup_rows = transaction.stream_prepared(_SELECT_ROLLUPS, (slots_start_ms, slots_end_ms))
    return chain(map(_make_spend, request_rows), _expand_rollups(transaction, rollup_rows, needs_request_rows))


def fetch_bursts(transaction: Transaction, since_ms: int, until_ms: int) -> list[tuple[Spend, int, int]]:
    """Return the requests with any usage in [`since_ms`, `until_ms`), grouped as rollups are.

    Each item has the group's spend, timed at its first request, its number of rows and the time of its last request.
    """
    rows = transaction.fetch_prepared(_SELECT_BURSTS, (since_ms, until_ms))
    return [(_make_spend(fields), row_count, last_request_ms) for last_request_ms, row_count, *fields in rows]


def iter_session_spend(
    transaction: Transaction, session_key: str, needs_request_rows: ModelPredicate
) -> Iterator[Spend]:
    """Yield the spend of `session_key` and its nested runs, as rollups except where `needs_request_rows` is true."""
    rows = transaction.stream_prepared(_SELECT_SESSION_ROLLUPS, (session_key,))
    return _expand_rollups(transaction, rows, needs_request_rows)


def get_last_request_id(transaction: Transaction) -> int:
    """Return the highest request id, or 0 if there are no requests."""
    [(request_id,)] = transaction.fetch_prepared(_SELECT_LAST_REQUEST_ID)
    return request_id or 0


def summarize_requests_after(transaction: Transaction, request_id: int) -> tuple[int, int]:
    """Return the highest id and the earliest time of the requests whose id is greater than `request_id`."""
    [(last_request_id, earliest_ms)] = transaction.fetch_prepared(_SELECT_NEWER_REQUESTS, (request_id,))
    return (request_id, FAR_FUTURE_MS) if last_request_id is None else (last_request_id, earliest_ms)


def get_first_request_time(
    transaction: Transaction, agent: str | None, since_ms: int, until_ms: int = FAR_FUTURE_MS
) -> int | None:
    """Return the time of the first request in [`since_ms`, `until_ms`) by `agent`, or by any agent if it is `None`."""
    rows = transaction.fetch_prepared(_SELECT_FIRST_REQUEST_TIME, (since_ms, until_ms, agent))
    return next((timestamp_ms for (timestamp_ms,) in rows), None)


def get_last_request_time(transaction: Transaction, agent: str | None, since_ms: int, until_ms: int) -> int:
    """Return the time of the last request in [`since_ms`, `until_ms`) by `agent`, or 0 if there is none."""
    rows = transaction.fetch_prepared(_SELECT_LAST_REQUEST_TIME, (since_ms, until_ms, agent))
    return next((timestamp_ms for (timestamp_ms,) in rows), 0)


def _expand_rollups(
    transaction: Transaction, rows: Iterator[Any], needs_request_rows: ModelPredicate
) -> Iterator[Spend]:
    needs_request_rows, deferred_rollups = functools.cache(needs_request_rows), []
    for rollup in map(_make_spend, rows):
        if needs_request_rows(rollup.model):
            deferred_rollups.append(rollup)
        else:
            yield rollup
    for rollup in deferred_rollups:
        rollup_key = rollup.at, rollup.session, *rollup.price_key
        requests = list(map(_make_spend, transaction.fetch_prepared(_SELECT_ROLLUP_REQUESTS, rollup_key)))
        is_complete = sum(request.requests for request in requests) == rollup.requests  # false after pruning
        yield from requests if is_complete and requests else [rollup]
