"""Pure functions that score a session from its actions. The tables are in `docs/outcomes.md`."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

import attrs

from agentobs import events
from agentobs._util import clock
from agentobs.outcomes.actions import Action, ActionExtractor
from agentobs.outcomes.git import GitState

Result = Literal["tested", "committed", "uncommitted", "tests_failed", "crashed", "abandoned", "unscored"]
Source = Literal["transcript", "ledger", "elsewhere"]

POINTS_BY_RESULT: dict[Result, int] = {
    "tested": 100,
    "committed": 70,
    "uncommitted": 40,
    "tests_failed": 10,
    "crashed": 0,
    "abandoned": 0,
}
_EFFICIENCY_TIERS = (10, 100), (15, 90), (20, 75)  # (maximum prompts, percent); 50 percent above the last tier
_MAX_FILES = 500


@attrs.frozen
class Evidence:
    """One fact that supports a score; `call` is the ledger key of the tool call that shows it."""

    kind: Literal["edit", "test", "commit", "git", "ending", "note"]
    text: str
    at: datetime | None = None
    call: str | None = None


@attrs.frozen(kw_only=True)
class Outcome:
    """Score of one session, with its evidence.

    `score` is `outcome` times `efficiency`; `score` and `outcome` are `None` for an unscored session. `success` is
    true if the work was committed and the last test run did not fail. The score of a `live` session may still change.
    If `with_git` is false, the evidence comes from the session only. `source` is where the session was read from.
    """

    result: Result
    score: float | None
    outcome: float | None
    efficiency: float
    prompts: int
    success: bool
    live: bool
    with_git: bool
    source: Source
    evidence: tuple[Evidence, ...]

    @classmethod
    def of(
        cls,
        result: Result,
        prompts: int,
        evidence: Iterable[Evidence] = (),
        *,
        live: bool = False,
        with_git: bool = False,
        source: Source = "elsewhere",
    ) -> Outcome:
        """Build an outcome, deriving its scores from `result` and the number of `prompts`."""
        points = POINTS_BY_RESULT.get(result)
        efficiency_percent = next((percent for max_prompts, percent in _EFFICIENCY_TIERS if prompts <= max_prompts), 50)
        return cls(
            result=result,
            score=None if points is None else points * efficiency_percent / 10_000,
            outcome=None if points is None else points / 100,
            efficiency=efficiency_percent / 100,
            prompts=prompts,
            success=result in ("tested", "committed"),
            live=live,
            with_git=with_git,
            source=source,
            evidence=tuple(evidence),
        )


@attrs.define
class SessionFacts:
    """Stored scoring inputs of a session, without any text; `unfinished` is true if it stopped mid-turn."""

    prompts: int = 0
    unfinished: bool = False
    first_edit_at: int | None = None
    last_work_at: int = 0
    files: tuple[int, ...] = ()
    commits: int = 0
    edited_since_commit: bool = False
    edited_inside: bool = False
    passed: bool | None = None


def summarize_actions(
    actions: Sequence[Action], prompt_count: int, is_unfinished: bool, key_prefix: str = ""
) -> tuple[SessionFacts, list[Evidence]]:
    """Return the facts and evidence in the chronological `actions`; `key_prefix` converts keys to ledger keys."""
    facts = SessionFacts(prompt_count, is_unfinished)
    file_digests: dict[int, None] = {}
    last_by_kind: dict[str, Action] = {}
    for action in actions:
        if action.kind == "test" or (action.kind == "test output" and facts.passed is None):
            facts.passed, last_by_kind["test"] = action.has_passed, action
        elif action.kind in ("edit", "commit"):
            last_by_kind[action.kind] = action
            facts.last_work_at, facts.edited_since_commit = action.timestamp_ms, action.kind == "edit"
            facts.commits += action.kind == "commit"
            facts.edited_inside |= action.kind == "edit" and not action.is_outside_cwd
            file_digests |= dict.fromkeys(action.file_digests)
            if action.kind == "edit" and facts.first_edit_at is None:
                facts.first_edit_at = action.timestamp_ms
    facts.files = tuple(file_digests)[-_MAX_FILES:]

    test_result = {True: "passed", False: "failed", None: "is not counted"}[facts.passed]
    descriptions: dict[Literal["edit", "test", "commit"], str] = {
        "edit": "Last edit",
        "test": f"The last test run {test_result}",
        "commit": "Committed" if facts.commits == 1 else f"Made {facts.commits} commits",
    }
    evidence = [
        Evidence(
            kind,
            f"{description} ({last_action.text})." if last_action.text else f"{description}.",
            *_locate_action(last_action, key_prefix),
        )
        for kind, description in descriptions.items()
        if (last_action := last_by_kind.get(kind))
    ]
    return facts, sorted(evidence, key=lambda item: actions.index(last_by_kind[item.kind]))


def _locate_action(action: Action, key_prefix: str) -> tuple[datetime | None, str | None]:
    timestamp = clock.from_ms(action.timestamp_ms) if action.timestamp_ms else None
    return timestamp, key_prefix + action.key if action.key else None


def compute_outcome(
    facts: SessionFacts,
    action_evidence: Iterable[Evidence],
    git_state: GitState | None,
    *,
    is_live: bool,
    has_crashed: bool,
    source: Source,
) -> Outcome:
    """Return the outcome for `facts`, using `git_state` if it covers the session's work."""
    evidence = list(action_evidence)
    has_edits, has_commits = facts.first_edit_at is not None, facts.commits > 0
    has_uncommitted_edits = facts.edited_since_commit
    if git_state and not _is_git_state_relevant(git_state, facts):
        git_state = None
    if git_state and (has_edits or has_commits):
        if git_state.files is not None and facts.files:
            has_uncommitted_edits = not set(git_state.files).isdisjoint(facts.files)
        else:  # the changed files cannot be attributed, so use the order of the session's edits and commits
            has_uncommitted_edits = has_uncommitted_edits and git_state.changed > 0
        # Detect a commit made by a script or by the user. Git timestamps have a resolution of one second.
        has_commits |= bool(
            git_state.committed_at and clock.to_ms(git_state.committed_at) > (facts.first_edit_at or 0) - 1000
        )
        state_description = (
            "some were uncommitted"
            if has_uncommitted_edits
            else "all were committed"
            if has_commits
            else "all were discarded"
        )
        evidence.append(Evidence("git", f"Of the session's changes, {state_description} at its end.", git_state.at))
    elif has_edits or has_commits:
        evidence.append(
            Evidence("note", "No final git state covers the changes, so the evidence comes from the session only.")
        )

    result: Result
    is_idle = not (has_edits or has_commits or facts.passed is False)
    if has_crashed and (facts.unfinished or not is_idle):
        result = "crashed"
        evidence.append(Evidence("ending", "It stopped sending heartbeats without ending."))
    elif is_idle:
        result = "unscored"
        evidence.append(Evidence("note", "No edit, commit or failed test run was seen."))
    elif facts.passed is False:
        result = "tests_failed"
    elif has_commits and not has_uncommitted_edits:
        result = "tested" if facts.passed else "committed"
    elif is_live or has_commits or (has_uncommitted_edits and not facts.unfinished):
        result = "uncommitted"
    else:
        result = "abandoned"
        if facts.unfinished:
            evidence.append(Evidence("ending", "It stopped in the middle of a turn, with nothing committed."))
    return Outcome.of(result, facts.prompts, evidence, live=is_live, with_git=git_state is not None, source=source)


