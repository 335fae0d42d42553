"""Context breakdown and hints about a session's most expensive usage patterns."""

import os
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from agentobs._util.formatting import format_quantity
from agentobs._util.tool_kinds import get_tool_kind, strip_incidental_arguments
from agentobs.analysis import redacted_text
from agentobs.analysis.context import SYSTEM_CATEGORY, ContextItem, RequestUsage, has_context_size
from agentobs.analysis.edits import get_path_argument, parse_call_arguments
from agentobs.analysis.entries import StepEntry
from agentobs.analysis.model import ContextShare, Hint, Optimizer, Severity
from agentobs.analysis.request_costs import to_optional_usd
from agentobs.pricing import to_usd
from agentobs.redaction import summarise

MAX_LINKED_STEPS = 50
LARGE_RESULT_CHARS = 10_000

type StepCosts = Sequence[tuple[StepEntry | None, float | None]]  # steps with their costs in picodollars

_SEVERITIES: tuple[Severity, ...] = ("high", "medium", "low")


def build_optimizer_report(
    steps: Sequence[StepEntry], items: Sequence[ContextItem], requests: Iterable[RequestUsage]
) -> Optimizer:
    owned_requests = [request for request in requests if not request.entry.is_inherited]
    sized_requests = [request for request in owned_requests if has_context_size(request)]
    input_costs = [sum(request.compute_input_costs()) for request in sized_requests if request.unit_prices]
    # Include an inherited item only if one of the fork's own requests read it.
    items = [item for item in items if item.carried_tokens or not (item.entry and item.entry.is_inherited)]
    steps = [entry for entry in steps if not entry.is_inherited]
    hints = [
        *_generate_tool_hints(steps, items),
        *_generate_text_hints(steps, items, owned_requests),
        *_generate_request_hints(steps, sized_requests),
    ]
    hints.sort(key=lambda hint: (hint.cost_usd is None, -(hint.cost_usd or 0), _SEVERITIES.index(hint.severity)))
    return Optimizer(to_optional_usd(sum(input_costs)) if input_costs else None, _build_shares(items), tuple(hints))


def _estimate_usd(picodollar_amounts: Iterable[float | None]) -> Decimal | None:
    known_amounts = [picodollars for picodollars in picodollar_amounts if picodollars is not None]
    return to_usd(round(sum(known_amounts) / 10**6) * 10**6) if known_amounts else None


def _build_shares(items: Iterable[ContextItem]) -> tuple[ContextShare, ...]:
    items_by_source: dict[tuple[str, str], list[ContextItem]] = {}
    for item in items:
        items_by_source.setdefault((item.category, item.name), []).append(item)
    shares = [
        ContextShare(
            category,
            summarise(name),
            len({item.entry for item in group} - {None}),
            round(sum(item.tokens for item in group)),
            round(sum(item.carried_tokens for item in group)),
            _estimate_usd(item.picodollars for item in group),
        )
        for (category, name), group in items_by_source.items()
    ]
    shares.sort(key=lambda row: (-(row.estimated_cost_usd or 0), -row.estimated_carried_tokens, -row.estimated_tokens))
    return tuple(share for share in shares if share.estimated_tokens)


def _get_step_costs(items: Iterable[ContextItem]) -> StepCosts:
    return [(item.entry, item.picodollars) for item in items]


def _build_hint(
    hint_id: str, severity: Severity, title: str, advice: str, step_costs: StepCosts, *, is_estimated: bool = True
) -> Hint:
    costs_by_step: dict[StepEntry, float] = {}
    for entry, picodollars in step_costs:
        if entry:
            costs_by_step[entry] = costs_by_step.get(entry, 0) + (picodollars or 0)
    most_expensive_steps = sorted(costs_by_step, key=lambda entry: -costs_by_step[entry])[:MAX_LINKED_STEPS]
    return Hint(
        id=hint_id,
        severity=severity,
        title=title,
        advice=advice,
        cost_usd=_estimate_usd(picodollars for _, picodollars in step_costs),
        estimated=is_estimated,
        count=len(costs_by_step),
        steps=tuple(entry.id for entry in most_expensive_steps),
    )


