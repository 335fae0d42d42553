import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import Budget, approvals, budget, ingest, onboarding
from agentobs.hooks import dialects
from agentobs.hooks.dialects import HookEvent, HookRequest
lazy from agentobs.hooks.dialects.cursor import DIALECT

from support.hooks import (
    APPROVAL_COMMAND,
    DANGEROUS_COMMAND,
    PRE_TOOL_EVENTS,
    SESSION_ID,
    append_response,
    build_shell_payload,
    generate_call_id,
    get_decision,
    get_transcript_path,
    run_hook,
    run_pre_tool_hook,
)
from support.ledger import query_column, query_rows

AGENTS = list(PRE_TOOL_EVENTS)


def build_expected_denial(agent, reason):
    hook_output = {"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason}
    return {
        "claude": {"hookSpecificOutput": hook_output},
        "codex": {"hookSpecificOutput": hook_output},
        "gemini": {"decision": "deny", "reason": reason},
        "copilot": {"permissionDecision": "deny", "permissionDecisionReason": reason},
        "cursor": {"permission": "deny", "user_message": reason, "agent_message": reason},
        "hermes": {"decision": "block", "reason": reason},
        "qwen": {"hookSpecificOutput": hook_output},
        "kimi": {"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": reason}},
        "droid": {"hookSpecificOutput": hook_output},
        "cline": {"cancel": True, "errorMessage": reason},
    }.get(agent, {"action": "deny", "reason": reason, "stop": False, "note": ""})


@pytest.fixture
def exhausted_budget():
    budget.save(Budget(period="daily", tokens=100))
    append_response(150)
    ingest.import_history(["claude"])


@pytest.mark.parametrize("agent", AGENTS)
def test_dangerous_call_is_denied_in_agent_format_and_audited(agent):
    reply = run_pre_tool_hook(agent, DANGEROUS_COMMAND)
    ((session, rule, reason),) = query_rows("SELECT session, rule, reason FROM decisions")
    assert (session, rule) == (f"{agent}:{SESSION_ID}", "no-recursive-force-delete")
    assert reply == build_expected_denial(agent, f"Blocked by agentobs (rule {rule}). {reason}")


@pytest.mark.parametrize("agent", AGENTS)
def test_allowed_call_gets_neutral_reply(agent):
    assert run_pre_tool_hook(agent, "ls") == ({"permission": "allow"} if agent == "cursor" else None)


@pytest.mark.parametrize("agent", AGENTS)
def test_headless_client_queues_approval_and_allows_approved_call(agent, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", "sdk-cli")
    reply = json.dumps(run_pre_tool_hook(agent, APPROVAL_COMMAND))
    (approval,) = approvals.pending()
    assert approval.id in reply
    assert '"ask"' not in reply
    approvals.approve(approval.id)
    assert run_pre_tool_hook(agent, APPROVAL_COMMAND) in (None, {"permission": "allow"})


def test_interactive_client_prompts_without_queueing_approval():
    assert get_decision(run_pre_tool_hook("claude", APPROVAL_COMMAND)) == "ask"
    assert run_pre_tool_hook("pi", APPROVAL_COMMAND, can_ask=True)["action"] == "ask"
    assert approvals.pending() == []
    assert query_column("SELECT action FROM decisions") == ["needs_approval"] * 2
    assert get_decision(run_pre_tool_hook("claude", APPROVAL_COMMAND, permission_mode="dontAsk")) == "deny"


@pytest.mark.parametrize(
    ("terminal", "arguments", "should_prompt"),
    [("pts/1", "--resume", True), ("pts/1", "-p go", False), ("?", "", False)],
)
def test_copilot_prompts_only_in_interactive_session(monkeypatch, terminal, arguments, should_prompt):
    ps_output = f"9 8 ? python client.py\n8 7 ? bash -c x\n7 1 {terminal} node /usr/bin/copilot {arguments}\n".encode()
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 0, ps_output))
    request = HookRequest("copilot", "", b"", "", 9, "", {})
    assert dialects.get_dialect("copilot").can_prompt_user(HookEvent("preToolUse", "before"), request) is should_prompt


def test_claude_hook_called_by_cursor_uses_cursor_dialect():
    call = build_shell_payload("cursor", DANGEROUS_COMMAND)
    assert run_hook("claude", "PreToolUse", call)["permission"] == "deny"
    assert run_hook("claude", "PreToolUse", build_shell_payload("cursor", "ls")) == {"permission": "allow"}
    run_hook("cursor", "preToolUse", call)
    assert query_column("SELECT session FROM decisions") == [f"cursor:{SESSION_ID}"]


