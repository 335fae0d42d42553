"""Removal of a member's text from a team server. Usage, scores and the counts of failure patterns remain."""

from collections.abc import Collection
from itertools import batched

import msgspec

from agentobs._util import clock
from agentobs.outcomes import scoring
from agentobs.outcomes.formula import Evidence
from agentobs.outcomes.recorder import encode_json
from agentobs.reports.call_targets import is_skill_tool
from agentobs.reports.session_set import SessionSet
from agentobs.store import team_queries, team_totals
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.store.sql import Transaction
from agentobs.store.team_text import MemberText
from agentobs.team import findings, sharing
from agentobs.team.server.members import require_member, server_ledger

_SESSION_CHUNK_SIZE = 2000


def erase_member_text(name: str, *, ledger: LedgerLike | None = None) -> int:
    """Erase all text that the member `name` synced or posted to `ledger`, and return the number of rows changed.

    What remains is what a sync sends when it shares nothing. The member may be revoked.
    """
    opened_ledger = open_ledger(ledger or server_ledger())
    with opened_ledger.begin_read() as transaction:
        name = require_member(transaction, name).key
        session_keys = MemberText(transaction, name, only_synced=False).fetch_session_keys()
    for key_chunk in batched(
        session_keys, _SESSION_CHUNK_SIZE, strict=False
    ):  # Scoring posted events needs their text.
        with opened_ledger.begin_read() as transaction:
            session_set = SessionSet.from_keys(transaction, key_chunk)
            scoring.refresh_outcomes(opened_ledger, session_set, session_set.sessions)
    with opened_ledger.begin_write() as transaction:
        return remove_unshared_text(transaction, name, (), only_synced=False)


def remove_unshared_text(
    transaction: Transaction, member: str, shared_categories: Collection[str], *, only_synced: bool
) -> int:
    """Remove the text of `member` outside `shared_categories`, and return the number of rows changed.

    With `only_synced`, sessions that were posted to the events API keep their text.
    """
    text, shared = MemberText(transaction, member, only_synced=only_synced), frozenset(shared_categories)
    note_kinds = [kind for kind, required in sharing.REQUIRED_SHARES_BY_NOTE_KIND.items() if not required <= shared]
    changed_count = text.clear_notes(note_kinds)
    if "titles" not in shared:
        changed_count += text.clear_titles()
    if "paths" not in shared:
        changed_count += text.clear_directories()
    if not shared >= sharing.FREE_TEXT_SHARES:
        changed_count += text.clear_verdict_reasons()
    if "tools" not in shared:
        changed_count += (
            text.delete_excerpts()
            + text.clear_calls(is_skill_tool, sharing.strip_skill_input)
            + text.replace_activity_subjects(sharing.strip_activity_subject)
            + text.replace_evidence(_strip_evidence)
            + text.replace_finding_titles(findings.strip_title)
        )
    if changed_count:
        team_totals.delete_contributions(transaction, text.fetch_session_keys())  # They have the findings' titles.
        text.mark_sessions_changed()
        team_queries.record_erasure(transaction, member, clock.now_ms())
    return changed_count


def _strip_evidence(evidence_json: str) -> str:
    evidence = msgspec.json.decode(evidence_json, type=list[Evidence])
    return encode_json([item for item in evidence if item.kind in sharing.FIXED_TEXT_EVIDENCE_KINDS])
