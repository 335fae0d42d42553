"""JSON documents shared by the command line, the daemon, the dashboard's API and the MCP server."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from agentobs import reports
lazy from agentobs._util.serialization import build_json_document
lazy from agentobs.budget import BudgetStatus

if TYPE_CHECKING:
    from agentobs.forecasting import Forecast


def build_report(report_name: str, report_filter: reports.Filter, options: Mapping[str, object], as_json: bool) -> Any:
    """Return `reports.<report_name>(report_filter, **options)`, or its JSON document if `as_json` is set.

    New history is not imported first.
    """
    report = getattr(reports, report_name)(report_filter, sync=False, **options)
    return build_json_document(report) if as_json else report


def build_stats_document(report: reports.StatsReport, since: str | None) -> dict[str, Any]:
    """Return the JSON document of `report` with its summary, and a range label from its day count or from `since`."""
    range_label = {None: since or "all", 1: "today"}.get(report.days, f"{report.days}d")
    return {**build_json_document(report), "range": range_label, **report.summary()}


def build_budgets_document(statuses: Iterable[BudgetStatus]) -> dict[str, Any]:
    """Return the JSON document that lists `statuses`."""
    return build_json_document({"budgets": [status.as_json() for status in statuses]})


def build_forecasts_document(forecasts: Iterable[Forecast]) -> dict[str, Any]:
    """Return the JSON document that lists `forecasts`."""
    return build_json_document({"forecasts": [forecast.as_json() for forecast in forecasts]})
