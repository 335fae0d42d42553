"""The `agentobs session` command."""

import functools
from collections.abc import Callable
from typing import Any

import click

from agentobs._util.formatting import format_count, format_quantity, format_usd
from agentobs.cli.options import json_option, sync_option
from agentobs.cli.output import print_json_document, print_line, print_table
from agentobs.cli.usage import format_total_cost, print_subscriptions
lazy from agentobs import adapters, analysis
lazy from agentobs.analysis import Page, RawRecord
lazy from agentobs.analysis.parts import PART_NAMES, read_session_part

_PART_DESCRIPTIONS = {
    "timeline": "The steps in order.",
    "turns": "The cost of each turn.",
    "requests": "Every model request.",
    "optimizer": "Context usage by category, and hints.",
    "edits": "The diffs of each turn.",
}
_SUMMARY_ROW_COUNT = 5


def _add_part_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, summary in reversed(_PART_DESCRIPTIONS.items()):
        command = click.option(f"--{name}", is_flag=True, help=summary)(command)
    return command


@click.command("session")
@click.argument("id")
@_add_part_options
@click.option("--step", metavar="STEP", help="One step in full, by its id or number.")
@click.option("--raw", "is_raw", is_flag=True, help="With --step, its redacted record.")
@click.option("--kind", "kinds", multiple=True, help="Only steps of this kind, such as prompt, tool or decision.")
@click.option("--grep", "text", default="", metavar="TEXT", help="Only steps that contain this text.")
@click.option("--failed", is_flag=True, help="Only steps that failed or were blocked.")
@click.option("--turn", type=click.IntRange(1), help="Only this turn's steps or requests.")
@click.option("-n", "--limit", type=click.IntRange(0), help="Rows of each part; 0 is all. [default: 50; JSON: all]")
@click.option("--offset", type=click.IntRange(0), default=0, help="Skip this many rows.")
@json_option
@sync_option
def show_session(id: str, step: str | None, is_raw: bool, as_json: bool, should_sync: bool, **options: Any) -> None:
    """Show one session's steps and cost breakdown. ID may be a prefix."""
    if is_raw and step is None:
        raise click.UsageError("--raw needs --step.")
    inspection = analysis.inspect(id, sync=should_sync)
    if step is not None:
        step_detail = inspection.raw(step, limit=None) if is_raw else inspection.step(step, limit=None)
        return print_json_document(step_detail) if as_json else _print_step(step_detail)
    filters = {name: options[name] for name in ("kinds", "text", "failed", "turn")}
    part_names = [name for name in _PART_DESCRIPTIONS if options[name]] or ["timeline"] * any(filters.values())
    max_rows = 50 if options["limit"] is None and not as_json else options["limit"] or None
    read_part = functools.partial(read_session_part, inspection, offset=options["offset"], limit=max_rows, **filters)
    if as_json:
        overview = {"session": inspection.header, "health": inspection.health(), "costs": inspection.costs()}
        return print_json_document(overview | {name: read_part(part=name) for name in part_names or PART_NAMES})
    _print_header(inspection.header)
    for name in part_names:
        print_line()
        _PRINTERS_BY_PART[name](read_part(part=name))
    return None if part_names else _print_summary(inspection)


def _format_single_line(text: str, max_length: int = 100) -> str:
    text = " ".join(text.split())
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def _print_wrapped_text(text: str, indent: str = "", style: str = "") -> None:
    for line in click.wrap_text(text, 80, indent, indent).splitlines():
        print_line(line, style)


def _print_header(header: analysis.Header) -> None:
    print_line(_format_single_line(header.title or header.id, 80), "bold")
    print_line(header.key, "dim")
    start_time = f"{header.started_at.astimezone():%Y-%m-%d %H:%M}" if header.started_at else None
    _print_wrapped_text(" · ".join(filter(None, [start_time, header.project, header.branch])), style="dim")
    counts_by_noun = {"turn": header.turns, "request": header.totals.requests, "tool call": header.tool_calls}
    counts_by_noun |= {"subagent": header.subagents} if header.subagents else {}
    _print_wrapped_text(
        " · ".join(
            [
                format_total_cost(header.totals),
                *(format_quantity(item_count, noun) for noun, item_count in counts_by_noun.items()),
            ]
        )
    )
    print_subscriptions(adapters.subscriptions([header.agent]))
    if header.detail != "transcript":
        print_line(
            f"{'Some steps' if header.detail == 'partial' else 'The steps'} are the ledger's summaries.", "yellow"
        )
    if header.inherited_steps:
        step_text = format_quantity(header.inherited_steps, "step")
        print_line(f"{step_text} (^) came from the session that this one forked, and cost nothing here.", "dim")


