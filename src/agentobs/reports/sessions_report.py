"""The sessions report, which lists sessions with their cost and health."""

import json
from collections.abc import Callable, Collection
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, get_args

import attrs

from agentobs._util import clock
from agentobs.reports import health_formula
from agentobs.reports.filters import Filter, build_page_slice, check_choice
from agentobs.reports.health_formula import Health, Step, StepTuple
from agentobs.reports.session_set import SessionSet, open_session_set
from agentobs.reports.totals import Report, Totals, build_report_header
from agentobs.store import activity_queries, session_queries
from agentobs.store.location import LedgerLike
from agentobs.store.rows import SessionRow
from agentobs.store.sql import Transaction

Sort = Literal["recent", "cost", "tokens", "calls", "errors", "health"]

_IN_PROGRESS_WINDOW_MS = 3 * clock.MINUTE_MS
_MAX_TITLE_CHARS = 120


@attrs.frozen(kw_only=True)
class Session(Totals):
    """One session's figures within the filter's range. `partial` means that it extends beyond the range.

    `health` always covers the whole session, and is `None` if the agent never acted or part of it was pruned. `key`
    is the ledger key, `<agent>:<id>`, and `short_id` is a unique prefix of `id`. `model` is the one with the most
    output tokens. `title` defaults to the first prompt. `labels` are those of a library run.
    """

    key: str
    agent: str
    id: str
    short_id: str
    title: str | None
    project: str | None
    cwd: str | None
    branch: str | None
    model: str | None
    created_at: datetime
    updated_at: datetime
    partial: bool
    user_messages: int
    tool_calls: int
    errors: int
    blocked: int
    estimated_cost_usd: Decimal | None
    health: Health | None
    labels: dict[str, str] = attrs.field(factory=dict, hash=False)


@attrs.frozen(kw_only=True)
class SessionsReport(Report):
    """One page of sessions. `total` is the number of sessions on all pages, and `totals` is their sum."""

    sort: Sort
    total: int
    offset: int
    sessions: tuple[Session, ...]
    totals: Totals


def sessions(
    where: Filter | None = None,
    *,
    sort: Sort = "recent",
    reverse: bool = False,
    limit: int | None = 20,
    offset: int = 0,
    search: str | None = None,
    sync: bool = True,
    ledger: LedgerLike | None = None,
) -> SessionsReport:
    """Return one page of the sessions that were active in a range.

    Args:
        where: The part of the ledger to cover. By default, all of it.
        sort: The sort key. The newest, largest or least healthy session is first.
        reverse: Reverse the order.
        limit: The page size, or `None` for all sessions.
        offset: The number of sessions to skip.
        search: Text that the id, title, directory, branch or a `NAME=VALUE` label must contain, in any letter case.
        sync: Import new history first.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.
    """
    check_choice("sort by", sort, get_args(Sort))
    page_slice = build_page_slice(offset, limit)
    with open_session_set(where, sync, ledger) as session_set:
        session_keys = get_listed_keys(session_set)
        if search:
            session_keys = [key for key in session_keys if _contains_text(session_set, key, search.casefold())]
        health_by_key = compute_health_by_key(session_set, session_keys) if sort == "health" else {}
        session_keys = sort_session_keys(session_set, session_keys, sort, health_by_key, reverse)
        rows = build_session_rows(
            session_set,
            session_keys[page_slice],
            health_by_key or compute_health_by_key(session_set, session_keys[page_slice]),
        )
        total_spend = session_set.sum_spend(session_keys)
    header_fields = build_report_header(session_set.where, total_spend)
    return SessionsReport(
        **header_fields,
        sort=sort,
        total=len(session_keys),
        offset=offset,
        sessions=rows,
        totals=total_spend.to_totals(),
    )


def get_listed_keys(session_set: SessionSet) -> list[str]:
    """Return the keys of the sessions in `session_set` that pruning has not unlisted."""
    return [key for key in session_set.sessions if key not in session_set.unlisted_keys]


def sort_session_keys(
    session_set: SessionSet,
    session_keys: list[str],
    sort: Sort,
    health_by_key: dict[str, Health | None],
    reverse: bool = False,
) -> list[str]:
    """Return `session_keys` ordered by `sort`, with the sessions that have no value for it last."""
    session_keys = sorted(session_keys, key=lambda key: (session_set.sessions[key].last_at, key), reverse=not reverse)
    sort_values = dict(
        zip(session_keys, map(_get_sort_function(session_set, sort, health_by_key), session_keys), strict=True)
    )
    ranked_keys = sorted(
        (key for key in session_keys if sort_values[key] is not None), key=sort_values.__getitem__, reverse=not reverse
    )
    return ranked_keys + [key for key in session_keys if sort_values[key] is None]


def build_session_rows(
    session_set: SessionSet, session_keys: list[str], health_by_key: dict[str, Health | None]
) -> tuple[Session, ...]:
    """Return the report row for each of `session_keys`."""
    project_names, subset = session_set.project_names, session_set.narrow_to(session_keys)
    return tuple(_build_session_row(subset, key, project_names, health_by_key[key]) for key in session_keys)


