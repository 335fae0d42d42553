"""Routes that only a team server has: the team page, its approvals and the sync endpoints."""

from collections.abc import Callable
from datetime import date

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from agentobs import approvals, team
from agentobs._util import formatting
from agentobs.reports.filters import Choices, check_choice
from agentobs.store.location import LedgerLike, Location
from agentobs.store.team_queries import MemberRow
from agentobs.team.server.members import matches_approval_code
from agentobs.team.server.session_details import get_session_member
from agentobs.web import charts, template_filters
from agentobs.web.api import build_json_response
from agentobs.web.events_api import create_upload_endpoint, get_member_name
from agentobs.web.query import View
from agentobs.web.rendering import get_version_tag

_REFRESH_TIMEOUT_SECONDS = 0.1  # For reading new uploads. After a timeout, the open page refreshes itself.

type _ColumnBuilder = Callable[[team.TeamRow], tuple[dict[int, float], dict[str, str]]]


def _get_team_report(view: View, timeout_seconds: float | None = None) -> team.TeamReport:
    return team.report(view.where, member=view.get("member"), wait=timeout_seconds, ledger=Location.get_default())


def render_team(request: Request) -> Response:
    view = View(request)
    for name in ("model", "session", "label"):  # Other pages link here with these filters, which this report rejects.
        view.params.pop(name, None)
    report = _get_team_report(view, _REFRESH_TIMEOUT_SECONDS)
    # `render` is not used here, because it reads every rollup to list the models.
    html_text = request.app.state.templates.get_template("team.html").render(
        view=view,
        version=get_version_tag(view) if report.current else "",
        choices=Choices(report.all_agents, report.all_projects, ()),
        report=report,
        current_member=get_member_name(request),
        spend_chart=_build_chart(report, _build_spend_column, charts.format_usd_tick),
        outcome_chart=_build_chart(report, _build_outcome_column, charts.format_count_tick),
    )
    return HTMLResponse(html_text)


def _build_chart(
    report: team.TeamReport, build_column: _ColumnBuilder, format_tick: Callable[[float], str]
) -> charts.Chart:
    data_points = []
    for row in report.over_time:
        day, (values_by_color, tooltip_values) = date.fromisoformat(row.key), build_column(row)
        label = f"{day:%b %Y}" if report.step == "month" else f"{day.day} {day:%b}"
        tooltip_heading = {
            "day": template_filters.format_date(day),
            "week": f"Week of {template_filters.format_date(day)}",
            "month": label,
        }[report.step]
        data_points.append(
            charts.DataPoint(label, charts.format_tooltip(tooltip_heading, tooltip_values), values_by_color)
        )
    return charts.build_column_chart(data_points, format_tick, label_interval=-(-len(data_points) // 5))


def _build_spend_column(row: team.TeamRow) -> tuple[dict[int, float], dict[str, str]]:
    cost_text = formatting.format_cost(row.cost_usd, row.unpriced_models)
    tooltip_values = {"Cost": cost_text, "Tokens": formatting.format_count(row.total_tokens)}
    return {0: float(row.cost_usd or 0)}, tooltip_values | {"Requests": template_filters.format_integer(row.requests)}


def _build_outcome_column(row: team.TeamRow) -> tuple[dict[int, float], dict[str, str]]:
    session_counts = row.successes, row.scored - row.successes, row.sessions - row.scored
    tooltip_values = dict(
        zip(
            ("Succeeded", "Unsuccessful", "Unscored"), map(template_filters.format_integer, session_counts), strict=True
        )
    )
    return dict(zip((1, 3, 5), session_counts, strict=True)), tooltip_values


def _describe_member(request: Request) -> Response:
    return build_json_response({"member": get_member_name(request), "acceptsDetailCounts": True})


def _store_sync_batch(body: bytes, member_name: str, ledger: LedgerLike | None) -> dict[str, object]:
    team.accept(body, member_name, ledger=Location.resolve(ledger))
    return {"member": member_name, "removesUnsharedText": True}


def resolve_approval(request: Request) -> Response:
    """Answer a held call in the name of the member who sent `request`, which must have their approval code."""
    member: MemberRow = request.scope["member_row"]
    if not request.scope["is_approver"]:
        raise HTTPException(403, f"{member.key} is not an approver.")
    if not matches_approval_code(member, request.headers.get("x-approval-key", "")):
        raise HTTPException(403, f"Invalid approval code. Enter the code that was issued to {member.key}.")
    check_choice("answer with", verdict := request.path_params["verdict"], ("approve", "deny"))
    record_answer = approvals.approve if verdict == "approve" else approvals.deny
    return build_json_response({"approval": record_answer(request.path_params["id"], by=member.key, overrule=False)})


TEMPLATE_GLOBALS = {
    "get_session_member": get_session_member,
    "list_member_names": lambda: [member.name for member in team.list_members(ledger=Location.get_default())],
}

ROUTES = [
    Route("/team", render_team),
    Route("/api/approvals/{id}/{verdict}", resolve_approval, methods=["POST"]),
    Route("/api/team", lambda request: build_json_response(_get_team_report(View(request)))),
    Route("/api/member", _describe_member),
    Route("/api/sync", create_upload_endpoint(_store_sync_batch), methods=["POST"]),
]
