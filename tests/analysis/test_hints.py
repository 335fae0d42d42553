"""Tests of each hint in docs/inspector.md at and above its threshold.

The model costs $5 per million input tokens and $25 per million output tokens.
"""

import itertools
from decimal import Decimal

import pytest

from agentobs import analysis

from support.claude import (
    append_transcript,
    fork_records,
    make_prompt,
    make_record,
    make_response,
    make_tool_result,
    make_tool_use,
)

_id_counter = itertools.count()


def build_request(cache_read_tokens=0, cache_write_tokens=0, input_tokens=0, **fields):
    usage = {"cache_read_input_tokens": cache_read_tokens, "cache_creation_input_tokens": cache_write_tokens}
    return make_response(f"m{next(_id_counter)}", input=input_tokens, usage=usage, **fields)


def build_calls(call_count, tool_name="Grep", result="done", fields=None, **arguments):
    records = []
    for call_id in (f"toolu_{next(_id_counter)}" for _ in range(call_count)):
        records.append(build_request(content=make_tool_use(call_id, tool_name, **arguments), **fields or {}))
        records.append(make_tool_result(call_id, result, **fields or {}))
    return records


def build_reads(read_count, path="/a.py", **options):
    return build_calls(read_count, "Read", file_path=path, **options)


def build_system_prompt(char_count, **fields):
    return [make_record("api-request-shape", shape={"system": [{"text": "x" * char_count}]}, **fields)]


def build_reasoning(char_count, **fields):
    return [build_request(content=[{"type": "thinking", "thinking": "x" * char_count}], **fields)]


def build_compaction():
    return [make_record("system", subtype="compact_boundary", content="")]


def build_failures(failure_count):
    return [make_record("system", subtype="api_error", error={"message": "Overloaded"}) for _ in range(failure_count)]


def collect_hints(*record_groups, session_name="s1"):
    append_transcript(session_name, [make_prompt(session=session_name), *itertools.chain(*record_groups)])
    return {hint.id: hint for hint in analysis.inspect(session_name).optimizer().hints}


RECORD_FACTORIES = {
    "many_calls": build_calls,
    "shell_calls": lambda count: build_calls(count, "Bash"),
    "large_results": lambda char_count: build_calls(1, result="x" * char_count),
    "screenshots": lambda count: build_calls(count, result=[{"type": "image", "source": {"data": "AAAA" * 5000}}]),
    "repeated_reads": build_reads,
    "system_text": build_system_prompt,
    "attachments": lambda char_count: [make_prompt("x" * char_count, isMeta=True)],
    "reasoning": build_reasoning,
    "no_compaction": lambda tokens: [build_request(output=tokens)],
    "api_errors": build_failures,
    "cache_misses": lambda tokens: [build_request(cache_write_tokens=tokens), build_request(cache_write_tokens=tokens)],
    "compactions": lambda count: build_compaction() * count,
}


@pytest.mark.parametrize(
    ("hint_id", "threshold", "severity", "title"),
    [
        ("many_calls", 50, "medium", "51 tool calls"),
        ("shell_calls", 30, "low", "31 shell calls"),
        ("large_results", 10_000, "medium", "1 tool result over 10,000 characters"),
        ("screenshots", 5, "medium", "6 screenshots and other images"),
        ("repeated_reads", 2, "low", "1 unchanged file read three times or more"),
        ("system_text", 40_000, "medium", "40,001 characters of system prompt"),
        ("attachments", 50_000, "medium", "50,001 characters of injected context"),
        ("reasoning", 20_000, "low", "20,001 characters of reasoning"),
        ("no_compaction", 50_000, "medium", "50,001 output tokens and no compaction"),
        ("api_errors", 2, "low", "3 API errors"),
        ("cache_misses", 2047, "medium", "1 cache miss"),
        ("compactions", 0, "low", "1 compaction"),
    ],
)
def test_hint_appears_only_above_threshold(hint_id, threshold, severity, title):
    assert collect_hints(fork_records(RECORD_FACTORIES[hint_id](threshold), "quiet"), session_name="quiet") == {}
    (hint,) = collect_hints(RECORD_FACTORIES[hint_id](threshold + 1)).values()
    assert (hint.id, hint.severity, hint.title) == (hint_id, severity, title)
    assert analysis.inspect("s1").step(hint.steps[0]).step.id == hint.steps[0]


def test_severity_increases_with_count_and_linked_steps_are_capped():
    repeated_reads = (build_reads(3, f"/{name}.py") for name in "abcd")
    hints_by_id = collect_hints(
        build_calls(133), build_calls(6, result="x" * 10_001), *repeated_reads, build_failures(11)
    )
    assert {hint_id: hint.severity for hint_id, hint in hints_by_id.items()} == {
        "many_calls": "high",
        "large_results": "high",
        "repeated_reads": "medium",
        "api_errors": "medium",
    }
    assert (hints_by_id["many_calls"].count, len(hints_by_id["many_calls"].steps)) == (151, 50)
    assert hints_by_id["repeated_reads"].count == 8


