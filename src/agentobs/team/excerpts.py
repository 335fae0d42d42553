"""Excerpts: the diffs and test output that a session page shows when no transcript is available."""

from agentobs._util.tool_kinds import COMMAND_FIELDS, get_tool_kind
from agentobs.outcomes import test_runners
from agentobs.redaction import get_user_redactor

MAX_EXCERPT_CHARS = 20_000
_SUMMARY_TAIL_CHARS = 4000  # A test runner prints its summary at the end of its output.


def is_test_run(tool_name: str, output: object) -> bool:
    return (
        get_tool_kind(tool_name) == "shell"
        and isinstance(output, str)
        and bool(test_runners.parse_summary(output[-_SUMMARY_TAIL_CHARS:]))
    )


def extract_command(tool_input: object) -> str:
    input_fields = tool_input if isinstance(tool_input, dict) else {}
    return get_user_redactor().summarise(
        next((input_fields[name] for name in COMMAND_FIELDS if name in input_fields), tool_input)
    )


def truncate_excerpt(text: str) -> str:
    """Redact `text` and truncate it to `MAX_EXCERPT_CHARS`, removing the middle to keep a final test summary."""
    text = get_user_redactor().redact(text.replace("\0", ""))
    if len(text) <= MAX_EXCERPT_CHARS:
        return text
    half_length = MAX_EXCERPT_CHARS // 2
    return f"{text[: half_length - 3]}\n…\n{text[-half_length:]}"
