"""Tests of the inspector's steps and totals for each agent's less common record types."""

import json

import pytest

from agentobs import analysis, reports, search

from support import claude, codex, copilot, opencode, pi
from support.timelines import describe_steps, list_edits


def test_codex_script_is_one_call_with_nested_commands():
    rollout = codex.Rollout(records=True).add_turn()
    rollout.add_item("custom_tool_call", name="exec", call_id="c" * 24, input="...")
    nested_items = [
        {"type": "CommandExecution", "id": "exec-1", "command": ["make"], "aggregated_output": "x" * 50_000},
        {"type": "McpToolCall", "id": "exec-2", "server": "docs", "tool": "find", "arguments": {"q": "a"}},
        {"type": "FileChange", "id": "exec-3", "changes": {"a.py": {"type": "delete", "content": "x\n"}}},
    ]
    for item in nested_items:
        rollout.add_event("item_completed", item=item)
    rollout.add_item("custom_tool_call_output", call_id="c" * 24, output="Script completed").add_usage(
        100, 0, 1
    ).write_file()
    assert describe_steps(rollout.id)[1:] == [
        "request gpt-5.5",
        "tool exec success",
        *(f">tool {name} success" for name in ("exec_command", "mcp__docs__find", "apply_patch")),
    ]
    inspection = analysis.inspect(rollout.id)
    assert inspection.header.tool_calls == reports.stats().totals.tool_calls == 1
    assert inspection.optimizer().hints == ()  # the model never saw the long output
    assert list_edits(rollout.id) == [("delete", "a.py", 0, 1)]


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ('Script completed\n{"chunk_id":"a","exit_code":2}', "error"),
        ('Script completed\n{"chunk_id":"a","exit_code":0}', "success"),
        ("Script failed\nScript error:\nCommand blocked by PreToolUse hook: no", "blocked"),
    ],
)
def test_codex_script_status_follows_command_results(output, status):
    rollout = codex.Rollout().add_turn().add_item("custom_tool_call", name="exec", call_id="c", input="...")
    rollout.add_item("custom_tool_call_output", call_id="c", output=output).write_file()
    assert describe_steps(rollout.id, kinds=["tool"]) == [f"tool exec {status}"]


def test_codex_search_mcp_and_patch_calls_have_statuses():
    rollout = codex.Rollout().add_turn()
    rollout.add_item("web_search_call", id="ws_1", status="failed", action={"query": "carts"})
    rollout.add_item("function_call", name="find", namespace="mcp__docs__", call_id="a", arguments="{}")
    rollout.add_item("function_call_output", call_id="a", output="ok")
    rollout.add_item("function_call", name="shell", call_id="b", arguments="{}")
    rollout.add_event("exec_command_end", call_id="b", status="declined")
    rollout.add_item("function_call_output", call_id="b", output="")
    rollout.add_tool_call("Process running with session ID 7", call_id="c").add_event(
        "exec_command_end", call_id="c", exit_code=1
    )
    patch = {"command": ["apply_patch", "*** Begin Patch\n*** Add File: a.py\n+one\n*** End Patch\n"]}
    rollout.add_item("function_call", name="shell", call_id="d", arguments=json.dumps(patch))
    rollout.add_item("function_call_output", call_id="d", output="Done").write_file()
    call_statuses = [(call.name, call.status) for call in reversed(reports.calls().calls)]
    assert call_statuses == [
        ("web_search", "error"),
        ("mcp__docs__find", "success"),
        ("shell", "declined"),
        ("exec_command", "error"),
        ("shell", "success"),
    ]
    assert describe_steps(rollout.id, kinds=["tool"]) == [f"tool {name} {status}" for name, status in call_statuses]
    assert list_edits(rollout.id) == [("create", "a.py", 1, 0)]


