"""Maintenance of the ledger: pruning old detail rows while preserving every total, and redacting stored text."""

from datetime import datetime

import attrs

from agentobs import costs, pricing
from agentobs._util import clock
from agentobs.errors import ConfigError
from agentobs.ingest.refresh import refresh_ledger
from agentobs.outcomes.score_reports import prune_outcomes
from agentobs.redaction import Redactor, get_user_redactor
from agentobs.reports.call_targets import extract_target
from agentobs.search.indexer import drop_index
from agentobs.store import counters, pruning, stored_text
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.store.tombstones import MIN_PRUNE_AGE_MS

__all__ = ["Pruned", "prune", "redact_ledger"]

_DAY_MS = 24 * clock.HOUR_MS


@attrs.frozen(kw_only=True)
class Pruned:
    """The number of rows that were deleted or, in a dry run, would be.

    `notes` counts prompts, failures, interruptions and compactions. `run_records` counts captured prompts and
    replies, and the stored state of runs that are no longer listed.
    """

    before: datetime
    dry_run: bool
    requests: int
    tool_calls: int
    notes: int
    decisions: int
    approvals: int
    sessions: int = 0
    freed_bytes: int = 0
    run_records: int = 0

    @property
    def rows(self) -> int:
        """The total number of rows."""
        return sum(getattr(self, table_name) for table_name in pruning.PRUNABLE_MODELS)


def redact_ledger(redactor: Redactor | None = None, *, ledger: LedgerLike | None = None) -> int:
    """Redact the text already in `ledger` with redaction.json and `redactor`, and return the number of rows changed.

    This cannot be undone. The database is then rewritten to erase the old text, which blocks writers meanwhile.

    Raises:
        LedgerError: If another process keeps the ledger busy. The call can be repeated.
    """
    return stored_text.redact_stored_text(open_ledger(ledger), get_user_redactor() | (redactor or Redactor()))


def prune(
    older_than: float = 90,
    *,
    sessions: bool = False,
    dry_run: bool = False,
    sync: bool = True,
    ledger: LedgerLike | None = None,
) -> Pruned:
    """Delete old requests, calls, prompts and decisions, and return the disk space to the system.

    Token, cost and call totals are preserved, and no later import adds the rows again. It is safe to interrupt at
    any point: the next run completes the work.

    Args:
        older_than: The minimum age of the rows to delete, in days.
        sessions: Also remove the title and branch of sessions idle for that long, and stop listing them.
        dry_run: Only count the rows. Nothing is imported or deleted.
        sync: Import new history first.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.

    Raises:
        ConfigError: If `older_than` is not between 1 and 36500.
    """
    if not MIN_PRUNE_AGE_MS / _DAY_MS <= older_than <= 36_500:
        raise ConfigError(f"older_than must be between 1 and 36500 days, got {older_than!r}")
    opened_ledger, prices = refresh_ledger(sync and not dry_run, ledger), pricing.table()
    horizon_ms = max(clock.now_ms() - round(older_than * _DAY_MS), 0) // clock.SLOT_MS * clock.SLOT_MS
    table_names = [table_name for table_name in pruning.PRUNABLE_MODELS if sessions or table_name != "sessions"]
    with opened_ledger.begin_read() as transaction:
        # These models' rollups cannot be priced without their request rows.
        excluded_models = [
            model for model in pruning.fetch_model_ids(transaction) if costs.needs_request_rows(model, prices)
        ]
        criteria = pruning.PruneCriteria(horizon_ms, excluded_models)
        row_counts = {
            table_name: pruning.count_prunable_rows(transaction, table_name, criteria) if dry_run else 0
            for table_name in table_names
        }
    if dry_run:
        return Pruned(before=clock.from_ms(horizon_ms), dry_run=True, **row_counts)
    prune_outcomes(horizon_ms, prune_branches=sessions, ledger=ledger)
    initial_bytes = pruning.get_size_bytes(opened_ledger)
    for table_name in table_names:
        sort_keys: list[object] = [None]
        while sort_keys:
            with opened_ledger.begin_write() as transaction:
                sort_keys = pruning.prune_chunk(transaction, table_name, criteria, sort_keys[-1], extract_target)
            row_counts[table_name] += len(sort_keys)
    with opened_ledger.begin_write() as transaction:
        counters.delete_expired(transaction, horizon_ms)
    if any(row_counts.values()) or pruning.has_free_space(opened_ledger):
        pruning.compact_ledger(opened_ledger)
    freed_bytes = max(initial_bytes - pruning.get_size_bytes(opened_ledger), 0)
    if any(row_counts.values()):
        freed_bytes += drop_index(ledger=ledger)  # the search index still contains words from the pruned rows
    return Pruned(before=clock.from_ms(horizon_ms), dry_run=False, freed_bytes=freed_bytes, **row_counts)
