"""The quality report, which aggregates the health scores of sessions."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean
from typing import get_args

import attrs

from agentobs.reports.filters import Filter
from agentobs.reports.health_formula import Grade, Health, Outcome, Penalty, Signal
from agentobs.reports.session_set import open_session_set
from agentobs.reports.sessions_report import (
    Session,
    build_session_rows,
    compute_health_by_key,
    get_listed_keys,
    sort_session_keys,
)
from agentobs.reports.usage_report import UNKNOWN_LABEL
from agentobs.store.location import LedgerLike


@attrs.frozen
class Problem:
    """A `signal` that occurred `count` times in `sessions` sessions, for a total penalty of `points`."""

    signal: Signal
    sessions: int
    count: int
    points: int


@attrs.frozen
class MeanScore:
    """The mean health score of the sessions of one project, model or agent."""

    name: str
    sessions: int
    score: float


@attrs.frozen(kw_only=True)
class QualityReport:
    """Health statistics for a range, in which `graded` of the `sessions` have a score.

    `worst` holds the sessions with the largest penalties.
    """

    days: int | None
    sessions: int
    graded: int
    mean_score: float | None
    grades: dict[Grade, int]
    outcomes: dict[Outcome, int]
    problems: tuple[Problem, ...]
    projects: tuple[MeanScore, ...]
    models: tuple[MeanScore, ...]
    agents: tuple[MeanScore, ...]
    worst: tuple[Session, ...]


def quality(
    where: Filter | None = None, *, worst: int = 8, sync: bool = True, ledger: LedgerLike | None = None
) -> QualityReport:
    """Return health statistics for the sessions that `where` selects, listing up to `worst` of the least healthy.

    `sync` imports new history first.
    `ledger` is the ledger to use, by default the user's.
    """
    with open_session_set(where, sync, ledger) as session_set:
        sessions, session_keys = session_set.sessions, get_listed_keys(session_set)
        project_names = session_set.project_names
        health_by_key = compute_health_by_key(session_set, session_keys)
        graded_sessions = [
            (key, health)
            for key in sort_session_keys(session_set, session_keys, "health", health_by_key)
            if (health := health_by_key[key])
        ]
        worst_sessions = build_session_rows(
            session_set, [key for key, health in graded_sessions[:worst] if health.penalties], health_by_key
        )
    grade_counts = Counter(health.grade for _, health in graded_sessions)
    outcome_counts = Counter(health.outcome for _, health in graded_sessions)
    return QualityReport(
        days=session_set.where.days,
        sessions=len(session_keys),
        graded=len(graded_sessions),
        mean_score=round(fmean(health.score for _, health in graded_sessions), 1) if graded_sessions else None,
        grades={grade: grade_counts[grade] for grade in get_args(Grade)},
        outcomes={outcome: outcome_counts[outcome] for outcome in get_args(Outcome)},
        problems=_summarize_penalties(penalty for _, health in graded_sessions for penalty in health.penalties),
        projects=_compute_mean_scores(graded_sessions, lambda key: project_names.get(sessions[key].project or "")),
        models=_compute_mean_scores(graded_sessions, session_set.get_main_model),
        agents=_compute_mean_scores(graded_sessions, lambda key: sessions[key].agent),
        worst=worst_sessions,
    )


def _summarize_penalties(penalties: Iterable[Penalty]) -> tuple[Problem, ...]:
    penalties_by_signal = defaultdict(list)
    for penalty in penalties:
        penalties_by_signal[penalty.signal].append(penalty)
    problems = (
        Problem(
            signal,
            len(signal_penalties),
            sum(penalty.count for penalty in signal_penalties),
            sum(penalty.points for penalty in signal_penalties),
        )
        for signal, signal_penalties in penalties_by_signal.items()
    )
    return tuple(sorted(problems, key=lambda problem: (-problem.sessions, problem.signal)))


def _compute_mean_scores(
    graded_sessions: list[tuple[str, Health]], get_group_name: Callable[[str], str | None]
) -> tuple[MeanScore, ...]:
    scores_by_name = defaultdict(list)
    for key, health in graded_sessions:
        scores_by_name[get_group_name(key) or UNKNOWN_LABEL].append(health.score)
    mean_scores = (MeanScore(name, len(scores), round(fmean(scores), 1)) for name, scores in scores_by_name.items())
    return tuple(sorted(mean_scores, key=lambda mean_score: (mean_score.score, mean_score.name)))
