"""The text that each share category covers. The client omits it from a sync, and the server removes it."""

import json
import re

from agentobs.reports.call_targets import extract_skill_name, is_skill_tool

FREE_TEXT_SHARES = frozenset({"prompts", "tools"})
"""The categories that must both be shared for text that can quote any part of a session."""

REQUIRED_SHARES_BY_NOTE_KIND = {
    "prompt": frozenset({"prompts"}),
    "interruption": frozenset({"prompts"}),
    "failure": frozenset({"tools"}),
    "compaction": FREE_TEXT_SHARES,
}

FIXED_TEXT_EVIDENCE_KINDS = ("git", "ending", "note")
"""The kinds of score evidence whose text never quotes the session."""


def strip_skill_input(input_summary: str) -> str | None:
    """Return the `input_summary` of a skill call with only the skill's name, or `None` if it names none."""
    skill_name = _sanitize_skill_name(extract_skill_name(input_summary))
    return json.dumps({"skill": skill_name}) if skill_name else None


def strip_activity_subject(tool_name: str, subject: str) -> str:
    """Return the `subject` of pruned calls to `tool_name` if it is a skill's name, or else an empty string."""
    return _sanitize_skill_name(subject) if is_skill_tool(tool_name) else ""


def _sanitize_skill_name(name: str) -> str:
    """Return `name` if it is a plain skill name, or an empty string if it may be a path or a command."""
    return name if re.fullmatch(r"[\w:.-]{1,80}", name) else ""
