"""Enforcement of a policy's limits on the ledger's counters."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from agentobs._util import clock
from agentobs._util.formatting import format_minutes, format_quantity
from agentobs.budget import scope
from agentobs.errors import MissingContext
from agentobs.guard.calls import Call
from agentobs.policy import Decision, Limit, Policy
from agentobs.policy.engine import find_limits
lazy from agentobs.budget import quotas
lazy from agentobs.store.ledger import Ledger

_UNITS_PER_AMOUNT = 10**9  # Counters are integers.


class Charge(NamedTuple):
    """The `amount` that a call adds to `limit`, or `None` if the call's argument is not a valid amount.

    `is_shadow` marks a limit of the shadow policy, which has separate counters.
    """

    limit: Limit
    amount: Decimal | None
    is_shadow: bool


def list_charges(call: Call, policy: Policy, *, is_shadow: bool = False) -> list[Charge]:
    """Return a charge for each limit of `policy` (the shadow policy if `is_shadow`) that has yet to count `call`."""
    matches = find_limits(call.tool, call.input, policy, call.cwd, call.kind, call.argument, call.labels)
    return [
        Charge(limit, limit.compute_amount(arguments), is_shadow)
        for limit, arguments in matches
        if (limit.name, is_shadow) not in call.counted_limits
    ]


def apply_charges(
    ledger: Ledger,
    call: Call,
    charges: Sequence[Charge],
    *,
    should_take: bool,
    is_approved: bool = False,
    timeout_seconds: float,
) -> Decision | None:
    """Return the strictest refusal among the limits in `charges`, or `None` if `call` fits all of them.

    Args:
        ledger: The ledger that holds the counters.
        call: The call, whose `taken_quotas` record what was added.
        charges: The result of `list_charges`.
        should_take: Whether to add the amounts, which happens only if all of them fit.
        is_approved: Whether a person approved the call, so that only blocking limits can refuse it.
        timeout_seconds: The maximum wait for the ledger.

    Raises:
        LedgerError: The ledger is unavailable.
        MissingContext: A library call lacks the run or label that a limit needs.
    """
    requests = []
    for limit, amount, is_shadow in charges:
        if amount is None:
            reason = f"The argument `{limit.argument}` must be a number that is not negative."
            return Decision("block", limit.name, reason)
        is_waived = is_approved and limit.decision == "needs_approval"
        requests.append(_build_quota(call, limit, amount, is_waived, is_shadow))
    result = quotas.take_quotas(ledger, requests, should_take=should_take, timeout_seconds=timeout_seconds)
    if result.changes:
        call.taken_quotas += (result,)
        call.counted_limits |= {(charge.limit.name, charge.is_shadow) for charge in charges}
    refusals = [
        Decision(charge.limit.decision, charge.limit.name, _describe_excess(charge, usage))
        for charge, usage in zip(charges, result.usages, strict=True)
        if usage.is_exceeded
    ]
    return min(refusals, key=lambda refusal: refusal.action != "block", default=None)


def return_charges(ledger: Ledger, call: Call, timeout_seconds: float) -> None:
    """Subtract from the counters in `ledger` what was taken for `call`, which never ran."""
    results, call.taken_quotas = call.taken_quotas, ()
    for result in results:
        quotas.return_quotas(ledger, result, timeout_seconds=timeout_seconds)


def _build_quota(call: Call, limit: Limit, amount: Decimal, is_waived: bool, is_shadow: bool) -> quotas.Quota:
    period = limit.period
    window = period // timedelta(milliseconds=1) if isinstance(period, timedelta) else period
    # All coding agents share their counters, and each guard name has its own.
    owner = call.context.session.agent if call.context.is_library else ""
    series_parts = "shadow-limit" if is_shadow else "limit", owner, limit.name, limit.argument, limit.per, window
    return quotas.Quota(
        series=":".join(str(part or "") for part in series_parts),
        subject=_get_subject(call, limit),
        amount=round(amount * _UNITS_PER_AMOUNT),
        max_amount=None if is_waived else round(limit.maximum * _UNITS_PER_AMOUNT),
        window=window,
        timezone=limit.timezone,
        is_prunable=limit.per in ("run", "session"),
    )


def _get_subject(call: Call, limit: Limit) -> str:
    """Return the run, session or label value whose counter `call` adds to. A hook has no labels."""
    context = call.context
    if limit.per == "session" or (limit.per == "run" and (context.run_key or not context.is_library)):
        return context.run_key or context.session.key
    if limit.per is None or not context.is_library:
        return ""
    if limit.per != "run" and (value := scope.parse_labels(context.session.labels).get(limit.per)) is not None:
        return value
    requirement, labels = (
        ("an open run", "") if limit.per == "run" else (f"the label {limit.per!r}", f"{limit.per}=...")
    )
    raise MissingContext(
        f"The limit {limit.name!r} needs {requirement}. Call {call.tool!r} inside `with guard.run({labels}):`, "
        "and in a worker thread inside `with run.inside():`."
    )


def _describe_excess(charge: Charge, usage: quotas.QuotaUsage) -> str:
    limit, used_amount = charge.limit, _format_amount(Decimal(usage.used_amount) / _UNITS_PER_AMOUNT)
    scope_text = f" per {limit.per}" if limit.per else ""
    if isinstance(limit.period, timedelta):
        scope_text += f" in {format_minutes(limit.period / timedelta(minutes=1))}"
    elif limit.period:
        scope_text += f" {limit.period}"
    if limit.max_calls is not None:
        sentences = [f"The limit of {format_quantity(limit.max_calls, 'call')}{scope_text} is reached."]
    else:
        sentences = [
            f"The limit on `{limit.argument}` is {_format_amount(limit.maximum)}{scope_text}: {used_amount} is used, "
            f"and this call needs {_format_amount(charge.amount or Decimal(0))}."
        ]
    if usage.resets_at_ms is not None:
        wait_text = format_minutes((usage.resets_at_ms - clock.now_ms()) / clock.MINUTE_MS)
        reset_time = clock.from_ms(usage.resets_at_ms + 999)
        sentences.append(f"It resets enough for this call at {reset_time:%Y-%m-%d %H:%M:%S} UTC, in {wait_text}.")
    elif limit.period:
        sentences.append("This call exceeds the whole limit, so waiting does not help.")
    else:
        sentences.append(
            f"It resets with a new {limit.per}." if limit.per in ("run", "session") else "It never resets."
        )
    return " ".join([*sentences, *filter(None, [limit.message])])


def _format_amount(amount: Decimal) -> str:
    return f"{amount.normalize():,f}"
