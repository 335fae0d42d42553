import json

from support.claude import append_transcript, make_response, make_tool_use


def test_replay_lists_denied_calls_by_rule(run_cli, home_directory):
    commands = ["rm -rf dist", "rm -fr out", "git push -f", "make deploy"]
    append_transcript(
        "s1",
        [
            make_response(f"m{index}", content=make_tool_use(f"toolu_{index}", command=text))
            for index, text in enumerate(commands)
        ],
    )
    output = run_cli("policy", "replay", "--all").output
    assert all(text in output for text in ("no-recursive-force-delete", "rm -fr out", "no-force-push"))
    assert "make deploy" not in output

    rule = {"name": "no-deploys", "match": {"command_pattern": "make deploy"}, "decision": "block"}
    (policy_path := home_directory / "draft.json").write_text(json.dumps({"rules": [rule], "disable": ["starter"]}))
    output = run_cli("policy", "replay", "--all", "--policy", policy_path).output
    assert "no-deploys" in output
    assert "rm -fr out" not in output
