import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import (
    Budget,
    BudgetExceeded,
    ConfigError,
    Guard,
    LedgerError,
    MissingContext,
    Usage,
    budget,
    guarded,
)
from agentobs._util import clock
from agentobs.budget.service import BudgetService, get_budget_service
from agentobs.events import RateLimit
from agentobs.policy import Policy
from agentobs.store import backlog
from agentobs.store.ledger import open_ledger
from agentobs.store.location import Location
from agentobs.store.mapping import RowMapper
from agentobs.testing import MemoryGuard

from support.claude import append_transcript, make_response
from support.ledger import query_rows

MODEL = "claude-opus-4-6"
NOON = datetime(2026, 3, 11, 12, tzinfo=UTC)  # a Wednesday


def build_usage_for_usd(usd):
    return Usage(output=int(usd * 40_000))


@pytest.fixture
def set_time(monkeypatch):
    def set_clock(timestamp):
        monkeypatch.setattr(clock, "now_ms", lambda: clock.to_ms(timestamp))

    set_clock(NOON)
    return set_clock


def write_claude_spend(usd, timestamp, **fields):
    append_transcript(
        "s1", [make_response(f"m{timestamp}", build_usage_for_usd(usd).output, input=0, at=timestamp, **fields)]
    )


def test_each_period_counts_only_requests_in_its_window(set_time):
    for days, usd in ((0, 1), (2, 2), (3, 4), (11, 8)):
        write_claude_spend(usd, NOON - timedelta(days=days))
    statuses = budget.check([Budget(usd=3, period=period) for period in ("daily", "weekly", "monthly")])
    assert [(status.spent, status.exceeded) for status in statuses] == [(1, False), (3, True), (7, True)]
    assert statuses[2].resets_at == datetime(2026, 4, 1, tzinfo=UTC)


def test_daily_window_uses_budget_timezone_across_dst(set_time):
    set_time(datetime(2026, 3, 8, 12, tzinfo=UTC))
    [status] = budget.check([Budget(usd=1, period="daily", timezone="america/new_york")])
    assert (status.starts_at.hour, status.resets_at - status.starts_at) == (5, timedelta(hours=23))


def test_token_budget_excludes_cache_reads():
    guard = Guard("bot", budgets=[Budget(tokens=100, period="daily")])
    guard.record("unknown-model", Usage(input=1, output=2, cache_read=1000, cache_write=4, cache_write_1h=8))
    assert (guard.budgets()[0].spent, guard.budgets()[0].remaining) == (15, 85)


def test_exceeded_budget_is_audited_and_blocks_across_restarts_until_reset(set_time):
    def create_guard():
        guard = Guard("bot", budgets=[Budget(usd=1, period="daily")])
        guard.tool(lambda: "ok", name="look", on_refusal="return")
        return guard

    create_guard().record(MODEL, build_usage_for_usd(1))
    with pytest.raises(BudgetExceeded, match=r"\$1.00 of \$1.00") as refusal:
        create_guard().run().call("look")
    assert refusal.value.status.spent == 1
    assert query_rows("SELECT tool, rule FROM decisions") == [("look", "budget:daily")]
    Guard("someone-else", budgets=[Budget(usd=1, period="daily")]).check()
    set_time(NOON + timedelta(hours=12))
    assert create_guard().run().call("look") == "ok"


def test_warn_budget_logs_once_per_level_and_does_not_block(caplog):
    budget.save(Budget(usd=10, period="daily", action="warn"))
    guard = Guard("bot")
    for _ in range(12):
        guard.record(MODEL, build_usage_for_usd(1))
        guard.check()
    assert [message.split(":")[0] for message in caplog.messages] == [
        "The daily budget is 80% used",
        "The daily budget is spent",
    ]
    balances = get_budget_service().get_balances((), guard._get_context())
    assert len(balances) == 1
    assert BudgetService(open_ledger()).claim_notifications(balances, 1) == []


def test_each_label_value_and_run_has_separate_limit():
    guard = Guard("bot", budgets=[Budget(usd=3, period="monthly", per="customer"), Budget(usd=2, period="run")])

    @guard.model
    def call_model():
        return SimpleNamespace(model=MODEL, usage=build_usage_for_usd(1))

    @guard.run
    def run_until_refused(customer):
        with pytest.raises(BudgetExceeded) as refusal:  # noqa: PT012
            while True:
                with guard.run(step="nested"):
                    call_model()
        return guard.current_run().spent, guard.current_run().remaining, refusal.value.rule

    assert run_until_refused("acme") == (2, 0, "budget:run")
    assert run_until_refused("acme") == (1, 0, "budget:monthly")
    assert run_until_refused("globex") == (2, 0, "budget:run")
    assert {status.group: status.spent for status in guard.budgets() if status.budget.per} == {"acme": 3, "globex": 2}