def _get_sort_function(
    session_set: SessionSet, sort: Sort, health_by_key: dict[str, Health | None]
) -> Callable[[str], Any]:
    sort_functions: dict[Sort, Callable[[str], Any]] = {
        "recent": lambda key: session_set.sessions[key].last_at,
        "cost": lambda key: session_set.sum_spend([key]).picodollars,
        "tokens": lambda key: session_set.sum_spend([key]).total_tokens or None,
        "calls": lambda key: session_set.count_calls([key]),
        "errors": lambda key: session_set.count_calls([key], "error"),
        "health": lambda key: -health.score if (health := health_by_key[key]) else None,
    }
    return sort_functions[sort]


def _contains_text(session_set: SessionSet, key: str, text: str) -> bool:
    session = session_set.sessions[key]
    label_texts = (f"{name}={value}" for name, value in json.loads(session.labels or "{}").items())
    searched_texts = key, _get_title(session_set.transaction, session), session.cwd, session.branch, *label_texts
    return any(text in searched_text.casefold() for searched_text in searched_texts if searched_text)


def _get_title(transaction: Transaction, session: SessionRow) -> str | None:
    text = session.title or activity_queries.get_first_prompt(transaction, session.key) or ""
    return " ".join(text.split())[:_MAX_TITLE_CHARS] or None


def _build_session_row(
    session_set: SessionSet, key: str, project_names: dict[str, str], health: Health | None
) -> Session:
    session, total_fields = session_set.sessions[key], session_set.sum_spend([key]).to_fields()
    first_active_ms, last_active_ms = session.first_at or 0, session.last_at or 0
    return Session(
        **total_fields,
        key=key,
        agent=session.agent,
        id=key.removeprefix(f"{session.agent}:"),
        short_id=session_queries.get_short_id(session_set.transaction, session),
        title=_get_title(session_set.transaction, session),
        project=project_names.get(session.project or ""),
        cwd=session.cwd,
        branch=session.branch,
        model=session_set.get_main_model(key),
        created_at=clock.from_ms(first_active_ms),
        updated_at=clock.from_ms(last_active_ms),
        partial=first_active_ms < session_set.since_ms or last_active_ms >= session_set.until_ms,
        user_messages=session_set.prompt_counts[key],
        tool_calls=session_set.count_calls([key]),
        errors=session_set.count_calls([key], "error"),
        blocked=session_set.count_calls([key], "blocked"),
        estimated_cost_usd=total_fields["cost_usd"],
        health=health,
        labels=json.loads(session.labels or "{}"),
    )


def compute_health_by_key(session_set: SessionSet, session_keys: Collection[str]) -> dict[str, Health | None]:
    """Return the health of each of `session_keys`, or `None` if the agent never acted or part of it was pruned."""
    transaction, now_ms = session_set.transaction, clock.now_ms()
    scope = activity_queries.QueryScope.from_sessions(session_keys, 0, clock.FAR_FUTURE_MS)
    pruned_keys = activity_queries.fetch_pruned_summary(transaction, scope).active_minutes.keys()
    request_row_flags = activity_queries.fetch_request_row_flags(transaction, scope)
    health_by_key: dict[str, Health | None] = dict.fromkeys(session_keys)
    for key in session_keys:
        if key in pruned_keys:
            continue
        steps = activity_queries.fetch_steps(transaction, key)
        if key not in request_row_flags and not any(
            tool or step_kind == "failure" for _, _, tool, step_kind, _ in steps
        ):
            continue
        session = session_set.sessions[key]
        last_active_ms, has_request_rows = session.last_at or 0, request_row_flags.get(key, False)
        unanswered_step = _find_unanswered_step(transaction, key, steps, last_active_ms, has_request_rows)
        # A call that is still pending shows that the session was resumed after it had ended.
        has_ended = session.exit_code is not None and not (unanswered_step and unanswered_step.kind == "pending")
        health_by_key[key] = health_formula.compute_health(
            steps,
            unanswered_step=None if has_ended and session.exit_code == 0 else unanswered_step,
            is_in_progress=not has_ended and now_ms - last_active_ms < _IN_PROGRESS_WINDOW_MS,
        )
    return health_by_key


def _find_unanswered_step(
    transaction: Transaction, session_key: str, steps: list[StepTuple], last_active_ms: int, has_request_rows: bool
) -> Step | None:
    """Return the main thread's last step in `steps`, or `None` if the model replied after it."""
    main_steps = (step for step in map(Step._make, reversed(steps)) if not step.thread and step.kind != "compaction")
    last_step = next(main_steps, None)
    # Replies are not stored, so a later request is the evidence of one. Summed requests give no such evidence.
    if not last_step or not (has_request_rows or last_step.kind in ("failure", "interruption")):
        return None
    # For these kinds, a request with the same timestamp is the one that produced the step.
    reply_since_ms = last_step.timestamp_ms + (last_step.kind in ("pending", "failure", "interruption"))
    if activity_queries.has_request(transaction, session_key, reply_since_ms, last_active_ms):
        return None
    if last_step.key:
        return last_step
    key = activity_queries.get_call_key(
        transaction, session_key, last_step.tool, last_step.kind, last_step.timestamp_ms
    )
    return last_step._replace(key=key)
