import json
from decimal import Decimal

import pytest

from agentobs import adapters, events, ingest, reports

from support.claude import (
    append_transcript,
    fork_records,
    make_prompt,
    make_record,
    make_response,
    make_tool_result,
    make_tool_use,
)
from support.ledger import import_token_totals, query_column, query_rows


def get_usage_total():
    return reports.usage().total


def test_response_lines_merge_to_maximum_across_reads():
    append_transcript("s1", [make_response("m1", 9, stop=None), make_response("m1", 9, stop=None)])
    assert (get_usage_total().output_tokens, get_usage_total().floor_requests) == (9, 1)
    append_transcript("s1", [make_response("m1", 159)])
    assert import_token_totals() == (100, 159, 0, 0)
    assert (get_usage_total().requests, get_usage_total().floor_requests) == (1, 0)


def test_reused_message_id_is_split_by_session_and_input():
    def make_gateway_responses(session, input_tokens, offset_seconds):
        return [
            make_response("same", output_tokens, input=input_tokens, session=session, at=offset_seconds, requestId=None)
            for output_tokens in (1, 5)
        ]

    original_records = make_gateway_responses("s1", 100, 1) + make_gateway_responses("s1", 200, 2)
    append_transcript("s1", original_records)
    append_transcript("s2", make_gateway_responses("s2", 100, 3))
    append_transcript("s3", fork_records(original_records, "s3"))
    assert import_token_totals() == (400, 15, 0, 0)


def test_reused_message_id_is_split_by_request_id():
    append_transcript(
        "s1", [make_response("same", requestId=f"r{request_number}") for request_number in (1, 1, 2, 2, 3)]
    )
    assert get_usage_total().requests == 3


@pytest.mark.parametrize("fork_first", [False, True])
@pytest.mark.parametrize("fork_fields", ["opening time", "origin", "none"])
def test_forked_records_are_attributed_to_original_session(fork_first, fork_fields):
    shared_records = [
        make_prompt(session="z"),
        make_response("m1", session="z", at=1, content=make_tool_use("toolu_1", command="ls")),
    ]
    copied_records = fork_records(shared_records, "a")
    if fork_fields == "opening time":
        copied_records.insert(0, make_record("queue-operation", "a", at=50))
    if fork_fields == "origin":
        copied_records[1]["requestSessionId"] = "z"
    later_records = [make_response("m3", session="z", at=99)] if fork_fields != "none" else []
    for name, records in sorted(
        {"z": shared_records + later_records, "a": [*copied_records, make_response("m2", session="a", at=60)]}.items()
    )[:: 1 if fork_first else -1]:
        append_transcript(name, records)
        ingest.import_history()
    assert dict(query_rows("SELECT key, session FROM requests WHERE key != 'claude:m3'")) == {
        "claude:m1": "claude:z",
        "claude:m2": "claude:a",
    }
    assert query_column("SELECT session FROM tool_calls") == query_column("SELECT session FROM notes") == ["claude:z"]
    assert query_rows("SELECT sum(requests) FROM rollups WHERE session = 'claude:a'") == [(1,)]


def test_sidechain_replay_does_not_replace_original_request():
    replay = make_response(
        "m1", usage={"cache_read_input_tokens": 50_000}, requestId="new", isSidechain=True, agentId="b"
    )
    append_transcript("s1/subagents/agent-b", [replay, make_response("m2", isSidechain=True, agentId="b")])
    ingest.import_history()
    append_transcript("s1", [make_response("m1")])
    assert import_token_totals() == (200, 20, 0, 0)


@pytest.mark.parametrize("name", ["s1", "agent-x", "s1/subagents/agent-x", "s1/subagents/workflows/w/agent-x"])
def test_subagent_usage_is_counted_once_in_parent_session(name):
    child = make_response("m2", isSidechain=True, agentId="x", at=5)
    progress = {
        "type": "agent_progress",
        "agentId": "x",
        "message": {key: child[key] for key in ("type", "message", "requestId")},
    }
    append_transcript("s1", [make_response("m1"), make_record("progress", data=progress, at=5)])
    assert import_token_totals() == (200, 20, 0, 0)
    append_transcript(name, [child])
    assert import_token_totals() == (200, 20, 0, 0)
    assert get_usage_total().sessions == 1
    assert query_column("SELECT thread FROM requests ORDER BY at") == ["", "x"]


@pytest.mark.parametrize("snapshot_input_tokens", [0, 900, 5000])
@pytest.mark.parametrize("imports_between_lines", [False, True])
def test_gateway_snapshot_is_replaced_by_final_counts(snapshot_input_tokens, imports_between_lines):
    cached_usage = {"cache_read_input_tokens": 800}
    records = [
        make_response("chat-1", 0, input=snapshot_input_tokens, stop=None, requestId=None),
        *(make_response("chat-1", 9, usage=cached_usage, requestId=None) for _ in range(2)),
        make_prompt(),
        make_response("chat-1", 0, input=30, stop=None, requestId=None),
        make_prompt(),
        make_response("chat-1", 0, input=40, stop=None, requestId=None),
    ]
    for record in records:
        append_transcript("s1", [record])
        if imports_between_lines:
            ingest.import_history()
    usage_total = get_usage_total()
    assert (usage_total.requests, usage_total.input_tokens, usage_total.cache_read_tokens) == (3, 170, 800)


