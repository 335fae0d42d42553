"""Tests of the redaction of a result with its call in view. Commands are data and are never executed."""

import io

import pytest

from agentobs import Guard, analysis, ingest, reports, search
from agentobs._util import paths
from agentobs.redaction import REDACTED, summarise
from agentobs.redaction.results import mask_call

from support.claude import append_transcript, make_response, make_tool_result, make_tool_use

SECRET = "marmalade" + "Kettle7"


def summarize_output(tool, tool_input, output):
    return mask_call(tool, summarise(tool_input), summarise(output))[1]


@pytest.mark.parametrize(
    "command",
    [
        *("cat /run/secrets/db", "cd app && head -1 admin_password.txt", "echo $MAIL_PASSWORD", "printenv STRIPE_KEY"),
        *("gcloud secrets versions access latest --secret=db", "aws ecr get-login-password", "op read op://a/b/c"),
        *("kubectl get secret db -o jsonpath='{.data.a}' | base64 -d", "terraform output -raw db_password"),
        *("ssh host 'cat .vault-token'", "jq -r .api_key creds.json", "sed -n 5,6p ~/.ssh/id_ed25519"),
        *("security find-generic-password -s a -w", 'echo "$(pass show mail/bo)"', "newtool secret get db"),
        ["bash", "-lc", "gh auth token"],
    ],
    ids=str,
)
def test_output_of_secret_printer_is_redacted(command):
    assert summarize_output("Bash", {"command": command}, "plain words only\n") == f"{REDACTED}\n"


@pytest.mark.parametrize(
    "command",
    [
        *(
            "cat /etc/passwd",
            "cat src/token.py",
            "echo $PWD",
            "echo ${API_KEY:+set}",
            "kubectl get secrets",
            "ls secrets",
        ),
        *("TOKEN=$(gh auth token) make", "gh auth token | wc -c", "gh auth token > a", "git commit -m 'get token'"),
        *("grep -rn password src", "pytest -k 'get token'", "rg 'vault read' docs", "npm run generate-token-docs"),
    ],
)
def test_output_of_other_command_is_unchanged(command):
    assert summarize_output("Bash", {"command": command}, "build3\n") == "build3\n"


@pytest.mark.parametrize(
    ("tool", "tool_input", "template", "secret"),
    [
        ("Read", {"file_path": "/a/db_password.txt"}, "     1→<S>\n", "two words"),
        ("shell", {"command": "gh auth token"}, "Exit code: 0\nOutput:\n<S>", SECRET),
        ("Bash", {"command": "git status -s; printenv DB_PASS"}, " M src/app.py\n<S>\n", SECRET),
        ("Read", {"file_path": "app.ini"}, "1\t[db]\n2\tpassword = <S>\n3\tport = 1", "lamp_green"),
        ("Bash", {"command": "cat .env.local"}, "PORT=1\nDB_PASSWORD=<S> # old\nAPI_KEY=$KEY", "$ecret run (now)"),
        ("mcp__vault__get_secret", {"name": "db"}, "<S>", "lamp"),
        ("Bash", {"command": "cat token.txt"}, "cat: token.txt: No such file or directory", ""),
    ],
)
def test_only_the_secret_is_redacted(tool, tool_input, template, secret):
    expected_output = template.replace("<S>", REDACTED)
    assert summarize_output(tool, tool_input, template.replace("<S>", secret)) == expected_output
    assert summarize_output(tool, tool_input, expected_output) == expected_output


def test_written_settings_are_redacted():
    summary = summarise({"file_path": "app.ini", "content": "[db]\npassword = lamp_green\n"})
    assert mask_call("Write", summary, None) == (summary.replace("lamp_green", REDACTED), None)


@pytest.mark.parametrize("is_result_imported_later", [False, True])
def test_no_view_or_file_has_printed_secret(is_result_imported_later):
    append_transcript("s1", [make_response("m1", content=make_tool_use("toolu_1", command="printenv DB_PASSWORD"))])
    if is_result_imported_later:
        search.update_index()
    append_transcript("s1", [make_tool_result("toolu_1", SECRET, at=1, toolUseResult={"stdout": SECRET})])
    ingest.import_history()
    assert not search.find(SECRET).hits
    assert [hit.line for hit in search.find("redacted").hits] == [REDACTED]
    inspection = analysis.inspect("s1")
    [step] = inspection.timeline(kinds=["tool"]).items
    assert step.result_preview == inspection.step(step.id).result.text == REDACTED
    assert SECRET not in inspection.raw(step.id).text.text
    assert not inspection.timeline(text=SECRET).items
    files = [path for path in paths.get_data_directory().rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.lower().encode() in path.read_bytes().lower()]


def test_guard_does_not_export_printed_secret():
    with Guard("bot", approve=lambda request: True).attempt("shell", {"command": "printenv DB_PASSWORD"}) as call:
        call.output = SECRET
    reports.export(exported_text := io.StringIO())
    assert "printenv" in exported_text.getvalue()
    assert SECRET not in exported_text.getvalue()


@pytest.mark.parametrize(
    ("command", "expected_output"),
    [
        ("gh issue create --title 'fix auth token refresh'", "done"),
        ('pytest -k "client get token"', "done"),
        ("ssh build 'gh auth token'", "[REDACTED]"),
    ],
)
def test_prose_argument_does_not_mark_output_as_secret(command, expected_output):
    assert mask_call("Bash", command, "done")[1] == expected_output
