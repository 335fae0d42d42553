"""Failure patterns of each session, normalized so that they can be aggregated across members."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from agentobs._util import clock
from agentobs.evaluation.failure_patterns import find_failures
from agentobs.outcomes import Outcome
from agentobs.outcomes.score_reports import SessionScores
from agentobs.reports.session_set import SessionSet
from agentobs.store.activity_queries import QueryScope
from agentobs.store.outcomes import OutcomeRow

# An error that contains one of these phrases is titled with that phrase, even if its text is not shared.
_KNOWN_ERROR_CAUSES = (
    *("command not found", "no such file", "permission denied", "not permitted", "timed out", "connection refused"),
    *("rate limit", "overloaded", "not been read", "already exists", "does not exist", "not found", "syntax error"),
    *("too long", "too large", "conflict", "unauthorized", "interrupted", "ModuleNotFoundError", "AssertionError"),
    *("SyntaxError", "TypeError", "ValueError", "KeyError", "NameError", "ImportError", "AttributeError"),
)


def count_findings(
    session_set: SessionSet, outcome_rows: dict[str, OutcomeRow], outcomes: dict[str, Outcome], *, include_text: bool
) -> Mapping[str, Counter[tuple[str, str]]]:
    """Count the failure patterns of each session in `outcomes` by kind and title.

    Unless `include_text` is true, no title contains text from the session.
    """
    counts_by_session: defaultdict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    if not outcomes:
        return counts_by_session
    since_ms = min(session_set.sessions[key].first_at or 0 for key in outcomes) - clock.HOUR_MS
    query_scope = QueryScope.from_sessions(outcomes, since_ms, clock.FAR_FUTURE_MS)
    for occurrence in find_failures(SessionScores(session_set, list(outcomes), outcome_rows, outcomes), query_scope):
        pattern_kind, subject, pattern_text = occurrence.pattern
        title = _build_title(pattern_kind, subject, pattern_text, include_text)
        counts_by_session[occurrence.session][pattern_kind, title] += 1
    return counts_by_session


def strip_title(pattern_kind: str, title: str) -> str:
    """Return the `title` of a finding of `pattern_kind` as it would be if the session's text were not shared."""
    subject, separator, pattern_text = title.partition(": ")
    return _build_title(pattern_kind, subject, pattern_text, include_text=False) if separator else title


def _build_title(pattern_kind: str, subject: str, pattern_text: str, include_text: bool) -> str:
    error_cause = None
    if pattern_kind in ("tool_error", "api_error"):
        error_cause = next(
            (known_cause for known_cause in _KNOWN_ERROR_CAUSES if known_cause.lower() in pattern_text.lower()),
            None if include_text else "failed",
        )
    if error_cause or not include_text:
        if pattern_kind in ("tool_error", "loop"):
            subject = subject.partition(" ")[0]  # Keep the tool name and drop the program name.
        subject = subject if re.fullmatch(r"[\w:.-]{1,80}", subject) else "(unnamed)"
    return pattern_text if pattern_kind == "failed_tests" else f"{subject}: {error_cause or pattern_text}"
