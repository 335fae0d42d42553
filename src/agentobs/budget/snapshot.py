"""Snapshot files, next to the ledger, of the last known budgets and which of them were exceeded.

They are the fallback when the ledger is unreadable, restore the limits in a rebuilt ledger, and let a hook determine
that no budget is set without opening the ledger.
"""

import contextlib
import functools
import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import attrs

from agentobs._util import clock
from agentobs._util.config import read_json, write_json
from agentobs.errors import ConfigError
from agentobs.store.location import Location
lazy from agentobs.budget.model import Budget, BudgetStatus

_BUDGETS_FILENAME, _EXCEEDED_FILENAME = "last-known-budgets.json", "last-known-spent.json"
_MAX_EXCEEDED_ENTRIES = 500


def encode_budget(budget: Budget) -> str:
    return json.dumps(attrs.asdict(budget, filter=lambda field, value: value != field.default), default=str)


@functools.lru_cache(maxsize=4096)
def decode_budget(definition: str) -> Budget:
    return Budget(**json.loads(definition))


def read_budgets(location: Location) -> list[Budget]:
    return [decode_budget(definition) for definition in _read_entries(location, _BUDGETS_FILENAME)]


def write_budgets(location: Location, budgets: Iterable[Budget]) -> None:
    write_definitions(location, map(encode_budget, budgets))


def write_definitions(location: Location, definitions: Iterable[str]) -> None:
    """Save the encoded budgets `definitions` as the last known ones."""
    _write_entries(location, _BUDGETS_FILENAME, sorted(definitions))


def has_budgets(location: Location) -> bool:
    """Return whether any budget is known to be saved."""
    return bool(_read_entries(location, _BUDGETS_FILENAME))


def read_exceeded(location: Location) -> list[BudgetStatus]:
    """Return the last known statuses of exceeded budgets whose periods have not ended."""
    budgets_by_definition = {encode_budget(budget): budget for budget in read_budgets(location)}
    return [
        BudgetStatus(
            budget=budgets_by_definition[definition],
            group=group,
            spent=int(spent_amount) if budgets_by_definition[definition].usd is None else Decimal(spent_amount),
            reported_percent=reported_percent,
            resets_at=clock.from_ms(resets_at_ms) if resets_at_ms else None,
        )
        for definition, group, resets_at_ms, spent_amount, reported_percent in _read_entries(
            location, _EXCEEDED_FILENAME
        )
        if definition in budgets_by_definition and (resets_at_ms or clock.FAR_FUTURE_MS) > clock.now_ms()
    ]


def update_exceeded(location: Location, statuses: Sequence[BudgetStatus]) -> None:
    """Update the snapshot's entries for the budgets and groups of `statuses`."""
    entries = {
        (definition, group): [definition, group, *status_fields]
        for definition, group, *status_fields in _read_entries(location, _EXCEEDED_FILENAME)
    }
    for status in statuses:
        key = encode_budget(status.budget), status.group
        resets_at_ms = status.resets_at and clock.to_ms(status.resets_at)
        if status.exceeded:
            entries[key] = [*key, resets_at_ms, str(status.spent), status.reported_percent]
        else:
            entries.pop(key, None)
    _write_entries(location, _EXCEEDED_FILENAME, list(entries.values())[-_MAX_EXCEEDED_ENTRIES:])


def _read_entries(location: Location, filename: str) -> list[Any]:
    with contextlib.suppress(ConfigError):
        if location.directory and isinstance(
            entries := read_json(location.directory / filename, parse_float=float), list
        ):
            return entries
    return []


def _write_entries(location: Location, filename: str, entries: list[Any]) -> None:
    if location.directory and entries != _read_entries(location, filename):
        with contextlib.suppress(OSError):  # the ledger is authoritative, and this file is only a copy
            write_json(location.directory / filename, entries)
