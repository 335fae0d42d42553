"""Tests of rules with `when`, `after` and `labels`, of host and email operators, and of rules that cannot match."""

import dataclasses
import re
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import ConfigError
from agentobs.policy import Limit, Policy, Rule, ToolFlow, evaluate, parse


def is_allowed_by(condition, value):
    rule = Rule("allowed", tool="send", arguments={"to": condition}, decision="allow")
    return evaluate("send", {"to": value}, Policy([rule], default_decision="block")).action == "allow"


def is_blocked_by(condition, value):
    rule = Rule("blocked", tool="send", arguments={"to": condition}, decision="block")
    return evaluate("send", {"to": value}, Policy([rule])).action == "block"


@pytest.mark.parametrize(
    "url",
    [
        "https://api.shop.example/orders",
        "HTTPS://API.Shop.Example./orders",
        "https://user:word@api.shop.example:8443/?next=https://other.example",
        "https://api。shop。example/",
        "api.shop.example/orders",
    ],
)
def test_host_operators_accept_spellings_of_listed_host(url):
    assert is_allowed_by({"host_in": ["*.shop.example"]}, url)
    assert not is_blocked_by({"host_not_in": ["*.shop.example"]}, url)


@pytest.mark.parametrize(
    "url",
    [
        "https://evil.example/.shop.example/",
        "https://evil.example?.shop.example/",
        "https://evil.example#.shop.example/",
        "https://api.shop.example@evil.example/",
        "https://evil.example\\@api.shop.example/",
        "https://evil.example\\.shop.example/",
        "https://evil.example%2f.shop.example/",
        "https://evil.example／.shop.example/",
        "https://evil.example\n.shop.example/",
        "https://evil.example .shop.example/",
        "https://api.shop.example.evil.example/",
        "https://evilshop.example/",
        "https:evil.example/.shop.example/",
        "file://api.shop.example/etc/passwd",
        "",
    ],
)
def test_host_operators_and_url_globs_reject_other_hosts(url):
    assert not is_allowed_by({"host_in": ["*.shop.example"]}, url)
    assert not is_allowed_by("https://*.shop.example/*", url)
    assert is_blocked_by({"host_not_in": ["*.shop.example"]}, url)


@pytest.mark.parametrize("host", ["10.1.2.3", "0xa.1", "167772161", "012.0.0.1", "[::ffff:10.0.0.1]"])
def test_network_pattern_matches_every_spelling_of_address(host):
    assert is_blocked_by({"host_in": ["10.0.0.0/8"]}, f"http://{host}/")
    assert not is_blocked_by({"host_in": ["11.0.0.0/8"]}, f"http://{host}/")


@given(st.lists(st.sampled_from(["evil.example", "a.shop.example", *"/\\@:?#.%\t", "80"]), max_size=6).map("".join))
def test_allowed_url_has_listed_host_for_both_backslash_readings(suffix):
    url = f"https://{suffix}"
    if is_allowed_by({"host_in": "*.shop.example"}, url):
        for reading in (url, url.replace("\\", "/")):
            assert urlsplit(reading).hostname.rstrip(".").endswith(".shop.example")


@pytest.mark.parametrize("condition", ["*@shop.example", {"domain_in": ["shop.example"]}])
@pytest.mark.parametrize(
    ("recipients", "is_internal"),
    [
        ("a@shop.example", True),
        ("Support <A@SHOP.example>; b@shop.example", True),
        (["a@shop.example", "b@shop.example"], True),
        ("x@evil.example, a@shop.example", False),
        ("x@evil.example a@shop.example", False),
        ("x@evil.example\r\nBcc: a@shop.example", False),
        ('"x@evil.example"@shop.example', False),
        ("a@shop.example <x@evil.example>", False),
        ("x%evil.example@shop.example", False),
        ("a@shop.example.evil.example", False),
    ],
)
def test_email_conditions_apply_to_every_recipient(condition, recipients, is_internal):
    assert is_allowed_by(condition, recipients) == is_internal
    assert is_blocked_by({"domain_not_in": ["shop.example"]}, recipients) != is_internal


def test_blocking_email_glob_matches_first_of_several_recipients():
    assert is_blocked_by("*@evil.example", "x@evil.example, a@shop.example")
    assert not is_blocked_by("*@evil.example", "a@shop.example")


def test_predicate_receives_call_once_after_other_conditions_match():
    calls = []

    def is_large(call):
        calls.append((call.tool, dict(call), dict(call.labels)))
        return call["usd"] > 100

    policy = Policy([Rule("large", tool="refund", when=is_large, decision="block")])
    assert evaluate("refund", {"usd": 101}, policy, labels={"plan": "pro"}).rule == "large"
    assert evaluate("look_up", {"usd": 101}, policy).action == "allow"
    assert calls == [("refund", {"usd": 101}, {"plan": "pro"})]
    assert evaluate("refund", {"usd": 100}, policy).action == "allow"