def test_codex_subagent_is_nested_under_spawning_call():
    main_rollout = codex.Rollout(records=True, base_instructions={"text": "Be brief."})
    child_rollout = codex.Rollout(1, records=True, session_id=main_rollout.id, **main_rollout.make_spawn_metadata())
    main_rollout.add_item("message", role="developer", content=[{"text": "No network."}]).add_turn().add_usage(10, 0, 1)
    for index, thread in enumerate(("never-written", child_rollout.id)):
        call_id = str(index) * 24
        main_rollout.add_item("function_call", name="spawn_agent", call_id=call_id, arguments="{}")
        start_item = {"type": "SubAgentActivity", "kind": "started", "id": call_id, "agent_thread_id": thread}
        main_rollout.add_event("item_completed", item=start_item).add_item(
            "function_call_output", call_id=call_id, output="ok"
        )
    main_rollout.add_item("agent_message", content=[{"text": "Message Type: FINAL_ANSWER\nFine"}])
    main_rollout.add_event("thread_name_updated", thread_name="Carts").add_event("task_complete").write_file()
    child_rollout.add_event("thread_settings_applied", thread_settings={"model": "gpt-5.4"})
    child_rollout.add_item("agent_message", content=[{"text": "Message Type: NEW_TASK\nLook"}]).add_usage(5, 0, 1)
    child_rollout.add_event("thread_name_updated", thread_name="Not the session's").write_file()
    assert describe_steps(main_rollout.id) == [
        *("context system prompt", "context instructions", "prompt", "request gpt-5.5"),
        *["tool spawn_agent success"] * 2,
        *(">prompt", ">request gpt-5.4", "context agent message"),
    ]
    header = analysis.inspect(main_rollout.id).header
    assert (header.title, header.turns, header.subagents, header.totals.input_tokens) == ("Carts", 1, 1, 15)


def test_cline_cli_session_has_steps_edits_and_totals(home_directory):
    def build_message(role, offset_ms, *content, **fields):
        return {
            "id": f"m{offset_ms}",
            "role": role,
            "ts": 1_790_000_000_000 + offset_ms,
            "content": list(content),
            **fields,
        }

    def build_edit(call_id):
        change = {"path": f"/srv/{call_id}.py", "old_text": "a", "new_text": "b"}
        return {"type": "tool_use", "id": call_id, "name": "editor", "input": change}

    def build_result(call_id, **fields):
        return {"type": "tool_result", "tool_use_id": call_id, **fields}

    text, metrics = {"type": "text", "text": "Go"}, {"inputTokens": 100, "outputTokens": 5}
    messages = [
        build_message("user", 0, text),
        build_message(
            "assistant",
            1,
            {"type": "thinking", "thinking": "Hm"},
            text,
            build_edit("a"),
            build_edit("b"),
            metrics=metrics,
        ),
        build_message(
            "user", 2, build_result("a"), build_result("b", is_error=True, content="Rejected by the user"), text
        ),
        build_message("user", 3, text),
        build_message("assistant", 4) | {"content": "Cut off"},
    ]
    (directory := home_directory / ".cline/data/sessions/s").mkdir(parents=True)
    (directory / "s.messages.json").write_text(json.dumps({"system_prompt": "Be brief.", "messages": messages}))
    (directory / "s.json").write_text('{"model": "m", "status": "cancelled", "ended_at": "2026-09-21T15:00:00Z"}')
    assert describe_steps("cline:s", turn=1) == [
        *("context system prompt", "prompt", "request m", "reasoning", "reply"),
        *("tool editor success", "tool editor declined", "context client message"),
    ]
    assert describe_steps("cline:s", turn=2) == ["prompt", "request m", "reply", "interruption"]
    assert list_edits("cline:s") == [("edit", "/srv/a.py", 1, 1)]
    totals = analysis.inspect("cline:s").header.totals
    assert (totals.total_tokens, totals.requests, totals.unrecorded_requests) == (105, 2, 1)