def _generate_tool_hints(steps: Sequence[StepEntry], items: Sequence[ContextItem]) -> Iterator[Hint]:
    def get_context_costs(entries: Iterable[StepEntry]) -> StepCosts:
        selected_entries = set(entries)
        return _get_step_costs(item for item in items if item.entry in selected_entries)

    calls = [entry for entry in steps if entry.kind == "tool" and not entry.is_script_call]
    result_items = [item for item in items if item.category == "tool results"]
    if len(calls) > 50:
        advice = "Later requests read each call and result again. Start a new session between tasks, or use a subagent."
        severity: Severity = "high" if len(calls) > 150 else "medium"
        yield _build_hint("many_calls", severity, f"{len(calls):,} tool calls", advice, get_context_costs(calls))
    if large_results := [item for item in result_items if item.char_count > LARGE_RESULT_CHARS]:
        title = f"{format_quantity(len(large_results), 'tool result')} over {LARGE_RESULT_CHARS:,} characters"
        advice = "Ask for a range of lines, or filter the output before the model sees it."
        yield _build_hint(
            "large_results",
            "high" if len(large_results) > 5 else "medium",
            title,
            advice,
            _get_step_costs(large_results),
        )
    if repeats_by_path := _find_repeated_reads(steps):
        title = f"{format_quantity(len(repeats_by_path), 'unchanged file')} read three times or more"
        advice = "The first copy was still in the context. The cost is that of the repeats."
        step_costs = get_context_costs(entry for repeated_calls in repeats_by_path.values() for entry in repeated_calls)
        yield _build_hint("repeated_reads", "medium" if len(repeats_by_path) > 3 else "low", title, advice, step_costs)
    if (image_count := sum(item.image_count for item in result_items)) > 5:
        advice = "An image stays in the context. Take fewer, or read the page as text."
        step_costs = _get_step_costs(item for item in result_items if item.image_count)
        yield _build_hint("screenshots", "medium", f"{image_count:,} screenshots and other images", advice, step_costs)
    if len(shell_calls := [call for call in calls if get_tool_kind(call.label) == "shell"]) > 30:
        advice = "Join commands that belong together, and use their quiet options."
        yield _build_hint(
            "shell_calls", "low", f"{len(shell_calls):,} shell calls", advice, get_context_costs(shell_calls)
        )


def _find_repeated_reads(steps: Iterable[StepEntry]) -> dict[str, list[StepEntry]]:
    """Return, by path, the reads in `steps` that repeat an identical result with no edit or compaction in between."""
    read_groups: list[tuple[str, list[StepEntry]]] = []
    reads_by_filename: dict[str, dict[tuple[str, str], list[StepEntry]]] = {}
    last_compactions: dict[str, int] = {}
    for entry in steps:
        if entry.kind == "compaction":
            last_compactions[entry.thread] = entry.number
        if entry.kind != "tool" or entry.status != "success":
            continue
        tool_kind, edited_paths = get_tool_kind(entry.label), [edit.path for edit in entry.edits]
        arguments = parse_call_arguments(entry) if tool_kind in ("read", "write", "edit") else {}
        path = get_path_argument(arguments)
        for edited_path in edited_paths or ([path] if path and tool_kind != "read" else []):
            # Compare base names, because one tool may use a relative path and another an absolute one.
            reads_by_filename.pop(os.path.basename(edited_path), None)
        if path and tool_kind == "read" and not entry.is_script_call:
            read_steps = reads_by_filename.setdefault(os.path.basename(path), {})
            call_identity = repr(strip_incidental_arguments(entry.label, arguments))
            read_group = read_steps.get((entry.thread, call_identity))
            if (
                read_group
                and read_group[0].number > last_compactions.get(entry.thread, 0)
                and _get_output(read_group[0]) == _get_output(entry)
            ):
                read_group.append(entry)
            else:
                read_steps[entry.thread, call_identity] = read_group = [entry]
                read_groups.append((path, read_group))
    repeats_by_path: dict[str, list[StepEntry]] = {}
    for path, read_group in read_groups:
        if len(read_group) >= 3:
            repeats_by_path.setdefault(path, []).extend(read_group[1:])
    return repeats_by_path


def _get_output(entry: StepEntry) -> object:
    return entry.result and redacted_text.decode_body(entry.result.output)


