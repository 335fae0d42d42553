"""Parsing of report filters from the query string, and construction of links that preserve them."""

import functools
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

from starlette.requests import Request

from agentobs._util import clock
from agentobs._util.formatting import format_quantity
from agentobs.analysis import step_id
from agentobs.budget.windows import get_local_zone
from agentobs.errors import ConfigError
from agentobs.redaction import summarise
from agentobs.reports import Filter
from agentobs.reports.cache import ReportCache, bind_report
from agentobs.reports.filters import parse_label_options
lazy from agentobs.search import Hit

RANGE_LABELS = {"today": "Today", "7d": "7 days", "30d": "30 days", "all": "All"}
LIVE_WINDOW_MINUTES = (1, 5, 10, 20, 30, 60, 120, 300)
PERIOD_PARAMS = ("range", "days", "since", "until")
SCOPE_PARAMS = ("member", "agent", "project", "model")
PERSISTENT_PARAMS = (*PERIOD_PARAMS, *SCOPE_PARAMS, "label", "timezone")

_CLEARED_PAGING_PARAMS = dict.fromkeys(("offset", "after", "step", "mark", "whole"))
_FILTER_PARAMS = (*SCOPE_PARAMS, "label", "session", "tool", "status", "action", "rule", "shadow", "q")
_DAYS_BY_RANGE = {"today": 1, "7d": 7, "30d": 30, "all": None}


