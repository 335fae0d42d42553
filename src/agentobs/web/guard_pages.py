"""HTML pages for budgets, labels, the policy, approvals and the audit trail."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentobs import adapters, approvals, budget, reports
from agentobs.hooks.inspection import find_enforcement_gaps
from agentobs.reports.filters import choices
from agentobs.web import api, budget_api
from agentobs.web.query import View
from agentobs.web.rendering import render

_MAX_SHADOW_DECISIONS = 10


def _build_editing_context(request: Request) -> dict[str, Any]:
    return {"can_edit": request.app.state.access.approval_keys is not None, "to_form_fields": budget_api.to_form_fields}


def render_budgets(request: Request) -> Response:
    forecasts = api.get_forecasts(view := View(request))
    budgets = () if request.app.state.is_team_server else (forecast.status.budget for forecast in forecasts)
    suspensions = [
        suspension
        for suspension in budget.list_suspensions(ledger=view.ledger)
        if view.where.labels.items() <= set(suspension.labels)
    ]
    context = {
        "subscriptions": adapters.subscriptions(view.kept(choices).agents),
        "gaps_by_budget": find_enforcement_gaps(budgets),
        "saved_budgets": budget.saved(ledger=view.ledger),
        "suspensions": suspensions,
    }
    return render(view, "budgets.html", forecasts=forecasts, **context, **_build_editing_context(request))


def render_labels(request: Request) -> Response:
    view = View(request)
    context = {"name_options": [(name, name) for name in view.kept(choices).labels], **_build_editing_context(request)}
    return render(view, "labels.html", report=api.get_label_report(view), **context)


def render_policy(request: Request) -> Response:
    if request.app.state.is_team_server:  # The server's own policy applies to no member.
        raise HTTPException(404)
    view = View(request)
    shadow_report = view.report(reports.audit, shadow=True, limit=_MAX_SHADOW_DECISIONS)
    return render(view, "policy.html", report=api.get_policy_report(view), shadow_report=shadow_report)


def render_approvals(request: Request) -> Response:
    view = View(request)
    can_approve = request.app.state.access.approval_keys is not None or request.scope.get("is_approver", False)
    held_calls = approvals.history(labels=view.where.labels, ledger=view.ledger)
    return render(view, "approvals.html", approvals=held_calls, can_approve=can_approve)


def render_audit(request: Request) -> Response:
    view = View(request)
    return render(view, "audit.html", report=api.get_audit_report(view, default_shadow=False))


ROUTES = [
    Route("/budgets", render_budgets),
    Route("/labels", render_labels),
    Route("/policy", render_policy),
    Route("/approvals", render_approvals),
    Route("/audit", render_audit),
]
