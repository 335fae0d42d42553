"""Incremental scoring of the ledger's sessions, which are read again only after they change."""

import contextlib
from collections.abc import Iterable, Mapping

import msgspec

from agentobs import adapters
from agentobs._util import clock
from agentobs.events import Body, Prompt
from agentobs.outcomes import formula
from agentobs.outcomes.actions import Action, ActionExtractor
from agentobs.outcomes.formula import Evidence, Outcome, SessionFacts, Source
from agentobs.outcomes.recorder import ExternalFacts, decode_git_state, encode_json
from agentobs.outcomes.transcript_reader import extract_actions
from agentobs.reports.health_formula import Health
from agentobs.reports.replay_report import parse_truncated_input
from agentobs.reports.session_set import SessionSet
from agentobs.reports.sessions_report import compute_health_by_key
from agentobs.store import outcomes as outcome_queries
from agentobs.store.activity_queries import get_prune_horizon
from agentobs.store.ledger import Ledger
from agentobs.store.mapping import redact_identifier
from agentobs.store.outcomes import OutcomeRow
from agentobs.store.rows import SessionRow
from agentobs.store.sql import Transaction
from agentobs.store.writer import CALLS

_RULES_VERSION = 1  # increment after a rule change to rescore the sessions that are still readable
_LIVE_TIMEOUT_MS = 30 * clock.MINUTE_MS  # a session logs nothing during a long command or a user prompt
_HEARTBEAT_TIMEOUT_MS = 2 * clock.MINUTE_MS


class SessionDetail(msgspec.Struct):
    """Text stored with a session's score until it is pruned; `branch` is the branch of its last commit."""

    evidence: list[Evidence] = []
    branch: str = ""


def refresh_outcomes(ledger: Ledger, session_set: SessionSet, keys: Iterable[str]) -> dict[str, OutcomeRow]:
    """Update and return the outcome rows of the sessions in `keys`, which `session_set` must cover completely."""
    transaction, sessions = session_set.transaction, {key: session_set.sessions[key] for key in keys}
    rows = outcome_queries.OUTCOMES.fetch_by_keys(transaction, list(sessions))
    stale_by_agent: dict[str, dict[str, SessionRow]] = {}
    for key, session in sessions.items():
        if (row := rows.get(key)) is None or (
            row.source != "elsewhere" and row.stamp != _get_session_version(session_set, key)
        ):
            stale_by_agent.setdefault(session.agent, {})[key] = session
    updated_rows: list[OutcomeRow] = []
    links: list[tuple[str, str]] = []
    registry = adapters.registry() if stale_by_agent else adapters.Registry()
    for agent, stale_sessions in stale_by_agent.items():
        directories = {key: row.cwd for key, row in stale_sessions.items()}
        since_ms = min(row.first_at or 0 for row in stale_sessions.values())
        extractors = (
            extract_actions(adapter, directories, since_ms) if (adapter := registry.adapters.get(agent)) else {}
        )
        health_by_key = compute_health_by_key(session_set, stale_sessions)
        for key, session in stale_sessions.items():
            stored_row, extractor = rows.get(key), extractors.get(key)
            # A row built from a transcript is more accurate than one built from the ledger's summaries.
            is_transcript_missing = stored_row and stored_row.source == "transcript" and not extractor
            fallback_row = (
                stored_row if is_transcript_missing or key in session_set.pruned_summary.active_minutes else None
            )
            row, pull_urls = _build_outcome_row(session_set, session, extractor, health_by_key[key], fallback_row)
            updated_rows.append(row)
            links += ((key, url.lower()) for url in pull_urls)
    if updated_rows:
        # An in-memory ledger has one connection, which `transaction` already holds.
        write_context = contextlib.nullcontext(transaction) if ledger.location.memory_id else ledger.begin_write()
        with write_context as write_transaction:
            current_rows = outcome_queries.OUTCOMES.fetch_by_keys(write_transaction, [row.key for row in updated_rows])
            external_keys = {key for key, row in current_rows.items() if row.source == "elsewhere"}
            outcome_queries.OUTCOMES.upsert(
                write_transaction, [row for row in updated_rows if row.key not in external_keys], if_newer=True
            )
            outcome_queries.link_pull_requests(write_transaction, links)
    return rows | {row.key: row for row in updated_rows}


def compute_outcomes(transaction: Transaction, rows: Mapping[str, OutcomeRow]) -> dict[str, Outcome]:
    """Return the outcome of each session in `rows`, taking its git state and last heartbeat into account."""
    git_states = outcome_queries.GIT_STATES.fetch_by_keys(transaction, list(rows))
    heartbeats = outcome_queries.HEARTBEATS.fetch_by_keys(transaction, list(rows))
    outcomes_by_key, now_ms = {}, clock.now_ms()
    for key, row in rows.items():
        is_live, has_crashed = now_ms - row.at < _LIVE_TIMEOUT_MS, False
        if (heartbeat := heartbeats.get(key)) and (heartbeat.state == "alive" or heartbeat.at >= row.at):
            is_live = heartbeat.state == "alive" and now_ms - max(heartbeat.at, row.at) < _HEARTBEAT_TIMEOUT_MS
            has_crashed = heartbeat.state != "ended" and not is_live
        if row.source == "elsewhere":
            external_facts = msgspec.json.decode(row.facts, type=ExternalFacts)
            evidence = msgspec.json.decode(row.quotes or "[]", type=list[Evidence])
            outcomes_by_key[key] = Outcome.of(
                external_facts.result,
                external_facts.prompts,
                evidence,
                live=is_live and external_facts.live,
                with_git=external_facts.with_git,
            )
            continue
        facts, evidence = msgspec.json.decode(row.facts, type=SessionFacts), decode_detail(row).evidence
        if row.quotes is None:
            evidence = [Evidence("note", "Its detail was pruned.")]
        git_state = decode_git_state(git_states[key]) if key in git_states else None
        source: Source = "transcript" if row.source == "transcript" else "ledger"
        outcomes_by_key[key] = formula.compute_outcome(
            facts, evidence, git_state, is_live=is_live, has_crashed=has_crashed, source=source
        )
    return outcomes_by_key


