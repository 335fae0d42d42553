import json
import subprocess
import time

import pytest

from agentobs import Budget, budget, ingest
from agentobs.hooks.installers import targets

from support.hooks import SESSION_ID, append_response, get_decision, run_pre_tool_hook
from support.ledger import query_rows


def build_payload(used_percent=78):
    window = {"used_percentage": used_percent, "resets_at": int(time.time()) + 125 * 60 + 30}
    session_fields = {"cost": {"total_cost_usd": 1.234}, "context_window": {"used_percentage": 43}}
    return json.dumps({"session_id": SESSION_ID, "rate_limits": {"five_hour": window}, **session_fields})


@pytest.mark.parametrize(("used_percent", "expected_text"), [(74, "74%"), (78, "78%!"), (90, "90%!!")])
def test_status_line_formats_limit_cost_and_context(run_cli, used_percent, expected_text):
    assert (
        run_cli("statusline", input=build_payload(used_percent)).output
        == f"5h {expected_text} (2h 5m)  ·  session $1.23  ·  ctx 43%\n"
    )


@pytest.mark.parametrize("payload_text", ["", "{", '{"cost": 3, "context_window": {"used_percentage": null}}'])
def test_status_line_defaults_to_product_name(run_cli, payload_text):
    assert run_cli("statusline", input=payload_text).output == "agentobs\n"


def test_status_line_shows_most_used_budget_without_importing(run_cli):
    budget.save(Budget(period="daily", usd=5))
    budget.save(Budget(period="monthly", usd=100))
    append_response(100_000)
    ingest.import_history(["claude"])
    append_response(300_000)
    assert run_cli("statusline", "--show", "Budget", input=build_payload()).output == "$1.50/$5.00 30%\n"
    ingest.import_history(["claude"])
    assert run_cli("statusline", "--show", "budget", input=build_payload()).output == "OVER $6.00/$5.00\n"
    assert 'Did you mean "budget"' in run_cli("statusline", "--show", "budgt", input="", code=1).output


def test_vendor_rate_limit_applies_to_five_hour_budget(run_cli):
    budget.save(Budget(period="block5h", tokens=10**9))
    assert run_pre_tool_hook("claude", "ls") is None
    run_cli("statusline", input=build_payload(100))
    assert query_rows("SELECT agent, minutes, used_percent FROM rate_limits") == [("claude", 300, 100)]
    assert get_decision(run_pre_tool_hook("claude", "ls")) == "deny"


def test_installed_command_prints_status_line(claude_hooks):
    command = json.loads(targets.get_installer("claude").hooks_file.read_text())["statusLine"]["command"]
    assert subprocess.check_output(command, shell=True, input=build_payload(), encoding="utf-8").endswith(
        "  ·  ctx 43%\n"
    )