@pytest.mark.parametrize(
    "final_records",
    [
        pytest.param([*build_compaction(), *build_reads(1)], id="after a compaction"),
        pytest.param(build_reads(1, result="changed"), id="the text changed"),
        pytest.param(build_reads(1, offset=200), id="other lines"),
        pytest.param(build_reads(1, "/b/a.py"), id="another directory"),
        pytest.param(build_reads(1, fields={"isSidechain": True, "agentId": "a1"}), id="by a subagent"),
        pytest.param(
            [*build_calls(1, "Write", file_path="a.py", content="x"), *build_reads(1)], id="after a relative write"
        ),
    ],
)
def test_necessary_third_read_is_not_reported(final_records):
    assert "repeated_reads" not in collect_hints(build_reads(2), final_records)


def test_system_prompt_counts_once_across_repeats_and_subagents():
    repeated_records = [
        build_request(cache_write_tokens=8000),
        *build_system_prompt(30_000),
        build_request(cache_read_tokens=8000),
        *build_compaction(),
        build_request(cache_write_tokens=8000),
    ]
    assert "system_text" not in collect_hints(
        build_system_prompt(30_000), repeated_records, build_system_prompt(30_000, isSidechain=True, agentId="a1")
    )


def test_compaction_suppresses_output_hint_and_costs_next_uncached_prompt():
    hints_by_id = collect_hints(
        [build_request(cache_write_tokens=9000, output=60_000)],
        build_compaction(),
        [build_request(cache_read_tokens=1000, cache_write_tokens=4000)],
    )
    assert list(hints_by_id) == ["compactions"]
    assert (hints_by_id["compactions"].cost_usd, hints_by_id["compactions"].estimated) == (
        4000 * Decimal("6.25e-6"),
        False,
    )


def test_reasoning_cost_is_capped_at_request_output_cost():
    assert collect_hints(build_reasoning(40_000, input_tokens=10, output=2000))["reasoning"].cost_usd == 2000 * Decimal(
        "25e-6"
    )


@pytest.mark.parametrize(
    ("request_fields", "cause", "excess_usd_per_token"),
    [
        ({"at": 60}, "the start of the prompt changed", "5.75e-6"),
        ({"at": 600}, "idle for 10 min", "5.75e-6"),
        ({"at": 600, "model": "claude-haiku-4-5"}, "the model changed", "1.15e-6"),
    ],
)
def test_cache_miss_has_cause_and_excess_cost(request_fields, cause, excess_usd_per_token):
    hints_by_id = collect_hints(
        [
            build_request(cache_write_tokens=10_000),
            build_request(cache_read_tokens=1000, cache_write_tokens=11_000, **request_fields),
        ]
    )
    assert hints_by_id["cache_misses"].cost_usd == 9000 * Decimal(excess_usd_per_token)
    assert [request.cache_miss for request in analysis.inspect("s1").growth()] == [None, cause]


def test_uncached_session_reports_cost_of_repeated_input():
    (hint,) = collect_hints(
        [build_request(input_tokens=10_000), build_request(input_tokens=12_000), build_request(input_tokens=13_000)]
    ).values()
    assert (hint.title, hint.count) == ("Only 0% of input came from the cache", 2)
    assert hint.cost_usd == 22_000 * Decimal("4.5e-6")


def test_single_request_or_warm_cache_has_no_hints():
    assert collect_hints([build_request(input_tokens=10_000)]) == {}
    assert (
        collect_hints(
            [
                build_request(cache_read_tokens=10_000, input_tokens=100),
                build_request(cache_read_tokens=10_100, input_tokens=100),
            ]
        )
        == {}
    )


def test_hints_are_sorted_by_cost_with_unpriced_last():
    expensive_requests = [build_request(cache_write_tokens=100_000), build_request(cache_write_tokens=100_000)]
    hints_by_id = collect_hints(
        build_failures(11), expensive_requests, build_compaction(), [build_request(cache_write_tokens=1000)]
    )
    assert [(hint_id, hint.cost_usd) for hint_id, hint in hints_by_id.items()] == [
        ("cache_misses", Decimal("0.575")),
        ("compactions", Decimal("0.00625")),
        ("api_errors", None),
    ]


def test_unpriced_model_has_hints_without_costs():
    hints_by_id = collect_hints(
        [build_request(cache_write_tokens=5000, model="in-house") for _ in range(2)],
        build_reasoning(30_000, model="in-house"),
    )
    assert {hint_id: hint.cost_usd for hint_id, hint in hints_by_id.items()} == {
        "cache_misses": None,
        "reasoning": None,
    }


def test_fork_has_no_hints_for_inherited_steps():
    parent_records = [
        *build_calls(51),
        *build_failures(3),
        build_request(cache_write_tokens=5000),
        build_request(cache_write_tokens=5000),
    ]
    assert len(collect_hints(parent_records, [build_request(cache_read_tokens=5000, at=99)])) == 3
    append_transcript(
        "fork",
        [
            make_record("queue-operation", "fork", at=50),
            *fork_records([*parent_records, build_request(cache_read_tokens=5000, at=60)], "fork"),
        ],
    )
    assert analysis.inspect("fork").optimizer().hints == ()


def test_unexplained_context_growth_is_attributed_to_images():
    screenshot = [{"type": "image", "source": {"data": "AAAA"}}]
    collect_hints(
        [build_request(cache_write_tokens=1000)],
        build_calls(1, "Screenshot", result=screenshot),
        [build_request(cache_read_tokens=1000, cache_write_tokens=1600)],
    )
    shares = {(row.category, row.name): row for row in analysis.inspect("s1").optimizer().context}
    assert 1590 <= shares["tool results", "Screenshot"].estimated_tokens <= 1600
