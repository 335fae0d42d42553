"""The `agentobs policy` command group."""

import json
import re
import shlex
from pathlib import Path

import attrs
import click

from agentobs import policy
from agentobs._util.tool_kinds import get_tool_kind
from agentobs.cli.output import print_json, print_line, print_table
from agentobs.cli.replay import replay_policy

_COLORS_BY_ACTION = {"allow": "green", "needs_approval": "yellow", "block": "red"}

policy_file_option = click.option(
    "--policy", "file", type=click.Path(path_type=Path), metavar="FILE", help="Use this file, not your policy.json."
)


@click.group("policy")
def manage_policy() -> None:
    """Create, validate and test the rules for tool calls."""


manage_policy.add_command(replay_policy)


@manage_policy.command("init")
@click.option(
    "--force", "should_replace", is_flag=True, help="Replace an existing file, keeping a copy as policy.json.bak."
)
def write_starter_policy(should_replace: bool) -> None:
    """Write a starter policy.json."""
    if policy.init(should_replace):
        print_line(f"Wrote {policy.path()}")
    else:
        print_line(f"Kept {policy.path()}. Use --force to replace it.")


@manage_policy.command("check")
@policy_file_option
def check_policy(file: Path | None) -> None:
    """Validate the policy and list its rules. Exits with 1 on an error."""
    active_policy, path = policy.load(file), file or policy.path()
    rows = [
        [rule.name, "yours" if isinstance(rule, policy.Rule) else "your limit", rule.decision]
        for rule in active_policy.rules
    ]
    rows += [[name, "your sink", "needs_approval"] for name, flow in active_policy.tools.items() if flow.sink]
    rows += [
        [rule.name, rule.pack, rule.decision if active_policy.disable.isdisjoint(rule.switches) else "off"]
        for rule in policy.starter_rules()
    ]
    print_table(["Rule", "Pack", "Decision"], [["self-protection", "always on", "block"], *rows])
    print_line()
    print_line(f"Anything else: {active_policy.default_decision}.")
    print_line(f"{path} is valid." if path.exists() else f"There is no {path}, so the starter rules apply.", "green")


@manage_policy.command("test", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("tool")
@click.argument("input_words", metavar="INPUT...", nargs=-1)
@policy_file_option
@click.option("--cwd", type=click.Path(), help="The project directory.  [default: the current one]")
@click.option("--json", "as_json", is_flag=True, help="Print the decision as JSON.")
def evaluate_call(tool: str, input_words: tuple[str, ...], file: Path | None, cwd: str | None, as_json: bool) -> None:
    """Show the policy's decision for a call of TOOL, without running it.

    INPUT is a command, a path, or the tool's arguments as a JSON object. If TOOL is not an agent's built-in tool, it
    may also be the start of a command line.

    \b
    Examples:
      agentobs policy test Bash "git status; rm -rf ./build"
      agentobs policy test git push --force
      agentobs policy test Read .env
      agentobs policy test refund '{"usd": 250}'
    """
    text, active_policy = " ".join(input_words), policy.load(file)
    if not input_words and get_tool_kind(tool) != "other":
        raise click.MissingParameter(param_hint="'INPUT...'", param_type="argument")
    if get_tool_kind(tool) == "shell":
        text = _join_words(input_words)
    if is_json := bool(re.match(r"""\s*\{\s*["'}]""", text)):
        try:
            json.loads(text)
        except ValueError as error:
            raise click.BadParameter(f"not valid JSON ({error})", param_hint="INPUT") from None
    decisions = [
        policy.evaluate(tool_name, tool_input, active_policy, cwd)
        for tool_name, tool_input in ([(tool, text)] if is_json else _list_candidate_calls(tool, input_words, text))
    ]
    matched_decisions = [candidate for candidate in decisions if candidate.rule not in (None, "default-decision")]
    denials = [candidate for candidate in matched_decisions if candidate.action != "allow"]
    decision = (denials or matched_decisions or decisions)[0]
    if as_json:
        print_json(attrs.asdict(decision))
        return
    print_line(decision.action, f"bold {_COLORS_BY_ACTION[decision.action]}")
    for label, value in (("Rule", decision.rule), ("Matched", decision.command), ("Reason", decision.reason)):
        if value:
            print_line(f"  {label:8} {value}")


def _join_words(words: tuple[str, ...]) -> str:
    """Join `words` into a command line, restoring the quotes that the user's shell removed."""
    return words[0] if len(words) == 1 else " ".join(shlex.quote(word) if " " in word else word for word in words)


def _list_candidate_calls(tool: str, words: tuple[str, ...], text: str) -> list[tuple[str, str | dict[str, str]]]:
    """Return the calls, as tool name and input, that `tool` followed by `words` (joined as `text`) may denote."""
    command_line_call = "Bash", _join_words((tool, *words))
    if get_tool_kind(tool) in ("shell", "read", "write", "edit"):
        # `bash -c …` and `patch -p1 …` name a program rather than the tool of the same name.
        return [command_line_call] if text.startswith("-") else [(tool, text)]
    if not words:
        return [command_line_call]
    tool_calls: list[tuple[str, str | dict[str, str]]] = [(tool, {"command": text}), (tool, {"path": text})]
    if get_tool_kind(tool) == "mcp" or not tool.islower():
        return tool_calls
    # One word may be a custom tool's whole input. Several words are a program's arguments.
    return [(tool, {}), command_line_call] if len(words) > 1 and "_" not in tool else [*tool_calls, command_line_call]


@manage_policy.command("schema")
def print_schema() -> None:
    """Print the JSON Schema of policy.json."""
    click.echo(policy.schema(), nl=False)
