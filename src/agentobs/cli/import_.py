"""The `agentobs import` command."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import click
lazy from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from agentobs._util.formatting import format_quantity
from agentobs.cli.output import create_console, print_line, print_table, print_warning
lazy from agentobs.ingest import Imported, follow, import_history

_MAX_PROBLEMS_SHOWN = 10


@click.command("import")
@click.option(
    "--days", "max_age_days", type=click.FloatRange(0, min_open=True), help="Only files changed in the last N days."
)
@click.option("--all", "include_all", is_flag=True, help="Every file, however old. This is the default.")
@click.option("--session", metavar="ID", help="Only this session, with its subagents.")
@click.option("-a", "--agent", "agents", multiple=True, help="Only this agent.")
@click.option("--dry-run", is_flag=True, help="Count what would be added, and change nothing.")
@click.option("--watch", "should_watch", is_flag=True, help="Keep importing as the files grow, until Ctrl-C.")
def import_transcripts(
    max_age_days: float | None,
    include_all: bool,
    session: str | None,
    agents: tuple[str, ...],
    dry_run: bool,
    should_watch: bool,
) -> None:
    """Import agents' transcripts into the ledger. Only new bytes are read, so it is safe to repeat."""
    if include_all and max_age_days is not None:
        raise click.UsageError("--all cannot be combined with --days.")
    if should_watch and dry_run:
        raise click.UsageError("--watch cannot be combined with --dry-run.")
    if should_watch:
        print_import_updates(
            follow(agents or None, days=max_age_days, session=session), "No agent history was found yet."
        )
        return
    with open_progress_bar() as on_progress:
        import_result = import_history(
            agents or None, days=max_age_days, session=session, dry_run=dry_run, progress=on_progress
        )
    if session and not import_result.files_found:
        raise click.ClickException(f"No transcript of session {session!r} was found.")
    print_import_result(import_result, dry_run)


@contextlib.contextmanager
def open_progress_bar(title: str = "Importing") -> Iterator[Callable[[int, int], None] | None]:
    """Yield a progress callback that draws a bar labeled `title`, or `None` if stderr is not a terminal.

    The bar appears only if the work takes more than one step.
    """
    if not sys.stderr.isatty():
        yield None
        return
    with contextlib.ExitStack() as stack:
        update_callbacks: list[Callable[..., None]] = []

        def update_progress(completed_bytes: int, total_bytes: int) -> None:
            if not update_callbacks and completed_bytes < total_bytes:
                columns = title, BarColumn(), DownloadColumn(), TimeRemainingColumn()
                progress_bar = stack.enter_context(
                    Progress(*columns, console=create_console(stderr=True), transient=True)
                )
                task_id = progress_bar.add_task(title, total=total_bytes)
                update_callbacks.append(lambda completed_bytes: progress_bar.update(task_id, completed=completed_bytes))
            if update_callbacks:
                update_callbacks[0](completed_bytes)

        yield update_progress


def print_import_result(import_result: Imported, dry_run: bool = False) -> None:
    usage = import_result.usage
    if not import_result.files_found:
        print_line("No agent history was found on this machine.")
    elif not _has_new_data(import_result):
        print_line(f"Nothing new in {format_quantity(import_result.files_found, 'file')}.")
    else:
        verb = "Would import" if dry_run else "Imported"
        print_line(
            f"{verb} {_format_import_counts(import_result)} from {format_quantity(import_result.files_read, 'file')}."
        )
        tokens_by_class = {
            "Input": usage.input,
            "Output": usage.output,
            "Cache read": usage.cache_read,
            "Cache write": usage.cache_write + usage.cache_write_1h,
        }
        print_table(
            ["Class", "Tokens"],
            ([name, f"{token_count:,}"] for name, token_count in tokens_by_class.items()),
            right_aligned={1},
        )
    _print_import_problems(import_result)


def print_import_updates(import_results: Iterator[Imported], empty_message: str) -> None:
    """Print the first of `import_results` in full, then one line for each later result."""
    with contextlib.suppress(KeyboardInterrupt):
        if (first_result := next(import_results)).files_found:
            print_import_result(first_result)
        else:
            print_line(empty_message)
            _print_import_problems(first_result)
        print_line("Watching for more. Press Ctrl-C to stop.", "dim")
        for import_result in import_results:
            if _has_new_data(import_result):
                token_text = format_quantity(import_result.usage.total, "token")
                print_line(f"{time.strftime('%H:%M:%S')}  {_format_import_counts(import_result)}, {token_text}")
            _print_import_problems(import_result)


def _has_new_data(result: Imported) -> bool:
    return bool(result.sessions or result.requests or result.tool_calls or result.usage.total)


def _format_import_counts(import_result: Imported) -> str:
    counts_by_noun = {
        "session": import_result.sessions,
        "request": import_result.requests,
        "tool call": import_result.tool_calls,
    }
    return ", ".join(format_quantity(row_count, noun) for noun, row_count in counts_by_noun.items())


def _print_import_problems(import_result: Imported) -> None:
    for problem in import_result.problems[:_MAX_PROBLEMS_SHOWN]:
        print_warning(str(problem))
    if hidden_count := len(import_result.problems[_MAX_PROBLEMS_SHOWN:]):
        print_warning(f"and {hidden_count:,} more.")
    if import_result.bad_records:
        print_warning(f"skipped {format_quantity(import_result.bad_records, 'bad record')}; the rest was read.")
