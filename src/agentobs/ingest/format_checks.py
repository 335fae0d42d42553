"""The diagnostic check that every agent's usage can still be read."""

from collections import defaultdict
from collections.abc import Iterator

from agentobs import adapters
from agentobs._util import clock
from agentobs.ingest.history import import_history
from agentobs.ingest.reader import Problem
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.store.unmetered_queries import fetch_recent_activity

_WINDOW_MS = 7 * 24 * clock.HOUR_MS
# A single session may have been run without a transcript, or may not have finished its first request.
_MIN_SESSIONS, _MIN_TOOL_CALLS = 2, 20


def find_format_problems(*, ledger: LedgerLike | None = None) -> tuple[Problem, ...]:
    """Import new history into `ledger`, and return a problem for each agent whose usage may be missing.

    That is the case if a file cannot be read, has an unknown schema or shows activity but yields no usage, or if hooks
    recorded tool calls for sessions whose files were not found.
    """
    file_problems = [problem for problem in import_history(ledger=ledger).problems if not problem.place]
    return (*file_problems, *_find_unmetered_agents(ledger))


def _find_unmetered_agents(location: LedgerLike | None) -> Iterator[Problem]:
    """Yield a problem for each built-in agent whose latest sessions in the ledger at `location` have no usage."""
    with open_ledger(location).begin_read() as transaction:
        sessions = fetch_recent_activity(transaction, clock.now_ms() - _WINDOW_MS)
    metered_agents: set[str] = set()
    call_counts_by_agent: dict[str, list[int]] = defaultdict(list)
    for agent, session_key, has_usage, call_count in sessions:
        if agent in metered_agents or not adapters.is_builtin_session(session_key):
            continue
        if has_usage:
            metered_agents.add(agent)
        elif call_count:
            call_counts_by_agent[agent].append(call_count)
    for agent, call_counts in call_counts_by_agent.items():
        if len(call_counts) >= _MIN_SESSIONS and sum(call_counts) >= _MIN_TOOL_CALLS:
            adapter = adapters.get(agent)
            message = (
                f"{adapter.label}'s last {len(call_counts):,} sessions have tool calls but no usage, so its history "
                "may have moved. Add its directory to sources.json, or update agentobs."
            )
            yield Problem(str(next(iter(adapter.roots()), agent)), "", message)
