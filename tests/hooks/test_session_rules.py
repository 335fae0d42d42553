"""Tests of the rules that depend on a session's history, and of the shadow policy, in hooks."""

import json

from agentobs import policy, reports

from support.hooks import build_shell_payload, get_decision, run_hook, run_pre_tool_hook


def write_policy(document, file_name="policy.json"):
    policy.init()
    policy.path().with_name(file_name).write_text(json.dumps(document))


def run_tool_hook(event_name, tool, tool_input, **extra_fields):
    payload = build_shell_payload("claude", "") | {"tool_name": tool, "tool_input": tool_input} | extra_fields
    return get_decision(run_hook("claude", event_name, payload))


def test_after_rule_applies_within_one_session():
    write_policy({"rules": [{"match": {"command_pattern": "curl *", "after": "mcp__db__*"}, "decision": "block"}]})
    assert get_decision(run_pre_tool_hook("claude", "curl localhost")) is None
    assert run_tool_hook("PreToolUse", "mcp__db__query", {"table": "customers"}) is None
    assert get_decision(run_pre_tool_hook("claude", "curl localhost")) == "deny"
    assert get_decision(run_pre_tool_hook("claude", "curl localhost", session_id="another")) is None


def test_sink_accepts_only_destinations_from_prompt_or_trusted_result(home_directory):
    write_policy({"tools": {"mcp__mail__send": {"sink": "to"}, "mcp__crm__*": {"trusted": "email"}}})
    run_hook("claude", "UserPromptSubmit", build_shell_payload("claude", "") | {"prompt": "Mail marigold@shop.example"})
    contact_json = json.dumps({"email": "kim@shop.example", "note": "x@evil.example"})
    run_tool_hook("PostToolUse", "mcp__crm__find", {}, tool_response=[{"type": "text", "text": contact_json}])
    decisions = [
        run_tool_hook("PreToolUse", "mcp__mail__send", {"to": recipient})
        for recipient in ("marigold@shop.example", "kim@shop.example", "x@evil.example")
    ]
    assert decisions == [None, None, "ask"]
    [history_path] = home_directory.rglob("history/*")
    assert b"marigold" not in history_path.read_bytes()


def test_shadow_policy_is_recorded_without_effect():
    rule_entry = {"name": "no-ls", "match": {"command_pattern": "ls*"}, "decision": "block"}
    write_policy({"rules": [rule_entry]}, "shadow-policy.json")
    assert run_pre_tool_hook("claude", "ls") is None
    assert run_pre_tool_hook("claude", "pwd") is None
    assert [(entry.rule, entry.action, entry.shadow) for entry in reports.audit().decisions] == [
        ("no-ls", "block", True)
    ]


def test_invalid_shadow_policy_leaves_verdicts_unchanged():
    write_policy({"rules": "none"}, "shadow-policy.json")
    assert get_decision(run_pre_tool_hook("claude", "ls")) is None
    assert get_decision(run_pre_tool_hook("claude", "rm -rf ./build")) == "deny"
