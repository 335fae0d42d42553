"""Tests that each shortcut in evaluation gives the result of the general code."""

from hypothesis import example, given
from hypothesis import strategies as st

from agentobs.policy import Policy, Rule, evaluate
from agentobs.policy.shell import lexer
from agentobs.policy.shell.steps import ParseError

TOOL_NAMES = ["refund", "Bash", "execute", "mcp__db__query", "run_code", "move_file", "send_keys", "call_tool", "view"]
FIELD_NAMES = """usd command script path code query sql keys source url report_file name arguments description
    discard_changes""".split()  # noqa: SIM905
VALUES = [5, 500, True, None, "rm -rf src", "DROP TABLE a", "file:///a/.env", ".env", "Bash", {"command": "rm -rf a"}]
RULES = [
    Rule("large", decision="block", tool="refund", arguments={"usd": {"gt": 100}}),
    Rule("small", decision="allow", arguments={"usd": {"lt": 100}}),
    Rule("text", decision="needs_approval", command_pattern="*500*"),
    Rule("file", decision="block", tool="Read", path_pattern="**/.env"),
    Rule("tenant", decision="needs_approval", labels={"tenant": "a"}),
    Rule("predicate", decision="block", when=lambda call: "name" in call.arguments),
]


class Arguments(dict):
    """A dictionary subclass, for which `evaluate` takes no shortcut."""


@example("refund", {"usd": 500}, RULES, "allow", None, {})
@example("Bash", {"command": "rm -rf src", "description": "a"}, [], "allow", None, {})
@given(
    st.sampled_from(TOOL_NAMES),
    st.dictionaries(st.sampled_from(FIELD_NAMES), st.sampled_from(VALUES), max_size=2),
    st.lists(st.sampled_from(RULES), max_size=3),
    st.sampled_from(["allow", "block"]),
    st.sampled_from([None, "other"]),
    st.sampled_from([None, {}, {"tenant": "a"}]),
)
def test_decision_is_independent_of_mapping_type(tool, arguments, rules, default_decision, kind, labels):
    options = {"policy": Policy(rules, default_decision=default_decision), "kind": kind, "labels": labels}
    assert evaluate(tool, arguments, **options) == evaluate(tool, Arguments(arguments), **options)


def summarize_script(text):
    try:
        tree, commands = lexer.parse_script(text)
    except ParseError:
        return None
    return tree, [(command.text, command.words, command.prefix, command.terminator) for command in commands]


WORDS = ["a", "a b=1", "*.d", "if", "&&", "||", "|", "a;", "~/é", "'b $c'", '"{b,c} #"', "' '", "'b | c'", '"$b"', "''"]


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=5))
def test_plain_script_is_parsed_as_by_lexer(words):
    text = " ".join(words)
    assert summarize_script(text) == summarize_script(f" {text}")  # leading whitespace prevents the shortcut
