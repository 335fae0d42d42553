"""Filters that select the part of the ledger that a report covers, and the values that they can take."""

import functools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta, tzinfo

import attrs

from agentobs import adapters
from agentobs._util import clock, projects
from agentobs._util.config import normalize_key, suggest_choice
from agentobs._util.dates import parse_datetime
from agentobs.errors import ConfigError
from agentobs.pricing.model_ids import to_vendor_model_id
from agentobs.store.location import LedgerLike
lazy from agentobs.ingest.refresh import refresh_ledger
lazy from agentobs.store import session_queries
lazy from agentobs.store.mapping import serialize_labels
lazy from agentobs.store.rows import SessionRow, Spend
lazy from agentobs.store.sql import Transaction

TimeBound = datetime | date | str

_MAX_SUGGESTIONS = 8
_MAX_LABEL_SETS = 2000
_MAX_VALUES_PER_LABEL = 100
_SPAN_PATTERN = re.compile(r"(\d{1,6})\s*(m|min|h|d|w)")
_UNIT_LENGTHS_MS = {
    "m": clock.MINUTE_MS,
    "min": clock.MINUTE_MS,
    "h": clock.HOUR_MS,
    "d": 24 * clock.HOUR_MS,
    "w": 7 * 24 * clock.HOUR_MS,
}


def check_choice(operation_name: str, value: str, allowed_values: Sequence[str]) -> None:
    """Raise `ConfigError` unless `value` is in `allowed_values`. The message names `operation_name`."""
    if value not in allowed_values:
        raise ConfigError(f"cannot {operation_name} {value!r}", fix=suggest_choice(value, allowed_values))


def build_page_slice(offset: int, limit: int | None) -> slice:
    """Return the slice for `offset` and `limit`, or raise `ConfigError` if either is negative."""
    if offset < 0 or (limit or 0) < 0:
        raise ConfigError(f"limit and offset cannot be negative, got limit={limit!r} and offset={offset!r}")
    return slice(offset, None if limit is None else offset + limit)


def parse_label_options(options: Sequence[str]) -> dict[str, str]:
    """Return the labels in `options`, each of the form `NAME=VALUE`, or raise `ConfigError`."""
    labels: dict[str, str] = {}
    for option in options:
        name, separator, value = option.partition("=")
        if not (separator and (name := name.strip())):
            raise ConfigError("a label must have the form NAME=VALUE", fix="For example, plan=pro.")
        if labels.setdefault(name, value) != value:
            raise ConfigError(f"the label {name!r} is given twice, with different values")
    return labels


def _convert_labels(labels: Mapping[str, object] | None) -> Mapping[str, str]:
    if not isinstance(labels, Mapping | None):
        raise ConfigError(f"labels must be a mapping such as {{'plan': 'pro'}}, got {type(labels).__name__}")
    for name, value in (labels or {}).items():
        if value is None:  # ignoring it would select every tenant
            raise ConfigError(f"labels[{name!r}] must not be None")
    return frozendict({str(name): str(value) for name, value in (labels or {}).items()})