class View:
    """The filters and options of one request, with methods that load reports and build links under them."""

    def __init__(self, request: Request, default_range: str = "30d") -> None:
        self.request = request
        self.params = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
        self.carried = {name: self.params[name] for name in PERSISTENT_PARAMS if name in self.params}
        has_period = any(name in self.params for name in PERIOD_PARAMS)
        self.range = self.params.get("range", "" if has_period else default_range).lower()
        self.pending = False
        self.as_of: datetime | None = None  # The computation time of the oldest stale report on the page.
        app_state = request.app.state
        self.ledger = app_state.ledger
        self._allows_stale = app_state.is_team_server and not request.scope["path"].startswith("/api/")
        self._cache: ReportCache = app_state.team_page_cache if self._allows_stale else app_state.report_cache

    @functools.cached_property
    def where(self) -> Filter:
        """The report filter that the query string specifies."""
        filter_names = ("since", "until", *SCOPE_PARAMS, "timezone", "session")
        filter_options: dict[str, Any] = {name: self.params.get(name) for name in filter_names}
        filter_options["days"] = self.number("days", 0) if "days" in self.params else None
        filter_options["labels"] = parse_label_options([self.params["label"]] if "label" in self.params else [])
        if self.live_minutes:
            filter_options["since"] = self.range
        elif self.range in _DAYS_BY_RANGE:
            filter_options["days"] = _DAYS_BY_RANGE[self.range]
        elif self.range:
            raise ConfigError(f"invalid range {self.range!r}", fix="Use today, 7d, 30d, all, or 1m to 300m.")
        return Filter(**filter_options)

    @property
    def live_minutes(self) -> int | None:
        """The length of the requested live window in minutes, or `None` for any other range."""
        match = re.fullmatch(r"([0-9]{1,3})m", self.range)
        return int(match[1]) if match and 1 <= int(match[1]) <= 300 else None

    @property
    def narrowed(self) -> bool:
        """Whether the request filters by agent, project, model or label."""
        return any(name in self.params for name in (*SCOPE_PARAMS, "label"))

    def describe_range(self) -> str:
        """Return the date range as a phrase, such as `the last 7 days`."""
        if self.live_minutes:
            return f"the last {format_quantity(self.live_minutes, 'minute')}"
        if self.where.days and not self.where.until:
            return "the current day" if self.where.days == 1 else f"the last {self.where.days:,} days"
        if self.where.window() == (0, clock.FAR_FUTURE_MS):
            return "all history"
        start_text = self.where.since or (f"{self.where.days:,} days ago" if self.where.days else "the start")
        return f"the range from {start_text} to {self.where.until or 'now'}"

    def describe_filters(self) -> list[str]:
        """Return a phrase for each filter other than the range, such as `agent “codex”`."""
        names = (name for name in _FILTER_PARAMS if name in self.params)
        return [f"{'text' if name == 'q' else name} “{self.params[name]}”" for name in names]

    def describe_zone(self) -> str:
        """Return the name and the current UTC offset of the time zone of the page."""
        local_time, zone_name = datetime.now(UTC).astimezone(self.where.zone), self.where.zone or get_local_zone()
        offset_text = f"UTC{local_time:%:z}".removesuffix("+00:00")
        is_named = bool(self.where.zone) or isinstance(zone_name, str)
        return f"{zone_name} ({offset_text})" if is_named and "UTC" not in str(zone_name) else offset_text

    def clear_filters(self) -> str:
        """Return the URL of this page without any filter other than the range."""
        return self.here(**dict.fromkeys(_FILTER_PARAMS))

    def get(self, name: str, default: str | None = None) -> Any:
        """Return the query parameter `name`, or `default`. The library call that receives the value validates it."""
        return self.params.get(name, default)

    def number(self, name: str, default: int, least: int = 0, most: int = 10**9) -> int:
        """Parse the query parameter `name` as an integer from `least` to `most`; return `default` if it is absent."""
        text = self.params.get(name, str(default))
        if not (re.fullmatch("[0-9]{1,19}", text) and least <= int(text) <= most):
            raise ConfigError(f"{name} must be an integer from {least} to {most:,}, got {summarise(text, 40)!r}")
        return int(text)

    def flag(self, name: str) -> bool:
        """Parse the query parameter `name` as a boolean."""
        return self.params.get(name, "0").lower() not in ("0", "false", "no")

    def paging(self, size: int) -> dict[str, Any]:
        """Return the requested `offset` and `limit`, with `size` as the default limit."""
        return {"offset": self.number("offset", 0), "limit": self.number("limit", size, 1, 1000)}

    def report[T](self, report: Callable[..., T], **options: Any) -> T:
        """Call `report` with this view's filter and `options`, without waiting for an import."""
        if self.live_minutes:
            return report(self.where, **options, sync=False, ledger=self.ledger)
        return self.kept(report, self.where, **options)

    def kept[T](self, report: Callable[..., T], *args: Any, **options: Any) -> T:
        """Call `report` with `args` and `options`, reusing the cached result while it is valid."""
        key, compute_report = bind_report(report, *args, **options, sync=False, ledger=self.ledger)
        if not self._allows_stale:
            return self._cache.get_result(key, compute_report)
        value, computed_at = self._cache.get_result_or_stale(key, compute_report)
        self.as_of = min(filter(None, (self.as_of, computed_at)), default=None)
        return value

    def later[T](self, report: Callable[..., T], **options: Any) -> T | None:
        """Return the result of the slow `report` if it is cached or the full page was requested, else `None`.

        `None` marks the view as `pending`, and the browser then requests the full page.
        """
        if self.live_minutes or "x-whole-page" in self.request.headers or "whole" in self.params:
            return self.report(report, **options)
        key, _ = bind_report(report, self.where, **options, sync=False, ledger=self.ledger)
        if self._cache.has_result(key, allow_stale=self._allows_stale):
            return self.report(report, **options)
        self.pending = True
        return None

    def here(self, **changes: object) -> str:
        """Return the URL of this page at its first row, with the parameters in `changes`; `None` removes one."""
        return _build_url(quote(self.request.scope["path"], safe="/:"), self.params | _CLEARED_PAGING_PARAMS, changes)

    def to(self, path: str, **changes: object) -> str:
        """Return the URL of `path` with the current filters and the parameters in `changes`."""
        return _build_url(path, self.carried, changes)

    def session(self, key: str, **changes: object) -> str:
        """Return the URL of the session `key` with the current filters and the parameters in `changes`."""
        return self.to(f"/sessions/{quote(key, safe=':')}", **changes)

    def step(self, session: str, step: str, **changes: object) -> str:
        """Return the URL of `step` in the timeline of `session`, with the parameters in `changes`."""
        return f"{self.session(session, step=step, **changes)}#step-{step}"

    def hit(self, hit: Hit) -> str:
        """Return the URL of the search result `hit`, at which its matches are marked."""
        marked_text = "\n".join(dict.fromkeys(hit.line[start:end] for start, end in hit.marks))
        return (
            self.step(hit.session, hit.step, mark=marked_text)
            if hit.step
            else self.session(hit.session, mark=marked_text)
        )

    @property
    def marked_terms(self) -> list[str]:
        """The words and phrases to mark on the page."""
        return self.params.get("mark", "").splitlines()

    def call(self, session: str, key: str) -> str:
        """Return the URL of the step of `session` for the tool call with the ledger key `key`."""
        return self.step(session, step_id("tool", key.partition(":")[2]))


def _build_url(path: str, query_params: dict[str, Any], changed_params: dict[str, object]) -> str:
    cleared_params = dict.fromkeys(PERIOD_PARAMS) if changed_params.keys() & PERIOD_PARAMS else {}
    query = urlencode(
        {
            name: value
            for name, value in (query_params | cleared_params | changed_params).items()
            if value not in (None, "")
        }
    )
    return f"{path}?{query}" if query else path
