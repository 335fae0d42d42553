"""HTML pages that aggregate across sessions."""

from datetime import timedelta

import attrs
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentobs import analysis, reports
from agentobs._util import clock
from agentobs.reports.day_report import day
from agentobs.reports.quality_report import quality
from agentobs.reports.trend_report import trend
from agentobs.web import api, chart_builders, charts
from agentobs.web.query import View
from agentobs.web.rendering import render


def render_overview(request: Request) -> Response:
    report = (view := View(request)).report(trend)
    chart, legend_labels = chart_builders.build_spend_chart(report, view)
    context = {"hints": view.later(reports.hints), "top_sessions": view.later(reports.sessions, sort="cost", limit=5)}
    forecasts = api.get_forecasts(view)
    return render(
        view, "overview.html", trend=report, chart=chart, legend=legend_labels, forecasts=forecasts, **context
    )


def render_daily(request: Request) -> Response:
    view = View(request)
    return render(view, "daily.html", report=api.get_daily_report(view))


def render_breakdown(request: Request) -> Response:
    view = View(request)
    return render(view, "breakdown.html", stats=view.report(trend).stats, tools=view.later(reports.tools))


def render_projects(request: Request) -> Response:
    view = View(request)
    return render(view, "projects.html", report=view.report(reports.projects))


def render_sessions(request: Request) -> Response:
    view = View(request)
    return render(view, "sessions.html", report=api.get_sessions_report(view))


def render_activity(request: Request) -> Response:
    view = View(request)
    today = clock.to_date(clock.now_ms(), view.where.zone)
    all_time_filter = attrs.evolve(view.where, days=None, since=None, until=None)
    active_days = view.kept(reports.usage, all_time_filter).rows
    report = view.kept(day, view.get("day", active_days[-1].key if active_days else "today"), all_time_filter)
    last_day = today if report.day <= today < report.day + timedelta(weeks=52) else report.day
    calendar = charts.build_calendar(active_days, last_day - timedelta(weeks=52), last_day)
    context = {
        "calendar": calendar,
        "peak_cell": next((cell for cell in calendar if cell.level == charts.PEAK_LEVEL), None),
        "chart": chart_builders.build_concurrency_chart(report, view),
        "previous_day": report.day - timedelta(1),
        "next_day": report.day + timedelta(1) if report.day < today else None,
    }
    return render(view, "activity.html", report=report, **context)


def render_calls(request: Request) -> Response:
    view = View(request)
    return render(view, "calls.html", report=api.get_calls_report(view))


def render_quality(request: Request) -> Response:
    view = View(request)
    return render(view, "quality.html", report=view.report(quality))


def render_logs(request: Request) -> Response:
    log_files = analysis.log_files((view := View(request)).get("agent")).items
    default_log = f"{log_files[0].agent}/{log_files[0].name}" if log_files else ""
    agent, _, log_name = view.get("log", default_log).partition("/")
    log_tail = analysis.tail_log(agent, log_name, lines=500) if agent else None
    return render(view, "logs.html", log_files=log_files, log_tail=log_tail)


def render_search(request: Request) -> Response:
    if request.app.state.is_team_server:
        raise HTTPException(404)
    view, import_worker = View(request, "all"), request.app.state.import_worker
    template_name, page_size = ("search_suggestions.html", 8) if view.get("part") else ("search.html", 15)
    is_indexing = import_worker and import_worker.progress.phase in ("importing", "indexing")
    return render(view, template_name, results=api.search_transcripts(view, page_size), is_indexing=is_indexing)


ROUTES = [
    Route("/", render_overview),
    Route("/daily", render_daily),
    Route("/breakdown", render_breakdown),
    Route("/projects", render_projects),
    Route("/sessions", render_sessions),
    Route("/activity", render_activity),
    Route("/calls", render_calls),
    Route("/quality", render_quality),
    Route("/logs", render_logs),
    Route("/search", render_search),
]
