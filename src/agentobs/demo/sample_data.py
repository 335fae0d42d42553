"""Sample data for every page of the dashboard: a history, budgets, denials and a pending approval."""

import contextlib
import math
from pathlib import Path

import attrs

from agentobs import approvals, budget, ingest
from agentobs._util import clock
from agentobs.budget import Budget
from agentobs.demo.history import History, write_history
from agentobs.demo.scripted_agent import run_scripted_agent
from agentobs.errors import ApprovalRequired
from agentobs.guard import Guard

# Each budget, and the fraction of it that the sample history should use.
_BUDGETS = (
    (Budget(period="daily", usd=1), 0.95),
    (Budget(period="monthly", usd=1, action="warn"), 0.3),
    (Budget(period="block5h", tokens=1, agent="claude"), 0.55),
)


def create_sample_data(home_directory: Path, *, megabytes: float = 80) -> History:
    """Write about `megabytes` of history, and other data, in the `home_directory` from `use_temporary_home`."""
    history = write_history(home_directory, megabytes=megabytes, days=160, longest_turns=36)
    ingest.import_history()
    list(run_scripted_agent())
    for approval in approvals.pending():
        approvals.deny(approval.id)
    guard = Guard("release-bot")
    tool_input = {"command": "git reset --hard origin/main", "description": "Start the release from a clean tree"}
    with guard.run(), contextlib.suppress(ApprovalRequired), guard.attempt("Bash", tool_input):
        pass
    for budget_template, used_fraction in _BUDGETS:
        limit_amount = math.ceil(float(budget.check([budget_template], sync=False)[0].spent) / used_fraction) or 10
        budget.save(
            attrs.evolve(budget_template, usd=limit_amount)
            if budget_template.usd
            else attrs.evolve(budget_template, tokens=_round_up_tokens(limit_amount))
        )
    _write_log(home_directory / ".codex" / "log" / "codex-tui.log")
    return history


def _round_up_tokens(token_count: int) -> int:
    return math.ceil(token_count / 100_000) * 100_000


def _write_log(path: Path) -> None:
    lines = "INFO session started", "INFO running pytest -q", "WARN stream closed, retrying", "INFO turn complete"
    timestamps = (clock.from_ms(clock.now_ms() - age_seconds * 1000) for age_seconds in range(900, 0, -25))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "".join(f"{timestamp:%Y-%m-%dT%H:%M:%SZ} {lines[index % 4]}\n" for index, timestamp in enumerate(timestamps))
    )
