"""Extraction of a tool call's target (a program, a skill or an MCP tool) from its name and input summary."""

import functools
import re

from agentobs._util.tool_kinds import COMMAND_FIELDS, get_tool_kind

_SKILL_TOOLS = frozenset({"skill", "activate_skill", "skill_view", "use_skill"})
_SKILL_NAME_PATTERN = re.compile(r'"(?:skill|skill_name|name|command)": ?"/?([^"\\]+)')
_COMMAND_FIELD_PATTERN = re.compile(rf'"(?:{"|".join(COMMAND_FIELDS)}|commands)": ?\[?"(?:(?:[\w/]*sh)", ?"-l?c", ?")?')
# An approximation for display only. Policy decisions use the full shell parser.
_PROGRAM_PATTERN = re.compile(
    r"""(?:\s|\\[nt]|\(|\#.*?\\n|cd\s(?:[^;&\\]|\\[^n])*(?:&&|;|\\n)|\w+=\S*\s|(?:sudo|env|time|timeout\s\w+)\s)*+
    (?:[\w.~$-]*/)*+(\w[\w.+-]{0,39})""",
    re.VERBOSE,
)


def is_skill_tool(tool_name: str) -> bool:
    """Return whether `tool_name` is a tool that loads skills."""
    return tool_name.lower() in _SKILL_TOOLS


@functools.lru_cache(maxsize=1024)
def has_target(tool_name: str) -> bool:
    """Return whether calls to `tool_name` load a skill or run a program."""
    return is_skill_tool(tool_name) or get_tool_kind(tool_name) == "shell"


def extract_target(tool_name: str, input_summary: str) -> str:
    """Return the skill that a call to `tool_name` loads or the first program that it runs, from its `input_summary`.

    Return an empty string if there is neither.
    """
    if not has_target(tool_name):
        return ""
    if is_skill_tool(tool_name):
        return extract_skill_name(input_summary)
    field_match = _COMMAND_FIELD_PATTERN.search(input_summary)
    match = _PROGRAM_PATTERN.match(input_summary, field_match.end() if field_match else 0)
    return match[1] if match else ""


def extract_skill_name(input_summary: str) -> str:
    """Return the skill named in the `input_summary` of a skill call, or an empty string."""
    return match[1] if (match := _SKILL_NAME_PATTERN.search(input_summary)) else ""


def split_mcp_name(tool_name: str) -> tuple[str, str] | None:
    """Split a `tool_name` such as `mcp__github__search` into its server and tool, or return `None` if it is not MCP."""
    if get_tool_kind(tool_name) != "mcp":
        return None
    qualified_name = tool_name[3:].lstrip("_:")
    server_name, _, name = qualified_name.partition(
        next((separator for separator in ("__", ":", "/") if separator in qualified_name), "_")
    )
    return (server_name, name) if name else ("(unnamed)", server_name)
