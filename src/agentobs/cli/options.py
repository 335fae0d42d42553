"""Command-line options shared by the report commands."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from agentobs.cli.app import enable_warning_output
from agentobs.cli.output import print_json, print_warning
lazy from agentobs._util.projects import find_project_root
lazy from agentobs.adapters import BUILTIN
lazy from agentobs.hooks.daemon import report_client
lazy from agentobs.ingest.refresh import refresh_ledger
lazy from agentobs.reports.documents import build_report
lazy from agentobs.reports.filters import Filter, iter_unmatched_messages, parse_label_options

type CommandCallback = Callable[..., None]
type FilterArguments = dict[str, Any]
"""Keyword arguments of a `Filter`."""

_HAS_RESULTS_KEY = "agentobs.has_results"

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
label_option = click.option(
    "--label", "label_options", metavar="NAME=VALUE", multiple=True, help="Only runs with this label. Repeatable."
)
sync_option = click.option(
    "--no-sync", "should_sync", is_flag=True, flag_value=False, default=True, help="Do not import new history first."
)


def _complete_agent_id(context: click.Context, option: click.Parameter, prefix: str) -> list[str]:
    return [agent for agent in BUILTIN if agent.startswith(prefix)]


def add_page_options(default_limit: int) -> Callable[[CommandCallback], CommandCallback]:
    """Return a decorator that adds `--limit` (default `default_limit`; 0 means unlimited) and `--offset`."""
    count_type = click.IntRange(0, 10**9)
    limit_option = click.option(
        "-n",
        "--limit",
        "max_rows",
        type=count_type,
        default=default_limit,
        help=f"Rows; 0 is all. [default: {default_limit}]",
    )
    offset_option = click.option("--offset", type=count_type, default=0, help="Skip this many rows.")
    return lambda command: limit_option(offset_option(command))


def add_filter_options(default_days: int | None = 30) -> Callable[[CommandCallback], CommandCallback]:
    """Return a decorator that adds the shared filter options and passes them to the command as a `Filter`."""

    def decorate_command(command: CommandCallback) -> CommandCallback:
        @functools.wraps(command)
        def call_with_filter(*, filter_arguments: FilterArguments, **arguments: Any) -> None:
            command(report_filter=Filter(**filter_arguments), **arguments)

        return add_raw_filter_options(default_days)(call_with_filter)

    return decorate_command


def print_report(
    report_name: str,
    print_text: Callable[[Any], None],
    filter_arguments: FilterArguments,
    should_sync: bool,
    as_json: bool,
    **options: object,
) -> None:
    """Print the report `report_name` with `print_text`, or as JSON. A running daemon builds it if possible."""
    report = report_client.request_report(
        report_name, filter_arguments, options, should_sync, as_json, enable_warning_output
    )
    if report is None:
        enable_warning_output()
        report_filter = Filter(**filter_arguments)
        if should_sync:  # before the report's module is loaded, so that a large import's workers start meanwhile
            refresh_ledger(should_sync)
        report = build_report(report_name, report_filter, options, as_json)
    click.get_current_context().meta[_HAS_RESULTS_KEY] = not _is_empty(report)
    (print_json if as_json else print_text)(report)


def _is_empty(report: Any) -> bool:
    def get_field(container: Any, name: str) -> Any:
        return container.get(name) if isinstance(container, dict) else getattr(container, name, None)

    totals = get_field(report, "totals") or get_field(report, "total")
    return not (get_field(totals, "sessions") or get_field(totals, "calls"))


def _warn_about_unmatched_filters(filter_arguments: FilterArguments) -> None:
    name_filters = {name: filter_arguments[name] for name in ("agent", "project", "model") if filter_arguments[name]}
    if name_filters:
        for warning in iter_unmatched_messages(Filter(**name_filters)):
            print_warning(warning)


def _pop_filter_arguments(arguments: dict[str, Any], default_days: int | None) -> FilterArguments:
    """Remove the filter options from `arguments`, validate them, and return them as keyword arguments of `Filter`."""
    include_all, is_today, session_id = (arguments.pop(name) for name in ("include_all", "today", "session_id"))
    days, since, until, project = (arguments.pop(name) for name in ("days", "since", "until", "project"))
    if is_today and (include_all or days is not None or since):
        raise click.UsageError("--today cannot be combined with --all, --days or --since.")
    if include_all and (days is not None or since):
        raise click.UsageError("--all cannot be combined with --days or --since.")
    if is_today:
        days = 1
    elif days is None and not (include_all or session_id or since or until):
        days = default_days
    if project and project.startswith((".", "~")):
        project = find_project_root(os.path.abspath(os.path.expanduser(project)))
    filter_arguments = {"days": days, "since": since, "until": until, "project": project, "session": session_id}
    if label_options := arguments.pop("label_options"):
        filter_arguments["labels"] = parse_label_options(label_options)
    return filter_arguments | {name: arguments.pop(name) for name in ("agent", "model", "timezone")}


def add_raw_filter_options(default_days: int | None = 30) -> Callable[[CommandCallback], CommandCallback]:
    """Return a decorator that adds the shared filter options and passes them as a dictionary for `print_report`.

    Constructing a `Filter` takes longer than a complete request to the daemon.
    """
    default_help = f" [default: {default_days}]" if default_days else ""
    options = [
        click.option("-d", "--days", type=int, help=f"The last N calendar days, today included.{default_help}"),
        click.option("--today", is_flag=True, help="Since midnight."),
        click.option("--all", "include_all", is_flag=True, help="The entire history."),
        click.option("--since", metavar="WHEN", help="From a date, `today`, or a span such as 7d or 5h."),
        click.option("--until", metavar="WHEN", help="Up to and including a date."),
        click.option("-a", "--agent", help="One agent, or one guard by its name.", shell_complete=_complete_agent_id),
        click.option("-P", "--project", help="One project, by name or directory."),
        click.option("-m", "--model", help="One model, by its exact id."),
        click.option("--session", "session_id", metavar="ID", help="One session, by a prefix of its id."),
        label_option,
        click.option("--timezone", metavar="ZONE", help="Time zone of days, such as Asia/Tokyo. [default: local]"),
    ]

    def decorate_command(command: CommandCallback) -> CommandCallback:
        @functools.wraps(command)
        def call_with_arguments(**arguments: Any) -> None:
            filter_arguments = _pop_filter_arguments(arguments, default_days)
            command(filter_arguments=filter_arguments, **arguments)
            # Checking the filters takes longer than a request to the daemon, so skip it if there were results.
            if not click.get_current_context().meta.get(_HAS_RESULTS_KEY):
                _warn_about_unmatched_filters(filter_arguments)

        return functools.reduce(lambda callback, option: option(callback), reversed(options), call_with_arguments)

    return decorate_command
