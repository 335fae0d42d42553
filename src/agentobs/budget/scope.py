"""Matching of budgets to the spend that they count and the calls that they block."""

import functools
import json
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from agentobs import pricing
from agentobs._util import projects
from agentobs.errors import MissingContext
from agentobs.store.rows import SessionRow, Spend
lazy from agentobs.budget.model import Budget
lazy from agentobs.pricing import model_ids


class CallContext(NamedTuple):
    """The session, run and model of a call.

    `run_key` is the key of the outermost open run, and `model` is the model in use, if known.
    """

    session: SessionRow
    is_library: bool
    run_key: str | None = None
    model: str | None = None

    def get_root_key(self) -> str:
        """Return the key of the session that per-session and per-run budgets count."""
        return self.run_key or self.session.key


def touch_session(session: SessionRow, timestamp_ms: int) -> SessionRow:
    """Return `session` marked as active at `timestamp_ms`.

    The time is rounded down to a second, so that a burst of calls does not rewrite the row each time.
    """
    return _touch_session_cached(session, timestamp_ms - timestamp_ms % 1000)


@functools.lru_cache(maxsize=16)
def _touch_session_cached(session: SessionRow, timestamp_ms: int) -> SessionRow:
    return session._replace(first_at=timestamp_ms, last_at=timestamp_ms)


@functools.lru_cache(maxsize=4096)
def parse_labels(labels_json: str | None) -> dict[str, str]:
    return json.loads(labels_json) if labels_json else {}


def matches_scope(budget: Budget, origin: Spend | SessionRow, model: str | None) -> bool:
    """Return whether `origin` and `model` match the filters of `budget`; a `model` of `None` always matches."""
    return _matches_scope_cached(budget, origin.agent, origin.cwd, origin.project, origin.labels, model)


def get_group(budget: Budget, origin: Spend | SessionRow) -> str | None:
    return parse_labels(origin.labels).get(budget.per) if budget.per else None


def list_label_names(budgets: Iterable[Budget]) -> set[str]:
    """Return the names of the labels that `budgets` group or filter by."""
    return {name for budget in budgets for name in (budget.per, *dict(budget.labels)) if name}


def applies_to(budget: Budget, context: CallContext) -> bool:
    """Return whether `budget` applies to a call in `context`.

    Raise `MissingContext` for a matching library call that lacks the label or run that `budget` needs.
    """
    if not matches_scope(budget, context.session, context.model):
        return False
    if budget.per and get_group(budget, context.session) is None:
        if context.is_library:
            raise MissingContext(
                _format_missing_context(budget, f"the label {budget.per!r}", f"guard.run({budget.per}=...)")
            )
        return False
    if budget.period == "run" and context.run_key is None:
        if context.is_library:
            raise MissingContext(_format_missing_context(budget, "an open run", "guard.run()"))
        return False
    return True


def require_run_for_labels(own_budgets: Iterable[Budget], context: CallContext) -> None:
    """Raise `MissingContext` if a blocking budget in `own_budgets` has `labels` and could apply to `context`.

    A call outside a run has no labels, so one that lost its run would otherwise escape that budget.
    """
    for budget in own_budgets:
        if budget.labels and budget.action == "block":
            labeled_session = context.session._replace(labels=json.dumps(dict(budget.labels)))
            if matches_scope(budget, labeled_session, context.model):
                raise MissingContext(_format_missing_context(budget, "an open run", "guard.run(...)"))


def _format_missing_context(budget: Budget, requirement: str, run_expression: str) -> str:
    return (
        f"{budget!r} needs {requirement}, and this call has none. Make the call inside `with {run_expression}:`. "
        "A new thread does not inherit the run: use run.call(), asyncio.to_thread() or contextvars.copy_context().run."
    )


@functools.lru_cache(maxsize=4096)
def _matches_scope_cached(
    budget: Budget, agent: str, cwd: str | None, project: str | None, labels: str | None, model: str | None
) -> bool:
    return (
        (budget.agent is None or budget.agent.casefold() == agent.casefold())
        and (
            budget.project is None
            or any(projects.contains_path(budget.project, directory) for directory in (cwd, project))
        )
        and all(parse_labels(labels).get(name) == value for name, value in budget.labels)
        and (budget.model is None or model is None or _matches_model(budget.model, model))
    )


def _matches_model(model_pattern: str, model: str) -> bool:
    parse_name = pricing.builtin_table().name
    aliases = model.lower(), parse_name(model).model, model_ids.strip_snapshot(parse_name(model)).model
    patterns = [model_pattern.lower(), parse_name(model_pattern).model]
    if model_ids.is_claude(model):  # Copilot displays the version 4-6 as 4.6
        patterns.append(model_pattern.lower().replace(".", "-"))
    return any(fnmatchcase(alias, pattern) for alias in aliases for pattern in patterns)
