"""Builders that convert reports to charts, with axis labels and tooltips."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from agentobs._util.formatting import format_cost, format_count, format_usd
from agentobs.analysis import ModelRequest, Turn
from agentobs.reports.day_report import DayReport
from agentobs.reports.trend_report import Trend
from agentobs.web.charts import (
    COLOR_COUNT,
    Chart,
    DataPoint,
    build_column_chart,
    format_count_tick,
    format_tooltip,
    format_usd_tick,
)
from agentobs.web.query import View
from agentobs.web.template_filters import format_date, format_integer, format_precise_usd


def build_spend_chart(trend: Trend, view: View) -> tuple[Chart, list[str]]:
    """Return a chart of the spend in `trend`, stacked by model, and the legend label of each color."""
    model_names = [row.key for row in trend.stats.models if row.cost_usd]
    colors_by_model = {model_name: min(index, COLOR_COUNT - 1) for index, model_name in enumerate(model_names)}
    data_points, time_zone = [], view.where.zone
    for trend_point in trend.points:
        local_time, values_by_color = trend_point.at.astimezone(time_zone), dict.fromkeys(range(COLOR_COUNT), 0.0)
        label, tooltip_heading, href = f"{local_time:%H:%M}", f"{format_date(local_time)} {local_time:%H:%M}", ""
        if trend.step == "day":
            label, tooltip_heading = f"{local_time.day} {local_time:%b}", format_date(local_time)
            href = view.to("/activity", day=local_time.date())
        elif trend.step == "week":
            label, tooltip_heading = f"{local_time.day} {local_time:%b}", f"Week of {format_date(local_time)}"
            href = view.here(since=local_time.date(), until=local_time.date() + timedelta(6))
        elif trend.step == "month":
            label, tooltip_heading = f"{local_time:%b %Y}", f"{local_time:%B %Y}"
        for model, cost_usd in trend_point.by_model.items():
            values_by_color[colors_by_model.get(model, COLOR_COUNT - 1)] += float(cost_usd)
        tooltip_values = {
            model: format_usd(cost_usd) for model, cost_usd in Counter(trend_point.by_model).most_common(COLOR_COUNT)
        }
        tooltip_values |= dict.fromkeys(
            (model for model in trend_point.unpriced_models[:COLOR_COUNT] if model not in tooltip_values), "no price"
        )
        tooltip_values["Total"] = format_cost(trend_point.cost_usd, trend_point.unpriced_models)
        tooltip_values["Requests"] = format_integer(trend_point.requests)
        data_points.append(DataPoint(label, format_tooltip(tooltip_heading, tooltip_values), values_by_color, href))
    legend_labels = model_names if len(model_names) <= COLOR_COUNT else [*model_names[: COLOR_COUNT - 1], "Other"]
    return build_column_chart(data_points, format_usd_tick), legend_labels


def build_concurrency_chart(report: DayReport, view: View) -> Chart:
    """Return a chart of the number of active sessions in each 15-minute slot of `report`."""
    data_points, time_zone = [], view.where.zone
    for slot in report.slots:
        label = f"{slot.at.astimezone(time_zone):%H:%M}"
        tooltip_heading = f"{label} to {(slot.at + timedelta(minutes=15)).astimezone(time_zone):%H:%M}"
        tooltip_values = {
            "Sessions": format_integer(slot.sessions),
            "Cost": format_cost(slot.cost_usd, slot.unpriced_models),
        }
        data_points.append(DataPoint(label, format_tooltip(tooltip_heading, tooltip_values), {0: slot.sessions}))
    return build_column_chart(data_points, format_count_tick, label_interval=12)


def build_context_chart(requests: Sequence[ModelRequest], view: View, session_key: str) -> Chart:
    """Return a chart of the context size, in tokens, of each of `requests`."""
    data_points, time_zone = [], view.where.zone
    for request in requests:
        usage, local_time = request.usage, request.at.astimezone(time_zone)
        values_by_color = {0: usage.cache_read, 1: usage.cache_write + usage.cache_write_1h, 2: usage.input}
        tooltip_values = {"Context": format_count(request.context_tokens), "Cost": format_precise_usd(request.cost_usd)}
        tooltip_values |= {"Compacted": "before this request"} if request.compacted else {}
        tooltip_values |= {"Cache miss": request.cache_miss} if request.cache_miss else {}
        marker = "compaction" if request.compacted else "miss" if request.cache_miss else ""
        tooltip_heading, href = f"Turn {request.turn}, {local_time:%H:%M:%S}", view.step(session_key, request.step)
        data_points.append(
            DataPoint(
                f"{local_time:%H:%M}", format_tooltip(tooltip_heading, tooltip_values), values_by_color, href, marker
            )
        )
    return build_column_chart(data_points, format_count_tick)


def build_turn_cost_chart(turns: Sequence[Turn], view: View, session_key: str) -> Chart:
    """Return a chart of the cost of each of `turns`."""
    data_points = []
    for turn in turns:
        tooltip_values = {
            "Cost": format_cost(turn.totals.cost_usd, turn.totals.unpriced_models),
            "Requests": format_integer(turn.totals.requests),
        }
        tooltip_heading = f"Turn {turn.number}: {' '.join(turn.prompt.split())[:60]}"
        cost_usd = float(turn.totals.cost_usd or 0)
        href = view.step(session_key, turn.step)
        data_points.append(
            DataPoint(str(turn.number), format_tooltip(tooltip_heading, tooltip_values), {0: cost_usd}, href)
        )
    return build_column_chart(data_points, format_usd_tick)
