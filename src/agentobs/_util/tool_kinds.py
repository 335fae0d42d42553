"""Classification of each agent's tool names into kinds, so that one rule or report covers all agents."""

from collections.abc import Mapping
from typing import Literal

Kind = Literal["shell", "read", "write", "edit", "search", "web", "agent", "mcp", "other"]

# The arguments that hold a command or a path, in any tool.
COMMAND_FIELDS = ("command", "cmd", "script", "shell_command")
PATH_FIELDS = (
    *("file_path", "path", "filename", "notebook_path", "target_file"),
    *("filePath", "absolute_path", "target_notebook", "paths", "file_paths"),
)

_TOOL_NAMES_BY_KIND: dict[Kind, str] = {
    "shell": """bash shell powershell local_shell shell_command exec_command unified_exec container.exec write_stdin
        run_shell_command terminal run_terminal_cmd run_terminal_command run_terminal_command_v2 run_in_terminal
        execute_command run_commands write_bash write_powershell monitor execute""",
    "read": "read view read_file read_file_v2 read_files read_many_files view_image notebookread copilot_readfile",
    "write": "write create write_file write_to_file create_file delete delete_file copilot_createfile",
    "edit": """edit multiedit notebookedit apply_patch applypatch patch replace edit_file edit_file_v2 edit_notebook
        search_replace str_replace strreplace str_replace_editor str_replace_based_edit_tool replace_in_file
        replace_string_in_file multi_replace_string_in_file insert_edit_into_file copilot_replacestring
        copilot_multireplacestring copilot_insertedit copilot_applypatch vscode_editfile_internal
        editor notebook_edit strreplacefile""",
    "search": """grep glob ls list find rg grep_files grep_search search_file_content search_files file_search
        glob_file_search list_dir list_dir_v2 list_directory list_files codebase_search search_codebase semantic_search
        semanticsearch ripgrep_raw_search copilot_findtextinfiles copilot_findfiles copilot_listdirectory""",
    "web": """webfetch websearch web_fetch web_search web_extract google_web_search fetch_webpage fetch_web_content
        copilot_fetchwebpage fetchurl searchweb""",
    "agent": """agent task subagent runsubagent spawn_agent collaborationspawn_agent invoke_agent delegate_task
        delegate_to_agent new_task sessions_spawn""",
}
_KIND_BY_TOOL_NAME = {name: kind for kind, names in _TOOL_NAMES_BY_KIND.items() for name in names.split()}

_INCIDENTAL_FIELDS = frozenset(
    {"description", "explanation", "justification", "instruction", "goal", "task_progress"}
    | {"summary", "riskLevel", "riskLevelReason"}
    | {"timeout", "timeout_ms", "timeoutMs", "yield_time_ms", "initial_wait", "block_until_ms", "max_output_tokens"}
)
# A custom tool may share a built-in tool's name, so a call counts as built-in only with one of these arguments.
_TARGET_FIELDS = frozenset({*COMMAND_FIELDS, *PATH_FIELDS, "commands", "chars", "patchText", "pattern"})


def get_tool_kind(tool: str) -> Kind:
    """Return the kind for the case-insensitive name `tool`. A custom tool has the kind `"other"`."""
    name = tool.lower()
    return _KIND_BY_TOOL_NAME.get(name) or ("mcp" if name.startswith(("mcp_", "mcp:")) else "other")


def strip_incidental_arguments(tool: str, input: object) -> object:
    """Return `input` without arguments that do not affect the call, such as Bash's `description` and `timeout`.

    The input of a custom or MCP `tool` is returned unchanged, because any of its arguments may be significant.
    """
    if not isinstance(input, Mapping):
        return input
    kind = get_tool_kind(tool)
    if kind == "agent" and "prompt" in input:
        return {key: value for key, value in input.items() if key != "description"}
    if kind in ("shell", "read", "write", "edit", "search") and not _TARGET_FIELDS.isdisjoint(input):
        return {key: value for key, value in input.items() if key not in _INCIDENTAL_FIELDS}
    return input
