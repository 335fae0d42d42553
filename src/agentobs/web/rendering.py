"""Jinja environment setup and page rendering."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from starlette.responses import HTMLResponse

from agentobs._util import formatting
from agentobs.analysis import describe_tool
from agentobs.hooks.inspection import HookState, inspect_active_hooks
from agentobs.reports import cache
from agentobs.reports.filters import choices
from agentobs.web import labels, query, template_filters
from agentobs.web.query import View

STATIC_DIRECTORY = Path(__file__).with_name("static")


class Link(NamedTuple):
    """A navigation entry. `icon` is a symbol id in `static/icons.svg`."""

    section: str
    label: str
    path: str
    icon: str


NAVIGATION_LINKS = (
    Link("Usage", "Overview", "/", "overview"),
    Link("Usage", "Daily", "/daily", "daily"),
    Link("Usage", "Breakdown", "/breakdown", "breakdown"),
    Link("Usage", "Projects", "/projects", "projects"),
    Link("Usage", "Labels", "/labels", "labels"),
    Link("Work", "Sessions", "/sessions", "sessions"),
    Link("Work", "Activity", "/activity", "activity"),
    Link("Work", "Tool calls", "/calls", "calls"),
    Link("Work", "Quality", "/quality", "quality"),
    Link("Work", "Logs", "/logs", "logs"),
    Link("Guard", "Budgets", "/budgets", "budgets"),
    Link("Guard", "Policy", "/policy", "policy"),
    Link("Guard", "Approvals", "/approvals", "approvals"),
    Link("Guard", "Audit", "/audit", "audit"),
)


def compute_static_prefix() -> str:
    """Return the URL prefix of the static files, which contains their hash to allow indefinite caching."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(STATIC_DIRECTORY.iterdir())))
    return f"/static/{digest.hexdigest()[:10]}"


def create_environment(
    navigation_links: Sequence[Link], template_loaders: Sequence[jinja2.BaseLoader]
) -> jinja2.Environment:
    """Create the Jinja environment with `navigation_links`, and `template_loaders` ahead of the built-in templates."""
    template_environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*template_loaders, jinja2.PackageLoader("agentobs.web")]),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: formatting.UNKNOWN if value is None else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template_environment.filters.update(template_filters.FILTERS)
    template_environment.globals.update(links=navigation_links, static_prefix=compute_static_prefix())
    template_environment.globals.update(labels=labels, query=query, describe_tool=describe_tool)
    return template_environment


def render(view: View, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    """Render `template` with `view` and `values`, as a response with the HTTP status code `status`.

    The template can extend `base.html` and import the macros of `components.html`.
    """
    app_state, version_tag = view.request.app.state, ""
    if status == 200:  # An error page must not depend on the ledger or the filter, which may be what failed.
        values = {"zone": view.where.zone, "choices": view.kept(choices), **values}
        values["hook_states"] = get_hook_states(view)
        version_tag = (
            "" if view.as_of else get_version_tag(view)
        )  # An empty version makes the browser refresh a stale page.
    if app_state.import_worker:
        app_state.import_worker.trigger_import()
    html_text = app_state.templates.get_template(template).render(view=view, version=version_tag, **values)
    return HTMLResponse(html_text.encode(errors="replace"), status)


def get_hook_states(view: View) -> list[HookState]:
    """Return the state of this machine's installed hooks, or none if `view` is a page of the team server."""
    app_state = view.request.app.state
    report_cache: cache.ReportCache = app_state.report_cache
    return [] if app_state.is_team_server else report_cache.get_result(inspect_active_hooks, inspect_active_hooks)


def get_version_tag(view: View) -> str:
    """Return a short string that changes whenever a report on the ledger of `view` may have changed."""
    return f"{hash(cache.get_local_version(view.ledger)):x}"
