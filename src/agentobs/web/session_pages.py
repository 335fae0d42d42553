"""HTML pages for a single session."""

from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from agentobs import adapters, team
from agentobs.analysis import Inspection
from agentobs.reports.filters import check_choice, get_project_names
from agentobs.web import api, chart_builders
from agentobs.web.events_api import get_member_name
from agentobs.web.query import View
from agentobs.web.rendering import render

_MAX_TEXT_CHARS = 20_000
_MAX_CHARTED_TURNS = 100


def _build_timeline_context(view: View, inspection: Inspection) -> dict[str, Any]:
    step_id, timeline_filters, paging = view.get("step"), api.parse_timeline_filters(view), view.paging(100)
    expanded_step = step_id and inspection.find_in_step(step_id, view.marked_terms, limit=_MAX_TEXT_CHARS)
    page = inspection.timeline(**timeline_filters, **paging)
    if view.flag("latest") and page.next_offset:
        page = inspection.timeline(**timeline_filters, offset=page.total - paging["limit"], limit=paging["limit"])
    first_turns = inspection.turns(limit=1).items
    turn_numbers = {step.turn for step in page.items}
    turns_by_number = {
        turn_number: inspection.turns(offset=turn_number - first_turns[0].number, limit=1).items[0]
        for turn_number in turn_numbers
    }
    return {"page": page, "expanded_step": expanded_step, "turns_by_number": turns_by_number}


def _build_cost_context(view: View, inspection: Inspection) -> dict[str, Any]:
    session_key = inspection.header.key
    most_expensive_turns = inspection.turns(dearest_first=True, limit=_MAX_CHARTED_TURNS)
    charted_turns = sorted(most_expensive_turns.items, key=lambda turn: turn.number)
    return {
        "costs": inspection.costs(),
        "context_chart": chart_builders.build_context_chart(inspection.growth(points=160), view, session_key),
        "turn_chart": chart_builders.build_turn_cost_chart(charted_turns, view, session_key),
        "top_turns": most_expensive_turns,
    }


_CONTEXT_BUILDERS_BY_TAB: dict[str, Callable[[View, Inspection], dict[str, Any]]] = {
    "timeline": _build_timeline_context,
    "cost": _build_cost_context,
    "requests": lambda view, inspection: {
        "page": inspection.requests(dearest_first=api.is_sorted_by_cost(view), **view.paging(100))
    },
    "optimizer": lambda view, inspection: {"optimizer": inspection.optimizer()},
    "health": lambda view, inspection: {},
    "edits": lambda view, inspection: {"page": inspection.edits(**view.paging(10))},
    "outcome": lambda view, inspection: {
        "details": team.shared(inspection.header.key, ledger=view.ledger),
        "paging": view.paging(30),
    },
}


def render_session(request: Request) -> Response:
    view = View(request)
    inspection = api.inspect_session(view)
    if part_name := view.get("part"):
        return _render_step_fragment(view, inspection, part_name)
    check_choice("show the tab", tab_name := view.get("tab", "timeline"), list(_CONTEXT_BUILDERS_BY_TAB))
    # A team server has no transcripts to extract edits from; the outcome tab shows the shared diffs instead.
    tab_names = [name for name in _CONTEXT_BUILDERS_BY_TAB if name != "edits" or not get_member_name(request)]
    tab_name = tab_name if tab_name in tab_names else "outcome"
    context = {"header": inspection.header, "health": inspection.health(), "tabs": tab_names, "tab": tab_name}
    context["project_name"] = view.kept(get_project_names).get(inspection.header.project or "")
    context |= _CONTEXT_BUILDERS_BY_TAB[tab_name](view, inspection)
    subscriptions = adapters.subscriptions([inspection.header.agent])
    return render(view, f"session_{tab_name}.html", subscriptions=subscriptions, **context)


def _render_step_fragment(view: View, inspection: Inspection, part_name: str) -> Response:
    """Render `part_name` (`text` or `raw`) of a step as an HTML fragment that the browser inserts into the timeline."""
    check_choice("show the part", part_name, ("text", "raw"))
    read_part = inspection.raw if part_name == "raw" else inspection.step
    step_detail = read_part(view.get("step", ""), offset=view.number("from", 0), limit=_MAX_TEXT_CHARS)
    return render(view, "step.html", session_key=inspection.header.key, part=part_name, step_detail=step_detail)


ROUTES = [Route("/sessions/{key:path}", render_session)]
