"""The stats and projects reports, which give totals and the busiest agents, projects, tools, skills and MCP servers."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import attrs

from agentobs import adapters
from agentobs._util import clock
from agentobs.reports import call_targets
from agentobs.reports.filters import Filter
from agentobs.reports.session_set import SessionSet, open_session_set
from agentobs.reports.totals import Report, SpendAccumulator, Totals, build_report_header, sort_by_cost
from agentobs.reports.usage_report import UNKNOWN_LABEL, UsageRow, build_usage_rows
from agentobs.store import activity_queries
from agentobs.store.location import LedgerLike


@attrs.frozen(kw_only=True)
class ActivityTotals(Totals):
    """Totals with message and tool call counts.

    `messages` counts prompts and model responses. `errors` and `blocked` are included in `tool_calls`.
    """

    messages: int
    tool_calls: int
    errors: int
    blocked: int

    @property
    def error_rate(self) -> float:
        """The fraction of tool calls that failed."""
        return self.errors / self.tool_calls if self.tool_calls else 0.0


@attrs.frozen(kw_only=True)
class StatsTotals(ActivityTotals):
    """Totals for a whole report.

    `active_ms` is an estimate: the minutes with a prompt or a call, plus gaps of up to five minutes between them.
    """

    active_ms: int
    projects: int
    active_days: int


@attrs.frozen
class NamedCount:
    """The number of calls, as `value`, to the tool, skill or MCP server `name`."""

    name: str
    value: int


@attrs.frozen
class SkillCount(NamedCount):
    """The number of uses of a skill, and the number of `sessions` that used it."""

    sessions: int


@attrs.frozen
class ServerCount(NamedCount):
    """The number of calls to an MCP server, and to each of its `tools`."""

    tools: tuple[NamedCount, ...]


@attrs.frozen
class Distribution:
    """The mean, median and 90th percentile of a set of values."""

    mean: float = 0
    median: float = 0
    p90: float = 0


@attrs.frozen(kw_only=True)
class AgentStats(ActivityTotals):
    """The totals of one agent.

    `plan` is set if its cost is API-equivalent and not billed. `caveat` describes what the agent does not record.
    """

    provider: str
    active_ms: int
    top_tools: tuple[NamedCount, ...]
    plan: str | None
    caveat: str


@attrs.frozen(kw_only=True)
class ProjectStats(ActivityTotals):
    """The totals of one project."""

    name: str
    path: str | None
    agents: tuple[str, ...]
    last_active_at: datetime


@attrs.frozen(kw_only=True)
class ProjectsReport(Report):
    """The totals of each project, and their `total`."""

    projects: tuple[ProjectStats, ...]
    total: ActivityTotals


@attrs.frozen(kw_only=True)
class StatsSummary(Report):
    """The `totals` of a stats report, without its rankings."""

    totals: StatsTotals


@attrs.frozen(kw_only=True)
class StatsReport(Report):
    """Totals and rankings for a range. `uncosted_calls` counts the requests with no price or no token counts."""

    totals: StatsTotals
    uncosted_calls: int
    messages_per_session: Distribution
    agents: tuple[AgentStats, ...]
    projects: tuple[ProjectStats, ...]
    models: tuple[UsageRow, ...]
    daily: tuple[UsageRow, ...]
    tools: tuple[NamedCount, ...]
    skills: tuple[SkillCount, ...]
    mcp_servers: tuple[ServerCount, ...]

    def summary(self) -> dict[str, Any]:
        """Return the main figures under the flat names that scripts written for @klars/agentobs read."""
        totals = self.totals
        return {
            "total_cost_usd": totals.cost_usd,
            "uncosted_calls": self.uncosted_calls,
            **{name: getattr(totals, name) for name in ("tool_calls", "sessions", "errors", "blocked", "error_rate")},
            "tokens_in": totals.tokens_in,
            "tokens_out": totals.output_tokens,
        }


def stats(where: Filter | None = None, *, sync: bool = True, ledger: LedgerLike | None = None) -> StatsReport:
    """Return totals and complete rankings, largest first, for `where`. `sync` imports new history first.

    `ledger` is the ledger to use, by default the user's.
    """
    with open_session_set(where, sync, ledger) as session_set:
        return build_stats_report(session_set)


def get_stats_summary(
    where: Filter | None = None, *, sync: bool = True, ledger: LedgerLike | None = None
) -> StatsSummary:
    """Return the totals of `stats` for `where`, without the rankings.

    `ledger` is the ledger to use, by default the user's.
    """
    with open_session_set(where, sync, ledger) as session_set:
        total_spend = session_set.sum_spend(session_set.sessions)
        totals = _build_stats_totals(
            session_set, total_spend, sum(map(session_set.estimate_active_ms, session_set.sessions))
        )
        return StatsSummary(**build_report_header(session_set.where, total_spend), totals=totals)


def projects(where: Filter | None = None, *, sync: bool = True, ledger: LedgerLike | None = None) -> ProjectsReport:
    """Return the totals of each repository in `where`, most expensive first. `sync` imports new history first.

    `ledger` is the ledger to use, by default the user's.
    """
    with open_session_set(where, sync, ledger) as session_set:
        session_keys = list(session_set.sessions)
        total_spend = session_set.sum_spend(session_keys)
        return ProjectsReport(
            **build_report_header(session_set.where, total_spend),
            projects=sort_by_cost(_iter_project_stats(session_set)),
            total=ActivityTotals(**_get_activity_fields(session_set, session_keys, total_spend)),
        )


def build_stats_report(session_set: SessionSet) -> StatsReport:
    """Return the stats report for `session_set`."""
    session_keys, tool_counts_by_agent = list(session_set.sessions), defaultdict[str, Counter[str]](Counter)
    header_fields = build_report_header(session_set.where, total_spend := session_set.sum_spend(session_keys))
    for row in session_set.call_counts:
        tool_counts_by_agent[session_set.sessions[row.session].agent][row.name] += row.call_count
    tool_counts = sum(tool_counts_by_agent.values(), Counter[str]())
    agents = sort_by_cost(
        AgentStats(
            **_get_activity_fields(session_set, agent_session_keys),
            provider=agent,
            active_ms=sum(map(session_set.estimate_active_ms, agent_session_keys)),
            top_tools=_rank_counts(tool_counts_by_agent[agent])[:3],
            plan=header_fields["subscriptions"].get(agent),
            caveat=adapter.caveat if (adapter := adapters.builtin(agent)) else "",
        )
        for agent, agent_session_keys in sorted(session_set.group_keys_by("agent").items())
    )
    spend = list(session_set.iter_priced_spend(session_keys))
    return StatsReport(
        **header_fields,
        totals=_build_stats_totals(session_set, total_spend, sum(agent.active_ms for agent in agents)),
        uncosted_calls=total_spend.uncosted_requests,
        messages_per_session=_compute_distribution(sorted(session_set.message_counts.values())),
        agents=agents,
        projects=sort_by_cost(_iter_project_stats(session_set)),
        models=build_usage_rows(spend, "model", session_set.where),
        daily=build_usage_rows(spend, "day", session_set.where),
        tools=_rank_counts(tool_counts),
        skills=_count_skills(session_set, tool_counts),
        mcp_servers=_count_mcp_servers(tool_counts),
    )


def _build_stats_totals(session_set: SessionSet, total_spend: SpendAccumulator, active_ms: int) -> StatsTotals:
    session_keys, zone = list(session_set.sessions), session_set.where.zone
    slot_indexes = {
        epoch_minute * clock.MINUTE_MS // clock.SLOT_MS
        for epoch_minute in set().union(*session_set.active_minutes.values())
    }
    slot_indexes |= {spend.at // clock.SLOT_MS for spend, _, _ in session_set.iter_priced_spend(session_keys)}
    return StatsTotals(
        **_get_activity_fields(session_set, session_keys, total_spend),
        active_ms=active_ms,
        projects=len({session.project for session in session_set.sessions.values() if session.project}),
        active_days=len({clock.to_date(slot * clock.SLOT_MS, zone) for slot in slot_indexes}),
    )


def _get_activity_fields(
    session_set: SessionSet, session_keys: list[str], accumulator: SpendAccumulator | None = None
) -> dict[str, Any]:
    return {
        **(accumulator or session_set.sum_spend(session_keys)).to_fields(),
        "messages": sum(map(session_set.message_counts.__getitem__, session_keys)),
        "tool_calls": session_set.count_calls(session_keys),
        "errors": session_set.count_calls(session_keys, "error"),
        "blocked": session_set.count_calls(session_keys, "blocked"),
    }


def _iter_project_stats(session_set: SessionSet) -> Iterator[ProjectStats]:
    keys_by_project = session_set.group_keys_by("project")
    for path, session_keys in sorted(keys_by_project.items()):
        yield ProjectStats(
            **_get_activity_fields(session_set, session_keys),
            name=session_set.project_names.get(path, UNKNOWN_LABEL),
            path=path or None,
            agents=tuple(sorted({session_set.sessions[key].agent for key in session_keys})),
            last_active_at=clock.from_ms(max(session_set.sessions[key].last_at or 0 for key in session_keys)),
        )


def _rank_counts(counts_by_name: Counter[str]) -> tuple[NamedCount, ...]:
    return tuple(NamedCount(*item) for item in sorted(counts_by_name.items(), key=lambda item: (-item[1], item[0])))


def _compute_distribution(sorted_values: list[int]) -> Distribution:
    if not sorted_values:
        return Distribution()
    nearest_rank = -(-9 * len(sorted_values) // 10)
    return Distribution(
        round(statistics.fmean(sorted_values), 1), statistics.median(sorted_values), sorted_values[nearest_rank - 1]
    )


def _count_skills(session_set: SessionSet, tool_counts: Counter[str]) -> tuple[SkillCount, ...]:
    input_prefixes = activity_queries.fetch_input_prefixes(
        session_set.transaction, session_set.scope, list(filter(call_targets.is_skill_tool, tool_counts))
    )
    skill_uses = [
        (session, call_targets.extract_skill_name(input_prefix), 1) for session, input_prefix in input_prefixes
    ]
    skill_uses += (
        (row.session, row.subject, row.call_count)
        for row in session_set.pruned_summary.calls
        if call_targets.is_skill_tool(row.name)
    )
    skill_counts, sessions_by_skill = Counter[str](), defaultdict[str, set[str]](set)
    for session, skill, call_count in skill_uses:
        skill_counts[skill or UNKNOWN_LABEL] += call_count
        sessions_by_skill[skill or UNKNOWN_LABEL].add(session)
    return tuple(
        SkillCount(skill.name, skill.value, len(sessions_by_skill[skill.name])) for skill in _rank_counts(skill_counts)
    )


def _count_mcp_servers(tool_counts: Counter[str]) -> tuple[ServerCount, ...]:
    tool_counts_by_server = defaultdict[str, Counter[str]](Counter)
    for tool, call_count in tool_counts.items():
        if name_parts := call_targets.split_mcp_name(tool):
            server_name, tool_name = name_parts
            tool_counts_by_server[server_name][tool_name] += call_count
    ranked_servers = _rank_counts(
        Counter({server: server_counts.total() for server, server_counts in tool_counts_by_server.items()})
    )
    return tuple(
        ServerCount(server.name, server.value, _rank_counts(tool_counts_by_server[server.name]))
        for server in ranked_servers
    )
