"""A multi-tenant support service with per-customer budgets, approvals and invoices. Its model is a local stand-in.

    pip install fastapi uvicorn
    AGENTOBS_HOME=$(mktemp -d) uvicorn --app-dir examples/service --factory app:create_app --workers 2
    curl localhost:8000/chat -H 'Authorization: Bearer acme-token' --json '{"message": "Refund 500 for A1"}'

Set AGENTOBS_DATABASE_URL to share a PostgreSQL ledger between machines. Run `pytest examples/service` for its tests.
"""

import io
import re
from decimal import Decimal
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

import agentobs
from agentobs import Budget, Guard, Usage, approvals, reports
from agentobs.policy import Policy, Rule

MODEL = "claude-sonnet-4-6"
POLICY = Policy([Rule("big-refund", tool="refund", arguments={"usd": {"gt": 100}}, decision="needs_approval")])
BUDGETS = [Budget(usd=1, period="monthly", per="customer"), Budget(usd="0.25", period="run")]

# Replace these with your own authentication. A customer's token must never be able to approve a call.
LABELS_BY_CUSTOMER_TOKEN = {
    "acme-token": {"customer": "acme", "plan": "pro"},
    "globex-token": {"customer": "globex", "plan": "free"},
}
NAMES_BY_STAFF_TOKEN = {"ann-token": "ann", "bob-token": "bob"}

STATUS_CODES_BY_ERROR = {
    agentobs.ConfigError: 400,
    agentobs.BudgetExceeded: 402,
    agentobs.RunNotFound: 404,
    agentobs.AlreadyAnswered: 409,
    agentobs.LedgerError: 503,
}

type Credentials = Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]


class ChatRequest(BaseModel):
    message: str
    run_id: str | None = None  # continues an earlier run, as after an approval


class AnswerRequest(BaseModel):
    approved: bool


class CustomerSettings(BaseModel):
    monthly_usd: Decimal
    suspended: bool = False


def authenticate_customer(credentials: Credentials) -> dict[str, str]:
    if labels := LABELS_BY_CUSTOMER_TOKEN.get(credentials.credentials):
        return labels
    raise HTTPException(403)


def authenticate_staff(credentials: Credentials) -> str:
    if name := NAMES_BY_STAFF_TOKEN.get(credentials.credentials):
        return name
    raise HTTPException(403)


type CustomerLabels = Annotated[dict[str, str], Depends(authenticate_customer)]
type StaffName = Annotated[str, Depends(authenticate_staff)]


async def choose_tool_call(guard: Guard, message: str) -> tuple[str, dict[str, Any]]:
    """Return the tool and arguments for `message`. A real service would call `guard.wrap(AsyncAnthropic())` here."""
    async with guard.reserve(MODEL, Usage(input=20_000, output=1_000)) as hold:
        hold.settle(Usage(input=20_000, output=500))
    if match := re.fullmatch(r"Refund (\d{1,9}) for (\w+)", message):
        return "refund", {"order": match[2], "usd": int(match[1])}
    return "search_help", {"question": message}


def create_app(guard: Guard | None = None) -> FastAPI:
    """Create the service. Its tests pass a `MemoryGuard` as `guard`."""
    app, guard = FastAPI(), guard or Guard("support-bot", policy=POLICY, budgets=BUDGETS)

    @guard.tool
    async def refund(order: str, usd: int) -> str:
        return f"Refunded ${usd} for {order}."

    @guard.tool
    async def search_help(question: str) -> str:
        return "Orders ship within two days."

    async def handle_error(request: Request, error: Exception) -> Response:
        status_code = next(STATUS_CODES_BY_ERROR[base] for base in type(error).__mro__ if base in STATUS_CODES_BY_ERROR)
        # A budget's or the ledger's message is for operators, so the client gets only the error's type.
        return JSONResponse({"error": type(error).__name__}, status_code)

    for error_type in STATUS_CODES_BY_ERROR:
        app.add_exception_handler(error_type, handle_error)

    @app.post("/chat")
    async def reply_to_customer(body: ChatRequest, labels: CustomerLabels) -> dict[str, Any]:
        # Passing the labels to `resume` keeps one customer from continuing another's run.
        async with guard.resume(body.run_id, **labels) if body.run_id else guard.run(**labels) as run:
            result = await run.adispatch(*await choose_tool_call(guard, body.message))
        return {"run_id": run.id, "status": result.status, "reply": result.output, "approval_id": result.approval_id}

    # The following functions block, so they are synchronous and FastAPI runs them in a thread.

    @app.get("/approvals")
    def list_approvals(staff_name: StaffName) -> list[dict[str, Any]]:
        field_names = "id", "labels", "tool", "input", "matched", "expires_at"
        pending_approvals = approvals.pending(ledger=guard.ledger)
        return [{name: getattr(approval, name) for name in field_names} for approval in pending_approvals]

    @app.post("/approvals/{approval_id}")
    def answer_approval(approval_id: str, body: AnswerRequest, staff_name: StaffName) -> dict[str, str]:
        record_answer = approvals.approve if body.approved else approvals.deny
        return {"state": record_answer(approval_id, by=staff_name, ledger=guard.ledger).state}

    @app.post("/customers/{customer}")
    def update_customer(customer: str, body: CustomerSettings, staff_name: StaffName) -> CustomerSettings:
        guard.set_budget(Budget(usd=body.monthly_usd, period="monthly"), customer=customer)
        (guard.suspend if body.suspended else guard.unsuspend)(customer=customer)
        return body

    @app.get("/invoice")
    def export_invoice(labels: CustomerLabels, since: str = "30d", until: str | None = None) -> Response:
        where = reports.Filter(since=since, until=until, timezone="UTC", labels={"customer": labels["customer"]})
        reports.export(csv_file := io.StringIO(), "invoice", where=where, sync=False, ledger=guard.ledger)
        return Response(csv_file.getvalue(), media_type="text/csv")

    return app
