"""The digest report, which summarizes a period and gives hints for reducing cost and errors."""

import functools
import re
from collections.abc import Iterator
from typing import Literal

import attrs

from agentobs import adapters
from agentobs._util import clock
from agentobs._util.tool_kinds import get_tool_kind
from agentobs.budget import repository
from agentobs.reports.filters import Filter
from agentobs.reports.session_set import SessionSet, open_session_set
from agentobs.reports.stats_report import NamedCount, ProjectStats, StatsTotals, build_stats_report
from agentobs.reports.tools_report import aggregate_by_tool
from agentobs.reports.totals import (
    Report,
    SpendAccumulator,
    Totals,
    build_report_header,
    iter_priced_spend,
    sort_by_cost,
)
from agentobs.reports.usage_report import UsageRow
from agentobs.store import activity_queries
from agentobs.store.location import LedgerLike, Location
lazy from agentobs.reports.replay_report import extract_main_argument  # imports the policy

HintKind = Literal[
    "dollar_budget", "large_session", "heavy_tool", "unpriced", "repeated_call", "failing_tool", "slow_tool"
]

_MIN_CALLS_FOR_HINTS = 20
_SHORT_CALL_CHARS = 12  # short commands such as `ls` and `git status` are expected to repeat
_MIN_REPEAT_COUNT = 8
_DESCRIPTION_PATTERN = re.compile(r'"description": ?"[^"\\]*(?:\\.[^"\\]*)*"')
_WAITING_TOOLS = frozenset({"AskUserQuestion", "ExitPlanMode", "TaskOutput"})


@attrs.frozen
class Hint:
    """A suggestion, with the measured figure in `title` and the recommended action in `advice`.

    `subject` is a tool name or a session key.
    """

    kind: HintKind
    weight: float
    title: str
    advice: str
    subject: str | None = None


@attrs.frozen(kw_only=True)
class Digest(Report):
    """A summary of one period.

    `previous` holds the totals of the preceding period of the same length, if there is one.
    """

    totals: StatsTotals
    previous: Totals | None
    busiest_day: UsageRow | None
    top_projects: tuple[ProjectStats, ...]
    top_models: tuple[UsageRow, ...]
    top_tools: tuple[NamedCount, ...]
    hints: tuple[Hint, ...]


def hints(
    where: Filter | None = None, *, limit: int = 4, sync: bool = True, ledger: LedgerLike | None = None
) -> list[Hint]:
    """Return up to `limit` hints for the range in `where`, highest weight first.

    A range with fewer than 20 tool calls has none. `sync` imports new history first.
    `ledger` is the ledger to use, by default the user's.
    """
    with open_session_set(where, sync, ledger) as session_set:
        return _rank_hints(session_set, ledger)[:limit]


def digest(where: Filter | None = None, *, sync: bool = True, ledger: LedgerLike | None = None) -> Digest:
    """Summarize the range in `where` and compare it with the preceding period. `sync` imports new history first.

    `ledger` is the ledger to use, by default the user's.
    """
    with open_session_set(where, sync, ledger) as session_set:
        stats, since_ms, previous_spend = build_stats_report(session_set), session_set.since_ms, None
        if since_ms and (length_ms := min(session_set.until_ms, clock.now_ms()) - since_ms) > 0:
            previous_spend = SpendAccumulator.from_spend(
                iter_priced_spend(session_set.transaction, session_set.where, (max(since_ms - length_ms, 0), since_ms))
            )
        return Digest(
            **build_report_header(session_set.where, session_set.sum_spend(session_set.sessions)),
            totals=stats.totals,
            previous=previous_spend.to_totals() if previous_spend and previous_spend.session_keys else None,
            busiest_day=next(iter(sort_by_cost(stats.daily)), None),
            top_projects=stats.projects[:3],
            top_models=stats.models[:3],
            top_tools=stats.tools[:3],
            hints=tuple(_rank_hints(session_set, ledger)[:4]),
        )


def _rank_hints(session_set: SessionSet, ledger: LedgerLike | None) -> list[Hint]:
    if session_set.count_calls(session_set.sessions) < _MIN_CALLS_FOR_HINTS:
        return []
    return sorted(
        (*_iter_spend_hints(session_set, Location.resolve(ledger)), *_iter_tool_hints(session_set)),
        key=lambda hint: (-hint.weight, hint.title),
    )


