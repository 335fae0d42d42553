from concurrent.futures import ThreadPoolExecutor

from hypothesis import given
from hypothesis import strategies as st

from agentobs._util import clock
from agentobs.budget.quotas import Quota, return_quotas, take_quotas
from agentobs.store.ledger import open_ledger
from agentobs.store.location import Location


def take(ledger, *quotas, should_take=True):
    return take_quotas(ledger, quotas, should_take=should_take, timeout_seconds=30)


def test_quotas_are_taken_together_or_not_at_all(database_backend):
    ledger, count_quota, total_quota = open_ledger(), Quota("count", "a", 1, 100), Quota("total", "a", 30, 100, "daily")
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: take(ledger, count_quota, total_quota), range(8)))
    taken_results = [result for result in results if result.changes]
    assert len(taken_results) == 3
    return_quotas(ledger, taken_results[0], timeout_seconds=30)
    for _ in range(2):
        usages = take(ledger, count_quota, total_quota, should_take=False).usages
        assert [(usage.used_amount, usage.is_exceeded) for usage in usages] == [(2, False), (60, False)]


@given(st.lists(st.tuples(st.integers(0, 700), st.integers(1, 6)), max_size=25))
def test_rolling_window_never_admits_too_much_and_reports_reset(monkeypatch, steps):
    ledger, current_time_ms, admitted_amounts = open_ledger(Location(None)), [10**12], []
    monkeypatch.setattr(clock, "now_ms", lambda: current_time_ms[0])
    for delay_ms, amount in steps:
        current_time_ms[0] += delay_ms
        if not (result := take(ledger, quota := Quota("total", "a", amount, 10, 1000))).changes:
            current_time_ms[0] = result.usages[0].resets_at_ms - 1
            assert not take(ledger, quota).changes
            current_time_ms[0] += 1
            assert take(ledger, quota).changes
        admitted_amounts.append((current_time_ms[0], amount))
        assert sum(amount for time_ms, amount in admitted_amounts if time_ms >= current_time_ms[0] - 1000) <= 10
