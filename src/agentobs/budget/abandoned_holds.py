"""Holds that expired or whose process ended, which are charged in full because the provider may have billed them."""

import contextlib
import functools
import os
import platform
from pathlib import Path

from agentobs._util import clock
from agentobs.store import budgets
from agentobs.store.ledger import Ledger
from agentobs.store.rows import Batch
from agentobs.store.updates import Update
from agentobs.store.write_buffer import build_unplanned_update

HOLD_LIFETIME_MS = 15 * clock.MINUTE_MS  # a late settlement corrects the charge


def charge_abandoned_holds(ledger: Ledger, timeout_seconds: float) -> bool:
    """Settle each abandoned hold in `ledger` at its held amount, and return whether there were any."""
    host_id = get_host_id(bool(ledger.location.url))
    with ledger.begin_read(timeout_seconds) as transaction:
        if not (owners := budgets.fetch_hold_owners(transaction)):
            return False
        expiry_ms = transaction.fetch_time_ms() - HOLD_LIFETIME_MS
        holds = [
            hold
            for host, pid, oldest_ms in owners
            if (has_ended := host == host_id and _has_process_ended(pid)) or oldest_ms < expiry_ms
            for hold in budgets.fetch_holds(transaction, (host, pid))
            if has_ended or hold.request.at < expiry_ms
        ]
    if holds:
        ledger.write_buffer.replay_pending(timeout_seconds)  # a process that ended may have spooled its settlement
        updates: list[Update] = []
        for request, session, *_ in holds:
            updates.append(
                update := build_unplanned_update(Batch([request], sessions=[session], released=[request.key]))
            )
            update.needs_holds = True
        ledger.apply_updates(updates, timeout_seconds)
    return bool(holds)


def _has_process_ended(pid: int) -> bool:
    if os.name != "posix":
        return False
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


@functools.cache
def get_host_id(is_shared_ledger: bool) -> str:
    """Return an ID that only processes that see the same PIDs have.

    Containers may share a host name, so it includes the PID namespace. Machines may share both, so with
    `is_shared_ledger` it also includes the boot ID.
    """
    pid_namespace = os.readlink(path) if os.path.islink(path := "/proc/self/ns/pid") else ""
    host_id = f"{platform.node()} {pid_namespace}"
    if is_shared_ledger:
        with contextlib.suppress(OSError):
            return f"{host_id} {Path('/proc/sys/kernel/random/boot_id').read_text().strip()}"
    return host_id
