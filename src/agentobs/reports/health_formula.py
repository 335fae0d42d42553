"""The health score of a session, which is 100 minus penalties. `docs/reports.md` lists them."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import attrs

Grade = Literal["A", "B", "C", "D", "F"]
Signal = Literal["outcome", "tool_failures", "retry_loops", "api_errors", "aborted_turns", "compactions"]
Outcome = Literal["completed", "in_progress", "errored", "abandoned"]

_RETRY_LOOP_LENGTH = 3
_GRADE_THRESHOLDS: tuple[tuple[int, Grade], ...] = ((90, "A"), (80, "B"), (70, "C"), (60, "D"), (0, "F"))
# The signal, the points per note and the maximum points, by note kind.
_NOTE_PENALTIES: dict[str, tuple[Signal, int, int]] = {
    "failure": ("api_errors", 2, 10),
    "interruption": ("aborted_turns", 4, 12),
    "compaction": ("compactions", 3, 9),
}


class Step(NamedTuple):
    """A tool call, whose `kind` is its status, or a note, whose `tool` is empty."""

    timestamp_ms: int
    thread: str
    tool: str
    kind: str
    key: str


type StepTuple = tuple[int, str, str, str, str]


@attrs.frozen
class Penalty:
    """The points deducted for a `signal` that occurred `count` times.

    `events` holds the ledger keys of the calls or notes that caused it.
    """

    signal: Signal
    points: int
    count: int
    events: tuple[str, ...]


@attrs.frozen
class Health:
    """A session's score from 0 to 100, with its grade, its outcome and the penalties behind it."""

    score: int
    grade: Grade
    outcome: Outcome
    penalties: tuple[Penalty, ...]


def compute_health(
    steps: Iterable[StepTuple], *, unanswered_step: Step | None = None, is_in_progress: bool = False
) -> Health:
    """Return the health of a session from its `steps`, which are in chronological order.

    `unanswered_step` is the last step, unless the model replied after it.
    """
    result_count = 0
    failure_keys: list[str] = []
    failure_runs: dict[tuple[str, str], list[str]] = {}
    retry_loops: list[list[str]] = []
    note_keys: dict[str, list[str]] = {step_kind: [] for step_kind in _NOTE_PENALTIES}
    for _, thread, tool, step_kind, key in steps:
        if not tool:
            if step_kind in note_keys and not (
                thread and step_kind == "interruption"
            ):  # one interrupt is recorded in every subagent
                note_keys[step_kind].append(key)
        elif step_kind == "error":
            result_count += 1
            failure_keys.append(key)
            failure_run = failure_runs.setdefault((thread, tool), [])
            failure_run.append(key)
            if len(failure_run) == _RETRY_LOOP_LENGTH:
                retry_loops.append(failure_run)
        elif step_kind != "pending":
            result_count += 1
            if failure_runs:
                failure_runs.pop((thread, tool), None)

    outcome: Outcome = "in_progress" if is_in_progress else "completed"
    penalties = []
    if unanswered_step and not is_in_progress:
        outcome = "errored" if unanswered_step.kind == "failure" else "abandoned"
        penalties.append(Penalty("outcome", 25 if outcome == "errored" else 15, 1, (unanswered_step.key,)))
    if failure_keys:
        # The failure rate times 50, rounded half up.
        failure_points = (100 * len(failure_keys) + result_count) // (2 * result_count)
        penalties.append(
            Penalty("tool_failures", min(max(failure_points, 1), 25), len(failure_keys), tuple(failure_keys))
        )
    if retry_loops:
        keys = tuple(key for retry_loop in retry_loops for key in retry_loop)
        penalties.append(Penalty("retry_loops", min(6 * len(retry_loops), 18), len(retry_loops), keys))
    penalties += (
        _build_capped_penalty(note_keys[step_kind], *penalty_terms)
        for step_kind, penalty_terms in _NOTE_PENALTIES.items()
        if note_keys[step_kind]
    )
    score = max(100 - sum(penalty.points for penalty in penalties), 0)
    return Health(
        score, next(grade for min_score, grade in _GRADE_THRESHOLDS if score >= min_score), outcome, tuple(penalties)
    )


def _build_capped_penalty(event_keys: Sequence[str], signal: Signal, points_per_event: int, max_points: int) -> Penalty:
    return Penalty(signal, min(points_per_event * len(event_keys), max_points), len(event_keys), tuple(event_keys))