@pytest.mark.parametrize(
    ("category", "declined_output_tokens", "expected_usd"),
    [("cyber", 0, "5.5"), ("bio", 0, "16.5"), (None, 20_000, "17.6")],
)
def test_declined_attempt_is_billed_by_category_and_output(category, declined_output_tokens, expected_usd):
    iterations = [
        {"type": "message", "model": "claude-fable-5", "input_tokens": 10**6, "output_tokens": declined_output_tokens},
        {"type": "fallback_message", "model": "claude-opus-4-8", "input_tokens": 10**6},
    ]
    fields = {"input": 10**6, "model": "claude-opus-4-8", "usage": {"iterations": iterations, "inference_geo": "us"}}
    fallback_block = {"type": "fallback", "trigger": {"category": category}}
    append_transcript(
        "s1", [make_response("m1", 0, content=[fallback_block], **fields), make_response("m1", 0, **fields)]
    )
    assert get_usage_total().cost_usd == Decimal(expected_usd)


@pytest.mark.parametrize(("category", "expected_usd"), [("cyber", 0), ("bio", 10)])
def test_refusal_before_output_is_billed_by_category(category, expected_usd):
    record = make_response("m1", 0, input=10**6, model="claude-fable-5", stop="refusal")
    record["message"]["stop_details"] = {"type": "refusal", "category": category}
    append_transcript("s1", [record])
    assert get_usage_total().cost_usd == expected_usd


def test_advisor_iteration_adds_request():
    iterations = [
        {"type": "message", "input_tokens": 100, "output_tokens": 10},
        {"type": "advisor_message", "model": "claude-haiku-4-5", "input_tokens": 7, "output_tokens": 3},
    ]
    append_transcript("s1", [make_response("m1", usage={"iterations": iterations})] * 2)
    rows = reports.usage(by="model").rows
    assert {row.key: row.input_tokens for row in rows} == {"claude-opus-4-6": 100, "claude-haiku-4-5": 7}


def test_compaction_usage_comes_from_model_call_record():
    def make_model_call(**fields):
        return make_record(
            "attachment", isSidechain=True, agentId="model-calls", attachment={"type": "model_call", **fields}
        )

    name = "s1/subagents/model-calls/calls.jsonl.record"
    append_transcript(name, [make_model_call(sent={"model": "claude-haiku-4-5"})])
    ingest.import_history()
    append_transcript(name, [make_model_call(came={"usage": {"input_tokens": 1_000_000}})])
    assert get_usage_total().cost_usd == 1


def test_web_searches_one_hour_cache_writes_and_tiers_are_priced():
    cache_split = {"ephemeral_5m_input_tokens": 60_000, "ephemeral_1h_input_tokens": 40_000}
    cache_usage = {"cache_creation_input_tokens": 100_000, "cache_creation": cache_split}
    search_result = make_tool_result("toolu_1", toolUseResult={"searchCount": 3})
    append_transcript("s1", [make_response("m1", 0, input=0, usage=cache_usage), search_result, search_result])
    assert get_usage_total().cost_usd == Decimal("0.375") + Decimal("0.4") + Decimal("0.03")
    append_transcript(
        "s1", [make_response("m2", usage={"speed": "fast"}), make_response("m3", usage={"service_tier": "batch"})]
    )
    ingest.import_history()
    assert query_column("SELECT tier FROM requests WHERE key IN ('claude:m2', 'claude:m3') ORDER BY key") == [
        "fast",
        "batch",
    ]


def test_api_error_is_recorded_as_failure_without_request():
    append_transcript("s1", [make_response("m1", 0, input=0, model="<synthetic>", isApiErrorMessage=True)])
    assert (get_usage_total().requests, get_usage_total().unpriced_models) == (0, ())
    assert query_column("SELECT kind FROM notes") == ["failure"]


def test_tool_call_status_comes_from_result():
    results = {
        "success": make_tool_result("toolu_success"),
        "error": make_tool_result("toolu_error", "Exit code 2", True),
        "declined": make_tool_result("toolu_declined", "The user doesn't want to proceed with this tool use.", True),
        "blocked": make_tool_result(
            "toolu_blocked", "no", True, permissionDecision={"decision": "reject", "source": "hook"}
        ),
    }
    append_transcript(
        "s1",
        [
            *(make_response(name, content=make_tool_use(f"toolu_{name}")) for name in [*results, "pending"]),
            *results.values(),
        ],
    )
    ingest.import_history()
    assert all(key == f"claude:toolu_{status}" for key, status in query_rows("SELECT key, status FROM tool_calls"))
    assert len(query_column("SELECT key FROM tool_calls")) == 5


