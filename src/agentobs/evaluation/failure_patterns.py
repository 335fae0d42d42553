"""Recurring failures and per-skill outcomes, computed without calling a model."""

import functools
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Literal, NamedTuple

import attrs

from agentobs._util import clock
from agentobs.outcomes.score_reports import SessionScores, Yield, load_scores
from agentobs.reports.call_targets import extract_skill_name, extract_target, is_skill_tool
from agentobs.reports.filters import Filter, build_page_slice
from agentobs.reports.totals import Report, build_report_header
from agentobs.store import activity_queries
from agentobs.store import outcomes as outcome_queries
from agentobs.store.activity_queries import QueryScope
from agentobs.store.location import LedgerLike

PatternKind = Literal["tool_error", "loop", "api_error", "refusal", "failed_tests", "failed_check"]

_MIN_LOOP_REPEATS = 3
_MAX_EXAMPLES = 3
_ERROR_KEYWORD_PATTERN = re.compile(
    r"(?i)error|exception|fatal|fail|denied|not found|no such|cannot|invalid|timed out|refused"
)
_BOILERPLATE_PATTERN = re.compile(
    r"(?i)traceback |exit code|process exited|chunk id|wall time|original token|output:$|\W*$"
)
_SUBSTITUTIONS = (
    (re.compile(r"\x1b\[[0-9;]*[A-Za-z]|</?tool_use_error>"), ""),
    (re.compile(r"\w+://\S+"), "<url>"),
    (re.compile(r"(?<!\w)(?:'[^']*'|\"[^\"]*\"|`[^`]*`|‘[^’]*’)"), "<name>"),
    (re.compile(r"(?<![\w.~/\\-])(?:[\w.~-]*[/\\][\w.~/\\-]*|[\w-]+\.[a-z]{1,4}\b)"), "<path>"),
    (re.compile(r"\b(?![45]\d\d\b(?![:.]\d))(?:0x)?(?=[0-9a-f-]*\d)[0-9a-f][0-9a-f.-]*|(?<=line |...>:)\d+"), "<n>"),
    (re.compile(r"\s+"), " "),
)


@attrs.frozen
class Example:
    """One occurrence of a pattern; `key` is the ledger key of its call or note, if any."""

    session: str
    at: datetime
    key: str | None


@attrs.frozen(kw_only=True)
class Pattern:
    """Failure that recurs across calls or sessions.

    `subject` is a tool, a rule, a project or a check. `text` has paths, names and numbers replaced by placeholders. A
    `model_labelled` pattern is based on a model's verdicts, and the others on rules. `examples` are the most recent.
    """

    kind: PatternKind
    subject: str
    text: str
    count: int
    sessions: int
    model_labelled: bool
    examples: tuple[Example, ...]


@attrs.frozen(kw_only=True)
class Insights(Report):
    """Report of the most widespread `patterns` among `total`, and of `skills` for comparison with `overall`."""

    total: int
    patterns: tuple[Pattern, ...]
    skills: tuple[Yield, ...]
    overall: Yield


class _Failure(NamedTuple):
    pattern: tuple[PatternKind, str, str]
    timestamp_ms: int
    session: str
    key: str | None


def insights(
    where: Filter | None = None,
    *,
    limit: int | None = 20,
    least: int = 2,
    sync: bool = True,
    ledger: LedgerLike | None = None,
) -> Insights:
    """Report the failures that occurred `least` times or more in the sessions last active in the range of `where`.

    `ledger` is the ledger to use, by default the user's.
    """
    where, page_slice = where or Filter(), build_page_slice(0, limit)
    failures_by_pattern: dict[tuple[PatternKind, str, str], list[_Failure]] = {}
    with load_scores(where, sync, ledger) as scores:
        scope = QueryScope.from_sessions(scores.keys, 0, clock.FAR_FUTURE_MS)
        for failure in find_failures(scores, scope):
            failures_by_pattern.setdefault(failure.pattern, []).append(failure)
        patterns = [
            _build_pattern(failures) for _, failures in sorted(failures_by_pattern.items()) if len(failures) >= least
        ]
        patterns.sort(key=lambda pattern: (-pattern.sessions, -pattern.count))
        return Insights(
            **build_report_header(where, scores.session_set.sum_spend(scores.keys)),
            total=len(patterns),
            patterns=tuple(patterns[page_slice]),
            skills=_aggregate_skills(scores, scope),
            overall=scores.aggregate_sessions("All sessions", scores.keys),
        )


