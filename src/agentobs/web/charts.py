"""Chart geometry. Coordinates are percentages, so a chart fits any width and its text keeps its size.

A tooltip is a heading followed by one line for each value, with a tab between the name and the value.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from agentobs._util import clock, formatting
from agentobs.reports import UsageRow
from agentobs.web import template_filters

COLOR_COUNT = 6  # All series beyond the fifth share the last color.
PEAK_LEVEL = 5
_MAX_AXIS_LABELS = 7


class DataPoint(NamedTuple):
    """Input data for one chart column.

    `values_by_color` maps a color index to a value, stacked from the axis. `marker` names a symbol to draw on top.
    """

    label: str
    tooltip: str
    values_by_color: Mapping[int, float]
    href: str = ""
    marker: str = ""


class Column(NamedTuple):
    """Position and stacked segments of one chart column, in percent."""

    point: DataPoint
    x: float
    top: float
    segments: list[tuple[int, float, float]]  # (color index, top, height)


class Chart(NamedTuple):
    """Layout of a column chart, in percent."""

    column_width: float
    columns: list[Column]
    y_ticks: list[tuple[float, str]]
    x_labels: list[tuple[float, str]]


def format_tooltip(heading: str, values: Mapping[str, str]) -> str:
    return "\n".join([heading, *(f"{name}\t{value}" for name, value in values.items())])


def format_usd_tick(value: float) -> str:
    return f"${value:,.0f}" if value == int(value) else f"${value:,.2f}" if round(value, 2) == value else f"${value:g}"


def format_count_tick(value: float) -> str:
    return next(
        (f"{value / divisor:g}{suffix}" for divisor, suffix in ((1e6, "M"), (1e3, "K")) if value >= divisor),
        f"{value:g}",
    )


def build_column_chart(
    points: Sequence[DataPoint], format_tick: Callable[[float], str], label_interval: int = 0
) -> Chart:
    """Lay out `points` as stacked columns, with y-axis labels from `format_tick`.

    Every `label_interval`-th column gets an x-axis label; 0 selects the interval automatically.
    """
    max_value = max((sum(point.values_by_color.values()) for point in points), default=0) or 1
    tick_step = _choose_tick_step(max_value)
    tick_step = max(tick_step, 1) if format_tick is format_count_tick else max(tick_step, 0.001)
    tick_count, column_width = math.ceil(max_value / tick_step), 100 / max(len(points), 1)
    chart_columns = []
    for index, point in enumerate(points):
        top_percent, segments = 100.0, []
        for color_index, value in sorted(point.values_by_color.items()):
            if height_percent := 100 * value / (tick_count * tick_step):
                segments.append(
                    (color_index, round(top_percent := top_percent - height_percent, 2), round(height_percent, 2))
                )
        chart_columns.append(Column(point, round(index * column_width, 3), round(top_percent, 2), segments))
    label_stride = label_interval or math.ceil(len(points) / _MAX_AXIS_LABELS) or 1
    return Chart(
        round(column_width, 3),
        chart_columns,
        [
            (round(100 - 100 * tick_index / tick_count, 2), format_tick(round(tick_index * tick_step, 6)))
            for tick_index in range(tick_count + 1)
        ],
        [(round(column.x + column_width / 2, 2), column.point.label) for column in chart_columns[::label_stride]],
    )


def _choose_tick_step(max_value: float) -> float:
    magnitude = 10.0 ** math.floor(math.log10(max_value / 5))
    return next(
        multiplier * magnitude for multiplier in (1, 2, 5, 10) if multiplier * magnitude * 5 >= max_value * 0.999
    )


class CalendarCell(NamedTuple):
    """One day of the activity calendar."""

    day: date
    week_index: int
    level: int
    tooltip: str
    row: UsageRow | None


def build_calendar(rows: Sequence[UsageRow], first_day: date, last_day: date) -> list[CalendarCell]:
    """Return a cell for each day from the Monday of `first_day` through `last_day`.

    The most expensive of those days in `rows` has `PEAK_LEVEL`. Other active days have a level from 1 to 4, in
    proportion to the square root of their cost, and the rest have level 0.
    """
    week_start, cells = clock.get_period_start("week", first_day), []
    rows_by_day = {row.key: row for row in rows if week_start.isoformat() <= row.key <= last_day.isoformat()}
    peak_row = max(rows_by_day.values(), key=lambda row: row.cost_usd or 0, default=None)
    peak_cost_usd = (peak_row.cost_usd if peak_row else None) or 0
    for day_offset in range((last_day - week_start).days + 1):
        day, intensity_level, tooltip_values = week_start + timedelta(day_offset), 0, {"Sessions": "0"}
        if row := rows_by_day.get(day.isoformat()):
            intensity_level = math.ceil(4 * math.sqrt(row.cost_usd / peak_cost_usd)) if row.cost_usd else 1
            intensity_level = PEAK_LEVEL if row is peak_row and peak_cost_usd else intensity_level
            tooltip_values = {
                "Cost": formatting.format_cost(row.cost_usd, row.unpriced_models),
                "Sessions": template_filters.format_integer(row.sessions),
            }
        tooltip = format_tooltip(template_filters.format_date(day), tooltip_values)
        cells.append(CalendarCell(day, day_offset // 7, intensity_level, tooltip, row))
    return cells