@pytest.mark.parametrize("action", ["allow", "needs_approval"])
def test_predicate_that_raises_blocks_call(action):
    decision = evaluate("refund", {}, Policy([Rule("large", when=lambda call: call["usd"] > 1, decision=action)]))
    assert (decision.action, decision.rule) == ("block", "large")
    assert "KeyError" in decision.reason


def test_after_and_labels_use_supplied_run_state():
    policy = Policy(
        [
            Rule("mail-after-sql", tool="send_email", after=["*_sql", "Bash"], decision="needs_approval"),
            Rule("paid-only", tool="export", labels={"plan": "free"}, decision="block"),
        ]
    )
    assert evaluate("send_email", {}, policy, earlier_tools=["look_up"]).action == "allow"
    assert evaluate("send_email", {}, policy, earlier_tools=["run_sql"]).rule == "mail-after-sql"
    assert evaluate("send_email", {}, policy, earlier_tools=["run_shell_command"]).rule == "mail-after-sql"
    assert evaluate("export", {}, policy, labels={"plan": "pro"}).action == "allow"
    assert evaluate("export", {}, policy, labels={"plan": "Free"}).rule == "paid-only"
    assert "outside any run" in evaluate("export", {}, policy, labels=None).reason


def test_allow_rule_does_not_match_unknown_run():
    policy = Policy([Rule("pro", labels={"plan": "pro"}, decision="allow")], default_decision="block")
    assert evaluate("export", {}, policy, labels=None).action == "block"


def test_condition_applies_to_fields_of_only_argument():
    refund = dataclasses.make_dataclass("Refund", ["usd"], kw_only=True)(usd=500)
    policy = Policy([Rule("large", tool="refund", arguments={"usd": {"gt": 100}}, decision="block")])
    assert evaluate("refund", {"request": refund}, policy).rule == "large"


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"arguments": {"usd": lambda usd: usd > 1}}, "use when="),
        ({"arguments": {"to": re.compile("a")}}, "regex"),
        ({"arguments": lambda call: True}, "Use when="),
        ({"arguments": {"usd": {"gt": 10, "lte": 10}}}, "no number is both gt 10 and lte 10"),
        ({"arguments": {"plan": []}}, "list is empty"),
        ({"arguments": {"url": {"host_in": ["https://shop.example"]}}}, "without a scheme"),
        ({"when": lambda: True}, "one argument"),
        ({"when": "usd > 1"}, "synchronous function"),
        ({"after": [print]}, "list of names"),
        ({"tool": print}, "must be a string"),
    ],
)
def test_rule_that_cannot_match_is_rejected(fields, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        Rule("never", decision="block", **fields)


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({}, "either max_calls"),
        ({"max_total": 5}, "both argument and max_total"),
        ({"max_calls": -1}, "max_calls: must be a whole number from 0, got -1"),
        ({"argument": "usd", "max_total": float("nan")}, "max_total"),
        ({"max_calls": 1, "window": "dayly"}, 'Did you mean "daily"'),
        ({"max_calls": 1, "window": "1M"}, "minutes or months"),
        ({"max_calls": 1, "window": "0h"}, "from 1 second"),
        ({"max_calls": 1, "decision": "allow"}, "decision"),
    ],
)
def test_invalid_limit_is_rejected(fields, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        Limit("refunds", tool="refund", **fields)


def test_policy_file_expresses_limits_flows_and_run_conditions():
    document = {
        "rules": [{"name": "r", "match": {"after": "run_sql", "labels": {"plan": "free"}}, "decision": "block"}],
        "limits": [{"name": "l", "tool": "refund", "argument": "usd", "maxTotal": 5, "window": "24 Hours"}],
        "tools": {"_comment": "", "send": {"sink": "to"}, "find": {"trusted": True}},
        "trusted_destinations": ["*@shop.example"],
    }
    expected_policy = Policy(
        [
            Rule("r", after=["run_sql"], labels={"plan": "free"}, decision="block"),
            Limit("l", tool="refund", argument="usd", max_total=5, window="24 Hours"),
        ],
        tools={"send": ToolFlow(sink=["to"]), "find": ToolFlow(trusted=True)},
        trusted_destinations=["*@shop.example"],
    )
    assert parse(document) == expected_policy
    assert expected_policy.limits[0].period == timedelta(days=1)
    with pytest.raises(ConfigError, match=r'limit 1 \("l"\), window'):
        parse({"limits": [document["limits"][0] | {"window": "soon"}]})
