"""Matching of user-defined rules against a call's tool, commands and paths."""

import functools
import re
from collections.abc import Collection, Mapping

from agentobs._util.tool_kinds import get_tool_kind
from agentobs.policy.calls import ParsedCall
from agentobs.policy.globs import compile_path_glob, compile_text_glob, has_wildcard
from agentobs.policy.rules import Rule
from agentobs.policy.shell.steps import Access, Step, is_inside

# A rule that names one of these tools applies to every tool of the same kind.
_KIND_BY_GENERIC_TOOL = {
    "bash": "shell",
    "read": "read",
    "write": "write",
    "edit": "edit",
    "agent": "agent",
    "task": "agent",
}
_TOOL_ALIASES = {
    "webfetch": ("web_fetch", "web_extract", "fetch_webpage", "fetch_web_content", "copilot_fetchwebpage"),
    "websearch": ("web_search", "google_web_search"),
    "grep": ("rg", "grep_files", "grep_search", "search_file_content", "search_files", "copilot_findtextinfiles"),
}
_ACCESS_BY_TOOL = {"read": ("read",), "write": ("write", "delete"), "edit": ("write", "delete")}


def can_apply(rule: Rule, tool: str, kind: str) -> bool:
    """Return whether `rule` can match any call of `tool`, which is of the given `kind`."""
    return matches_tool(rule, tool, kind) or _applies_by_access(rule)


def is_applicable(
    rule: Rule, arguments: object, labels: Mapping[str, str] | None, earlier_tools: Collection[str] | None
) -> bool:
    """Return whether a call's `arguments` and its run's `labels` and `earlier_tools` satisfy `rule`.

    `None` means that the run is unknown, which satisfies only a rule that stops calls.
    """
    is_allow_rule = rule.decision == "allow"
    for condition in rule.conditions:
        if not condition.is_satisfied(arguments, is_allow_rule=is_allow_rule):
            return False
    if (rule.labels and labels is None) or (rule.after and earlier_tools is None):
        return not is_allow_rule
    for condition in rule.label_conditions:
        if not condition.is_satisfied(labels, is_allow_rule=is_allow_rule):
            return False
    return not rule.after or any(
        matches_tool_name(pattern, tool, get_tool_kind(tool), not is_allow_rule)
        for pattern in rule.after
        for tool in earlier_tools or ()
    )


def matches_call(rule: Rule, call: ParsedCall) -> bool:
    """Return whether `rule`, which must be applicable, matches any command or file of `call`."""
    return any(
        matches_step(rule, call, step, file_access) for step in call.steps for file_access in (None, *step.files)
    )


def matches_step(rule: Rule, call: ParsedCall, step: Step, file_access: tuple[str, Access] | None) -> bool:
    """Return whether `rule` matches `step`, or only its `file_access` if that is not `None`.

    `rule` must be applicable to `call`, as reported by `is_applicable`.
    """
    if not matches_tool(rule, call.tool, call.kind) and not (
        file_access and file_access[1] in _ACCESS_BY_TOOL[str(rule.tool).lower()]
    ):
        return False
    if rule.path_pattern:
        if file_access:
            is_match = _matches_path(rule, call, file_access[0])
        elif call.kind != "shell":
            is_match = compile_path_glob(rule.path_pattern)(call.text.replace("\\", "/"))
        else:  # a rule that allows a path allows a command on it only if `command_pattern` is also set
            is_match = bool(rule.command_pattern and step.files) and all(
                _matches_path(rule, call, path) for path, _ in step.files
            )
        if not is_match:
            return False
    return not rule.command_pattern or _matches_command(rule.command_pattern, rule.decision == "allow", call, step)


def _applies_by_access(rule: Rule) -> bool:
    """Return whether `rule` restricts an access type: a rule that denies Read a path also denies it to `cat`."""
    return bool(rule.path_pattern) and rule.decision != "allow" and str(rule.tool).lower() in _ACCESS_BY_TOOL


def matches_tool(rule: Rule, tool: str, kind: str) -> bool:
    """Return whether `rule` names `tool`, which is of the given `kind`, or names no tool."""
    return not rule.tool or matches_tool_name(rule.tool, tool, kind, rule.decision != "allow")


@functools.lru_cache(maxsize=4096)
def matches_tool_name(pattern: str, tool: str, kind: str, is_restrictive: bool) -> bool:
    """Return whether the glob `pattern` names `tool`, of the given `kind`.

    If `is_restrictive`, it also matches the ambiguous names that some clients give to the same tool.
    """
    pattern, tool = pattern.strip().lower(), tool.lower()
    if (
        _KIND_BY_GENERIC_TOOL.get(pattern) == kind
        or tool in _TOOL_ALIASES.get(pattern, ())
        or (pattern == tool if pattern.isascii() and not has_wildcard(pattern) else compile_text_glob(pattern)(tool))
    ):
        return True
    if pattern == "write":  # some agents write files only through a patch tool
        return is_restrictive and "patch" in tool and kind == "edit"
    if not pattern.startswith("mcp__"):
        return False
    server, _, name = pattern.removeprefix("mcp__").partition("__")
    if server == "*" and name in ("", "*"):
        return get_tool_kind(tool) == "mcp"
    name_patterns = [f"mcp_{server}_{name}"]
    if is_restrictive and server != "*":
        name_patterns += [f"{server}{separator}{name}" for separator in "-_/"]
    if is_restrictive and name.strip("*"):  # Cursor omits the server from a tool's name
        name_patterns.append(f"mcp:{name}")
    return compile_text_glob(*name_patterns)(tool)


def _matches_path(rule: Rule, call: ParsedCall, path: str) -> bool:
    pattern = str(rule.path_pattern).replace("\\", "/").removeprefix("./")
    matcher = compile_path_glob(call.home + pattern[1:] if pattern.startswith("~/") else pattern)
    path_variants = [path, path[len(call.cwd) :].lstrip("/")] if is_inside(path, call.cwd) else [path]
    if rule.decision != "allow":
        path_variants += [f"{variant}/" for variant in path_variants]  # `secrets/**` also matches `secrets`
        path_variants += call.original_paths.get(path, ())
    return any(map(matcher, path_variants))


def _matches_command(pattern: str, is_allow_rule: bool, call: ParsedCall, step: Step) -> bool:
    matcher = compile_text_glob(pattern)
    if call.kind != "shell":
        return call.matches_glob(pattern)
    if not is_allow_rule:
        return call.matches_glob(pattern) or matcher(step.text) or matcher(" ".join([step.program, *step.args]))
    if matcher(step.text):
        return True
    # `sudo rm -rf /tmp/x` and `cd a && make` allow the commands that they name; `sudo *` allows only sudo.
    ancestor, matches_ancestor = step.parent, call.matches_glob(pattern)
    while ancestor and not matches_ancestor:
        matches_ancestor, ancestor = matcher(ancestor.text), ancestor.parent
    return matches_ancestor and compile_text_glob(*_extract_subcommands(pattern))(re.sub("[\"']", "", step.text))


@functools.lru_cache(maxsize=1024)
def _extract_subcommands(pattern: str) -> tuple[str, ...]:
    pattern = re.sub("[\"']", "", pattern)
    without_redirects = re.sub(r"\s*[\d&]?[<>]+&?\s*\S+", "", pattern)
    command_word_lists = [
        command_text.split()
        for text in (pattern, without_redirects)
        for command_text in re.split(r"\$?[;&|\n()`]+", text)
    ]
    suffixes = (" ".join(words[start_index:]) for words in command_word_lists for start_index in range(len(words)))
    return tuple(suffix for suffix in suffixes if not suffix.startswith(("*", "?")))