def test_missing_label_or_run_raises_and_spend_is_recorded():
    guard = Guard("bot", budgets=[Budget(usd=1, period="run", per="customer")])
    with guard.run(), pytest.raises(MissingContext, match="'customer'"):
        guard.record(MODEL, build_usage_for_usd(1))
    assert query_rows("SELECT count(*) FROM requests") == [(1,)]
    guard = Guard("bot", budgets=[Budget(usd=1, period="run")])
    with guard.run():
        with ThreadPoolExecutor() as pool, pytest.raises(MissingContext, match="an open run"):
            pool.submit(guard.check).result()
        guard.check()


def test_scope_filters_restrict_counted_spend(set_time):
    write_claude_spend(1, NOON, cwd="/a/app/src", session="s1")
    write_claude_spend(2, NOON - timedelta(seconds=1), cwd="/a/app2", session="s2", model=f"{MODEL}-20260205")
    with (guard := Guard("bot")).run(team="red"):
        guard.record("claude-haiku-4-5", Usage(input=4_000_000))
    scopes = [
        {"project": "/a/app"},
        {"model": MODEL},
        {"model": "*haiku*"},
        {"agent": "claude"},
        {"labels": {"team": "red"}},
    ]
    assert [status.spent for status in budget.check([Budget(usd=9, period="daily", **scope) for scope in scopes])] == [
        1,
        3,
        4,
        3,
        4,
    ]


def test_model_budget_blocks_only_sessions_using_that_model():
    budget.save(Budget(usd=1, period="daily", model=MODEL))
    (spending_guard := Guard("spender")).record(MODEL, build_usage_for_usd(1))
    with pytest.raises(BudgetExceeded):
        spending_guard.check()
    (other_guard := Guard("other")).check()
    with other_guard.reserve("claude-haiku-4-5", Usage(input=1)) as hold:
        hold.release()


def test_subscription_cost_does_not_block_library_call(home_directory, set_time):
    write_claude_spend(5, NOON)
    budget.save(Budget(usd=1, period="daily"))
    assert budget.check()[0].exceeded
    with pytest.raises(BudgetExceeded):
        Guard("bot").check()
    (home_directory / ".claude.json").write_text('{"oauthAccount": {"seatTier": "pro"}}')
    Guard("bot").check()


def test_unpriced_model_counts_as_estimate_until_price_is_set(run_cli):
    guard = Guard("bot", budgets=[Budget(usd=5, period="daily")])
    guard.record("claude-opus-99", Usage(output=1_000_000))
    with pytest.raises(BudgetExceeded, match="claude-opus-99, which has no price"):
        guard.check()
    run_cli("pricing", "set", "claude-opus-99", "--input", "1", "--output", "2")
    assert guard.budgets()[0].spent == 2


def test_five_hour_window_is_estimated_unless_vendor_reports_reset(set_time):
    for hours in (11, 7, 4.5, 1):  # windows open 11 and 4.5 hours ago
        write_claude_spend(1, NOON - timedelta(hours=hours))
    budget.save(Budget(usd=10, period="block5h"))
    [status] = budget.check()
    assert (status.spent, status.resets_at, status.window_estimated) == (2, NOON + timedelta(minutes=30), True)
    reset_time = NOON + timedelta(hours=3)
    (row_mapper := RowMapper("claude")).add_events(
        RateLimit(session="s1", at=NOON, minutes=300, used_percent=100, resets_at=reset_time)
    )
    open_ledger().write_buffer.write_batch(row_mapper.build_batch(), 1)
    [status] = budget.check()
    assert (status.spent, status.resets_at, status.window_estimated, status.exceeded) == (1, reset_time, False, True)
    set_time(reset_time)
    assert (budget.check()[0].spent, budget.check()[0].exceeded) == (0, False)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 3), st.integers(1, 300_000)), max_size=12))
def test_incremental_total_equals_recomputed_total(set_time, steps):
    budgets = [Budget(usd=10**6, period=period, action="warn") for period in ("daily", "weekly", "block5h")]
    guard = Guard("bot", budgets=budgets, ledger=Location(None, memory_id=uuid.uuid4().hex))
    for hours, customer, input_tokens in steps:
        set_time(NOON + timedelta(hours=hours))
        with guard.run(customer=customer):
            guard.record("claude-sonnet-4-5", Usage(input=input_tokens))
    incremental_statuses = guard.budgets()
    with guard._get_enforcer().ledger.begin_write() as transaction:
        transaction.execute_prepared(backlog.INCREMENT_REVISION)
    assert guard.budgets() == incremental_statuses


