"""Settings for one tenant, which is a label value: a limit in place of the default, and suspension."""

import hashlib
import json
from collections.abc import Iterable, Mapping

import attrs

from agentobs.budget import snapshot
from agentobs.budget.model import Budget, Suspension
from agentobs.errors import ConfigError
from agentobs.store.location import LedgerLike
lazy from agentobs.budget import balances, definitions, repository
lazy from agentobs.store import budgets
lazy from agentobs.store.ledger import open_ledger
lazy from agentobs.store.mapping import redact_identifier
lazy from agentobs.store.updates import DefinitionRow


def set_override(budget: Budget, labels: Mapping[str, object], *, ledger: LedgerLike | None = None) -> Budget:
    """Give the tenant with the one label in `labels` its own `budget`, and return that as it is stored in `ledger`.

    It replaces the budgets with the same period, unit, model and project that are `per` that label or are for each
    run. It applies to `budget.agent`, or else to all agents.
    """
    if len(tenant_labels := _validate_labels(labels)) != 1:
        raise ConfigError(f"an override needs exactly one label, got {sorted(tenant_labels)}")
    [label_name] = tenant_labels
    if budget.labels or budget.per not in (None, label_name):
        raise ConfigError(f"an override for {label_name!r} must not have labels or another per, got {budget!r}")
    override = attrs.evolve(budget, per=label_name, labels=tenant_labels)
    replaced_rows = [
        _build_row(definitions.OVERRIDE_PREFIX, other, is_deleted=True)
        for other in _fetch_tenant(override, ledger).overrides
        if override.agent is None and other.agent and balances.is_replaced_by(other, override)
    ]
    _write_tenant_row(_build_row(definitions.OVERRIDE_PREFIX, override), override, replaced_rows, ledger)
    return override


def remove_overrides(
    labels: Mapping[str, object], *, agent: str | None = None, ledger: LedgerLike | None = None
) -> list[Budget]:
    """Return the tenant with `labels` to the default budgets, and return the overrides removed from `ledger`.

    With `agent`, overrides that are only for other agents stay.
    """
    selector = _build_suspension(labels, agent)
    removed_overrides = _select_matches(_fetch_tenant(selector, ledger).overrides, selector)
    rows = [_build_row(definitions.OVERRIDE_PREFIX, override, is_deleted=True) for override in removed_overrides]
    repository.write_rows(rows, ledger)
    return removed_overrides


def suspend(labels: Mapping[str, object], *, agent: str | None = None, ledger: LedgerLike | None = None) -> None:
    """Refuse the model calls and tool calls of runs with all of `labels`, in every process that uses `ledger`.

    It applies to `agent`, or else to all agents, within a second.
    """
    suspension = _build_suspension(labels, agent)
    _write_tenant_row(_build_row(definitions.SUSPENSION_PREFIX, suspension), suspension, [], ledger)


def unsuspend(labels: Mapping[str, object], *, agent: str | None = None, ledger: LedgerLike | None = None) -> bool:
    """End the suspension of `labels` in `ledger`, and return whether there was one.

    With `agent`, suspensions that are only for other agents stay.
    """
    selector = _build_suspension(labels, agent)
    suspensions = _select_matches(_fetch_tenant(selector, ledger).suspensions, selector)
    rows = [_build_row(definitions.SUSPENSION_PREFIX, suspension, is_deleted=True) for suspension in suspensions]
    repository.write_rows(rows, ledger)
    return bool(suspensions)


def list_overrides(*, ledger: LedgerLike | None = None) -> list[Budget]:
    """Return the overrides in `ledger`. The `labels` of each name its tenant."""
    with open_ledger(ledger).begin_read() as transaction:
        return sorted(repository.fetch_budgets(transaction, definitions.OVERRIDE_PREFIX), key=Budget.get_sort_key)


def list_suspensions(*, ledger: LedgerLike | None = None) -> list[Budget]:
    """Return the suspensions in `ledger`, each as a limit of 0 with the suspended `labels` and `agent`."""
    with open_ledger(ledger).begin_read() as transaction:
        return sorted(repository.fetch_budgets(transaction, definitions.SUSPENSION_PREFIX), key=Budget.get_sort_key)


def _validate_labels(labels: Mapping[str, object]) -> dict[str, object]:
    if not labels:
        raise ConfigError("a tenant needs a label", fix='Give one, such as customer="acme".')
    if empty_names := [name for name, value in labels.items() if value is None]:
        raise ConfigError(f"the label {empty_names[0]!r} must have a value, got None")
    return {redact_identifier(name): value for name, value in labels.items()}


def _build_suspension(labels: Mapping[str, object], agent: str | None) -> Suspension:
    return Suspension(period="session", tokens=0, agent=agent, labels=_validate_labels(labels))


def _select_matches[BudgetT: Budget](candidates: Iterable[BudgetT], selector: Budget) -> list[BudgetT]:
    """Return the `candidates` with the labels of `selector` that apply to its agent, or to any if it has none."""
    return [
        candidate
        for candidate in candidates
        if candidate.labels == selector.labels
        and (not (selector.agent and candidate.agent) or selector.agent.casefold() == candidate.agent.casefold())
    ]


def _fetch_tenant(budget: Budget, ledger: LedgerLike | None) -> definitions.Definitions:
    scope_key = definitions.get_budget_scope(budget)
    with (opened_ledger := open_ledger(ledger)).begin_read() as transaction:
        contents = budgets.fetch_scopes(transaction, [scope_key])[scope_key]
    return definitions.decode_scope(scope_key, contents, opened_ledger.location)


def _build_row(key_prefix: str, budget: Budget, *, is_deleted: bool = False) -> DefinitionRow:
    # `Budget.id` is too short to be unique among many tenants.
    agent = budget.agent and budget.agent.casefold()
    identity = budget.period, budget.unit, budget.project, agent, budget.model, budget.labels
    key = key_prefix + hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
    definition = None if is_deleted else snapshot.encode_budget(budget)
    return DefinitionRow(key, definitions.get_budget_scope(budget), definition)


def _write_tenant_row(
    row: DefinitionRow, budget: Budget, other_rows: list[DefinitionRow], ledger: LedgerLike | None
) -> None:
    """Write `row` and `other_rows`, and record the label names of `budget`, which a decorated run needs to know."""
    with open_ledger(ledger).begin_read() as transaction:
        known_names = {
            name_row.definition for name_row in budgets.fetch_definitions(transaction, definitions.LABEL_PREFIX)
        }
    name_rows = [
        DefinitionRow(definitions.LABEL_PREFIX + name, definitions.GLOBAL_SCOPE, name)
        for name, _ in budget.labels
        if name not in known_names
    ]
    repository.write_rows([*other_rows, *name_rows, row], ledger)
