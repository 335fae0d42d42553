"""The ledger's tables, whose columns correspond to the fields of the same names in `store.rows`.

Mapping a table takes 2 ms, so each module is imported only when it is first needed.
"""

import sys

from sqlalchemy import MetaData

lazy from agentobs.store.models.activity import Call, Claim, Decision, Note, PrunedActivity, Source, Tombstone
lazy from agentobs.store.models.base import Base, State
lazy from agentobs.store.models.guard import Approval, BacklogEntry, Budget, Counter, Notice, RunRecord, Scope
lazy from agentobs.store.models.outcomes import ApiPage, GitState, Heartbeat, Outcome, PullLink, PullRequest, Verdict
lazy from agentobs.store.models.spend import Hold, Limit, Request, Rollup, Session
lazy from agentobs.store.models.team import Excerpt, Finding, Member, Origin, Receipt, UnsentChange
lazy from agentobs.store.models.team_totals import StoredReport, TeamSession, TeamTotal, TeamView

__all__ = [
    "ApiPage",
    "Approval",
    "BacklogEntry",
    "Base",
    "Budget",
    "Call",
    "Claim",
    "Counter",
    "Decision",
    "Excerpt",
    "Finding",
    "GitState",
    "Heartbeat",
    "Hold",
    "Limit",
    "Member",
    "Note",
    "Notice",
    "Origin",
    "Outcome",
    "PrunedActivity",
    "PullLink",
    "PullRequest",
    "Receipt",
    "Request",
    "Rollup",
    "RunRecord",
    "Scope",
    "Session",
    "Source",
    "State",
    "StoredReport",
    "TeamSession",
    "TeamTotal",
    "TeamView",
    "Tombstone",
    "UnsentChange",
    "Verdict",
]

REVISION = "0002"  # the newest migration; a test checks that they match


def load_metadata() -> MetaData:
    """Import every model, and return the metadata that contains all tables."""
    for name in __all__:
        getattr(sys.modules[__name__], name)
    return Base.metadata