@functools.lru_cache(maxsize=4096)
def normalize_error(error_text: str) -> str:
    """Return the most informative line of `error_text`, with its variable parts replaced by placeholders."""
    lines = [line.strip() for line in error_text.splitlines() if line.strip()]
    content_lines = [line for line in lines if not _BOILERPLATE_PATTERN.match(line)] or lines or ["(no output)"]
    text = next(filter(_ERROR_KEYWORD_PATTERN.search, content_lines), content_lines[0])
    for pattern, placeholder in _SUBSTITUTIONS:
        text = pattern.sub(placeholder, text)
    return text.strip("= ")[:160]


def find_failures(scores: SessionScores, scope: QueryScope) -> Iterator[_Failure]:
    transaction = scores.session_set.transaction
    calls_by_identity: dict[tuple[str, str, str, str], list[tuple[int, str]]] = {}
    for session, timestamp_ms, key, tool, tool_input, output in outcome_queries.iter_failed_calls(transaction, scope):
        subject, text = f"{tool} {extract_target(tool, tool_input or '')}".strip(), normalize_error(output or "")
        calls_by_identity.setdefault((session, subject, tool_input, output or ""), []).append((timestamp_ms, key))
        yield _Failure(("tool_error", subject, text), timestamp_ms, session, key)
    for (session, subject, *_), calls in calls_by_identity.items():
        if len(calls) >= _MIN_LOOP_REPEATS:
            timestamp_ms, key = max(calls)
            yield _Failure(
                ("loop", subject, f"The same call failed the same way {_MIN_LOOP_REPEATS} times or more"),
                timestamp_ms,
                session,
                key,
            )
    for session, timestamp_ms, key, text in outcome_queries.iter_failed_requests(transaction, scope):
        yield _Failure(
            ("api_error", scores.session_set.sessions[session].agent, normalize_error(text)), timestamp_ms, session, key
        )
    for row, _ in activity_queries.iter_decisions(transaction, scope):
        if row.action != "allow":
            text = "Blocked" if row.action == "block" else "Held for approval"
            yield _Failure(("refusal", row.rule or "default", text), row.at, row.session, row.call)
    for session, outcome in scores.outcomes.items():
        if outcome.result == "tests_failed":
            call = next((evidence.call for evidence in outcome.evidence if evidence.kind == "test"), None)
            subject = scores.get_group(session, "project") or "(no project)"
            yield _Failure(
                ("failed_tests", subject, "Ended with failing tests"), scores.rows[session].at, session, call
            )
    for verdict in outcome_queries.fetch_verdicts(transaction, scope):
        if verdict.answer == "fail":
            yield _Failure(("failed_check", verdict.name, "Failed this check"), verdict.at, verdict.session, None)


def _build_pattern(failures: list[_Failure]) -> Pattern:
    kind, subject, text = failures[0].pattern
    recent_failures = sorted(
        failures, key=lambda failure: (failure.timestamp_ms, failure.session, failure.key or ""), reverse=True
    )[:_MAX_EXAMPLES]
    return Pattern(
        kind=kind,
        subject=subject,
        text=text,
        count=len(failures),
        sessions=len({failure.session for failure in failures}),
        model_labelled=kind == "failed_check",
        examples=tuple(
            Example(failure.session, clock.from_ms(failure.timestamp_ms), failure.key) for failure in recent_failures
        ),
    )


def _aggregate_skills(scores: SessionScores, scope: QueryScope) -> tuple[Yield, ...]:
    session_set = scores.session_set
    skill_tools = set(filter(is_skill_tool, {tool for _, tool, _, _ in session_set.call_counts}))
    skill_uses = {
        (session, extract_skill_name(input_prefix))
        for session, input_prefix in activity_queries.fetch_input_prefixes(session_set.transaction, scope, skill_tools)
    }
    skill_uses |= {(row.session, row.subject) for row in session_set.pruned_summary.calls if row.name in skill_tools}
    sessions_by_skill: dict[str, list[str]] = {}
    for session, skill in sorted(skill_uses):
        if skill and session in scores.outcomes:
            sessions_by_skill.setdefault(skill, []).append(session)
    return tuple(
        sorted(
            (scores.aggregate_sessions(*group) for group in sessions_by_skill.items()),
            key=lambda row: (-row.sessions, row.key),
        )
    )
