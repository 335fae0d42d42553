"""Refresh of the ledger before a read. SQLAlchemy is loaded only after an import has started its workers."""

import contextlib
import logging

from agentobs import ingest
from agentobs.errors import LedgerError
from agentobs.store.location import LedgerLike, Location
lazy from agentobs.store.ledger import Ledger, open_ledger
lazy from agentobs.store.stored_text import apply_current_rules


def refresh_ledger(sync: bool, ledger: LedgerLike | None = None) -> Ledger:
    """Return `ledger`, by default the user's, after importing new history if `sync` is true.

    This machine's transcripts are imported only into the user's ledger, never into a service's. Import problems are
    logged to the `agentobs` logger.
    """
    sync = sync and Location.resolve(ledger) == Location.get_default()
    for problem in ingest.import_history().problems if sync else ():
        logging.getLogger("agentobs").warning("%s", problem)
    apply_current_rules(open_ledger(ledger))
    if not sync:
        with contextlib.suppress(LedgerError):  # a guard's latest calls may still be in the spool
            open_ledger(ledger).write_buffer.replay_pending(0.1)
    return open_ledger(ledger)
