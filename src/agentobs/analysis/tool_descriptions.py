"""One-line descriptions of well-known tools."""

from agentobs._util.tool_kinds import get_tool_kind

_DESCRIPTIONS_BY_KIND = {
    "shell": "Runs a shell command.",
    "read": "Reads a file.",
    "write": "Creates or overwrites a file.",
    "edit": "Changes part of a file.",
    "search": "Searches the project's files.",
    "web": "Fetches a web page.",
    "agent": "Delegates a task to a subagent, which has its own context.",
}
_NAMES_BY_DESCRIPTION = {
    "Finds files by name.": "glob find file_search glob_file_search copilot_findfiles",
    "Lists a directory.": "ls list list_dir list_dir_v2 list_directory list_files copilot_listdirectory",
    "Searches the text of files.": "grep rg grep_files grep_search search_file_content copilot_findtextinfiles",
    "Searches the web.": "websearch web_search google_web_search",
    "Deletes a file.": "delete delete_file",
    "Applies a patch to one or more files.": "apply_patch applypatch copilot_applypatch",
    "Changes a cell of a notebook.": "notebookedit edit_notebook",
    "Shows an image to the model.": "view_image",
    "Sends input to a command that is still running.": "write_stdin write_bash write_powershell",
    "Reads the output of a background task.": "bashoutput taskoutput read_bash",
    "Stops a background task.": "killshell killbash taskstop stop_bash",
    "Updates the agent's to-do list.": "todowrite todo_write write_todos update_plan taskcreate taskupdate",
    "Reads the agent's to-do list.": "todoread tasklist taskget",
    "Asks you a question and waits for the answer.": "askuserquestion ask_user ask_followup_question",
    "Starts planning, with no changes to files.": "enterplanmode enter_plan_mode",
    "Shows a plan for you to approve.": "exitplanmode exit_plan_mode",
    "Loads a skill's instructions.": "skill activate_skill skill_view",
    "Loads the definitions of deferred tools.": "toolsearch tool_search",
    "Waits for a subagent to finish.": "wait_agent",
    "Saves a fact for later sessions.": "save_memory",
}
_DESCRIPTIONS_BY_NAME = {
    name: description for description, names in _NAMES_BY_DESCRIPTION.items() for name in names.split()
}


def describe_tool(name: str) -> str | None:
    """Return a one-sentence tooltip for the tool `name`, or `None` if it is unknown, as every MCP tool is."""
    return _DESCRIPTIONS_BY_NAME.get(name.lower()) or _DESCRIPTIONS_BY_KIND.get(get_tool_kind(name))