def _iter_spend_hints(session_set: SessionSet, location: Location) -> Iterator[Hint]:
    total_spend = session_set.sum_spend(session_set.sessions)
    budgets = repository.load_budgets(session_set.transaction, location)
    for agent, plan_name in adapters.subscriptions(total_spend.agents).items():
        agent_budgets = [budget for budget in budgets if budget.agent in (None, agent)]
        if agent_budgets and all(budget.unit == "usd" for budget in agent_budgets):
            title = f"{len(agent_budgets)} of {len(agent_budgets)} budgets count dollars, but {plan_name} is a flat fee"
            yield Hint(
                "dollar_budget", 70, title, f"Limit tokens: agentobs budget set --block5h 2M --tokens --agent {agent}"
            )

    uncached_tokens = dict.fromkeys(session_set.sessions, 0)
    for spend, _, _ in session_set.iter_priced_spend(uncached_tokens):
        uncached_tokens[spend.session] += spend.input + spend.cache_write + spend.cache_write_1h
    if uncached_tokens[largest_key := max(sorted(uncached_tokens), key=uncached_tokens.__getitem__)] > 2_000_000:
        title = f"One session used {uncached_tokens[largest_key] / 1e6:.1f}M input tokens, excluding cache reads"
        yield Hint("large_session", 60, title, "Start a new session for each task, or compact sooner.", largest_key)

    request_count = sum(total_spend.requests_by_quality.values())
    unpriced_count = total_spend.uncosted_requests - total_spend.requests_by_quality.get("unrecorded", 0)
    if unpriced_count > 0.2 * request_count:
        model_list = ", ".join(sorted(total_spend.unpriced_models)[:3])
        title = f"{unpriced_count / request_count:.0%} of requests have no price ({model_list})"
        yield Hint("unpriced", 25, title, "The cost excludes them. Add prices with `agentobs pricing set`.")


def _iter_tool_hints(session_set: SessionSet) -> Iterator[Hint]:
    tools, all_tools_use = aggregate_by_tool(session_set, detail=False)
    for tool in tools:
        # Calls are not billed, so a tool's cost is the text that it adds to the context.
        if len(tools) > 1 and tool.chars > 0.55 * all_tools_use.chars:
            title = f"{tool.name} returned {tool.chars / all_tools_use.chars:.0%} of all result text"
            yield Hint("heavy_tool", 40, title, "Later requests pay for it again. Ask for less output.", tool.name)
        if tool.timed >= 10 and (mean_ms := tool.mean_ms or 0) > 20_000 and tool.name not in _WAITING_TOOLS:
            duration_minutes = tool.duration_ms / 60_000
            title = f"{tool.name} averages {mean_ms / 1000:.0f} s per call, {duration_minutes:,.0f} minutes in total"
            yield Hint(
                "slow_tool",
                min(duration_minutes / 2, 35),
                title,
                "Limit its scope, or run it in the background.",
                tool.name,
            )

    failing_tools = [tool for tool in tools if tool.calls >= 10 and tool.errors >= 0.05 * tool.calls]
    for tool in sorted(failing_tools, key=lambda tool: -tool.errors)[:3]:
        title = f"{tool.name} failed {tool.errors:,} of {tool.calls:,} calls ({tool.errors / tool.calls:.0%})"
        yield Hint(
            "failing_tool", 2 * tool.errors, title, "Each failure costs a request. Look for a common cause.", tool.name
        )

    if repeated_calls := list(_iter_repeated_calls(session_set)):
        repeat_count = max(call_count for _, _, call_count in repeated_calls)
        tool_name, text = min((name, text) for name, text, call_count in repeated_calls if call_count == repeat_count)
        title = f"The same {tool_name} call ran {repeat_count:,} times: {text[:60]}{'…' * (len(text) > 60)}"
        yield Hint(
            "repeated_call",
            3 * repeat_count,
            title,
            "If its result does not change, add it to the agent's instructions.",
            tool_name,
        )


def _iter_repeated_calls(session_set: SessionSet) -> Iterator[tuple[str, str, int]]:
    """Yield the tool name, input and count of each frequently repeated call, ignoring a shell call's description."""
    counts_by_hash: dict[int, int] = {}  # most inputs are unique, so storing their text would use too much memory
    frequent_calls: dict[int, tuple[str, str]] = {}
    get_kind = functools.cache(get_tool_kind)
    for tool_name, text, input_chars in activity_queries.iter_long_inputs(
        session_set.transaction, session_set.scope, longer_than_chars=_SHORT_CALL_CHARS
    ):
        normalized_input = _DESCRIPTION_PATTERN.sub("", text) if get_kind(tool_name) == "shell" else text
        input_hash = hash((tool_name, normalized_input, (input_chars or 0) - len(text)))
        repeat_count = counts_by_hash[input_hash] = counts_by_hash.get(input_hash, 0) + 1
        if repeat_count == _MIN_REPEAT_COUNT:
            frequent_calls[input_hash] = tool_name, text
    for input_hash, (tool_name, text) in frequent_calls.items():
        display_text = extract_main_argument(text) if get_kind(tool_name) in ("shell", "read") else text
        if len(display_text) > _SHORT_CALL_CHARS:
            yield tool_name, display_text, counts_by_hash[input_hash]
