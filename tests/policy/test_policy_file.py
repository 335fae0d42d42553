import json

import attrs
import jsonschema
import pytest

from agentobs import policy
from agentobs.errors import ConfigError
from agentobs.policy import Policy, conditions, file_schema

FULL_POLICY = {
    "rules": [
        {"match": {"tool": "refund", "arguments": {"usd": {"gt": 99.5}}}, "decision": "block", "message": "Too much."},
        {"name": "old", "match": {"tool": "Bash", "command_pattern": "*make deploy*"}, "decision": "needs_approval"},
    ],
    "disable": ["git"],
    "allow_build_cleanup": True,
    "loop_limit": None,
    "default_decision": "allow",
}


def write_policy(document, encoding="utf-8"):
    policy.path().parent.mkdir(parents=True, exist_ok=True)
    policy.path().write_text(json.dumps(document), encoding=encoding)


def test_current_reloads_changed_file():
    assert policy.current() == Policy()
    write_policy(FULL_POLICY, "utf-8-sig")
    assert policy.current() is policy.current()
    assert policy.current().loop_limit is None
    assert policy.evaluate("refund", {"usd": 100}) == policy.Decision("block", "rule-1", "Too much.")
    assert policy.evaluate("Bash", "ls\nmake deploy").rule == "old"


@pytest.mark.parametrize(
    ("document", "expected_message"),
    [
        ({"rules": [{"name": "a", "match": {"tool": "x"}, "decision": "blok"}]}, 'rule 1 ("a"), decision: "blok"'),
        ({"rules": [{"match": {"tol": "x"}, "decision": "block"}]}, 'rule 1, match: unknown key "tol"'),
        ({"rules": [{"match": {}, "decision": "block"}]}, "rule 1: matches nothing"),
        ({"rules": [{"match": {"arguments": {"a": {"gt": "b"}}}, "decision": "block"}]}, "arguments.a.gt: expected a"),
        (
            {"rules": [{"match": {"arguments": {"a": {"regex": "("}}}, "decision": "block"}]},
            "invalid regular expression",
        ),
        ({"disable": ["gti"]}, 'Did you mean "git"'),
        ({"loop_limit": 0}, "loop_limit: must be at least 1"),
        ([], "expected an object"),
    ],
)
def test_errors_name_file_rule_and_field(document, expected_message):
    write_policy(document)
    with pytest.raises(ConfigError) as exc_info:
        policy.evaluate("Bash", "ls")
    assert str(exc_info.value).startswith(str(policy.path()))
    assert expected_message in str(exc_info.value)


def test_init_preserves_existing_file_unless_forced():
    assert policy.init()
    assert policy.load() == Policy()
    write_policy(FULL_POLICY)
    assert not policy.init()
    assert policy.load().rules
    assert policy.init(force=True)
    assert json.loads(policy.path().with_suffix(".json.bak").read_text()) == FULL_POLICY


def test_json_schema_matches_parser_fields():
    policy.init()
    starter_document = json.loads(policy.path().read_text())
    schema = json.loads((policy.path().parent / starter_document["$schema"]).read_text())
    jsonschema.validate(starter_document, schema)
    jsonschema.validate(FULL_POLICY, schema)
    rule_properties = schema["$defs"]["rule"]["properties"]
    assert set(schema["properties"]) == set(attrs.fields_dict(file_schema.PolicyEntry))
    assert set(rule_properties) == set(attrs.fields_dict(file_schema.RuleEntry))
    assert set(rule_properties["match"]["properties"]) == set(attrs.fields_dict(file_schema.MatchEntry))
    assert set(schema["$defs"]["limit"]["properties"]) == set(attrs.fields_dict(file_schema.LimitEntry))
    assert set(schema["$defs"]["operators"]["properties"]) == set(conditions.OPERATORS)


def test_policy_test_command_prints_decision(run_cli):
    assert "Matched  rm -rf ./build" in run_cli("policy", "test", "Bash", "ls; rm -rf ./build").output
    assert run_cli("policy", "test", "Bash", "rm", "-rf", "a").output.startswith("block")
    assert run_cli("policy", "test", "Bash", "echo", "a; rm -rf b").output.startswith("allow")
    assert "protect-env-files" in run_cli("policy", "test", "upload", ".env").output
    write_policy(FULL_POLICY)
    assert json.loads(run_cli("policy", "test", "refund", '{"usd": 100}', "--json").output)["rule"] == "rule-1"
    assert "not valid JSON" in run_cli("policy", "test", "refund", '{"usd": }', code=2).output


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["git", "push", "--force"], "needs_approval"),
        (["git push --force"], "needs_approval"),
        (["terraform", "destroy"], "needs_approval"),
        (["bash", "-c", "rm -rf a"], "block"),
        (["rm", "-rf", "a"], "block"),
        (["run_task", "rm", "-rf", "a"], "block"),
        (["git", "status"], "allow"),
        (["echo", "rm", "-rf", "a"], "allow"),
    ],
)
def test_policy_test_command_accepts_command_line_without_tool(run_cli, arguments, expected):
    assert run_cli("policy", "test", *arguments).output.split()[0] == expected


@pytest.mark.parametrize("content", ["", " \r\n", "\ufeff", "null", '{"rules": [{"na'])
def test_empty_or_truncated_file_raises(content):
    write_policy(FULL_POLICY)
    assert policy.current().rules
    policy.path().write_text(content, encoding="utf-8")
    for read_policy in (policy.current, policy.load):
        with pytest.raises(ConfigError, match=r"policy\.json"):
            read_policy()


def test_broken_symlink_raises(tmp_path):
    policy.path().parent.mkdir(parents=True, exist_ok=True)
    policy.path().symlink_to(tmp_path / "moved.json")
    with pytest.raises(ConfigError, match="broken symbolic link"):
        policy.load()


def test_policy_check_command_exits_1_on_invalid_file(run_cli):
    assert "starter rules apply" in run_cli("policy", "check").output
    assert "no such file" in run_cli("policy", "check", "--policy", "a.json", code=1).output
    write_policy({"rules": 1})
    assert "rules: expected a list" in run_cli("policy", "check", code=1).output
    run_cli("policy", "init", "--force")
    assert "is valid" in run_cli("policy", "check").output
    assert json.loads(run_cli("policy", "schema").output)["type"] == "object"