def test_copilot_notices_are_context_and_model_change_applies(home_directory):
    parent_id, build_line = "0" * 8 + "-0000" * 3 + "-" + "0" * 12, copilot.make_line
    lines = [
        copilot.make_start(0, "c"),
        build_line(1, "session.info", infoType="fork", message=f"Forked from Carts ({parent_id})"),
        build_line(2, "session.info", infoType="mcp", message="Connected"),
        build_line(3, "system.message", content="Be brief."),
        build_line(4, "user.message", content="Go"),
        build_line(5, "user.message", content="How to read PDFs", source="skill-pdf"),
        build_line(6, "system.notification", content="A shell ended"),
        build_line(7, "session.model_change", newModel="gpt-5.4"),
        build_line(8, "session.model_change", "helper", newModel="gpt-5-mini"),
        build_line(9, "session.usage_record", usage=copilot.make_token_counts(1)),
        build_line(10, "assistant.reasoning", content="Hm"),
        build_line(11, "session.compaction_complete", success=False, error="Too long"),
    ]
    copilot.append_log(home_directory / ".copilot", "c", *lines)
    assert describe_steps("copilot:c") == [
        *("context system prompt", "prompt", "context client message", "context client message"),
        *("request gpt-5.4", "reasoning", "failure"),
    ]
    header = analysis.inspect("copilot:c").header
    assert (header.parent, header.turns, header.compactions) == (f"copilot:{parent_id}", 1, 0)


def test_pi_commands_summaries_and_subagents_become_steps():
    session = pi.Session().add_entry("model_change", modelId="gpt-5.5").add_prompt()
    session.add_message("bashExecution", None, command="ls", output="a.py").add_entry(
        "custom_message", customType="plan", content="x"
    )
    session.add_entry("branch_summary", summary="Tried b", usage=pi.make_usage(50, 5))
    subagent_run = {"agent": "scout", "model": "claude-haiku-4-5", "usage": pi.make_usage(7, 7)}
    session.add_tool_call(pi.make_usage(1, 1), "subagent", details={"results": [subagent_run]}).write_file()
    assert describe_steps(session.id) == [
        *("prompt", "context user's command", "context plan", "request gpt-5.5", "context branch summary"),
        *("request claude-sonnet-4-6", "tool subagent success", ">request claude-haiku-4-5"),
    ]
    assert analysis.inspect(session.id).header.totals.total_tokens == 71


def test_opencode_retries_attachments_and_patches_become_steps(home_directory):
    store = opencode.Database(home_directory / ".local/share/opencode")
    store.add_session("x", 0)
    store.add_message("x", "m1", opencode.make_user_message(1))
    store.add_message("x", "m2", opencode.make_assistant_message(2, 1))
    files = [{"filePath": f"/{kind}.py", "type": kind, "patch": "+a"} for kind in ("add", "update", "delete")]
    parts = [
        ("m1", {"type": "text", "text": "Go"}),
        ("m1", {"type": "file", "filename": "a.png"}),
        ("m1", {"type": "text", "text": "Read a.png", "synthetic": True}),
        ("m2", {"type": "step-start"}),
        *(("m2", {"type": "retry", "attempt": attempt, "error": "Overloaded"}) for attempt in (1, 2)),
        ("m2", opencode.make_tool_part(3, "call_1", name="apply_patch", metadata={"files": files})),
    ]
    for index, (message, part) in enumerate(parts):
        store.add_part("x", message, f"p{index}", part)
    assert describe_steps("opencode:x", kinds=["prompt", "context", "failure"]) == [
        *("prompt", "context attachment", "context client message", "failure", "failure")
    ]
    assert [edit[:2] for edit in list_edits("opencode:x")] == [
        *(("create", "/add.py"), ("edit", "/update.py"), ("delete", "/delete.py"))
    ]


def test_extended_reply_is_merged_and_different_reply_is_new_step():
    def build_reply(*texts):
        return claude.make_response("m1", content=[{"type": "text", "text": text} for text in texts], uuid="same")

    claude.append_transcript("s1", [build_reply("The cart"), build_reply("The cart is repaired", "Now the till")])
    inspection = analysis.inspect("s1")
    first_reply, second_reply = inspection.timeline(kinds=["reply"]).items
    assert (first_reply.preview, second_reply.preview) == ("The cart is repaired", "Now the till")
    assert [hit.step for hit in search.find("till").hits] == [second_reply.id]
    assert inspection.step(second_reply.id).text.text == "Now the till"


def test_requests_are_priced_individually_when_rollups_lack_tier_threshold(monkeypatch):
    monkeypatch.setattr("agentobs.costs.PROMPT_BANDS", ())
    monkeypatch.setattr("agentobs.store.rows.PROMPT_BANDS", ())
    prompt_sizes = 150_000, 200_000, 200_001
    claude.append_transcript(
        "s1", [claude.make_response(f"m{size}", 0, input=size, model="claude-sonnet-4-5") for size in prompt_sizes]
    )
    costs = [request.cost_usd for request in analysis.inspect("s1").requests().items]
    assert (list(map(str, costs)), sum(costs)) == (["0.45", "0.6", "1.200006"], reports.usage().total.cost_usd)