@attrs.frozen(kw_only=True)
class Filter:
    """A selection of the ledger by time, agent, project, model, session and labels. By default, all of it.

    Attributes:
        days: A number of calendar days, including today.
        since: The start: a time, a day, `"today"`, `"yesterday"`, `"all"`, or a rolling span such as `"7d"`,
            `"5h"` or `"30m"`.
        until: The end, in the same forms. A day is included in the range at either end. By default, a range that
            starts relative to the present excludes future-dated records.
        agent: An agent's id or alias, in any letter case.
        project: The name of one project, in any letter case, or a directory with all of its projects.
        model: An exact model id. Tokens and cost are then that model's alone, and calls are those of the sessions
            that used it.
        session: A prefix of a session id, with or without `<agent>:`.
        timezone: The time zone that days are counted in. By default, the local one.
        labels: The labels that a run must have, each with exactly the given value.
        member: The name of the member who sent the sessions, in a team server's ledger.
    """

    days: int | None = None
    since: TimeBound | None = None
    until: TimeBound | None = None
    agent: str | None = None
    project: str | None = None
    model: str | None = attrs.field(default=None, converter=attrs.converters.optional(to_vendor_model_id))
    session: str | None = None
    timezone: str | tzinfo | None = None
    labels: Mapping[str, str] = attrs.field(default=None, converter=_convert_labels)
    member: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.days is not None and not 1 <= self.days <= 36_500:
            raise ConfigError(f"days must be between 1 and 36500, got {self.days!r}")
        if self.days is not None and self.since is not None:
            raise ConfigError(f"days ({self.days}) cannot be combined with since ({self.since})", fix="Pass only one.")
        since_ms, until_ms = self.window()
        if since_ms >= until_ms:
            error_message = f"the range ends before it starts: days={self.days}, since={self.since}, until={self.until}"
            raise ConfigError(error_message, fix="Check since and until.")

    @property
    def zone(self) -> tzinfo | None:
        """The time zone that days are counted in, or `None` for the local one."""
        return clock.get_timezone(self.timezone)

    @property
    def restricts_sessions(self) -> bool:
        """Whether this filter selects by anything other than time."""
        return bool(self.agent or self.project or self.session or self.labels or self.member) or self.model is not None

    def window(self) -> tuple[int, int]:
        """Return the half-open range [`since`, `until`) in UTC milliseconds."""
        start_bound = self.since
        if self.days is not None:
            start_bound = clock.to_date(clock.now_ms(), self.zone) - timedelta(days=self.days - 1)
        start_bounds, end_bounds = self._resolve_bounds(start_bound), self._resolve_bounds(self.until)
        since_ms = start_bounds[0] if start_bounds else 0
        return since_ms, end_bounds[1] if end_bounds else self._get_default_end_ms()

    def session_test(self, known_projects: Collection[str] | None = None) -> Callable[[str, str | None], bool]:
        """Return a predicate that takes a session's agent and project and returns whether they match this filter.

        `known_projects` are all projects in the ledger. Without them, a name matches every project that has it.
        """
        agent = self.agent and self.agent.casefold()
        agent_ids = {agent, adapters.ALIASES.get(agent or "", agent)}
        query = self.project
        selected_projects = projects.select_projects(query, known_projects) if query and known_projects else set()

        def matches_session(session_agent: str, session_project: str | None) -> bool:
            if agent and session_agent.casefold() not in agent_ids:
                return False
            if query and session_project and known_projects is None:
                return bool(projects.select_projects(query, [session_project]))
            return not query or session_project in selected_projects

        return matches_session

    def build_session_predicate(self, transaction: Transaction) -> Callable[[str, SessionRow | Spend], bool]:
        """Return a predicate on a session's key and row, for this filter's agent, project, session and labels.

        A project name is resolved among the projects that `transaction` reads.
        """
        known_projects = session_queries.fetch_projects(transaction) if self.project else ()
        matches_origin = functools.cache(self.session_test(known_projects))
        required_labels = json.loads(serialize_labels(self.labels) or "{}").items()

        @functools.lru_cache(maxsize=4096)
        def has_labels(labels_json: str | None) -> bool:
            return bool(required_labels <= json.loads(labels_json or "{}").items())

        return lambda key, row: (
            matches_origin(row.agent, row.project)
            and self.covers_key(key)
            and (not required_labels or has_labels(row.labels))
        )

    def covers_key(self, session: str) -> bool:
        """Return whether the session key `session` matches this filter's session prefix and member."""
        session_id = session.partition(":")[2]
        if self.member and not session_id.startswith(f"{self.member.strip().lower()}@"):
            return False
        return not self.session or session.startswith(self.session) or session_id.startswith(self.session)

    def _get_default_end_ms(self) -> int:
        since_text, now_ms = self.since.strip().lower() if isinstance(self.since, str) else "", clock.now_ms()
        if self.days is not None or since_text in ("today", "yesterday"):
            return clock.get_period_bounds("day", now_ms, self.zone)[1]
        # One more slot allows for the clocks of other machines.
        return (
            (now_ms // clock.SLOT_MS + 2) * clock.SLOT_MS
            if _SPAN_PATTERN.fullmatch(since_text)
            else clock.FAR_FUTURE_MS
        )

    def _resolve_bounds(self, value: TimeBound | None) -> tuple[int, int] | None:
        if isinstance(value, str):
            value = self._parse_bound(value.strip().lower())
        if value is None:
            return None
        if isinstance(value, datetime):
            timestamp_ms = clock.to_ms(value if value.tzinfo else value.replace(tzinfo=self.zone))
            return timestamp_ms, timestamp_ms
        return clock.get_midnight_ms(value, self.zone), clock.get_midnight_ms(value + timedelta(days=1), self.zone)

    def _parse_bound(self, text: str) -> datetime | date | None:
        if text == "all":
            return None
        if text in ("today", "yesterday"):
            return clock.to_date(clock.now_ms(), self.zone) - timedelta(days=text == "yesterday")
        if span_match := _SPAN_PATTERN.fullmatch(text):
            return clock.from_ms(max(clock.now_ms() - int(span_match[1]) * _UNIT_LENGTHS_MS[span_match[2]], 0))
        timestamp = parse_datetime(text)
        if not 1970 <= timestamp.year < 9999:
            raise ConfigError(f'the date "{text}" is out of range')
        return datetime.fromisoformat(text.upper()) if ":" in text else timestamp.date()


@attrs.frozen
class Choices:
    """The values in the ledger that a `Filter` can select. `labels` has up to 100 recently used values of each."""

    agents: tuple[str, ...]
    projects: tuple[str, ...]
    models: tuple[str, ...]
    labels: dict[str, tuple[str, ...]] = attrs.field(factory=dict, hash=False)


def choices(*, sync: bool = True, ledger: LedgerLike | None = None) -> Choices:
    """Return the agents, projects, models and labels in the ledger, in alphabetical order.

    `sync` imports new history first. `ledger` is the ledger to use, by default the user's.
    """
    with refresh_ledger(sync, ledger).begin_read() as transaction:
        agent_projects = session_queries.fetch_agent_projects(transaction)
        models = session_queries.fetch_model_ids(transaction)
        label_sets = session_queries.fetch_recent_labels(transaction, _MAX_LABEL_SETS)
    values_by_label: dict[str, set[str]] = {}
    for labels_json in label_sets:
        for name, value in json.loads(labels_json).items():
            if len(label_values := values_by_label.setdefault(name, set())) < _MAX_VALUES_PER_LABEL:
                label_values.add(value)
    labels = {name: _sort_names(values_by_label[name]) for name in _sort_names(values_by_label)}
    agents, project_names = {agent for agent, _ in agent_projects}, _list_project_names(agent_projects)
    return Choices(_sort_names(agents), _sort_names(project_names), _sort_names(models), labels)


def get_project_names(*, sync: bool = True, ledger: LedgerLike | None = None) -> dict[str, str]:
    """Return the name of each project in `ledger`, by path. `sync` imports new history first."""
    with refresh_ledger(sync, ledger).begin_read() as transaction:
        return fetch_project_names(transaction)


def fetch_project_names(transaction: Transaction) -> dict[str, str]:
    """Return the name of each project that `transaction` reads, by path. It does not depend on a report's range."""
    return projects.build_project_names(session_queries.fetch_projects(transaction))


def iter_unmatched_messages(report_filter: Filter) -> Iterator[str]:
    """Yield a message, with suggestions, for each agent, project or model in `report_filter` that is not stored."""
    agent, project, model = report_filter.agent, report_filter.project, report_filter.model
    with refresh_ledger(sync=False).begin_read() as transaction:
        agent_projects = session_queries.fetch_agent_projects(transaction)
        models = session_queries.fetch_model_ids(transaction) if model else []
    agents = sorted({agent_id for agent_id, _ in agent_projects})
    if agent and not any(Filter(agent=agent).session_test()(agent_id, None) for agent_id in agents):
        if adapter := adapters.registry().find(agent):
            yield f"Nothing from {adapter.label} has been imported. `agentobs agents` shows the directories searched."
        else:
            yield f'No agent is called "{agent}". {_suggest_names(agent, agents, *adapters.BUILTIN)}'.rstrip()
    matches_session = Filter(project=project).session_test()
    if project and not any(matches_session(*agent_project) for agent_project in agent_projects):
        project_name = project.replace("\\", "/").rstrip("/").rpartition("/")[2]
        suggestion = _suggest_names(project_name, sorted(_list_project_names(agent_projects)))
        yield f'No session is in the project "{project}". {suggestion}'.rstrip()
    if model and model not in models:
        yield f'No request used the model "{model}". {_suggest_names(model, sorted(models))}'.rstrip()


def _sort_names(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(names, key=lambda name: (name.casefold(), name)))


def _list_project_names(agent_projects: Sequence[tuple[str, str | None]]) -> list[str]:
    return list(projects.build_project_names({project for _, project in agent_projects if project}).values())


def _suggest_names(value: str, ledger_names: Sequence[str], *other_names: str) -> str:
    """Suggest the names that contain `value`, or else the closest spelling, or else the first of `ledger_names`."""
    if containing_names := [name for name in ledger_names if normalize_key(value) in normalize_key(name)]:
        return "Did you mean " + " or ".join(f'"{name}"' for name in containing_names[:_MAX_SUGGESTIONS]) + "?"
    if (suggestion := suggest_choice(value, [*ledger_names, *other_names])).endswith("?"):
        return suggestion
    omitted_count = len(ledger_names) - _MAX_SUGGESTIONS
    overflow_note = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return f"The ledger has: {', '.join(ledger_names[:_MAX_SUGGESTIONS])}{overflow_note}." if ledger_names else ""
