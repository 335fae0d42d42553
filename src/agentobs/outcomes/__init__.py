"""Session outcomes: scores, pull requests and cost per success. See docs/outcomes.md."""

from agentobs._util.http import RemoteError
lazy from agentobs.outcomes.formula import Evidence, Outcome, Result, judge
lazy from agentobs.outcomes.git import GitState, read_git
lazy from agentobs.outcomes.pulls import (
    PullRequest,
    PullSnapshot,
    PullsReport,
    Synced,
    pull_requests,
    record_pull,
    sync_pulls,
)
lazy from agentobs.outcomes.recorder import capture_git, mark, record, record_git
lazy from agentobs.outcomes.score_reports import OutcomesReport, Scored, Yield, report, score

__all__ = [
    "Evidence",
    "GitState",
    "Outcome",
    "OutcomesReport",
    "PullRequest",
    "PullSnapshot",
    "PullsReport",
    "RemoteError",
    "Result",
    "Scored",
    "Synced",
    "Yield",
    "capture_git",
    "judge",
    "mark",
    "pull_requests",
    "read_git",
    "record",
    "record_git",
    "record_pull",
    "report",
    "score",
    "sync_pulls",
]