def test_claude_slash_command_and_queued_message_are_searchable_turns():
    def make_queued_message(prompt, **fields):
        return claude.make_record("attachment", attachment={"type": "queued_command", "prompt": prompt} | fields)

    command = "<command-message>review</command-message><command-name>/review</command-name>"
    records = [
        claude.make_prompt("<local-command-caveat>Run locally.</local-command-caveat>", isMeta=True),
        claude.make_prompt("<command-name>/clear</command-name><command-args></command-args>"),
        claude.make_prompt("Start"),
        claude.make_response("m1", 1),
        claude.make_prompt(f"{command}<command-args>the walrus branch</command-args>"),
        claude.make_prompt("You are a reviewer.", isMeta=True),
        claude.make_response("m2", 20),
        make_queued_message("<task-notification>Done</task-notification>", commandMode="task-notification"),
        make_queued_message([{"type": "text", "text": "Skip the narwhal"}], commandMode="prompt"),
        claude.make_response("m3", 300),
    ]
    claude.append_transcript("s1", records)
    assert [(turn.prompt, turn.totals.output_tokens) for turn in analysis.inspect("s1").turns().items] == [
        ("Start", 1),
        ("/review the walrus branch", 20),
        ("Skip the narwhal", 300),
    ]
    assert [hit.kind for word in ("walrus", "narwhal") for hit in search.find(word).hits] == ["prompt"] * 2


@pytest.mark.parametrize("is_deleted", [False, True])
def test_subagent_has_total_and_compaction_is_not_subagent(is_deleted, run_cli):
    records = [
        claude.make_prompt(),
        claude.make_response("m1", 1, content=claude.make_tool_use("toolu_1", "Agent", prompt="Look"), at=1),
        claude.make_response("m2", 20, isSidechain=True, agentId="a1", at=2),
        claude.make_response("m3", 300, isSidechain=True, agentId="model-calls", at=3),
        claude.make_response("m4", 4000, isSidechain=True, agentId="a1", at=4),
        claude.make_tool_result("toolu_1", toolUseResult={"agentId": "a1"}, at=5),
    ]
    path = claude.append_transcript("s1", records)
    analysis.inspect("s1")
    if is_deleted:
        path.unlink()
    inspection = analysis.inspect("s1")
    (step,) = inspection.timeline(kinds=["subagent"]).items
    assert (step.label, step.subagent_totals.output_tokens) == ("Agent", 4020)
    assert (inspection.header.subagents, inspection.header.totals.output_tokens) == (1, 4321)
    assert [request.in_subagent for request in inspection.requests().items] == [False, True, True, False]
    assert "($0.10)" in run_cli("session", "s1", "--timeline").stdout


def test_parallel_codex_scripts_keep_their_own_commands():
    scripts = {
        "a" * 24: 'await tools.exec_command({cmd: "ls"}); await tools.exec_command({cmd: "make"})',
        "b" * 24: "await tools.exec_command({cmd: 'make test'})",
        "c" * 24: "for (const name of names) await tools.exec_command({cmd: `wc -l ${name}`})",
    }
    rollout = codex.Rollout(records=True).add_turn()
    for call_id, script in scripts.items():
        rollout.add_item("custom_tool_call", name="exec", call_id=call_id, input=script)
    for index, command in enumerate(["make test", "ls", "wc -l a.py", "make"]):
        item = {"type": "CommandExecution", "id": f"exec-{index}", "command": ["sh", "-c", command]}
        rollout.add_event("item_completed", item=item)
    rollout.write_file()
    steps = analysis.inspect(rollout.id).timeline(kinds=["tool"]).items
    assert [step.preview if step.depth else "script" for step in steps] == [
        *("script", "ls", "make", "script", "make test", "script", "wc -l a.py")
    ]
    assert [step.parent for step in steps if step.depth] == [steps[index].id for index in (0, 0, 3, 5)]
