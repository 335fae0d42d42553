"""The definitions that the ledger stores: saved budgets, tenants' overrides and suspensions, and counter series.

Each belongs to one scope: a label value, an agent or everything. A process loads only the scopes of its own calls, so
the cost of a call does not depend on the number of tenants.
"""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence

import attrs
import msgspec

from agentobs.budget import scope, snapshot
from agentobs.budget.model import Budget, Suspension
from agentobs.store.location import Location
from agentobs.store.updates import DefinitionRow, ScopeContents

GLOBAL_SCOPE = ""
SAVED_PREFIX, OVERRIDE_PREFIX, SUSPENSION_PREFIX, SERIES_PREFIX = "budget:", "override:", "suspension:", "series:"
LABEL_PREFIX = "label:"  # the name of a label that an override or a suspension has used

SAVED_MARKER = DefinitionRow("marker:saved", GLOBAL_SCOPE, "")
"""Written with each change to a saved budget. A ledger without it takes its budgets from the snapshot file."""

_MAX_CACHED_SCOPES = 50_000
_UNKNOWN_VERSION = -1


class Series(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """The definition of a budget's counters, which every process that stores matching spend maintains.

    Attributes:
        definition: A budget with the period, unit and filters of the series. Its limit is not used.
        timezone: The zone of the windows for all processes: a name, an offset in minutes, or `None` for local time.
        since_ms: The start of the spend that the counters cover.
        until_ms: The end of the window of a five-hour budget.
        revision: The ledger's revision when the counters were built, or `None` if they are not built yet.
        prices: The fingerprint of the price table of all amounts, or "" if several tables were used.
        built_at_ms: The time of the last rebuild.
    """

    definition: str
    timezone: str | int | None
    since_ms: int = 0
    until_ms: int = 0
    revision: int | None = None
    prices: str = ""
    built_at_ms: int = 0

    @functools.cached_property
    def budget(self) -> Budget:
        """The decoded `definition`."""
        return snapshot.decode_budget(self.definition)

    def to_row(self) -> DefinitionRow:
        """Return the row that stores this series."""
        key = SERIES_PREFIX + self.budget.series_id
        return DefinitionRow(key, get_budget_scope(self.budget), msgspec.json.encode(self).decode())


@attrs.frozen(eq=False)
class Definitions:
    """The decoded definitions of one or more scopes. `series` is keyed by `Budget.series_id`."""

    saved_budgets: Sequence[Budget] = ()
    overrides: Sequence[Budget] = ()
    suspensions: Sequence[Suspension] = ()
    series: Mapping[str, Series] = attrs.Factory(dict)

    def has_limits(self) -> bool:
        """Return whether there is any saved budget, override or suspension."""
        return bool(self.saved_budgets or self.overrides or self.suspensions)


def generate_version() -> int:
    """Return a random version for a scope, small enough that a sum of many fits 64 bits."""
    return int.from_bytes(os.urandom(6)) + 1


def get_label_scope(name: str, value: str) -> str:
    """Return the scope of the calls whose label `name` has `value`."""
    return f"label:{name}={value}"


def get_budget_scope(budget: Budget) -> str:
    """Return a scope that contains every call that `budget` applies to."""
    if budget.labels:
        return get_label_scope(*budget.labels[0])
    return f"agent:{budget.agent.casefold()}" if budget.agent else GLOBAL_SCOPE


@functools.lru_cache(maxsize=4096)
def list_call_scopes(agent: str, labels_json: str | None) -> tuple[str, ...]:
    """Return the scopes that contain a call by `agent` with the labels in `labels_json`."""
    label_scopes = (get_label_scope(*label) for label in scope.parse_labels(labels_json).items())
    return GLOBAL_SCOPE, f"agent:{agent.casefold()}", *label_scopes


def decode_series(definition: str | None) -> Series:
    """Return the series in the JSON `definition`."""
    return msgspec.json.decode(definition or "", type=Series)


def decode_scope(scope_key: str, contents: ScopeContents, location: Location) -> Definitions:
    """Return the definitions in the `contents` of the scope `scope_key` in the ledger at `location`."""

    def select_definitions(key_prefix: str) -> list[str]:
        return [definition for key, definition in sorted(contents.definitions.items()) if key.startswith(key_prefix)]

    all_series = list(map(decode_series, select_definitions(SERIES_PREFIX)))
    saved_budgets = list(map(snapshot.decode_budget, select_definitions(SAVED_PREFIX)))
    if scope_key == GLOBAL_SCOPE and SAVED_MARKER.key not in contents.definitions:
        saved_budgets = snapshot.read_budgets(location)
    return Definitions(
        saved_budgets=saved_budgets,
        overrides=list(map(snapshot.decode_budget, select_definitions(OVERRIDE_PREFIX))),
        suspensions=[
            Suspension.from_budget(snapshot.decode_budget(text)) for text in select_definitions(SUSPENSION_PREFIX)
        ],
        series={series.budget.series_id: series for series in all_series},
    )


def merge_definitions(parts: Iterable[Definitions]) -> Definitions:
    """Return the union of `parts`, with the saved budgets in their display order."""
    parts = list(parts)
    return Definitions(
        saved_budgets=sorted((budget for part in parts for budget in part.saved_budgets), key=Budget.get_sort_key),
        overrides=[override for part in parts for override in part.overrides],
        suspensions=[suspension for part in parts for suspension in part.suspensions],
        series={series_id: series for part in parts for series_id, series in part.series.items()},
    )


class DefinitionCache:
    """The last known definitions of the ledger at `location`.

    A scope that is not cached is assumed to be empty. The ledger verifies that with each update.
    """

    def __init__(self, location: Location) -> None:
        self.change_count = 0
        self._location = location
        self._entries_by_scope: dict[str, tuple[int, Definitions]] = {GLOBAL_SCOPE: (_UNKNOWN_VERSION, Definitions())}
        self._merge_cached = functools.lru_cache(maxsize=256)(merge_definitions)

    def get_definitions(self, scopes: Iterable[str]) -> tuple[Definitions, dict[str, int]]:
        """Return the definitions of `scopes`, and the version of each."""
        versions, parts = {}, []
        for scope_key in scopes:
            if entry := self._entries_by_scope.get(scope_key):
                versions[scope_key] = entry[0]
                parts.append(entry[1])
            else:
                versions[scope_key] = 0
        return self._merge_cached(tuple(parts)), versions

    def update_scopes(self, contents_by_scope: Mapping[str, ScopeContents]) -> bool:
        """Replace the cached scopes that differ from `contents_by_scope`, and return whether saved budgets may have."""
        entries, has_saved_changed = self._entries_by_scope, False
        for scope_key, contents in contents_by_scope.items():
            if contents.version != entries.get(scope_key, (0,))[0]:
                if len(entries) >= _MAX_CACHED_SCOPES:
                    entries = self._entries_by_scope = {GLOBAL_SCOPE: entries[GLOBAL_SCOPE]}
                entries[scope_key] = contents.version, decode_scope(scope_key, contents, self._location)
                self.change_count += 1
                has_saved_changed |= SAVED_MARKER.key in contents.definitions
        return has_saved_changed
