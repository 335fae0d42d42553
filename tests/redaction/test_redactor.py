"""Tests of personal data and custom patterns, on model-labelled cases with fictional values."""

import asyncio
import dataclasses
import json
import pickle
import re

import attrs
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import (
    ApprovalRequired,
    Budget,
    BudgetExceeded,
    ConfigError,
    Guard,
    Redactor,
    Usage,
    alerts,
    analysis,
    approvals,
    ingest,
    search,
)
from agentobs._util import paths
from agentobs.alerts import worker
from agentobs.policy import Policy, Rule
from agentobs.redaction import REDACTED

from support.claude import append_transcript, make_prompt
from support.hooks import get_decision, run_pre_tool_hook
from support.ledger import dump_ledger

EMAIL = "ann.lee+shop@mail.example.org"
FULL_REDACTOR = Redactor(pii=["email", "phone", "iban", "national_id", "ip_address"], patterns=[r"\bEMP-\d+"])
VALUES_BY_KIND = {
    "email": [EMAIL, "zoë@exämple.de"],
    "phone": ["+44 20 7946 0123", "(212) 555-0147", "020 7946 0123", "+12125550147"],
    "iban": ["GB82 WEST 1234 5698 7654 32", "DE89370400440532013000"],
    "national_id": ["536-90-4399", "AB 12 34 56 C", "12345678Z", "390.533.447-05"],
    "ip_address": ["203.0.113.9", "2001:db8::8a2e:370:7334"],
}


def write_settings(text):
    paths.get_config_directory().mkdir(parents=True, exist_ok=True)
    (paths.get_config_directory() / "redaction.json").write_text(text, "utf-8")


@pytest.mark.parametrize(
    ("kind", "value"), [(kind, value) for kind in VALUES_BY_KIND for value in VALUES_BY_KIND[kind]]
)
def test_kind_is_redacted_only_on_request(kind, value):
    assert Redactor(pii=[kind]).redact(f"It is {value} from now.") == f"It is {REDACTED} from now."
    assert Redactor(pii=[kind]).summarise({"a": f"x\n{value}\ny"}) == json.dumps({"a": f"x\n{REDACTED}\ny"}).replace(
        " ", ""
    )
    assert Redactor().redact(value) == value


@pytest.mark.parametrize(
    "text",
    [
        *("git@example.org:a/b.git", "logo@2x.png", "react@18.2.0", "2027-01-02 03:04:05", "1799999999000", "a[1::2]"),
        *(
            "version 1.2.3.4",
            "127.0.0.1",
            "GB82 WEST 1234 5698 7654 33",
            "666-12-3456",
            "order 536904399",
            "1,234,567.89",
        ),
    ],
)
def test_similar_text_is_unchanged(text):
    assert FULL_REDACTOR.redact(text) == text


def test_key_identifies_unformatted_number():
    value = {"phone": 2125550147, "ssn": "536904399", "order": 2125550147}
    expected_value = {"phone": REDACTED, "ssn": REDACTED, "order": 2125550147}
    assert FULL_REDACTOR.redact(value) == expected_value
    assert "536904399" not in FULL_REDACTOR.summarise(value)


def test_pattern_group_and_flags_are_applied():
    redactor = Redactor(patterns={"case": re.compile(r"case (?P<value>\d+)", re.IGNORECASE), "word": "[A-Z]{8}"})
    assert (
        pickle.loads(pickle.dumps(redactor)).redact("CASE 12 password=x1y2z3") == f"CASE {REDACTED} password={REDACTED}"
    )


