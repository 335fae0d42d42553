import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from sqlalchemy import delete, select

from agentobs import pricing, reports, team
from agentobs._util import clock, paths
from agentobs.reports import Filter
from agentobs.store import models, team_totals
from agentobs.store.ledger import open_ledger
from agentobs.team.server import aggregates, team_report

from support.team import build_event, build_request_event, build_successful_session, encode_batch

SECONDS_PER_DAY = 86_400


def test_incremental_report_equals_full_recomputation(ledger):
    pull_request_fields = {"url": "https://github.com/acme/shop/pull/9"}
    uploads = [
        ("ann", build_successful_session()),
        (
            "bob",
            [
                build_request_event("r", session="b", at=SECONDS_PER_DAY),
                build_event("pr_snapshot", "b", **pull_request_fields, state="open"),
            ],
        ),
        (
            "bob",
            [
                build_request_event("r", 500, session="b", at=SECONDS_PER_DAY),
                build_request_event("q", session="b", at=3 * SECONDS_PER_DAY, model="mystery"),
            ],
        ),
        (
            "bob",
            [
                build_event("session_start", "b", cwd="/x/api"),
                build_event("pr_snapshot", "c", 5, **pull_request_fields, state="merged"),
            ],
        ),
        ("bob", build_successful_session()),
    ]
    for member, events in uploads:
        team.receive(encode_batch(*events), member=member, ledger=ledger)
        incremental_report = team.report(Filter(until="2026-03-14"), ledger=ledger)
    with open_ledger(ledger).begin_write() as transaction:
        for model in (models.TeamView, models.TeamSession, models.TeamTotal):
            transaction.execute(delete(model))
    assert incremental_report == team.report(Filter(until="2026-03-14"), ledger=ledger)
    assert [(row.requests, row.sessions) for row in incremental_report.over_time] == [
        (4, 2),
        (1, 0),
        (0, 0),
        (1, 1),
        (0, 0),
    ]
    assert [row.cost_usd for row in incremental_report.over_time[2:4]] == [0, None]
    assert [row.key for row in incremental_report.over_time if row.unpriced_models] == ["2026-03-13"]
    assert {row.key: row.unpriced_models for row in incremental_report.members} == {"ann": (), "bob": ("mystery",)}
    assert (incremental_report.merged_prs, incremental_report.unpriced_models) == (2, ("mystery",))
    assert {row.key: row.sessions for row in incremental_report.projects} == {"shop": 2, "api": 1}
    assert [(pattern.key, pattern.members) for pattern in incremental_report.patterns] == [("harness: overloaded", 2)]
    assert incremental_report.total.cost_per_success_usd == 2 * (100 * 5 + 10 * 25) / Decimal(10**6)
    assert team.report(Filter(project="API"), member="bob", ledger=ledger).total.requests == 2


def test_report_returns_stale_totals_on_timeout(ledger):
    team.receive(encode_batch(build_request_event("1")), member="ann", ledger=ledger)
    assert team.report(wait=0, ledger=ledger).total.requests == 1
    team.receive(encode_batch(build_request_event("2")), member="ann", ledger=ledger)
    with team_report._get_updater(ledger, None, aggregates.build_view_key(None, pricing.table()))._update_lock:
        partial_report = team.report(wait=0, ledger=ledger)
    assert (partial_report.current, partial_report.total.requests) == (False, 1)
    assert team.report(ledger=ledger).total.requests == 2


def test_initial_load_returns_recent_days_before_older_ones(ledger, monkeypatch):
    sessions = [
        build_request_event("r", session=name, at=day * SECONDS_PER_DAY)
        for name, day in (("old", 0), ("new", 9), ("newer", 10))
    ]
    team.receive(
        encode_batch(
            *sessions,
            build_request_event("q", session="long"),
            build_request_event("r", session="long", at=8 * SECONDS_PER_DAY),
        ),
        ledger=ledger,
    )
    original_function, resume_event = aggregates.compute_contributions, threading.Event()

    def block_on_old_session(opened_ledger, transaction, due_sessions, zone):
        assert due_sessions[0].session != "harness:old" or resume_event.wait(30)
        return original_function(opened_ledger, transaction, due_sessions, zone)

    monkeypatch.setattr(aggregates, "_SESSION_CHUNK_SIZE", 1)
    monkeypatch.setattr(aggregates, "compute_contributions", block_on_old_session)
    partial_report = team.report(Filter(since="2026-03-12"), wait=0, ledger=ledger)
    resume_event.set()
    assert (partial_report.total.requests, partial_report.current) == (3, False)
    assert team.report(wait=0, ledger=ledger).total.requests == 5


