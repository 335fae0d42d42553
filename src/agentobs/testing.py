"""An in-memory guard for testing your own agent."""

import os
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from typing import Any

import attrs
from sqlalchemy import select

from agentobs import pricing
from agentobs.budget import Budget
from agentobs.events import Status
from agentobs.guard import Approver, Guard, Observer
from agentobs.guard.core import DEFAULT_APPROVAL_TTL
from agentobs.policy import Policy
from agentobs.redaction.redactor import DEFAULT_REDACTOR, Redactor
from agentobs.store import models
from agentobs.store.location import Location
from agentobs.store.rows import SHADOW_PREFIX
from agentobs.usage import Usage

__all__ = ["MemoryGuard", "ModelCall", "Refusal", "ToolCall"]


@attrs.frozen
class ToolCall:
    """A recorded tool call, with `input` and `output` redacted and truncated to 500 characters as in the ledger."""

    tool: str
    input: str
    status: Status
    output: str


@attrs.frozen
class Refusal:
    """A refused call, where `action` is `"block"` or `"needs_approval"` and `tool` is `None` for a model call."""

    tool: str | None
    action: str
    rule: str | None
    reason: str


@attrs.frozen
class ModelCall:
    """A recorded model call."""

    model: str
    usage: Usage
    tier: str
    estimated: bool

    @property
    def usd(self) -> Decimal | None:
        """The cost in USD, or `None` if `model` has no price."""
        cost = pricing.price(self.model, self.usage, tier=self.tier)
        return cost.usd if cost else None


class MemoryGuard(Guard):
    """A real `Guard` that sends no alerts and never accesses the user's ledger, budgets or policy.

    `policy` defaults to the starter rules. `calls`, `refusals` and `model_calls` are in chronological order. Pass
    `ledger=guard.ledger` to `approvals`, `reports` and other modules to use its in-memory ledger.
    """

    def __init__(
        self,
        name: str = "test",
        *,
        policy: Policy | str | os.PathLike[str] | None = None,
        shadow_policy: Policy | str | os.PathLike[str] | None = None,
        budgets: Iterable[Budget] = (),
        approve: Approver | None = None,
        hold_wait: float = 30.0,
        redactor: Redactor = DEFAULT_REDACTOR,
        approval_ttl: timedelta = DEFAULT_APPROVAL_TTL,
        on_event: Observer | None = None,
        capture_content: bool = False,
    ) -> None:
        policy = Policy() if policy is None else policy
        location = Location(None, memory_id=os.urandom(8).hex())
        super().__init__(
            name,
            policy=policy,
            shadow_policy=shadow_policy,
            budgets=budgets,
            approve=approve,
            hold_wait=hold_wait,
            ledger=location,
            redactor=redactor,
            approval_ttl=approval_ttl,
            on_event=on_event,
            capture_content=capture_content,
        )
        # Create the in-memory ledger and its budget service now, so that two threads cannot each create one.
        self._get_enforcer().budget_service  # noqa: B018

    @property
    def calls(self) -> list[ToolCall]:
        """All tool calls, including refused ones."""
        return [ToolCall(*row) for row in self._select_rows(models.Call, "name", "input", "status", "output")]

    @property
    def refusals(self) -> list[Refusal]:
        """All refused tool calls and model calls."""
        rows = self._select_rows(models.Decision, "tool", "action", "rule", "reason")
        return [refusal for row in rows if (refusal := Refusal(*row)).action in ("block", "needs_approval")]

    @property
    def shadow_refusals(self) -> list[Refusal]:
        """The calls that `shadow_policy` would have refused."""
        rows = self._select_rows(models.Decision, "tool", "action", "rule", "reason")
        return [
            Refusal(tool, action.removeprefix(SHADOW_PREFIX), rule, reason)
            for tool, action, rule, reason in rows
            if action in (f"{SHADOW_PREFIX}block", f"{SHADOW_PREFIX}needs_approval")
        ]

    @property
    def model_calls(self) -> list[ModelCall]:
        """All recorded model calls."""
        rows = self._select_rows(models.Request, "model", "tier", "quality", *attrs.fields_dict(Usage))
        return [
            ModelCall(model, Usage.of(*token_counts), tier, quality != "exact")
            for model, tier, quality, *token_counts in rows
        ]

    @property
    def usage(self) -> Usage:
        """The total usage of `model_calls`."""
        return sum((call.usage for call in self.model_calls), Usage())

    @property
    def spent(self) -> Decimal | None:
        """The total cost in USD, or `None` if a model has no price."""
        costs_usd = [call.usd for call in self.model_calls]
        return None if None in costs_usd else sum(filter(None, costs_usd), Decimal(0))

    def _select_rows(self, table: Any, *columns: str) -> list[Any]:
        ledger = self._get_enforcer().ledger
        ledger.write_buffer.replay_pending()
        query = select(*(getattr(table, name) for name in columns)).order_by(table.at, table.key)
        with ledger.begin_read() as transaction:
            return list(transaction.fetch_tuples(query))
