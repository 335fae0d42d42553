"""Detection of tool calls that an agent ran without calling its installed hooks.

This finds a guard that is off for a reason that no settings file shows, such as an upgrade that changed the agent's
plugin interface.
"""

from datetime import datetime
from pathlib import Path

import attrs

from agentobs import adapters
from agentobs._util import clock
from agentobs.hooks import run_records, state
from agentobs.hooks.installers.base import HookInstaller
from agentobs.store.location import Location
lazy from agentobs.store import hook_queries
lazy from agentobs.store.ledger import open_ledger

_TIMESTAMP_TOLERANCE_MS = 60_000  # some agents timestamp a call after its hooks have run


@attrs.frozen(kw_only=True)
class UnhookedCalls:
    """Tool calls of one agent that succeeded after its hooks were installed, but that no hook saw.

    `sessions` has the keys of their sessions, with the most recent first.
    """

    agent: str
    call_count: int
    sessions: tuple[str, ...]
    last_call_at: datetime


def query_unhooked_calls(installer: HookInstaller, location: Location) -> UnhookedCalls | None:
    """Return the recent calls in the ledger at `location` that bypassed the hooks of `installer`, if there are any."""
    if location.is_new():
        return None
    with open_ledger(location).begin_read() as transaction:
        call_groups = hook_queries.fetch_call_groups(transaction, installer.agent, _get_start_time_ms(installer))
        unhooked_groups = []
        for group in call_groups:
            if not _is_hook_expected(installer, group):
                continue
            if (hook_time := run_records.get_session_hook_time(group.session)) is None:
                unhooked_groups.append(group)
            # A subagent's hooks may receive its own session id, and then do not update its parent's record.
            elif not group.thread and group.last_call_ms > (
                cutoff_ms := round(hook_time * 1000) + _TIMESTAMP_TOLERANCE_MS
            ):
                call_count = hook_queries.count_calls_after(transaction, group, cutoff_ms)
                unhooked_groups.append(group._replace(call_count=call_count))
    if location.url:  # other machines write to a shared ledger too
        unhooked_groups = [group for group in unhooked_groups if _has_local_transcript(installer.agent, group.session)]
    if not unhooked_groups:
        return None
    unhooked_groups.sort(key=lambda group: -group.last_call_ms)
    return UnhookedCalls(
        agent=installer.agent,
        call_count=sum(group.call_count for group in unhooked_groups),
        sessions=tuple(dict.fromkeys(group.session for group in unhooked_groups)),
        last_call_at=clock.from_ms(unhooked_groups[0].last_call_ms),
    )


def _get_start_time_ms(installer: HookInstaller) -> int:
    """Return the time from which every call is expected to run the hooks of `installer`.

    Calls between the installation and the first hook call count only until that call, because an agent needs a restart
    or the user's trust before it runs new hooks.
    """
    agent, hooks_file = installer.agent, installer.hooks_file
    record_times = run_records.get_installation_time(agent, hooks_file), run_records.get_first_check_time(agent)
    if any(record_times):
        start_time = max(filter(None, record_times))
    else:  # hooks that were added manually or by a version without these records
        tool_event = next(name for name, stage in installer.dialect.stages_by_event.items() if stage == "before")
        last_run_time = state.get_last_run_time(agent, tool_event) or 0
        start_time = max(hooks_file.stat().st_mtime, last_run_time + _TIMESTAMP_TOLERANCE_MS / 1000)
    return max(round(start_time * 1000), clock.now_ms() - run_records.RETENTION_DAYS * 24 * 60 * clock.MINUTE_MS)


def _is_hook_expected(installer: HookInstaller, group: hook_queries.CallGroup) -> bool:
    if installer.project and not Path(group.cwd or "").is_relative_to(installer.project):
        return False
    return installer.dialect.is_hookable_call(group.session.partition(":")[2], group.tool_name)


def _has_local_transcript(agent: str, session_key: str) -> bool:
    adapter = adapters.builtin(agent)
    return adapter is not None and next(adapter.session_events(session_key.partition(":")[2]), None) is not None
