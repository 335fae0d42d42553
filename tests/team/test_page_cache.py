import time
from datetime import UTC, datetime

import pytest

from agentobs import team
from agentobs.reports import Filter
from agentobs.reports.cache import bind_report
from agentobs.reports.filters import choices
from agentobs.reports.trend_report import trend
from agentobs.store.location import Location
from agentobs.web import team_cache

from support.team import build_request_event, build_successful_session, encode_batch

OVERVIEW_REPORT = bind_report(trend, Filter(days=30), sync=False, ledger=None)


@pytest.fixture(autouse=True)
def stored_results(monkeypatch):
    monkeypatch.setattr(team_cache, "MIN_STORED_DURATION_SECONDS", 0)
    team.add_member("ann", ledger=Location.get_default())
    team.receive(
        encode_batch(*(event | {"at": datetime.now(UTC)} for event in build_successful_session())), member="ann"
    )
    team_cache.TeamPageCache().store_missing_results()


@pytest.mark.parametrize("bound_report", [OVERVIEW_REPORT, bind_report(choices, sync=False, ledger=None)])
def test_stored_result_equals_computed_result(bound_report):
    page_cache = team_cache.TeamPageCache()
    value, computed_at = page_cache.get_result_or_stale(*bound_report)
    assert computed_at is not None
    assert value == page_cache.get_result(*bound_report)


def test_stored_result_is_replaced_by_current_one():
    team.receive(encode_batch(build_request_event("new", at=datetime.now(UTC))), member="ann")
    page_cache, deadline = team_cache.TeamPageCache(), time.monotonic() + 60
    assert page_cache.get_result_or_stale(*OVERVIEW_REPORT)[0].stats.totals.requests == 2
    while (result := page_cache.get_result_or_stale(*OVERVIEW_REPORT))[1] and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (result[0].stats.totals.requests, result[1]) == (3, None)


def test_erasure_deletes_stored_results():
    team.erase_member_text("ann", ledger=Location.get_default())
    assert team_cache.TeamPageCache().get_result_or_stale(*OVERVIEW_REPORT)[1] is None