@pytest.mark.parametrize(
    ("text", "fields", "status"),
    [
        ("no", {"toolDenialKind": "user-rejected"}, "declined"),
        ("no", {"toolDenialKind": "permission-rule"}, "blocked"),
        ("no", {"toolDenialKind": "automode-blocked"}, "blocked"),
        ("Permission to use Bash with command make has been denied.", {}, "blocked"),
        ("Permission for this action has been denied. Reason: no", {}, "blocked"),
        ("Execution stopped by PreToolUse hook", {}, "blocked"),
        ("Permission denied (publickey).", {}, "error"),
    ],
)
def test_denied_tool_call_is_declined_or_blocked(text, fields, status):
    append_transcript(
        "s1", [make_response("m1", content=make_tool_use("toolu_1")), make_tool_result("toolu_1", text, True, **fields)]
    )
    ingest.import_history()
    assert query_column("SELECT status FROM tool_calls") == [status]


def test_detailed_read_yields_all_event_types():
    patch = [{"oldStart": 1, "oldLines": 1, "newStart": 1, "newLines": 1, "lines": ["-a", "+b"]}]
    content_blocks = [
        {"type": "thinking", "thinking": "hm"},
        {"type": "text", "text": "ok"},
        *make_tool_use("toolu_1", "Edit"),
    ]
    path = append_transcript(
        "s1",
        [
            make_prompt("fix it"),
            make_prompt("<local-command-stdout>x"),
            make_response("m1", content=content_blocks),
            make_tool_result("toolu_1", toolUseResult={"filePath": "/a.py", "structuredPatch": patch}),
            make_prompt("[Request interrupted by user]"),
            make_record("system", subtype="compact_boundary"),
            {"type": "custom-title", "customTitle": "Mine"},
            {"type": "ai-title", "aiTitle": "Generated"},
            {"type": "hologram", "message": 5},
        ],
    )
    parsed_events = list(adapters.get("claude").events(path))
    expected_types = (
        "SessionInfo SessionInfo Prompt Context Request Reasoning Reply ToolCall ToolResult FileEdit Interruption"
    )
    assert [type(event).__name__ for event in parsed_events] == [
        *expected_types.split(),
        "Compaction",
        "SessionInfo",
        "Other",
    ]
    assert (
        next(event for event in parsed_events if isinstance(event, events.FileEdit)).diff.text()
        == "@@ -1,1 +1,1 @@\n-a\n+b"
    )
    assert parsed_events[-2].title == "Mine"


def test_claude_config_dir_accepts_list_of_directories(home_directory, monkeypatch):
    append_transcript("s1", [make_response("m1")])
    (home_directory / ".claude").rename(home_directory / "elsewhere")
    assert import_token_totals() == (0, 0, 0, 0)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", f"{home_directory / 'nothing'}, ~/elsewhere")
    assert import_token_totals() == (100, 10, 0, 0)


@pytest.mark.parametrize(
    ("settings", "label"),
    [
        ({"oauthAccount": {"organizationRateLimitTier": "default_claude_max_5x"}}, "API-equivalent usage"),
        ({"oauthAccount": {"billingType": "prepaid"}}, "Spend"),
        ({"oauthAccount": {"billingType": "stripe_subscription", "seatTier": "enterprise_usage_based"}}, "Spend"),
        ({"oauthAccount": {}, "primaryApiKey": "a-key"}, "Spend"),
        ({}, "Spend"),
    ],
)
def test_cost_label_is_api_equivalent_only_for_subscription(home_directory, settings, label):
    append_transcript("s1", [make_response("m1")])
    (home_directory / ".claude.json").write_text(json.dumps(settings))
    report = reports.usage()
    assert report.cost_label == label
    assert report.subscriptions == ({} if label == "Spend" else {"claude": "Claude Max 5x"})


@pytest.mark.parametrize(
    ("organization_type", "rate_limit_tier", "variables", "expected_name"),
    [
        ("claude_pro", "default_claude_ai", {}, "Claude Pro"),
        ("claude_team", "default_raven", {"CLAUDE_CODE_USE_BEDROCK": "0"}, "Claude Team"),
        ("claude_team", "default_raven", {"CLAUDE_CODE_USE_MANTLE": "True"}, None),
    ],
)
def test_subscription_is_reported_with_public_plan_name(
    home_directory, monkeypatch, organization_type, rate_limit_tier, variables, expected_name
):
    append_transcript("s1", [make_response("m1")])
    account = {"organizationType": organization_type, "organizationRateLimitTier": rate_limit_tier}
    (home_directory / ".claude.json").write_text(json.dumps({"oauthAccount": account}))
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    assert reports.usage().subscriptions.get("claude") == expected_name