def test_copilot_call_through_both_hooks_is_recorded_once(monkeypatch):
    onboarding.install_hooks(["copilot"])
    monkeypatch.setenv("COPILOT_CLI", "1")
    claude_format_payload = build_shell_payload(
        "gemini", DANGEROUS_COMMAND, tool_name="Bash", timestamp="2027-01-01T00:00:00Z"
    )
    assert run_hook("claude", "PreToolUse", claude_format_payload)["permissionDecision"] == "deny"
    run_pre_tool_hook("copilot", DANGEROUS_COMMAND)
    assert query_column("SELECT session FROM decisions") == [f"copilot:{SESSION_ID}"]
    assert get_decision(run_pre_tool_hook("claude", DANGEROUS_COMMAND)) == "deny"  # a Claude Code that Copilot started


def test_copilot_dialect_decodes_json_string_arguments():
    assert (
        run_pre_tool_hook("copilot", "", toolArgs=json.dumps({"command": DANGEROUS_COMMAND}))["permissionDecision"]
        == "deny"
    )


def test_call_from_hooks_and_transcript_is_stored_as_one_row():
    call = build_shell_payload("claude", "ls", call_id := generate_call_id())
    run_hook("claude", "PreToolUse", call)
    run_hook("claude", "PostToolUse", call | {"tool_response": {"stdout": "a.py"}, "duration_ms": 40})
    append_response(5, call_id=call_id)
    run_hook("claude", "Stop", call | {"tool_name": None})
    assert query_rows("SELECT name, status, output, duration_ms FROM tool_calls") == [("Bash", "success", "a.py", 40)]
    assert query_column("SELECT output FROM requests") == [5]


def test_cursor_stop_hook_records_usage_once():
    token_counts = {"input_tokens": 1000, "output_tokens": 50, "cache_read_tokens": 700, "cache_write_tokens": 200}
    stop_payload = {
        "conversation_id": "c",
        "generation_id": "g",
        "model": "gpt-5",
        "cursor_version": "3.9",
        **token_counts,
    }
    assert (
        run_hook("cursor", "stop", b"\xef\xbb\xbf" + json.dumps(stop_payload | {"user_email": "a@b.c"}).encode()) == {}
    )
    run_hook("claude", "Stop", stop_payload)
    assert query_rows("SELECT key, input, output, cache_read, cache_write FROM requests") == [
        ("cursor:g", 100, 50, 700, 200)
    ]


FAILURE_EVENTS = {
    "claude": ("PostToolUseFailure", {"error": "Exit code 1"}),
    "gemini": ("AfterTool", {"tool_response": {"llmContent": "Output: no\nExit Code: 2"}}),
    "copilot": ("postToolUse", {"toolResult": {"textResultForLlm": "<shellId: 1 completed with exit code 2>"}}),
    "cursor": ("postToolUseFailure", {}),
    "hermes": ("post_tool_call", {"extra": {"status": "ok", "result": '{"exit_code": 2}'}}),
    "opencode": ("after", {"failed": True}),
    "pi": ("after", {"failed": True}),
    "qwen": ("PostToolUse", {"tool_response": {"llmContent": "Output: no\nExit Code: 2\nSignal: (none)"}}),
    "kimi": ("PostToolUseFailure", {"error": {"message": "no"}}),
    "cline": (
        "PostToolUse",
        {
            "tool_call": None,
            "tool_result": {"name": "run_commands", "input": {"commands": ["make"]}, "output": [{"success": False}]},
        },
    ),
}


@pytest.mark.parametrize("agent", FAILURE_EVENTS)
def test_repeatedly_failing_call_triggers_loop_breaker(agent):
    event, fields = FAILURE_EVENTS[agent]
    for _ in range(5):
        assert "loop-breaker" not in str(run_pre_tool_hook(agent, "make"))
        run_hook(agent, event, build_shell_payload(agent, "make", **fields))
    assert "loop-breaker" in str(run_pre_tool_hook(agent, "make"))


def test_refusal_reported_as_failure_does_not_trigger_loop_breaker():
    for _ in range(6):
        call = build_shell_payload("kimi", APPROVAL_COMMAND)
        reason = run_hook("kimi", "PreToolUse", call)["hookSpecificOutput"]["permissionDecisionReason"]
        run_hook("kimi", "PostToolUseFailure", call | {"error": {"message": reason}})
    approvals.approve(approvals.pending()[0].id)
    assert run_pre_tool_hook("kimi", APPROVAL_COMMAND) is None
    assert query_column("SELECT count(*) FROM tool_calls WHERE status = 'blocked'") == [6]


