import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import Budget, Guard, Usage, budget, forecasting
from agentobs._util import clock
from agentobs.budget import BudgetStatus
from agentobs.forecasting import duration, for_statuses, forecast
from agentobs.store.ledger import open_ledger
from agentobs.store.rows import Batch, LimitRow

MODEL = "claude-sonnet-4-5"
CALL_USAGE = Usage(input=20_000, output=1_000)  # $0.075
NOON = datetime(2026, 2, 10, 12, tzinfo=UTC)
STEADY_MINUTES_AGO = range(55, -1, -5)  # a call every five minutes: $0.90 an hour


@pytest.fixture(autouse=True)
def mock_time(monkeypatch):
    current_time = [NOON]
    monkeypatch.setattr(clock, "now_ms", lambda: clock.to_ms(current_time[0]))
    return current_time


@pytest.fixture
def record_spend(mock_time):
    def record_calls(minutes_ago, agent="bot", model=MODEL, **labels):
        original_time, guard = mock_time[0], Guard(agent)
        with guard.run(**labels):
            for minutes in minutes_ago:
                mock_time[0] = original_time - timedelta(minutes=minutes)
                guard.record(model, CALL_USAGE)
        mock_time[0] = original_time

    return record_calls


def forecast_budget(**options):
    (result,) = forecast([Budget(**{"period": "daily", **options})])
    return result


def test_forecast_reads_given_ledger(database_backend, tmp_path):
    guard = Guard("bot", ledger=tmp_path if database_backend == "sqlite" else None)
    for _ in range(3):
        guard.record(MODEL, CALL_USAGE)
    [result] = forecast([Budget(usd=100, period="monthly")], ledger=guard.ledger)
    assert result.rate_per_hour == 6 * result.status.spent > 0


def test_steady_spend_yields_exact_rate(record_spend):
    record_spend(STEADY_MINUTES_AGO)
    result = forecast_budget(usd="1.80")
    assert (result.rate_per_hour, result.minutes_to_limit, result.minutes_remaining) == (Decimal("0.9"), 60, 720)
    assert (result.will_exceed, result.limit_at, result.confidence) == (True, NOON + timedelta(hours=1), "high")
    assert result.projected_total == 13 * Decimal("0.9")
    assert str(result) == "At $0.90 an hour the limit is hit in 1h 0m (about 13:00), 11h 0m before the reset."


def test_rate_excludes_idle_time_and_older_spend(record_spend):
    record_spend([600, 300, 61, *range(29, -1, -1)])
    assert forecast_budget(usd=50).rate_per_hour == 60 * Decimal("0.075")


def test_limit_at_is_none_when_budget_lasts_until_reset(record_spend):
    record_spend(STEADY_MINUTES_AGO)
    result = forecast_budget(usd=100)
    assert (result.will_exceed, result.limit_at) == (False, None)
    assert "lasts until the reset in 12h 0m, and ends at $11.70" in str(result)


@pytest.mark.parametrize("minutes_ago", [[], [5], [30, 5], [200, 190, 180]])
def test_too_few_samples_yield_no_rate(record_spend, minutes_ago):
    record_spend(minutes_ago)
    result = forecast_budget(usd=1)
    assert (result.rate_per_hour, result.minutes_to_limit, result.projected_total) == (None, None, None)
    assert (result.confidence, result.will_exceed) == ("none", False)
    assert str(result).startswith("Too few samples")


def test_burst_is_averaged_over_ten_minutes(record_spend):
    record_spend([0, 0, 0])
    result = forecast_budget(usd=5)
    assert (result.rate_per_hour, result.confidence) == (6 * 3 * Decimal("0.075"), "low")


def test_recent_idle_time_lowers_confidence(record_spend):
    record_spend(range(59, 29, -1))
    result = forecast_budget(usd=5)
    assert (result.confidence, result.note) == ("low", "Nothing was spent in the last 30 min.")


def test_rate_includes_spend_before_reset(record_spend, mock_time):
    mock_time[0] = NOON.replace(hour=0, minute=1)
    record_spend(STEADY_MINUTES_AGO)
    result = forecast_budget(usd=5)
    assert (result.status.spent, result.rate_per_hour) == (Decimal("0.075"), Decimal("0.9"))


@pytest.mark.parametrize(("year", "month", "days"), [(2026, 2, 28), (2028, 2, 29), (2026, 3, 31), (2026, 4, 30)])
def test_monthly_window_uses_calendar_length(mock_time, year, month, days):
    mock_time[0] = datetime(year, month, 1, tzinfo=UTC)
    assert forecast_budget(usd=5, period="monthly").minutes_remaining == days * 24 * 60


def test_rate_respects_scope_and_group(record_spend):
    record_spend(STEADY_MINUTES_AGO, customer="acme")
    record_spend(range(50, -1, -10), customer="zeta")
    record_spend(STEADY_MINUTES_AGO, agent="other")
    rates = {
        result.status.group: result.rate_per_hour
        for result in forecast([Budget(usd=5, period="daily", per="customer")])
    }
    assert rates == {"acme": Decimal("0.9"), "zeta": Decimal("0.45")}
    assert forecast_budget(usd=5, agent="other").rate_per_hour == Decimal("0.9")
    assert forecast_budget(usd=5, labels={"customer": "zeta"}).rate_per_hour == Decimal("0.45")
    assert forecast_budget(usd=5, model="gpt-*").rate_per_hour is None
    assert forecast_budget(usd=5, per="team").rate_per_hour is None


