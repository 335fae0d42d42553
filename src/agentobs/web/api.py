"""JSON API routes. The HTML pages parse their query strings through the same functions."""

import json
from collections.abc import Callable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentobs import analysis, approvals, forecasting, reports, search
from agentobs._util import clock
from agentobs._util.paths import get_user_name
from agentobs._util.serialization import build_json_document, to_camel_case
from agentobs.analysis import Inspection
from agentobs.analysis.parts import PART_NAMES, read_session_part
from agentobs.reports.cache import bind_report
from agentobs.reports.day_report import day
from agentobs.reports.documents import build_forecasts_document
from agentobs.reports.filters import check_choice, choices
from agentobs.reports.label_report import concerns_labels
from agentobs.reports.quality_report import quality
from agentobs.reports.trend_report import trend
from agentobs.web.query import View
from agentobs.web.rendering import get_version_tag
from agentobs.web.security import ApprovalKeys

_TENANT_LABEL_NAMES = ("customer", "tenant", "user")
_PAGE_SIZES_BY_PART = {"timeline": 100, "turns": 100, "requests": 100, "edits": 20}


def build_json_response(value: object, status_code: int = 200) -> Response:
    """Return a response with `status_code` whose body is `value` as a versioned JSON document."""
    return Response(
        json.dumps(build_json_document(value), separators=(",", ":")), status_code, media_type="application/json"
    )


def get_overview(view: View) -> object:
    stats = view.report(trend).stats
    return {**build_json_document(stats), **{to_camel_case(name): value for name, value in stats.summary().items()}}


def get_daily_report(view: View) -> reports.UsageReport:
    check_choice("group by", group_by := view.get("by", "day"), ("day", "week", "month"))
    return view.report(reports.usage, by=group_by)


def get_sessions_report(view: View) -> reports.SessionsReport:
    sort_options = {"sort": view.get("sort", "recent"), "reverse": view.flag("reverse")}
    return view.report(reports.sessions, **sort_options, search=view.get("q"), **view.paging(25))


def get_calls_report(view: View) -> reports.CallsReport:
    return view.report(reports.calls, status=view.get("status"), tool=view.get("tool"), **view.paging(50))


def get_audit_report(view: View, default_shadow: bool | None = None) -> reports.AuditReport:
    options = {"action": view.get("action"), "rule": view.get("rule"), "search": view.get("q")}
    return view.report(
        reports.audit,
        **options,
        shadow=view.flag("shadow") if "shadow" in view.params else default_shadow,
        **view.paging(50),
    )


def get_policy_report(view: View) -> reports.PolicyReport:
    return reports.rule_activity(view.where, sync=False, ledger=view.ledger)  # The cache does not track policy.json.


def get_label_report(view: View) -> reports.LabelReport | None:
    """Return the report for the label that `view` names, or else for a likely tenant label, if any run has one."""
    label_names = view.kept(choices).labels
    default_name = next((name for name in (*_TENANT_LABEL_NAMES, *label_names) if name in label_names), None)
    if not (name := view.get("name", default_name)):
        return None
    options = {"sort": view.get("sort", "cost"), "search": view.get("q"), **view.paging(50)}
    return view.kept(reports.label_values, name, view.where, **options)


def get_forecasts(view: View) -> list[forecasting.Forecast]:
    """Return the forecast of each budget, including those in guards' code, that concerns the label of `view`."""
    forecasts = view.kept(forecasting.forecast, include_declared=True)
    return [forecast for forecast in forecasts if concerns_labels(forecast.status, view.where.labels)]


def search_transcripts(view: View, default_page_size: int = 20) -> search.Results:
    cursor = view.number("after", 0, most=clock.FAR_FUTURE_MS) or None
    # No import worker updates the index of a ledger other than the user's.
    needs_index_update = view.ledger is not None and view.request.app.state.import_worker is None
    return search.find(
        view.get("q", ""),
        view.where,
        limit=view.paging(default_page_size)["limit"],
        after=cursor,
        sync=needs_index_update,
        ledger=view.ledger,
    )


def get_logs(view: View) -> object:
    if "log" not in view.params:
        return analysis.log_files(view.get("agent"), **view.paging(100))
    agent, _, log_name = view.get("log").partition("/")
    return analysis.tail_log(agent, log_name, lines=view.number("lines", 200))


def get_status(view: View) -> object:
    """Return the ledger version, the number of pending approvals and the import progress.

    An open page polls this endpoint every few seconds, which triggers the imports that keep the ledger up to date.
    """
    app_state = view.request.app.state
    import_worker = app_state.import_worker
    return {
        "version": get_version_tag(view),
        "pendingApprovals": len(app_state.report_cache.get_result(*bind_report(approvals.pending, ledger=view.ledger))),
        "progress": import_worker and import_worker.progress,
        "rounds": import_worker and import_worker.round_count,
    }


def inspect_session(view: View) -> Inspection:
    return analysis.inspect(view.request.path_params["key"], sync=False, ledger=view.ledger)


