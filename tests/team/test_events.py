import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agentobs
from agentobs import maintenance, outcomes, reports, team
from agentobs._util import clock
from agentobs.store import team_queries
from agentobs.store.ledger import open_ledger
from agentobs.store.location import Location
from agentobs.team.schema.events import MAX_BODY_BYTES

from support.ledger import dump_ledger, query_column, query_rows
from support.team import (
    START_TIME,
    build_event,
    build_request_event,
    build_successful_session,
    encode_batch,
    get_team_totals,
)

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3


def test_received_session_has_usage_score_and_excerpts(database_backend):
    assert team.receive(encode_batch(*build_successful_session())) == 11
    usage_total = reports.usage().total
    assert (usage_total.requests, usage_total.input_tokens, usage_total.output_tokens) == (2, 200, 20)
    assert usage_total.cost_usd == 2 * agentobs.price("claude-opus-4-6", agentobs.Usage(input=100, output=10)).usd
    details = team.shared("harness:s1")
    assert (details.outcome.score, details.user, details.repository) == (1.0, "ann", "github.com/acme/shop")
    assert details.pull_requests == {"https://github.com/acme/shop/pull/7": "merged"}
    assert [(excerpt.kind, excerpt.text[-24:]) for excerpt in details.excerpts] == [
        ("edit", "-total = 0\n+total = 1"),
        ("test", " 3 passed in 0.12s ====="),
    ]


@given(st.lists(st.lists(st.sampled_from(build_successful_session()), max_size=6), max_size=4))
def test_receive_is_idempotent_and_order_independent(tmp_path_factory, batches):
    expected_ledger, actual_ledger = (Location(tmp_path_factory.getbasetemp() / name) for name in ("once", "again"))
    team.receive(encode_batch(), ledger=actual_ledger)
    for table in ("sessions", "requests", "rollups", "tool_calls", "notes", "pulses"):
        query_rows(f"DELETE FROM {table}", location=actual_ledger)
    team.receive(encode_batch(*build_successful_session()), ledger=expected_ledger)
    for events in (*batches, build_successful_session(), *batches):
        team.receive(encode_batch(*events), ledger=actual_ledger)
    assert dump_ledger(actual_ledger) == dump_ledger(expected_ledger)
    assert query_rows("SELECT state FROM pulses", location=actual_ledger) == [("ended",)]


def test_prune_deletes_old_excerpts(database_backend, monkeypatch):
    team.receive(encode_batch(*build_successful_session()))
    with open_ledger().begin_write() as transaction:
        team_queries.delete_old_excerpts(transaction, clock.to_ms(START_TIME) + 4000)
    assert [excerpt.kind for excerpt in team.shared("harness:s1").excerpts] == ["test"]
    future_time_ms = clock.to_ms(START_TIME) + 72 * clock.HOUR_MS
    monkeypatch.setattr(clock, "now_ms", lambda: future_time_ms)
    maintenance.prune(1)
    assert not team.shared("harness:s1").excerpts


def test_event_ids_are_session_scoped_by_default():
    team.receive(encode_batch(build_request_event("1", session="a"), build_request_event("1", session="b")))
    assert reports.usage().total.requests == 2
    team.receive(
        encode_batch(build_request_event("msg_9", session="a"), build_request_event("msg_9", session="b"), ids="agent")
    )
    assert reports.usage().total.requests == 3


def build_nested_list(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("invalid_event", "field"),
    [
        (build_request_event("x", input=-1), "input"),
        (build_request_event("x", output=10**9 + 1), "output"),
        (build_request_event("x", output=2**70), "output"),
        (build_request_event("x", input=1.5), "input"),
        (build_request_event("x", input="7"), "input"),
        (build_request_event("x", input=True), "input"),
        (build_request_event("x", cost_usd="NaN"), "cost_usd"),
        (build_request_event("x", cost_usd=1e30), "cost_usd"),
        (build_request_event("x", cost_usd=-1), "cost_usd"),
        (build_request_event("x", input_tokens=5), "input_tokens"),
        (build_request_event("x", at="2026-03-10T12:00:00"), "at"),
        (build_request_event("x", at="9999-03-10T12:00:00Z"), "at"),
        (build_request_event("x", at="0001-01-01T00:00:00+23:00"), "at"),
        (build_request_event("x", session=""), "session"),
        (build_event("prompt"), "id"),
        (build_event("dance"), "type"),
        (build_event("tool_call", id="t", name="x", input=build_nested_list(40)), "input"),
        (build_event("tool_call", id="t", name="x", status="fine"), "status"),
        (build_event("pr_snapshot", url="javascript:alert(1)", state="open"), "url"),
        (build_event("session_end", git={}), "git.changed"),
    ],
)
def test_invalid_batch_reports_field_and_stores_nothing(invalid_event, field):
    with pytest.raises(team.Refused) as error_info:
        team.receive(encode_batch(build_request_event("fine"), invalid_event))
    assert (error_info.value.field, error_info.value.status) == (f"events[1].{field}", 400)
    assert reports.usage().total.requests == 0


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (b"", "not JSON"),
        (b'{"version": 1, "agent": "\xff"}', "not JSON"),
        (encode_batch(version=2), "version: only version 1"),
        (encode_batch(agent="claude:ann@x"), "agent:"),
        (encode_batch(*[build_event("heartbeat")] * 5001), "events:"),
        (
            encode_batch(build_event("tool_call", id="t", name="x", input=1)).replace(b":1}", b":" + b"[" * 10**5),
            "nested deeper",
        ),
        (b" " * (MAX_BODY_BYTES + 1), "larger than 8 MiB"),
    ],
    ids=range(7),
)
def test_malformed_or_oversized_body_is_rejected(body, expected_message):
    with pytest.raises(team.Refused, match=expected_message):
        team.receive(body)