def _print_summary(inspection: analysis.Inspection) -> None:
    if health := inspection.health():
        print_line(f"Health {health.score} ({health.grade}), {health.outcome.replace('_', ' ')}")
        for penalty in health.penalties:
            signal_text = f"{penalty.signal.replace('_', ' ')} ({penalty.count:,})"
            print_line(f"  {-penalty.points:3}  {signal_text:24}  {' '.join(penalty.steps[:3])}")
    if (costs := inspection.costs()).by_model:
        print_line()
        class_rows = (
            [item.name.replace("_", " "), format_count(item.count), format_usd(item.cost_usd)]
            for item in costs.by_class
        )
        print_table(["Class", "Count", "Cost"], class_rows, right_aligned={1, 2})
        print_line()
        model_rows = (
            [item.model or "—", f"{item.totals.requests:,}", format_total_cost(item.totals)] for item in costs.by_model
        )
        print_table(["Model", "Requests", "Cost"], model_rows, right_aligned={1, 2})
        if costs.total.unpriced_models:
            _print_wrapped_text(
                f"Excludes models with no price: {', '.join(costs.total.unpriced_models)}.", style="yellow"
            )
    print_line()
    _print_turn_table(inspection.turns(dearest_first=True, limit=_SUMMARY_ROW_COUNT), "Most expensive prompts")
    _print_hints(inspection.optimizer().hints[:_SUMMARY_ROW_COUNT])
    print_line()
    print_line("More: --timeline, --turns, --requests, --optimizer, --edits, --step STEP", "dim")


def _print_page_footer(page: Page[Any]) -> None:
    if not page.items:
        print_line("There are none.", "dim")
    elif page.next_offset:
        print_line(
            f"{page.offset + 1:,} to {page.next_offset:,} of {page.total:,}. Next: --offset {page.next_offset}", "dim"
        )


def _print_timeline(page: Page[analysis.Step]) -> None:
    rows = []
    for step in page.items:
        kind_text = "  " * min(step.depth, 4) + (
            _format_single_line(step.label, 16) if step.kind == "tool" else step.kind
        )
        notes = [f"[{step.status}]"] * (step.status not in (None, "success"))
        notes += (f"[{verdict.action}: {verdict.rule or verdict.reason}]" for verdict in step.decisions)
        description = _format_single_line(" ".join([*notes, step.label if step.kind != "tool" else "", step.preview]))
        estimated_tokens_text = f"~{format_count(step.estimated_tokens)}" if step.estimated_tokens else ""
        cost_text = format_usd(step.cost_usd) if step.kind == "request" and not step.inherited else ""
        if step.subagent_totals and not step.inherited:
            cost_text = f"({format_total_cost(step.subagent_totals)})"
        step_number_text = f"{'^' * step.inherited}{step.number}"
        rows.append(
            [
                step_number_text,
                kind_text,
                description,
                format_count(step.usage.total) if step.usage else estimated_tokens_text,
                cost_text,
            ]
        )
    print_table(["Step", "Kind", "Description", "Tokens", "Cost"], rows, right_aligned={0, 3, 4})
    print_line("~ is an estimate from size. Only requests have a cost; a subagent's total is in parentheses.", "dim")
    _print_page_footer(page)


def _print_turn_table(page: Page[analysis.Turn], heading: str) -> None:
    rows = (
        [
            f"{'^' * turn.inherited}{turn.number}",
            _format_single_line(turn.prompt),
            f"{turn.tool_calls:,}",
            format_total_cost(turn.totals),
        ]
        for turn in page.items
    )
    print_table(["Turn", heading, "Calls", "Cost"], rows, right_aligned={0, 2, 3})


def _print_turns(page: Page[analysis.Turn]) -> None:
    _print_turn_table(page, "Prompt")
    _print_page_footer(page)