def parse_timeline_filters(view: View) -> dict[str, Any]:
    """Return the keyword arguments of `Inspection.timeline` that `view` specifies, except for paging."""
    return {
        "kinds": [step_kind for step_kind in view.get("kind", "").split(",") if step_kind],
        "text": view.get("q", ""),
        "failed": view.flag("failed"),
        "turn": view.number("turn", 0) if "turn" in view.params else None,
        "around": view.get("step"),
    }


def is_sorted_by_cost(view: View) -> bool:
    check_choice("sort by", sort := view.get("sort", "time"), ("time", "cost"))
    return bool(sort == "cost")


def get_session_part(view: View) -> object:
    check_choice("show the part", part_name := view.get("part", "summary"), ["summary", *PART_NAMES, "text", "raw"])
    inspection = inspect_session(view)
    if part_name == "summary":
        return {"header": inspection.header, "health": inspection.health(), "costs": inspection.costs()}
    if part_name in ("text", "raw"):
        read_step = inspection.raw if part_name == "raw" else inspection.step
        return read_step(view.get("step", ""), offset=view.number("from", 0))
    timeline_filters = parse_timeline_filters(view) if part_name == "timeline" else {}
    paging_options = view.paging(_PAGE_SIZES_BY_PART[part_name]) if part_name in _PAGE_SIZES_BY_PART else {}
    return read_session_part(
        inspection, part_name, dearest_first=is_sorted_by_cost(view), **timeline_filters, **paging_options
    )


def pair_browser(request: Request) -> Response:
    ticket, browser_key = request.headers.get("x-ticket", ""), request.headers.get("x-approval-key", "")
    if not _require_approval_keys(request).pair(ticket, browser_key):
        raise HTTPException(403, "The ticket has expired or was already used.")
    return build_json_response({})


def check_approval_key(request: Request) -> None:
    """Raise a 403 error unless `request` has the approval code or the paired browser's key."""
    if not _require_approval_keys(request).accepts(request.headers.get("x-approval-key", "")):
        raise HTTPException(403, "Invalid approval code. Enter the code shown in the dashboard's terminal.")


def resolve_approval(request: Request) -> Response:
    check_approval_key(request)
    check_choice("answer with", verdict := request.path_params["verdict"], ("approve", "deny"))
    view, record_answer = View(request), approvals.approve if verdict == "approve" else approvals.deny
    options: dict[str, Any] = {"overrule": view.flag("overrule")} if "overrule" in view.params else {}
    approver = view.get("by", f"{get_user_name() or 'unknown'} (dashboard)")
    approval = record_answer(request.path_params["id"], by=approver, ledger=view.ledger, **options)
    return build_json_response({"approval": approval})


def _require_approval_keys(request: Request) -> ApprovalKeys:
    approval_keys: ApprovalKeys | None = request.app.state.access.approval_keys
    if approval_keys is None:
        raise HTTPException(403, "This dashboard is read-only. Use `agentobs approve` or `agentobs budget`.")
    return approval_keys


READERS_BY_PATH: dict[str, Callable[[View], object]] = {
    "overview": get_overview,
    "daily": get_daily_report,
    "models": lambda view: view.report(reports.usage, by="model"),
    "usage": lambda view: view.report(reports.usage, by=view.get("by", "day")),
    "agents": lambda view: view.report(reports.usage, by="agent"),
    "projects": lambda view: view.report(reports.projects),
    "tools": lambda view: view.report(reports.tools, detail=view.flag("detail")),
    "sessions": get_sessions_report,
    "sessions/{key:path}": get_session_part,
    "calls": get_calls_report,
    "hints": lambda view: {"hints": view.report(reports.hints)},
    "trend": lambda view: {"step": (report := view.report(trend)).step, "points": report.points},
    "day": lambda view: day(view.get("day", "today"), view.where, sync=False, ledger=view.ledger),
    "quality": lambda view: view.report(quality),
    "blocks": lambda view: view.report(reports.blocks),
    "budgets": lambda view: build_forecasts_document(get_forecasts(view)),
    "labels": lambda view: get_label_report(view) or {"rows": []},
    "policy": get_policy_report,
    "approvals": lambda view: {
        "approvals": (approvals.history if view.flag("all") else approvals.pending)(
            labels=view.where.labels, ledger=view.ledger
        )
    },
    "audit": get_audit_report,
    "search": lambda view: search_transcripts(View(view.request, "all")),
    "logs": get_logs,
    "filters": lambda view: choices(sync=False, ledger=view.ledger),
    "status": get_status,
}


def _create_read_endpoint(read_document: Callable[[View], object]) -> Callable[[Request], Response]:
    def handle_request(request: Request) -> Response:
        if (import_worker := request.app.state.import_worker) is None:
            return build_json_response(read_document(View(request)))
        response = build_json_response(
            {"importedAt": import_worker.imported_at, **build_json_document(read_document(View(request)))}
        )
        import_worker.trigger_import()
        return response

    return handle_request


ROUTES = [
    *(Route(f"/api/{name}", _create_read_endpoint(reader)) for name, reader in READERS_BY_PATH.items()),
    Route("/api/approvals/pair", pair_browser, methods=["POST"]),
    Route("/api/approvals/{id}/{verdict}", resolve_approval, methods=["POST"]),
]
