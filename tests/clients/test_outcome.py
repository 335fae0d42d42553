"""Tests of the score and timeline of a real session that edits, tests and commits."""

from pathlib import Path

import pytest
from clients.driver import PROMPT, run_agentobs, run_git
from clients.model_server import FINAL_REPLY

from support.ledger import query_column

NODE_TEST_SOURCE = 'require("node:test")("sum", () => require("node:assert").equal(require("./sum.js")(2, 3), 5));\n'


@pytest.mark.parametrize("client", ["pi"], indirect=True)
def test_session_with_edit_passing_test_and_commit_gets_full_score(client):
    Path("sum.js").write_text("module.exports = (a, b) => a - b;\n")
    Path("sum.test.js").write_text(NODE_TEST_SOURCE)
    run_git("add", ".")
    run_git("commit", "--quiet", "--message=Add a sum")
    run_agentobs("init")
    edit = ("edit", {"path": "sum.js", "edits": [{"oldText": "a - b", "newText": "a + b"}]})
    run = client.run_script([edit], "node --test", "git commit -am 'Fix the sum'")
    assert run_git("log", "-1", "--format=%s") == "Fix the sum\n"

    [session] = query_column("SELECT key FROM sessions")
    outcome = run_agentobs("outcomes", session, "--json")["outcome"]
    assert outcome["score"] == 1.0
    assert [evidence["kind"] for evidence in outcome["evidence"]] == ["edit", "test", "commit", "git"]

    steps = [
        step for step in run_agentobs("session", session, "--json")["timeline"]["items"] if step["kind"] != "context"
    ]
    assert [step["kind"] for step in steps] == ["prompt", *["request", "tool"] * 3, "request", "reply"]
    prompt, *_, reply = steps
    assert (prompt["preview"], reply["preview"]) == (PROMPT, FINAL_REPLY)
    assert [list(step["usage"].values())[:4] for step in steps[1::2]] == [entry["usage"] for entry in run.request_log]
    _, test_step, commit_step = tool_steps = [step for step in steps if step["kind"] == "tool"]
    assert {step["status"] for step in tool_steps} == {"success"}
    assert "pass 1" in test_step["resultPreview"]
    assert run_git("rev-parse", "--short", "HEAD").strip() in commit_step["resultPreview"]
    diff = "-module.exports = (a, b) => a - b;\n+module.exports = (a, b) => a + b;"
    assert diff in run_agentobs("session", session, "--edits")
