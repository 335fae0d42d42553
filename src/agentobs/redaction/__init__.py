"""Redaction of secrets in text and tool input.

All functions are thread-safe and write nothing. docs/privacy.md lists the secrets that are detected.
"""

from agentobs.redaction.nested import MAX_DEPTH, redact
from agentobs.redaction.summary import PREFIX, summarise, summarise_all
from agentobs.redaction.values import REDACTED
lazy from agentobs.redaction.personal_data import PiiKind
lazy from agentobs.redaction.redactor import Redactor
lazy from agentobs.redaction.settings import get_user_redactor

RULES_VERSION = 2
"""The version of the built-in rules. Text that was stored under an earlier version is redacted again."""

__all__ = [
    "MAX_DEPTH",
    "PREFIX",
    "REDACTED",
    "RULES_VERSION",
    "PiiKind",
    "Redactor",
    "get_user_redactor",
    "redact",
    "summarise",
    "summarise_all",
]