def _is_git_state_relevant(git_state: GitState, facts: SessionFacts) -> bool:
    """Return whether `git_state` covers `facts`; it omits later work, other directories and ignored files."""
    is_tracked = facts.edited_inside and not (facts.files and set(git_state.ignored).issuperset(facts.files))
    return clock.to_ms(git_state.at) >= facts.last_work_at and (is_tracked or facts.first_edit_at is None)


def judge(
    happened: Iterable[events.Event],
    git: GitState | None = None,
    *,
    live: bool = False,
    crashed: bool = False,
    unfinished: bool = False,
) -> Outcome:
    """Score one session from its events, without using the ledger.

    Args:
        happened: The session's events.
        git: The state of the working tree at the end of the session, if known.
        live: Whether the session is still running.
        crashed: Whether the session crashed.
        unfinished: Whether the session stopped mid-turn.
    """
    extractor, prompt_keys = ActionExtractor(), set[object]()
    for event in happened:
        extractor.add_event(event)
        if isinstance(event, events.Prompt) and not event.thread:
            prompt_keys.add(event.key or len(prompt_keys))
    facts, evidence = summarize_actions(
        sorted(extractor.actions, key=lambda action: action.timestamp_ms), len(prompt_keys), unfinished or crashed
    )
    return compute_outcome(facts, evidence, git, is_live=live, has_crashed=crashed, source="transcript")