def _print_requests(page: Page[analysis.ModelRequest]) -> None:
    rows = []
    for request in page.items:
        usage, is_recorded = request.usage, request.quality != "unrecorded"
        token_counts = (
            request.context_tokens,
            usage.input,
            usage.cache_read,
            usage.cache_write + usage.cache_write_1h,
            usage.output,
        )
        markers = (
            "^" * request.inherited + "c" * request.compacted + "m" * bool(request.cache_miss) + "s" * request.is_sum
        )
        cells = (format_count(token_count if is_recorded else None) for token_count in token_counts)
        rows.append([f"{markers} {request.turn}".strip(), request.model, *cells, format_usd(request.cost_usd)])
    print_table(
        ["Turn", "Model", "Context", "Input", "Cache rd", "Cache wr", "Output", "Cost"],
        rows,
        right_aligned={0, *range(2, 8)},
    )
    print_line("c: after a compaction  m: cache miss  s: a sum of requests", "dim")
    _print_page_footer(page)


def _print_optimizer(optimizer: analysis.Optimizer) -> None:
    rows = (
        [
            context_category.category + f": {context_category.name}" * bool(context_category.name),
            *map(format_count, (context_category.estimated_tokens, context_category.estimated_carried_tokens)),
            format_usd(context_category.estimated_cost_usd),
        ]
        for context_category in optimizer.context
    )
    print_table(["Context usage (estimates)", "Tokens", "Carried", "Cost"], rows, right_aligned={1, 2, 3})
    _print_hints(optimizer.hints)


def _print_hints(hints: tuple[analysis.Hint, ...]) -> None:
    if hints:
        print_line()
        print_line("Hints (~ is an estimate; they may overlap)", "bold")
    for hint in hints:
        print_line(
            f"{'~' * (hint.estimated and hint.cost_usd is not None) + format_usd(hint.cost_usd):>9}  {hint.title}"
        )
        _print_wrapped_text(f"{hint.advice} Steps: {' '.join(hint.steps[:3])}", " " * 11, "dim")


def _print_text(text: str, *, is_diff: bool = False) -> None:
    for line in text.expandtabs(4).splitlines():
        print_line(line, {"+": "green", "-": "red"}.get(line[:1], "") if is_diff else "")


def _print_edit(edit: analysis.Edit) -> None:
    added_text, removed_text = ("?" if count is None else count for count in (edit.added, edit.removed))
    print_line(f"{edit.action} {edit.path}  +{added_text} -{removed_text}  {edit.step}", "cyan")
    _print_text(edit.diff.text, is_diff=True)
    if edit.diff.next_offset:
        print_line(f"… the rest: --step {edit.step}", "dim")


def _print_edits(page: Page[analysis.TurnEdits]) -> None:
    for group in page.items:
        print_line(_format_single_line(f"Turn {group.turn.number}: {group.turn.prompt}", 80), "bold")
        for edit in group.edits:
            _print_edit(edit)
    _print_page_footer(page)


def _print_step(detail: analysis.StepDetail | analysis.RawRecord) -> None:
    if isinstance(detail, RawRecord):
        return _print_text(detail.text.text)
    step = detail.step
    print_line(" ".join(filter(None, [f"Step {step.number} ({step.id}):", step.kind, step.label, step.status])), "bold")
    print_line(f"Turn {step.turn}, {step.at.astimezone():%Y-%m-%d %H:%M:%S}", "dim")
    if step.usage:
        print_line(f"{step.usage.prompt:,} tokens in, {step.usage.output:,} out, {format_usd(step.cost_usd)}")
    for verdict in step.decisions:
        print_line(f"{verdict.action} ({verdict.rule or 'no rule'}): {verdict.reason}", "yellow")
    _print_text(detail.text.text)
    if detail.result:
        print_line("Result", "bold")
        _print_text(detail.result.text)
    for edit in detail.edits:
        _print_edit(edit)
    return None


_PRINTERS_BY_PART: dict[str, Callable[[Any], None]] = {
    "timeline": _print_timeline,
    "turns": _print_turns,
    "requests": _print_requests,
    "optimizer": _print_optimizer,
    "edits": _print_edits,
}
