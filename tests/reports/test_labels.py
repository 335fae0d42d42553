"""Reports, search and invoices by label."""

import csv
import json
from decimal import Decimal

import pytest

from agentobs import ConfigError, Guard, Usage, maintenance, outcomes, reports, search
from agentobs._util import clock
from agentobs.reports import Filter

MODEL = "claude-sonnet-4-6"
API_KEY = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture(autouse=True)
def guard(home_directory):
    guard = Guard("bot")
    find_order = guard.tool(lambda order: "shipped", name="find_order")
    for token_count, labels in [
        (1_000_000, {"customer": "acme", "plan": "pro"}),
        (1, {"customer": "acme", "plan": "pro", "api_key": API_KEY}),
        (2_000_000, {"customer": "=globex", "plan": "pro"}),
        (100_000, {"customer": "acme corp", "plan": "free"}),
        (10_000, {}),
    ]:
        with guard.run(**labels):
            guard.record("claude-haiku-4-5", Usage(output=token_count))
            find_order("A1")
    return guard


def test_usage_groups_and_filters_by_label(run_cli):
    assert [(row.key, row.cost_usd) for row in reports.usage(by="label:customer").rows] == [
        ("=globex", 10),
        ("acme", Decimal("5.000005")),
        ("acme corp", Decimal("0.5")),
        ("(none)", Decimal("0.05")),
    ]
    document = json.loads(run_cli("usage", "--by", "label:customer", "--label", "plan=pro", "--json").output)
    assert [row["key"] for row in document["rows"]] == ["=globex", "acme"]


@pytest.mark.parametrize(
    ("labels", "expected_count"),
    [
        ({"customer": "acme"}, 2),
        ({"customer": "acme", "plan": "free"}, 0),
        ({"customer": "ACME"}, 0),
        ({"api_key": API_KEY}, 1),
    ],
)
def test_every_report_applies_labels(labels, expected_count):
    where = Filter(labels=labels)
    assert {
        reports.usage(where).total.requests,
        reports.sessions(where).total,
        reports.calls(where).total,
        reports.stats(where).totals.sessions,
        reports.blocks(where).total.requests,
        outcomes.report(where).total.sessions,
        len(list(reports.export_rows("requests", where))),
        len(search.find("shipped", where).hits),
    } == {expected_count}


def test_invoice_has_exact_lines_and_survives_pruning(guard, run_cli, monkeypatch):
    with guard.run(customer="acme", plan="pro"):
        guard.record("in-house-model", Usage(input=5))
    future_ms = clock.now_ms() + 100 * 24 * clock.HOUR_MS
    monkeypatch.setattr(clock, "now_ms", lambda: future_ms)
    maintenance.prune(sessions=True)
    lines = csv.DictReader(run_cli("export", "--table", "invoice", "--label", "plan=pro").stdout.splitlines())
    assert [(line["account"], line["model"], line["cost_usd"], line["cost_status"]) for line in lines] == [
        ("'=globex", "claude-haiku-4-5", "10", "exact"),
        ("acme", "claude-haiku-4-5", "5.000005", "exact"),
        ("acme", "in-house-model", "", "unpriced"),
    ]


def test_invalid_labels_and_groupings_are_rejected(run_cli):
    for build_report in (
        lambda: Filter(labels={"customer": None}),
        lambda: Filter(labels="a=b"),
        lambda: reports.usage(by="label:"),
    ):
        with pytest.raises(ConfigError):
            build_report()
    assert "NAME=VALUE" in run_cli("usage", "--label", "plan", code=1).output
