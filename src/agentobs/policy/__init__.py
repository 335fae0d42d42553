"""Policy evaluation for tool calls.

No function needs the ledger, and only `init` writes a file.
"""

from agentobs.policy.engine import evaluate
from agentobs.policy.file import current, init, load, parse, path, schema
from agentobs.policy.model import Decision, Policy
from agentobs.policy.packs import starter_rules
from agentobs.policy.rules import Action, CallInfo, Rule
from agentobs.policy.starter import StarterRule
lazy from agentobs.policy.data_flow import ToolFlow
lazy from agentobs.policy.limits import Limit

__all__ = [
    "Action",
    "CallInfo",
    "Decision",
    "Limit",
    "Policy",
    "Rule",
    "StarterRule",
    "ToolFlow",
    "current",
    "evaluate",
    "init",
    "load",
    "parse",
    "path",
    "schema",
    "starter_rules",
]
