"""The `agentobs search` command."""

import shutil
import sys
from itertools import pairwise

import click

from agentobs.cli.import_ import open_progress_bar
from agentobs.cli.options import add_filter_options, json_option, sync_option
from agentobs.cli.output import escape_control_characters, print_json_document, print_line
lazy from agentobs.reports import Filter
lazy from agentobs.search import Hit, find, index_status, update_index


@click.command("search")
@click.argument("words", nargs=-1, required=True)
@click.option("-n", "--limit", "max_results", type=click.IntRange(1, 1000), default=20, show_default=True)
@click.option("--after", "page_cursor", type=int, metavar="NUMBER", help="Continue from the end of the previous page.")
@click.option("--rebuild", "should_rebuild", is_flag=True, help="Rebuild the index first.")
@add_filter_options(default_days=None)
@json_option
@sync_option
def search_history(
    words: tuple[str, ...],
    max_results: int,
    page_cursor: int | None,
    should_rebuild: bool,
    report_filter: Filter,
    as_json: bool,
    should_sync: bool,
) -> None:
    """Find WORDS in every agent's history, newest first. For a phrase, write '"two words"'."""
    with open_progress_bar("Indexing") as on_progress:
        if should_rebuild or not (should_sync or index_status().passages):
            update_index(progress=on_progress, rebuild=should_rebuild)
        results = find(
            " ".join(words), report_filter, limit=max_results, after=page_cursor, sync=should_sync, progress=on_progress
        )
    if as_json:
        return print_json_document(results)
    if not results.hits:
        return print_line("Nothing was found.")
    for hit in results.hits:
        print_line(f"{hit.at.astimezone(report_filter.zone):%Y-%m-%d %H:%M}  {hit.kind:10}  {hit.session}", "dim")
        click.echo(f"  {hit.step or '':12}  {_format_hit_line(hit)}")
    first_hit = results.hits[0]
    print_line()
    print_line(f"Open one: agentobs session SESSION{' --step ' + first_hit.step if first_hit.step else ''}", "dim")
    return print_line(f"There may be more: add --after {results.next}", "dim") if results.next else None


def _format_hit_line(hit: Hit) -> str:
    max_width = max(shutil.get_terminal_size().columns - 18, 20) if sys.stdout.isatty() else len(hit.line)
    start_offset = max(min(hit.marks[0][0] - max_width // 4, len(hit.line) - max_width), 0) if hit.marks else 0
    end_offset = start_offset + max_width
    offsets = [
        start_offset,
        *(min(max(offset, start_offset), end_offset) for match_span in hit.marks for offset in match_span),
        end_offset,
    ]
    segments = (
        escape_control_characters(hit.line[segment_start:segment_end])
        for segment_start, segment_end in pairwise(offsets)
    )
    text = "".join(
        click.style(segment, "yellow", bold=True) if index % 2 else segment for index, segment in enumerate(segments)
    )
    return "…" * bool(start_offset) + text + "…" * (end_offset < len(hit.line))