def test_run_budget_has_rate_per_run_and_no_reset(record_spend):
    record_spend(STEADY_MINUTES_AGO)
    record_spend(range(50, -1, -10))
    forecasts = forecast([Budget(usd="1.80", period="run")])
    assert sorted(result.minutes_to_limit for result in forecasts) == [60, 180]
    assert {(result.minutes_remaining, result.projected_total, result.will_exceed) for result in forecasts} == {
        (None, None, True)
    }


def test_token_budget_is_forecast_in_tokens(record_spend):
    record_spend(STEADY_MINUTES_AGO)
    result = forecast_budget(tokens=378_000)
    assert (result.rate_per_hour, result.minutes_to_limit, result.projected_total) == (252_000, 30, 13 * 252_000)


def test_unpriced_model_lowers_confidence(record_spend):
    record_spend(STEADY_MINUTES_AGO, model="claude-unheard-of-9")
    result = forecast_budget(usd=500)
    assert result.rate_per_hour > 0
    assert (result.confidence, "estimated" in result.note) == ("low", True)


@pytest.mark.parametrize("minutes_ago", [[1], STEADY_MINUTES_AGO])
def test_exceeded_budget_has_zero_minutes_to_limit(record_spend, minutes_ago):
    record_spend(minutes_ago)
    result = forecast_budget(usd="0.05")
    assert (result.will_exceed, result.minutes_to_limit, result.limit_at) == (True, 0, None)
    assert str(result) == "The limit is reached; it resets in 12h 0m."


@pytest.mark.parametrize(("percent", "minutes", "will_exceed"), [(10, 606, False), (90, 20, True)])
def test_five_hour_forecast_uses_vendor_percentage(record_spend, percent, minutes, will_exceed):
    record_spend(STEADY_MINUTES_AGO)
    reset_time = clock.now_ms() + 2 * clock.HOUR_MS
    open_ledger().write_buffer.write_batch(
        Batch(limits=[LimitRow("bot:300", "bot", 300, reset_time, percent, clock.now_ms())]), 1
    )
    result = forecast_budget(usd="9.99", period="block5h", agent="bot")
    assert (result.minutes_remaining, result.minutes_to_limit, result.will_exceed) == (
        120,
        pytest.approx(minutes),
        will_exceed,
    )


def test_unopened_window_has_explanatory_note():
    assert str(forecast_budget(usd=5, period="block5h")) == "The window opens with the next request."


def test_empty_statuses_do_not_open_ledger(home_directory):
    assert for_statuses([]) == []
    assert not list(home_directory.rglob("ledger.db"))


@given(
    st.lists(st.tuples(st.integers(0, clock.HOUR_MS - 1), st.integers(0, 10**15)), max_size=12),
    st.sampled_from(["0.0001", "5", "1e15"]),
    st.none() | st.integers(0, 40_000),
)
def test_forecast_is_consistent_for_arbitrary_samples(requests, limit, minutes_to_reset):
    reset_time = None if minutes_to_reset is None else NOON + timedelta(minutes=minutes_to_reset)
    status = BudgetStatus(budget=Budget(usd=limit, period="monthly"), spent=Decimal(0), resets_at=reset_time)
    samples = [
        forecasting._Sample(1, *[clock.now_ms() - age_ms] * 2, spent_amount, True) for age_ms, spent_amount in requests
    ]
    result = forecasting._build_forecast(status, samples, clock.now_ms())
    assert result.will_exceed == (result.limit_at is not None)
    assert not (result.limit_at and reset_time) or NOON <= result.limit_at <= reset_time
    assert str(result)
    assert json.dumps(result.as_json(), allow_nan=False)


def test_duration_selects_units():
    assert [duration(minutes) for minutes in (0.2, 44, 59.7, 856, 4440)] == [
        "<1 min",
        "44 min",
        "1h 0m",
        "14h 16m",
        "3d 2h",
    ]


def test_cli_prints_forecast_as_text_json_and_watch(record_spend, run_cli, monkeypatch):
    assert "No budget is set" in run_cli("forecast").output
    budget.save(Budget(usd="1.80", period="daily"))
    record_spend(STEADY_MINUTES_AGO)
    assert "daily  $0.90 of $1.80  █████····· 50%\n  At $0.90 an hour" in run_cli("forecast").output
    (result,) = json.loads(run_cli("forecast", "--json").output)["forecasts"]
    assert (result["ratePerHour"], result["willExceed"], result["status"]["limit"]) == (0.9, True, 1.8)

    sleep_durations = []

    def interrupt_second_sleep(seconds):
        sleep_durations.append(seconds)
        if len(sleep_durations) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr("agentobs.cli.forecast.time.sleep", interrupt_second_sleep)
    lines = run_cli("forecast", "--watch", "--json").output.splitlines()
    assert [json.loads(line)["forecasts"] for line in lines] == [[result], [result]]
