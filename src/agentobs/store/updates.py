"""The unit of work on the counters: an `Update` that is applied atomically, and its `Outcome`.

A *series* is a family of counters, such as those of one budget. A counter belongs to a series, a *subject* (a label
value or a run) and the window that starts at `at`. Amounts are integers of any size.

A *scope* is a set of definitions, such as the budgets of one label value, with a version that changes with them. An
update carries the versions that it was computed from, so it is never applied under other definitions.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from agentobs.store.rows import Batch, RequestRow, SessionRow, Spend

MAX_CLOCK_ERROR_MS = 5000
"""The largest difference between `Update.now_ms` and the server's clock, and so the longest that an update is valid."""


class CounterChange(NamedTuple):
    """An addition to one counter, which can be deleted after `expires_at`.

    `agent` and `unpriced_model` split a counter into parts that are reported separately.
    """

    series: str
    subject: str
    at: int
    agent: str
    unpriced_model: str
    expires_at: int
    spent: int
    held: int


class CounterQuery(NamedTuple):
    """A read of the counters of `series` and `subject` whose windows start in [`since_ms`, `until_ms`).

    The update is refused if their spent and held amounts, without those of `ignored_agents`, exceed `max_amount`.
    """

    series: str
    subject: str
    since_ms: int
    until_ms: int
    max_amount: int | None = None
    ignored_agents: Sequence[str] = ()


class CounterValue(NamedTuple):
    """The amounts of one part of the counter whose window starts at `at`."""

    at: int
    agent: str
    unpriced_model: str
    spent: int
    held: int


class DefinitionRow(NamedTuple):
    """A row of the `budgets` table. In an update, a `definition` of `None` deletes the row."""

    key: str
    scope: str
    definition: str | None


class HoldRecord(NamedTuple):
    """A request in flight, with its session and the `host` and `pid` of the process that holds it.

    `charges` are the additions to the counters that releasing it takes back.
    """

    request: RequestRow
    session: SessionRow
    host: str
    pid: int
    charges: Sequence[CounterChange] = ()


class BacklogEntry(msgspec.Struct, omit_defaults=True):
    """Stored `spend` and released `charges` that are not in the counters yet."""

    spend: list[Spend] = []
    charges: list[CounterChange] = []


class Update(msgspec.Struct, omit_defaults=True, kw_only=True):
    """Reads, conditions and writes that are applied together or not at all.

    Attributes:
        scope_versions: The expected version of each scope, where 0 is that of a scope with no definitions.
        revision: The expected revision of the ledger.
        now_ms: The expected time on the server's clock.
        needs_empty_backlog: Whether the backlog must be empty.
        session_key: The session whose first spend is reported in the outcome.
        min_spend_ms: The earliest acceptable time of that spend.
        queries: The counters to read and the conditions on them.
        backlog_keys: The backlog entries to delete, which must all exist.
        needs_holds: Whether all the holds that `batch` releases must exist.
        batch: The rows to store.
        spend: The spend of `batch` that `changes` count. If it is set, `batch` is stored even under other scope
            versions, and its spend then goes to the backlog.
        changes: The additions to the counters.
        hold: The hold to add, together with its charges.
        has_session: Whether the ledger is known to have the session of `hold`.
        definitions: The definitions to write. Their scopes get `new_version`.
        is_sent: Whether the dispatcher has started to send this update, which may then be applied despite an error.
    """

    scope_versions: dict[str, int] = {}
    revision: int | None = None
    now_ms: int | None = None
    needs_empty_backlog: bool = False
    session_key: str | None = None
    min_spend_ms: int = 0
    queries: Sequence[CounterQuery] = ()
    backlog_keys: Sequence[str] = ()
    needs_holds: bool = False
    batch: Batch | None = None
    spend: list[Spend] | None = None
    changes: Sequence[CounterChange] = ()
    hold: HoldRecord | None = None
    has_session: bool = False
    definitions: Sequence[DefinitionRow] = ()
    new_version: int = 0
    is_sent: bool = False

    def is_write(self) -> bool:
        """Return whether applying this update can change the ledger."""
        return bool(self.hold or self.batch or self.changes or self.backlog_keys or self.definitions)

    def is_idempotent(self) -> bool:
        """Return whether applying this update twice has the effect of applying it once."""
        return bool(not self.changes or self.batch or self.backlog_keys or self.definitions)


class ScopeContents(NamedTuple):
    """The `version` of a scope and its `definitions`, by key."""

    version: int
    definitions: dict[str, str]


class Outcome(msgspec.Struct, kw_only=True):
    """The result of an update, with the state of the ledger before it.

    Attributes:
        status: `"stale"` if an expectation was wrong, `"refused"` if a condition failed, and `"conflict"` if a hold
            is missing or the batch must be merged with stored rows in a write transaction.
        revision: The revision of the ledger.
        has_backlog: Whether the backlog has entries.
        changed_scopes: The scopes whose versions were not the expected ones.
        first_spend_ms: The slot of the first spend of `Update.session_key`.
        values: The parts of the counters that each query read.
    """

    status: Literal["applied", "stale", "refused", "conflict"]
    revision: int = 0
    has_backlog: bool = False
    changed_scopes: dict[str, ScopeContents] = {}
    first_spend_ms: int | None = None
    values: list[list[CounterValue]] = []