def _generate_text_hints(
    steps: Sequence[StepEntry], items: Sequence[ContextItem], requests: Sequence[RequestUsage]
) -> Iterator[Hint]:
    thresholds: list[tuple[str, str, int, Severity, str]] = [
        (
            "system_text",
            SYSTEM_CATEGORY,
            40_000,
            "medium",
            "Shorten instruction files, and turn off unused MCP servers.",
        ),
        ("attachments", "injected context", 50_000, "medium", "Name a file instead of attaching it; trim hook output."),
        ("reasoning", "reasoning", 20_000, "low", "Lower the reasoning effort for routine work."),
    ]
    for hint_id, category, max_chars, severity, advice in thresholds:
        category_items = [item for item in items if item.category == category]
        chars_by_thread: dict[str, int] = {}
        for item in category_items:
            if item.entry:
                thread = item.entry.thread if category == SYSTEM_CATEGORY else ""  # each subagent has a system prompt
                chars_by_thread[thread] = chars_by_thread.get(thread, 0) + item.char_count
        if (char_count := max(chars_by_thread.values(), default=0)) > max_chars:
            step_costs = _get_step_costs(item for item in category_items if item.entry)
            if category == "reasoning":
                step_costs = [*step_costs, *_price_reasoning_output(steps, requests)]
            yield _build_hint(hint_id, severity, f"{char_count:,} characters of {category}", advice, step_costs)
    output_tokens = sum(request.usage.output for request in requests)
    if output_tokens > 50_000 and not any(entry.kind == "compaction" for entry in steps):
        step_costs = _get_step_costs(
            item for item in items if item.category in ("replies", "reasoning", "tool arguments")
        )
        advice = "Later requests read it all again. Compact, or start a new session, after each task."
        yield _build_hint(
            "no_compaction", "medium", f"{output_tokens:,} output tokens and no compaction", advice, step_costs
        )


def _price_reasoning_output(
    steps: Iterable[StepEntry], requests: Iterable[RequestUsage]
) -> Iterator[tuple[StepEntry, float]]:
    """Yield each reasoning step in `steps` with its output cost in picodollars, capped at its request's output."""
    requests_by_entry = {request.entry: request for request in requests}
    remaining_by_thread: dict[str, tuple[float, int]] = {}
    for entry in steps:
        if (request := requests_by_entry.get(entry)) and (unit_prices := request.unit_prices):
            remaining_by_thread[entry.thread] = request.usage.output, unit_prices.output
        elif entry.kind == "reasoning" and entry.thread in remaining_by_thread:
            remaining_tokens, unit_price = remaining_by_thread[entry.thread]
            token_count = min(entry.count_chars()[0] / redacted_text.CHARS_PER_TOKEN, remaining_tokens)
            remaining_by_thread[entry.thread] = remaining_tokens - token_count, unit_price
            yield entry, token_count * unit_price


def _generate_request_hints(steps: Sequence[StepEntry], requests: Sequence[RequestUsage]) -> Iterator[Hint]:
    if len(failure_steps := [entry for entry in steps if entry.kind == "failure"]) > 2:
        advice = "A failed request records no tokens, so its cost is not known. Check rate limits and the connection."
        severity: Severity = "medium" if len(failure_steps) > 10 else "low"
        yield _build_hint(
            "api_errors",
            severity,
            f"{len(failure_steps):,} API errors",
            advice,
            [(entry, None) for entry in failure_steps],
        )
    step_costs: StepCosts = [
        (request.entry, request.compute_miss_cost(request.missed_tokens))
        for request in requests
        if request.missed_tokens
    ]
    if step_costs:
        advice = "A pause or a change of model empties the cache. The cost is what a hit would have saved."
        yield _build_hint(
            "cache_misses",
            "medium",
            format_quantity(len(step_costs), "cache miss", "cache misses"),
            advice,
            step_costs,
        )
    cached_tokens = sum(request.usage.cache_read for request in requests)
    uncached_tokens = sum(request.usage.input for request in requests)
    if cached_tokens < uncached_tokens and (repeat_costs := list(_price_repeated_input(requests))):
        title = f"Only {cached_tokens * 100 // (cached_tokens + uncached_tokens)}% of input came from the cache"
        advice = "Turn caching on, and keep the prompt's start the same. The cost is what hits would have saved."
        yield _build_hint("low_cache_use", "low", title, advice, repeat_costs)
    if compaction_steps := [entry for entry in steps if entry.kind == "compaction"]:
        rebuild_costs = [
            (request.entry, request.compute_input_costs().uncached_cost if request.unit_prices else None)
            for request in requests
            if request.follows_compaction
        ]
        advice = "Use one session per task. The cost is the uncached input of the request after each compaction."
        step_costs = [*((entry, None) for entry in compaction_steps), *rebuild_costs]
        yield _build_hint(
            "compactions",
            "low",
            format_quantity(len(compaction_steps), "compaction"),
            advice,
            step_costs,
            is_estimated=False,
        )


def _price_repeated_input(requests: Iterable[RequestUsage]) -> Iterator[tuple[StepEntry, float | None]]:
    previous_prompt_tokens: dict[str, int] = {}
    for request in requests:
        thread, usage = request.entry.thread, request.usage
        repeated_tokens = 0 if request.follows_compaction else min(previous_prompt_tokens.get(thread, 0), usage.prompt)
        if repeated_tokens > usage.cache_read:
            yield request.entry, request.compute_miss_cost(repeated_tokens - usage.cache_read)
        previous_prompt_tokens[thread] = usage.prompt
