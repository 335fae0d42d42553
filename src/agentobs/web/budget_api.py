"""API routes that change budgets. Like an approval, each one requires the approval key."""

import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentobs import budget
from agentobs.budget import Budget
from agentobs.budget.amounts import parse_amount
from agentobs.errors import ConfigError
from agentobs.reports.filters import check_choice, parse_label_options
from agentobs.store.location import LedgerLike
from agentobs.web.api import build_json_response, check_approval_key
from agentobs.web.events_api import read_body

type Form = Mapping[str, str]

_MAX_FORM_BYTES = 2**14
_TEXT_FIELDS = ("action", "per", "agent", "model", "project", "timezone")


def to_form_fields(source_budget: Budget, tenant_value: str | None = None) -> dict[str, str]:
    """Return the form that sets `source_budget` again or, with `tenant_value`, overrides it for that value of `per`."""
    fields = {name: getattr(source_budget, name) or "" for name in (*_TEXT_FIELDS, "period", "unit")}
    fields |= {"amount": f"{Decimal(source_budget.limit):f}", "warn_at": str(source_budget.warn_at)}
    if tenant_value is None:
        return fields | {"labels": json.dumps(dict(source_budget.labels))}
    return fields | {"tenant": f"{source_budget.per}={tenant_value}"}


def _parse_labels(form: Form) -> dict[str, str]:
    """Return the labels in the `tenant` field (`NAME=VALUE`) of `form`, or else in its `labels` field (JSON)."""
    if "tenant" in form:
        return parse_label_options([form["tenant"]])
    try:
        return {str(name): str(value) for name, value in json.loads(form.get("labels", "{}")).items()}
    except ValueError, AttributeError, RecursionError:
        raise ConfigError("labels must be a JSON object") from None


def _set_budget(form: Form, ledger: LedgerLike | None) -> None:
    check_choice("limit", unit := form.get("unit", "usd"), ("usd", "tokens"))
    amount = parse_amount(form.get("amount", ""))
    options: dict[str, Any] = {name: form[name].strip() for name in _TEXT_FIELDS if form.get(name, "").strip()}
    options |= {"period": form.get("period"), unit: amount if unit == "usd" or amount % 1 else int(amount)}
    if "warn_at" in form:
        options["warn_at"] = float(parse_amount(form["warn_at"]))
    if "tenant" in form:
        budget.set_override(Budget(**options), _parse_labels(form), ledger=ledger)
    else:
        budget.save(Budget(**options, labels=_parse_labels(form)), ledger=ledger)


_HANDLERS_BY_OPERATION: dict[str, Callable[[Form, LedgerLike | None], object]] = {
    "set": _set_budget,
    "remove": lambda form, ledger: budget.remove(form.get("id", ""), ledger=ledger),
    "reset": lambda form, ledger: budget.remove_overrides(_parse_labels(form), agent=form.get("agent"), ledger=ledger),
    "suspend": lambda form, ledger: budget.suspend(_parse_labels(form), agent=form.get("agent"), ledger=ledger),
    "unsuspend": lambda form, ledger: budget.unsuspend(_parse_labels(form), agent=form.get("agent"), ledger=ledger),
}


async def change_budget(request: Request) -> Response:
    check_approval_key(request)
    check_choice("apply", operation := request.path_params["operation"], list(_HANDLERS_BY_OPERATION))
    if len(body := await read_body(request, _MAX_FORM_BYTES)) > _MAX_FORM_BYTES:
        raise HTTPException(413, f"The form must have at most {_MAX_FORM_BYTES:,} bytes.")
    form = dict(parse_qsl(body.decode(errors="replace")))
    await run_in_threadpool(_HANDLERS_BY_OPERATION[operation], form, request.app.state.ledger)
    return build_json_response({})


ROUTES = [Route("/api/budgets/{operation}", change_budget, methods=["POST"])]
