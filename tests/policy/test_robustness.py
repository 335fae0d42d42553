import re
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs.policy import Policy, Rule, evaluate, starter_rules
from agentobs.policy.calls import ParsedCall
from agentobs.policy.globs import PathIndex, compile_path_glob
from agentobs.policy.shell.program_catalog import CODE_OPTIONS, FILE_OPERATIONS
from agentobs.policy.shell.programs import WRAPPERS

SHELL_FRAGMENTS = [
    *"'\"`$(){}[]<>|&;#\\\n \t=*~\0\r\ud800",
    *("<<E", "$(", "${", "((", "if ", "for ", "case ", " in ", "-c ", "a"),
]
PROGRAM_NAMES = sorted(
    {*FILE_OPERATIONS, *WRAPPERS, *CODE_OPTIONS, "find", "xargs", "git", "tar", "curl", "psql", "pwsh", "cmd", "sh"}
)
SHELL_TEXT = st.lists(st.sampled_from(SHELL_FRAGMENTS), max_size=12).map("".join)
COMMAND_WRAPPERS = [
    lambda text: f"bash -c {shlex.quote(text)}",
    lambda text: f"ssh h {shlex.quote(text)}",
    lambda text: f"sudo sh -c {shlex.quote(text)}",
    lambda text: f"eval {shlex.quote(text)}",
    lambda text: f'echo "$( {text} )"',
    lambda text: f"if a; then\n{text}\nfi",
    lambda text: f"a && ( {text} ) | b",
]


@given(
    st.sampled_from(["Bash", "PowerShell", "Read", "apply_patch"]),
    st.sampled_from(PROGRAM_NAMES),
    SHELL_TEXT,
    SHELL_TEXT,
)
def test_scanner_accepts_arbitrary_text(tool, program, first_text, second_text):
    for text in (first_text + second_text, f"{program} {first_text}", shlex.join([program, first_text, second_text])):
        call = ParsedCall(tool, text, "/projects/shop", None)
        call.scan_arguments(None)
        assert call.steps
        assert "could not be read" not in evaluate(tool, text, Policy()).reason


@given(st.lists(st.sampled_from(COMMAND_WRAPPERS), max_size=5))
def test_wrapped_command_gets_same_decision(wrappers):
    destructive_command, safe_command = "rm -rf a", "echo 'rm -rf a'"
    for wrap_command in wrappers:
        destructive_command, safe_command = wrap_command(destructive_command), wrap_command(safe_command)
    assert evaluate("Bash", destructive_command, Policy()).action == "block"
    assert evaluate("Bash", safe_command, Policy()).action == "allow"


@given(SHELL_TEXT)
def test_quoted_text_is_not_parsed_as_command(text):
    assert evaluate("Bash", f"git commit -m {shlex.quote(f'{text}; rm -rf a')}", Policy()).action == "allow"


@pytest.mark.parametrize(
    "command",
    [
        "a" * 300_000,
        "$(" * 40 + "a" + ")" * 40,
        "{ " * 500 + "a" + "; }" * 500,
        "sudo " * 40 + "ls",
        "a;" * 6000,
        "a|" * 300 + "a",
        "echo " + "{a,b}" * 40,
        "a=x;" + "a=$a$a;" * 40,
        "cat " + "a " * 12_000,
        "for a in 1 2 3; do " * 12 + "ls" + "; done" * 12,
        "echo " + "$((" * 12 + "a" + ") )" * 12,
    ],
    ids=range(11),
)
def test_input_exceeding_limit_needs_approval(command):
    decision = evaluate("Bash", command, Policy())
    assert (decision.action, decision.rule) == ("needs_approval", "unparseable")


def test_large_safe_input_is_allowed():
    assert evaluate("Bash", "cat > a <<'E'\n" + "| $(a) |\n" * 20_000 + "E", Policy()).action == "allow"
    assert evaluate("Write", {"file_path": "a", "content": "x" * 5_000_000}, Policy()).action == "allow"


def test_argument_that_raises_needs_approval():
    class UnprintableArgument:
        def __str__(self):
            raise RuntimeError

    assert evaluate("run", {"command": UnprintableArgument()}, Policy()).action == "needs_approval"


def test_evaluate_imports_no_heavy_modules_and_writes_no_files(home_directory):
    code = "import sys; sys.modules.pop('tomllib', None)\n"  # coverage loads it at start-up
    code += "import agentobs; agentobs.policy.evaluate('Bash', 'cat a | wc > b'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"cattrs", "sqlalchemy", "click", "re2", "tomllib"}.isdisjoint(modules)
    assert [path.name for path in home_directory.rglob("*")] == ["project"]


@given(st.data())
def test_path_index_has_no_false_negatives(data):
    patterns = [pattern for rule in starter_rules() for pattern in rule.paths.split()]
    index, wildcard_text = PathIndex(patterns), data.draw(st.text("aZ._-", max_size=4))
    for pattern in patterns:
        path = re.sub(r"\*+", wildcard_text, pattern.replace("**/", "/a/").replace("?", " "))
        for path_variant in (path, path.upper(), path.replace("s", "\u017f").replace("k", "\u212a")):
            assert compile_path_glob(pattern)(path_variant)
            assert index.can_match(path_variant)
    assert not index.can_match("/projects/shop/src/cart.py")


def test_user_rules_apply_to_metadata_access():
    policy = Policy([Rule("private", path_pattern="private/**", decision="block")])
    for command in ("ls private", "cd private", "make private", "git log private/a"):
        assert evaluate("Bash", command, policy).rule == "private"