def compute_expiry_times(transaction: Transaction, rows: Mapping[str, OutcomeRow], now_ms: int) -> dict[str, int]:
    """Return the next time after `now_ms` at which the score of each of `rows` can change without new data, if any."""
    rows = {key: row for key, row in rows.items() if row.source != "elsewhere"}  # A synced score is final.
    heartbeats, expiry_times_ms = outcome_queries.HEARTBEATS.fetch_by_keys(transaction, list(rows)), {}
    for key, row in rows.items():
        times_ms = [row.at + _LIVE_TIMEOUT_MS]
        if (heartbeat := heartbeats.get(key)) and heartbeat.state == "alive":
            times_ms.append(max(heartbeat.at, row.at) + _HEARTBEAT_TIMEOUT_MS)
        if not row.stamp:  # The session was in progress, so its facts are provisional.
            times_ms.append(max(row.at, now_ms) + clock.MINUTE_MS)
        if future_times_ms := [time_ms for time_ms in times_ms if time_ms > now_ms]:
            expiry_times_ms[key] = min(future_times_ms)
    return expiry_times_ms


def decode_detail(row: OutcomeRow) -> SessionDetail:
    return (
        msgspec.json.decode(row.quotes, type=SessionDetail)
        if row.quotes and row.source != "elsewhere"
        else SessionDetail()
    )


def _get_session_version(session_set: SessionSet, key: str) -> str:
    last_at_ms = session_set.sessions[key].last_at or 0
    call_count, pending_count = session_set.count_calls([key]), session_set.count_calls([key], "pending")
    return f"{_RULES_VERSION}:{last_at_ms}:{call_count}:{pending_count}:{session_set.prompt_counts[key]}"


def _build_outcome_row(
    session_set: SessionSet,
    session: SessionRow,
    extractor: ActionExtractor | None,
    health: Health | None,
    fallback_row: OutcomeRow | None,
) -> tuple[OutcomeRow, set[str]]:
    """Return the outcome row of `session` and the URLs of its pull requests.

    `fallback_row` was built from data that is no longer readable, and is reused unless the session has continued.
    """
    key, last_at_ms, version = session.key, session.last_at or 0, _get_session_version(session_set, session.key)
    if fallback_row and fallback_row.at >= last_at_ms:
        return fallback_row._replace(stamp=version), set()
    actions = _collect_actions(session_set.transaction, session, extractor)
    # Health reports a recently active session as "in_progress"; `compute_outcomes` decides whether it is live.
    is_unfinished = health.outcome != "completed" if health else not session_set.count_calls([key]) and not actions
    facts, evidence = formula.summarize_actions(
        actions, session_set.prompt_counts[key], is_unfinished, f"{session.agent}:"
    )
    if health and health.outcome == "in_progress":
        facts.unfinished, version = False, ""
    branch = next((redact_identifier(action.subject) for action in reversed(actions) if action.kind == "commit"), "")
    pull_urls = {
        action.subject for action in actions if action.kind == "pull" or (action.kind == "mention" and facts.commits)
    }
    detail_json = (
        None
        if last_at_ms < get_prune_horizon(session_set.transaction)
        else encode_json(SessionDetail(evidence, branch))
    )
    row = OutcomeRow(key, last_at_ms, version, "transcript" if extractor else "ledger", encode_json(facts), detail_json)
    return row, {url for url in pull_urls if redact_identifier(url) == url}


def _collect_actions(transaction: Transaction, session: SessionRow, extractor: ActionExtractor | None) -> list[Action]:
    """Return the actions of `session` from its transcript and, for calls that no transcript has, from the ledger.

    Actions that a fork copied from its parent are excluded.
    """
    prefix, calls = f"{session.agent}:", outcome_queries.fetch_session_calls(transaction, session.key)
    if extractor is None:
        extractor = ActionExtractor(session.cwd)
        for timestamp_ms, thread, kind, _, text in outcome_queries.fetch_session_notes(transaction, session.key):
            if kind == "prompt":
                extractor.add_event(Prompt(session="", at=clock.from_ms(timestamp_ms), thread=thread, text=Body(text)))
    if has_no_results := all(call.status == "pending" for call in calls) and len(calls) > 1:
        extractor.add_unfinished_calls()
    for call in calls:
        if call.name and (key := call.key.removeprefix(prefix)) not in extractor.finished_keys:
            tool_input, output = Body(call.input or "", parse_truncated_input), call.output or ""
            status, is_truncated = None if has_no_results else call.status, (call.output_chars or 0) > len(output)
            extractor.add_call(
                key, call.ended_at or call.at, call.name, tool_input, status, Body(output), is_truncated=is_truncated
            )
    unowned_keys = {prefix + action.key for action in extractor.actions if action.key} - {call.key for call in calls}
    inherited_calls = CALLS.fetch_by_keys(transaction, list(unowned_keys))
    return sorted(
        (action for action in extractor.actions if prefix + action.key not in inherited_calls),
        key=lambda action: action.timestamp_ms,
    )