@pytest.mark.parametrize(
    ("agent", "fields", "expected_thread"),
    [
        ("kimi", {}, ""),
        ("kimi", {"agent_id": "agent-0"}, "agent-0"),
        ("cline", {"agent_id": "a", "parent_agent_id": None}, ""),
        ("cline", {"agent_id": "b", "parent_agent_id": "a"}, "b"),
    ],
)
def test_only_subagent_call_has_thread(agent, fields, expected_thread):
    run_pre_tool_hook(agent, "ls", **fields)
    assert query_rows("SELECT session, thread FROM tool_calls") == [(f"{agent}:{SESSION_ID}", expected_thread)]


@pytest.mark.parametrize("fields", [{"is_interrupt": True}, {"failure_type": "permission_denied"}])
def test_cursor_denied_or_canceled_call_is_not_counted_as_failure(fields):
    for _ in range(5):
        run_hook("cursor", "postToolUseFailure", build_shell_payload("cursor", "make", **fields))
    assert "loop-breaker" not in str(run_pre_tool_hook("cursor", "make"))


@pytest.mark.parametrize(("root", "cwd"), [("/c:/work/shop", "c:/work/shop"), ("/work/shop", "/work/shop")])
def test_cursor_workspace_root_is_converted_to_native_path(root, cwd):

    assert DIALECT.parse_payload(HookEvent("stop", "end"), {"workspace_roots": [root]}).cwd == cwd


def test_session_budget_counts_live_session_and_subagents(database_backend):
    budget.save(Budget(period="session", tokens=100))
    append_response(50)
    assert run_pre_tool_hook("claude", "ls") is None
    append_response(60, path=get_transcript_path().with_suffix("") / "subagents" / "agent-a1.jsonl")
    reply = run_pre_tool_hook("claude", "ls")
    assert (get_decision(reply), reply["continue"]) == ("deny", False)
    assert "110 tokens of 100" in reply["stopReason"]


@pytest.mark.parametrize("agent", AGENTS)
def test_exhausted_budget_denies_tool_calls(agent, exhausted_budget):
    reply = run_pre_tool_hook(agent, "ls")
    assert "The daily budget is spent" in json.dumps(reply)
    assert query_column("SELECT rule FROM decisions") == ["budget:daily"]
    assert reply.get("continue") is (False if agent in ("claude", "gemini", "qwen", "droid") else None)
    if agent == "codex":
        assert list(reply) == ["hookSpecificOutput"]  # with any other key, the call would run


@pytest.mark.parametrize(
    ("agent", "event_name", "expected_item"),
    [
        ("claude", "UserPromptSubmit", ("decision", "block")),
        ("codex", "UserPromptSubmit", ("decision", "block")),
        ("gemini", "BeforeAgent", ("decision", "deny")),
        ("gemini", "BeforeModel", ("continue", False)),
        ("copilot", "userPromptSubmitted", ("decision", "block")),
        ("cursor", "beforeSubmitPrompt", ("continue", False)),
        ("opencode", "prompt", ("action", "deny")),
        ("pi", "prompt", ("action", "deny")),
        ("qwen", "UserPromptSubmit", ("decision", "block")),
        ("qwen", "PostToolBatch", ("continue", False)),
        ("droid", "UserPromptSubmit", ("continue", False)),
    ],
)
def test_exhausted_budget_denies_prompts(agent, event_name, expected_item, exhausted_budget):
    assert expected_item in run_hook(agent, event_name, {"session_id": SESSION_ID, "prompt": "go on"}).items()
    assert query_rows("SELECT rule, tool FROM decisions") == [("budget:daily", None)]


def test_exhausted_budget_stops_parent_when_subagent_returns(exhausted_budget):
    assert run_hook("claude", "PostToolUse", build_shell_payload("claude", "ls")) is None
    reply = run_hook("claude", "PostToolUse", build_shell_payload("claude", "", tool_name="Agent"))
    assert (reply["continue"], "hookSpecificOutput" in reply) == (False, False)
    assert "The daily budget is spent" in reply["stopReason"]
    assert query_column("SELECT status FROM tool_calls") == ["success"] * 2
    assert query_rows("SELECT rule, call FROM decisions") == [("budget:daily", None)]


def test_gemini_gets_empty_reply_before_allowed_request():
    budget.save(Budget(period="daily", tokens=100, action="warn"))
    append_response(85)
    ingest.import_history(["claude"])
    assert run_hook("gemini", "BeforeModel", {"session_id": SESSION_ID}) is None
    assert "85% used" in run_pre_tool_hook("gemini", "ls")["systemMessage"]


def test_hermes_prompt_gets_budget_note_instead_of_denial(exhausted_budget):
    assert "budget is spent" in run_hook("hermes", "pre_llm_call", {"session_id": SESSION_ID})["context"]
    assert query_rows("SELECT * FROM decisions") == []