def test_batch_exceeding_session_total_limit_is_rejected(ledger):
    team.receive(
        encode_batch(*(build_request_event(f"a{index}", input=10**9) for index in range(1000))),
        member="ann",
        ledger=ledger,
    )
    with pytest.raises(team.Refused, match="would exceed"):
        team.receive(encode_batch(build_request_event("one more")), member="ann", ledger=ledger)
    assert get_team_totals(ledger)[:2] == (1000, 10**12)


@pytest.mark.parametrize("member", ["", "ann"])
def test_receive_redacts_every_text_field(member):
    text_fields = dict.fromkeys(("user", "cwd", "repository", "branch", "version", "title", "parent"), SECRET)
    git = {"changed": 0, "branch": SECRET, "head": SECRET, "repository": f"https://x:{SECRET}@github.com/a/b"}
    step_fields = {"session": SECRET, "id": SECRET, "thread": SECRET}
    events = [
        build_event("session_start", SECRET, **text_fields),
        build_event("prompt", **step_fields, text=SECRET),
        build_request_event(**step_fields, model=SECRET),
        build_event(
            "tool_call",
            **step_fields,
            name="bash",
            input={"command": SECRET},
            status="error",
            output=f"{SECRET}\n1 failed in 1.0s",
        ),
        build_event("tool_call", id="2", name=SECRET, input=[[SECRET]]),
        build_event("file_change", **step_fields, path=SECRET, diff=f"+{SECRET}"),
        build_event("error", **step_fields, message=SECRET, tool=SECRET),
        build_event("pr_snapshot", url="https://github.com/a/b/pull/1", state="open", title=SECRET, branch=SECRET),
        build_event("session_end", SECRET, git=git),
    ]
    team.receive(encode_batch(*events), member=member)
    tables = query_column("SELECT name FROM sqlite_master WHERE type = 'table'")
    stored_text = str([query_rows(f"SELECT * FROM {table}") for table in tables])
    assert "REDACTED" in stored_text
    assert SECRET[4:].lower() not in stored_text.lower()
    with pytest.raises(team.Refused) as error_info:
        team.receive(encode_batch(build_event(SECRET)))
    assert SECRET not in str(error_info.value)


@given(st.text(min_size=1, max_size=20))
def test_arbitrary_text_is_stored_on_postgresql(postgres_server, tmp_path_factory, text):
    if not hasattr(postgres_server, "any_text"):
        postgres_server.any_text = Location(tmp_path_factory.mktemp("any"), postgres_server.create_database())
    text += "\0"
    text_fields = dict.fromkeys(("user", "cwd", "repository", "branch", "title"), text)
    step_fields = {"session": text, "id": text, "thread": text}
    events = (
        build_event("session_start", text, **text_fields),
        build_request_event(**step_fields, model=text),
        build_event("file_change", **step_fields, path=text, diff=text),
    )
    for member in ("", "ann"):
        assert team.receive(encode_batch(*events), member=member, ledger=postgres_server.any_text) == 3


def test_late_session_end_clears_crash_from_missed_heartbeats():
    now = datetime.now(UTC)
    for session, age_seconds in (("dead", 300), ("alive", 20)):
        timestamp = now - timedelta(seconds=age_seconds)
        team.receive(
            encode_batch(
                build_event("file_change", session, timestamp, id="f", path="a.py"),
                build_event("heartbeat", session, timestamp),
            )
        )
    assert outcomes.score("dead").outcome.result == "crashed"
    assert outcomes.score("alive").outcome.live
    team.receive(encode_batch(build_event("session_end", "dead", now)))
    assert outcomes.score("dead").outcome.result != "crashed"


@pytest.mark.parametrize("names", [("ann", "bob"), ("token", "password")])
def test_members_with_identical_ids_are_isolated(ledger, names):
    first_member, second_member = names
    team.receive(encode_batch(*build_successful_session(), ids="agent"), member=first_member, ledger=ledger)
    original_reports = (
        team.report(member=first_member, ledger=ledger),
        team.shared(f"harness:{first_member}@s1", ledger=ledger),
    )
    for session in ("s1", f"{first_member}@s1", f"harness:{first_member}@s1"):
        events = [
            build_request_event("r1", input=10**6, session=session),
            build_event("file_change", session, id="f1", path="x", diff="+mine"),
            build_event("pr_snapshot", session, 99, url="https://github.com/acme/shop/pull/7", state="closed"),
            build_event("session_end", session, 99, crashed=True),
        ]
        team.receive(encode_batch(*events, ids="agent"), member=second_member, ledger=ledger)
    assert (
        team.report(member=first_member, ledger=ledger),
        team.shared(f"harness:{first_member}@s1", ledger=ledger),
    ) == original_reports
    assert get_team_totals(ledger)[:2] == (3, 200 + 10**6)