@given(st.integers(1, 80))
def test_truncated_summary_has_no_part_of_value(limit):
    assert f"to {REDACTED} or {REDACTED} now".startswith(
        FULL_REDACTOR.summarise(f"to {EMAIL} or EMP-123456 now", limit)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pii": "email"}, "pii must be a list"),
        ({"pii": ["emails"]}, 'Did you mean "email"'),
        ({"patterns": ["(?<=a)b"]}, r"patterns\[0\] is invalid"),
        ({"patterns": {"id": r"\d*"}}, r"patterns\['id'\] matches empty text"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    with pytest.raises(ConfigError, match=message):
        Redactor(**arguments)


def test_guard_stores_no_personal_data():
    policy = Policy([Rule("ask", tool="send_email", decision="needs_approval")])
    guard = Guard("bot", policy=policy, redactor=FULL_REDACTOR)
    assert guard.tool(lambda name: {"email": EMAIL}, name="find")("EMP-7") == {"email": EMAIL}
    with pytest.raises(ApprovalRequired):
        guard.tool(lambda to: None, name="send_email")(EMAIL)
    guard.close()
    assert REDACTED in approvals.pending()[0].input
    assert not re.search("ann.lee|EMP-7", str(dump_ledger()))


def test_label_is_redacted_in_events_alerts_and_logs(monkeypatch, caplog):
    monkeypatch.setattr(worker, "start_worker", lambda *arguments: None)
    alerts.add("http://127.0.0.1:9/alerts")
    records, budgets = [], [Budget(usd=1, period="daily", per="customer")]
    guard = Guard("bot", budgets=budgets, redactor=FULL_REDACTOR, on_event=records.append)
    with guard.run(customer=EMAIL):
        guard.record("claude-opus-4-6", Usage(output=10**6))
        with pytest.raises(BudgetExceeded):
            guard.check()
    for output in (str(records), str(alerts.undelivered()), caplog.text):
        assert REDACTED in output
        assert "ann.lee" not in output


def test_settings_apply_to_import_hook_timeline_and_search():
    append_transcript("s0", [make_prompt("hello", session="s0")])
    search.update_index()
    write_settings('\ufeff{"PII": ["email"], "patterns": ["EMP-\\\\d+"]}')
    append_transcript("s1", [make_prompt(f"ask {EMAIL} about EMP-7")])
    run_pre_tool_hook("claude", f"rm -rf /srv/{EMAIL}")
    assert [hit.line for hit in search.find("about").hits] == [f"ask {REDACTED} about {REDACTED}"]
    assert (
        analysis.inspect("claude:s1").timeline(kinds=["prompt"]).items[0].preview == f"ask {REDACTED} about {REDACTED}"
    )
    assert "rm -rf" in str(dump_ledger())
    assert not re.search("ann.lee|EMP-7", str(dump_ledger()))


@pytest.mark.parametrize("text", ["", '{"pii": ["emial"]}', '{"pii": '])
def test_invalid_settings_store_no_text_and_lose_no_history(text, caplog):
    write_settings(text)
    append_transcript("s1", [make_prompt(f"ask {EMAIL}")])
    assert "redaction.json" in str(ingest.import_history().problems[0])
    guard = Guard("bot")
    assert guard.tool(lambda to: to, name="send_email")(EMAIL) == EMAIL
    guard.close()
    assert "redaction.json" in caplog.text
    assert get_decision(run_pre_tool_hook("claude", f"rm -rf /srv/{EMAIL}")) == "deny"
    write_settings('{"pii": ["email"]}')
    assert ingest.import_history().files_read == 1
    assert "ann.lee" not in str(dump_ledger())


@dataclasses.dataclass(frozen=True)
class DataclassContact:
    email: str


@attrs.frozen
class AttrsContact:
    email: str


class PydanticContact(pydantic.BaseModel, frozen=True):
    email: str


@pytest.mark.parametrize("contact_type", [dict, DataclassContact, AttrsContact, PydanticContact])
def test_redacted_result_keeps_its_type(contact_type):
    contact = contact_type(email=EMAIL)
    find_contacts = Guard("bot", redactor=FULL_REDACTOR).tool(lambda: [contact], name="find", redact_result=True)
    assert find_contacts() == [contact_type(email=REDACTED)]
    assert contact == contact_type(email=EMAIL)


def test_result_of_each_kind_of_tool_is_redacted():
    decorate_tool = Guard("bot").tool(redact_result=FULL_REDACTOR)

    @decorate_tool
    def iterate_rows():
        yield EMAIL
        raise LookupError(f"no {EMAIL}")

    @decorate_tool
    async def fetch_row():
        return EMAIL

    @decorate_tool
    async def stream_rows():
        yield EMAIL

    async def collect_rows():
        return [await fetch_row(), *[row async for row in stream_rows()]]

    rows = iterate_rows()
    assert [next(rows), *asyncio.run(collect_rows())] == [REDACTED] * 3
    with pytest.raises(LookupError, match=r"no \[REDACTED\]"):
        next(rows)