def test_copilot_budget_denial_is_deferred_to_permission_hook():
    permission_payload = {"sessionId": SESSION_ID, "toolName": "bash", "toolInput": {"command": "ls"}}
    assert run_hook("copilot", "permissionRequest", permission_payload) is None
    budget.save(Budget(period="daily", tokens=100))
    append_response(150)
    ingest.import_history(["claude"])
    assert "permissionDecision" not in (run_pre_tool_hook("copilot", "ls") or {})
    assert (
        run_hook("copilot", "permissionRequest", permission_payload).items()
        >= {"behavior": "deny", "interrupt": True}.items()
    )
    assert run_pre_tool_hook("copilot", DANGEROUS_COMMAND)["permissionDecision"] == "deny"


def test_warning_budget_notifies_once_and_allows_calls():
    budget.save(Budget(period="daily", tokens=100, action="warn"))
    append_response(85)
    assert list(reply := run_pre_tool_hook("claude", "ls")) == ["systemMessage"]
    assert "85% used" in reply["systemMessage"]
    assert run_pre_tool_hook("claude", "ls") is None


def test_warning_is_deferred_until_response_can_show_it():
    budget.save(Budget(period="daily", tokens=100, action="warn"))
    append_response(85)
    ingest.import_history(["claude"])
    assert list(run_pre_tool_hook("codex", DANGEROUS_COMMAND)) == ["hookSpecificOutput"]
    assert "85% used" in run_pre_tool_hook("codex", "ls")["systemMessage"]


def test_secrets_are_not_written_to_any_file(home_directory):
    secret = "ghp_" + "aB3dE5fG7hJ9kL1mN3pQ5rS7tU9vW1xY3zA5"
    call = build_shell_payload("claude", f"{DANGEROUS_COMMAND} {secret}")
    run_hook("claude", "PreToolUse", call)
    run_hook("claude", "PostToolUseFailure", call | {"error": secret, "tool_use_id": generate_call_id()})
    assert len(query_rows("SELECT * FROM tool_calls")) == 2
    search_command = [
        sys.executable,
        "-c",
        "import sys; sys.exit(any(b'ghp_aB3' in open(f, 'rb').read() for f in sys.argv[1:]))",
    ]
    assert (
        subprocess.run([*search_command, *filter(os.path.isfile, home_directory.rglob("*"))], check=False).returncode
        == 0
    )


@pytest.mark.parametrize("payload", [b"{not json", b"[]", b'{"tool_input":' + b"[" * 100_000])
def test_unparseable_payload_is_denied(payload):
    assert get_decision(run_hook("claude", "PreToolUse", payload)) == "deny"
    assert run_hook("claude", "PostToolUse", payload) is None


def test_empty_payload_warns_and_allows_call():
    assert "was not checked" in run_hook("claude", "PreToolUse", b"")["systemMessage"]


def test_lone_surrogate_does_not_change_verdict():
    assert "no-recursive-force-delete" in str(run_pre_tool_hook("claude", f"{DANGEROUS_COMMAND} \ud83d"))
    assert query_column("SELECT status FROM tool_calls") == ["blocked"]


PAYLOAD_FIELD_NAMES = [
    *build_shell_payload("claude", ""),
    *build_shell_payload("copilot", ""),
    "extra",
    "workspace_roots",
    "tool_response",
    "model",
]
PAYLOAD_FIELD_NAMES += ["duration_ms", "generation_id", "input_tokens", "agent_id", "failed", "cursor_version"]
JSON_VALUE_STRATEGY = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda child_strategy: (
        st.lists(child_strategy, max_size=2)
        | st.dictionaries(st.sampled_from(PAYLOAD_FIELD_NAMES), child_strategy, max_size=2)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize("agent", AGENTS)
@given(
    random_fields=st.dictionaries(st.sampled_from(PAYLOAD_FIELD_NAMES), JSON_VALUE_STRATEGY, max_size=4), data=st.data()
)
def test_arbitrary_payload_fields_never_allow_dangerous_call(agent, random_fields, data):
    call = build_shell_payload(agent, DANGEROUS_COMMAND)
    tool_fields = {
        name: value
        for name, value in call.items()
        if name in ("tool_name", "tool_input", "toolName", "toolArgs", "tool_call")
    }
    assert "Blocked by agentobs" in str(run_hook(agent, PRE_TOOL_EVENTS[agent], call | random_fields | tool_fields))
    run_hook(agent, data.draw(st.sampled_from(list(dialects.get_dialect(agent).stages_by_event))), call | random_fields)
