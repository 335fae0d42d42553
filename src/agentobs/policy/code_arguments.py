"""Recognition of the source code in a tool's arguments, and of its language."""

import re
from collections.abc import Mapping

from agentobs.policy.globs import compile_lazily
from agentobs.policy.shell.program_catalog import CODE_OPTIONS, SHELLS
from agentobs.policy.shell.steps import Step
lazy from agentobs.policy.shell import inline_code
lazy from agentobs.policy.shell.scanner import Scanner

CODE_FIELDS = ("code", "source_code", "python_code", "cell")
_CODE_TOOL_PATTERN = compile_lazily(
    r"exec|run|eval|(?<![a-z])repl(?![a-z])|python|interpreter|kernel|jupyter|bash|shell"
)
_SHELL_TOOL_PATTERN = compile_lazily("bash|shell|command|cmd|terminal|ssh")
_INTERPRETERS_BY_LANGUAGE = {
    **dict.fromkeys(["javascript", "js", "typescript", "ts"], "node"),
    **dict.fromkeys(["shell", "shellscript", *SHELLS], "sh"),
    **{name: name for name in (*CODE_OPTIONS, "powershell")},
}
# These match the first statement of a script, after any comments.
_JAVASCRIPT_PATTERN = compile_lazily(
    r"(?:\s|//[^\n]*+|/\*(?s:.*?)\*/)*+(?:(?:export\s+)?(?:const|var|async|await|return)\s|export\s+(?:default|function)\s"
    r"|let\s+\w+\s+=|import\s[^\n]*from\s*['\"]|\(?\s*(?:async\s*)?\([\w, ]*\)\s*=>|(?:console|document|window)\.)"
)
_PYTHON_PATTERN = compile_lazily(r"(?:\s|#[^\n]*+)*+(?:import\s+\w|from\s+[\w.]+\s+import\s|def\s+\w+\(|print\()")
_LITERAL_PATTERN = compile_lazily(r"""(?s)`(?:[^`\\]|\\.)*+`?|"{3}.*?(?:"{3}|\Z)|"[^"\n]*+"?|'[^'\n]*+'?|//[^\n]*""")
_COMMAND_LINE_PATTERN = compile_lazily(r"(?m)(?:^|[;&|])[ \t]*+(?!return|yield)(?:[a-z][\w./-]*+ ++){1,3}--?[A-Za-z]")
_SHELL_ESCAPE_PATTERN = compile_lazily(r"(?m)^[ \t]*(?:!|%(?:sx|system) )(.+)")  # IPython's `!command`


def find_source_code(tool: str, fields: Mapping[str, object]) -> tuple[str, str] | None:
    """Return the code that the lowercase `tool` runs with the arguments `fields` and its interpreter, or `None`.

    A `script` argument is shell unless it starts like JavaScript or Python, so the result is `None` for shell.
    """
    declared_interpreter = _INTERPRETERS_BY_LANGUAGE.get(str(fields.get("language")).lower())
    if isinstance(script := fields.get("script"), str) and not _SHELL_TOOL_PATTERN.search(tool):
        interpreter = declared_interpreter or _infer_interpreter(script)
        if _COMMAND_LINE_PATTERN.search(_LITERAL_PATTERN.sub("", script)):  # a shell would run it despite other errors
            return None
        return (script, interpreter) if interpreter not in (None, "sh") else None
    for name in CODE_FIELDS:
        if isinstance(code := fields.get(name), str) and _CODE_TOOL_PATTERN.search(tool):
            default_interpreter = "sh" if _SHELL_TOOL_PATTERN.search(tool) else "python"
            return code, declared_interpreter or _infer_interpreter(code) or default_interpreter
    return None


def scan_source_code(scanner: Scanner, tool: str, code: str, interpreter: str) -> None:
    """Add the steps that `tool` performs by running `code` with `interpreter`."""
    if interpreter in ("sh", "powershell") or re.match(r"\s*%%(?:ba|z)?sh\b", code):
        scanner.scan_script(code, None, "", "powershell" if interpreter == "powershell" else "bash")
        return
    step = scanner.add_step(Step(tool, program=interpreter))
    for command in _SHELL_ESCAPE_PATTERN.findall(code) if interpreter == "python" else ():
        scanner.scan_script(command, step)
    inline_code.scan_inline_code(scanner, step, interpreter, code, "")


def _infer_interpreter(code: str) -> str | None:
    return "node" if _JAVASCRIPT_PATTERN.match(code) else "python" if _PYTHON_PATTERN.match(code) else None
