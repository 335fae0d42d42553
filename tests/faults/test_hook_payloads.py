"""Tests that hooks respond to malformed payloads and still block forbidden calls."""

import json
import random
import re

import pytest

from agentobs import Budget, budget
from agentobs.hooks import dialects

from support import all_agents, corruption, hooks

EXTRA_PAYLOAD_FIELDS = {
    "duration_ms": 5,
    "tool_response": {"exit_code": 1},
    "model": "gpt-5",
    "input_tokens": 5,
    "prompt": "go",
}


@pytest.mark.parametrize("agent", hooks.PRE_TOOL_EVENTS)
def test_hook_handles_corrupted_payloads(agent):
    rng = random.Random(agent)
    budget.save(Budget(usd=1000, period="daily", action="block"))
    call = hooks.build_shell_payload(agent, "rm -rf /", **EXTRA_PAYLOAD_FIELDS)
    for field_name in call.keys() - {"tool_name", "tool_input", "toolName", "toolArgs"}:
        for invalid_value in ("a\0b", "\ud83d", [{}], -(10**30)):
            response = hooks.run_hook(agent, hooks.PRE_TOOL_EVENTS[agent], call | {field_name: invalid_value})
            assert re.search("no-recursive-force-delete|cannot be checked", json.dumps(response)), (
                field_name,
                invalid_value,
            )
    for event in dialects.get_dialect(agent).stages_by_event:
        for payload in (call | {"transcript_path": "a\0b"}, *(corruption.corrupt_value(rng, call) for _ in range(4))):
            assert isinstance(hooks.run_hook(agent, event, payload), dict | None)
    for reader in all_agents.iter_ledger_readers():
        reader()