def test_report_uses_requested_time_zone_and_current_prices(ledger):
    team.receive(encode_batch(build_request_event("r", 10**6, 0, model="house")), member="ann", ledger=ledger)
    assert team.report(Filter(timezone="Pacific/Auckland"), ledger=ledger).first_day == date(2026, 3, 11)
    assert team.report(ledger=ledger).total.cost_usd is None
    paths.get_config_directory().mkdir(parents=True, exist_ok=True)
    prices = {"models": {"house": {"input_per_mtok": 3, "output_per_mtok": 1}}}
    (paths.get_config_directory() / "pricing.json").write_text(json.dumps(prices))
    assert team.report(ledger=ledger).total.cost_usd == 3


@pytest.fixture
def computed_keys(monkeypatch):
    """Return a list that receives the key of each session whose contributions are computed."""
    session_keys, original_function = [], aggregates.compute_contributions

    def record_keys(opened_ledger, transaction, due_sessions, zone):
        session_keys.extend(row.session for row in due_sessions)
        return original_function(opened_ledger, transaction, due_sessions, zone)

    monkeypatch.setattr(aggregates, "compute_contributions", record_keys)
    return session_keys


def test_new_process_reads_only_changed_sessions(ledger, computed_keys):
    team.receive(
        encode_batch(*build_successful_session("a"), *build_successful_session("b")), member="ann", ledger=ledger
    )
    expected_report = team.report(ledger=ledger)
    computed_keys.clear()
    team_report._get_updater.cache_clear()
    assert (team.report(ledger=ledger), computed_keys) == (expected_report, [])
    team.receive(encode_batch(build_request_event("r3", session="b")), member="ann", ledger=ledger)
    assert (team.report(ledger=ledger).total.requests, computed_keys) == (5, ["harness:ann@b"])


def test_live_session_is_read_again_only_when_its_score_can_change(ledger, computed_keys, monkeypatch):
    now_ms = clock.now_ms()
    events = [event | {"at": datetime.now(UTC)} for event in build_successful_session()[:5]]
    team.receive(encode_batch(*events), member="ann", ledger=ledger)
    mean_scores, computation_counts = [], []
    for elapsed_seconds in (0, 20, 40, 600, 900, 3600, 7200):
        monkeypatch.setattr(clock, "now_ms", lambda offset_ms=1000 * elapsed_seconds: now_ms + offset_ms)
        mean_scores.append(team.report(ledger=ledger).total.mean_score)
        computation_counts.append(len(computed_keys))
    assert computation_counts == [1, 1, 1, 2, 2, 3, 3]
    assert mean_scores[0] != mean_scores[-1] == team.shared("harness:ann@s1", ledger=ledger).outcome.score


def test_concurrent_updaters_count_each_request_once(ledger, monkeypatch):
    monkeypatch.setattr(aggregates, "_SESSION_CHUNK_SIZE", 2)
    view = aggregates.build_view_key(None, pricing.table())

    def upload_and_update(seed):
        rng, updater = random.Random(seed), aggregates.ViewUpdater(open_ledger(ledger), view, None)
        for index in range(5):
            events = [
                build_request_event(f"{seed}-{index}", rng.randrange(10**6), session=session, at=rng.randrange(10**6))
                for session in rng.sample("abcdef", 3)
            ]
            team.receive(encode_batch(*events), member=rng.choice(["ann", "bob"]), ledger=ledger)
            updater.update_totals(None)

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(upload_and_update, range(3)))
    for where in (Filter(), Filter(member="ann")):
        total, expected_total = team.report(where, ledger=ledger).total, reports.usage(where, ledger=ledger).total
        for name in ("sessions", "requests", "total_tokens", "cost_usd"):
            assert getattr(total, name) == getattr(expected_total, name)


def test_cost_beyond_64_bits_of_picodollars_is_exact(ledger):
    events = [build_request_event("r", 1, 10**9, session=str(index)) for index in range(400)]
    team.receive(encode_batch(*events), member="ann", ledger=ledger)
    assert team.report(ledger=ledger).total.cost_usd == Decimal("10000000.002")


def test_request_that_moves_to_its_original_session_counts_once(ledger):
    for session, start_seconds in (("fork", 5), ("original", 0)):
        events = [build_event("session_start", session, start_seconds), build_request_event("r", session=session, at=9)]
        team.receive(encode_batch(*events, ids="agent"), member="ann", ledger=ledger)
        assert team.report(ledger=ledger).total.requests == 1


def test_old_views_are_deleted_and_rebuilt_on_demand(ledger):
    team.receive(encode_batch(build_request_event("r")), member="ann", ledger=ledger)
    for hour_offset in (1, 2, 3, 4, 5, 6, 1):
        assert team.report(Filter(timezone=f"Etc/GMT+{hour_offset}"), ledger=ledger).total.requests == 1
    with open_ledger(ledger).begin_read() as transaction:
        assert len(transaction.fetch_tuples(select(models.TeamTotal.view).distinct())) == team_totals.MAX_VIEW_COUNT