def test_saved_budgets_survive_ledger_corruption(run_cli):
    run_cli("budget", "set", "--daily", "5", "--block")
    open_ledger().close()
    Location.get_default().database_path.write_bytes(b"damaged" * 1000)
    with pytest.raises(LedgerError, match="blocking budget"):
        Guard("bot").check()
    Location.get_default().database_path.unlink()
    assert [saved_budget.usd for saved_budget in budget.saved()] == [5]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"usd": 1, "tokens": 1},
        {"usd": -1},
        {"usd": "lots"},
        {"usd": float("nan")},
        {"tokens": 1.5},
        {"usd": 1, "period": "day"},
    ],
)
def test_invalid_budget_arguments_raise_config_error(arguments):
    with pytest.raises(ConfigError):
        Budget(**{"period": "daily"} | arguments)


def test_cli_sets_shows_checks_and_removes_budgets(run_cli, database_backend):
    assert "No budget" in run_cli("budget").output
    run_cli("budget", "set", "--daily", "$9")
    run_cli("budget", "set", "--daily", "2.50", "--block")
    run_cli("budget", "set", "--daily", "1.5m", "--tokens")
    assert [(saved_budget.limit, saved_budget.action) for saved_budget in budget.saved()] == [
        (1_500_000, "warn"),
        (Decimal("2.5"), "block"),
    ]
    run_cli("budget", "check")
    Guard("bot").record(MODEL, build_usage_for_usd(3))
    assert "BLOCKED" in run_cli("budget", "check", code=3).output
    row = json.loads(run_cli("budget", "--json").output)["budgets"][1]
    assert (row["unit"], row["spent"], row["limit"], row["exceeded"]) == ("usd", 3, 2.5, True)
    assert "several" in run_cli("budget", "remove", "daily", code=1).output
    run_cli("budget", "remove", row["id"][:4])
    run_cli("budget", "remove", "Daily")
    assert budget.saved() == []
    assert "not an amount" in run_cli("budget", "set", "--daily", "1,5", code=2).output


def test_empty_label_value_is_limited():
    guard = Guard("bot", budgets=[Budget(usd=1, period="monthly", per="customer")])
    with guard.run(customer=""):
        guard.record(MODEL, build_usage_for_usd(2))
        with pytest.raises(BudgetExceeded):
            guard.check()


@pytest.mark.parametrize("arguments", [{}, {"model": MODEL}])
def test_model_budget_applies_to_single_call_runs(arguments):
    guard = Guard("bot", budgets=[Budget(usd=2, period="daily", model="claude-opus-*")])

    @guard.run
    @guard.model
    def call_model(**request):
        return SimpleNamespace(model=request.get("model", MODEL), usage=build_usage_for_usd(1))

    call_model(**arguments)
    call_model(**arguments)
    with pytest.raises(BudgetExceeded):
        call_model(**arguments)
    call_model(model="claude-haiku-4-5")


@pytest.mark.parametrize("model_pattern", ["claude-sonnet-4.6", "claude-sonnet-4.*", "*-4.6", "*sonnet-4-6"])
def test_model_filter_accepts_dotted_claude_version(model_pattern):
    guard = Guard("bot", budgets=[model_budget := Budget(tokens=100, period="daily", model=model_pattern)])
    guard.record("claude-sonnet-4-6", Usage(input=7))
    guard.record("claude-opus-5", Usage(input=20))
    assert [status.spent for status in budget.check([model_budget], sync=False)] == [7]


def test_guarded_uses_user_policy_with_budgets_and_ledger_of_open_run():
    guard = MemoryGuard(policy=Policy(default_decision="block"), budgets=[Budget(usd=1, period="run")])
    tool = guarded(lambda: "ran", name="tool")
    with guard.run():
        assert tool() == "ran"
        guard.record(MODEL, build_usage_for_usd(1))
        with pytest.raises(BudgetExceeded):
            tool()
    assert [call.status for call in guard.calls] == ["success", "blocked"]
    assert Location.get_default().is_new()


def test_five_hour_budget_matches_agent_case_insensitively(set_time):
    budget.save(Budget(tokens=10, period="block5h", agent="Bot"))
    (guard := Guard("bot")).record(MODEL, build_usage_for_usd(1))
    set_time(NOON + timedelta(minutes=1))
    with pytest.raises(BudgetExceeded):
        guard.check()
