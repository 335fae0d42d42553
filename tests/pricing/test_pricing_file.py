import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from agentobs import Usage, price
from agentobs._util.dates import parse_datetime, to_epoch_ms
from agentobs.errors import ConfigError
from agentobs.pricing import builtin_table, edited_klars_prices, pricing_path, set_alias, set_price, table
from agentobs.pricing.backup import load_overrides_with_backup

BASE_PRICE = {"input": 1, "output": 2}
KLARS_DOCUMENT = {
    "_comment": "USD per million tokens",
    "updated": "2026-08-01",
    "models": {
        "claude-opus-4": {"input_per_mtok": 15, "output_per_mtok": 75, "cache_read_per_mtok": 1.5},
        "claude-opus-5": {"input_per_mtok": 15, "output_per_mtok": 75},
        "claude-3-5-haiku": {"input_per_mtok": 0.8, "output_per_mtok": 4.0},
        "gpt-4o": {"input_per_mtok": 2, "output_per_mtok": 10},
        "mine": {"input_per_mtok": 10, "output_per_mtok": 20, "cache_read_per_mtok": None},
    },
}


def format_rates(model, day="2026-12-28", **options):
    rates = table().rates(model, to_epoch_ms(datetime.fromisoformat(day)), **options)
    return rates and " ".join(map(str, rates.quoted.values()))


def read_pricing_file():
    return json.loads(pricing_path().read_text())


def test_table_is_cached_until_file_changes(write_prices):
    assert table() is table() is builtin_table()
    write_prices({"mine": BASE_PRICE})
    assert table() is table()
    assert format_rates("mine") == "1 2 1 1 1 None"
    path = write_prices({"mine": {"input": 3, "output": 4, "cacheWrite": 5}})
    assert format_rates("mine") == "3 4 3 5 5 None"
    assert format_rates("gpt-5") is not None
    path.unlink()
    assert format_rates("mine") is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_line_endings_are_accepted(write_prices, encoding):
    write_prices('{\r\n"Mine": {"Input": "1", "OUTPUT": 2, "cache-read": 0.5}\r\n}\r\n'.encode(encoding))
    assert format_rates("mine") == "1 2 0.5 1 1 None"


def test_klars_layout_is_parsed_without_its_defaults(write_prices):
    write_prices(KLARS_DOCUMENT)
    assert format_rates("mine") == "10 20 1 12.5 20 None"
    assert format_rates("gpt-4o").startswith("2 10 1 ")
    assert format_rates("claude-opus-5").startswith("5 25 ")
    assert list(edited_klars_prices(KLARS_DOCUMENT)) == ["gpt-4o", "mine"]
    assert edited_klars_prices(None) == {}
    with pytest.raises(ConfigError, match="negative"):
        edited_klars_prices({"models": {"x": {"input_per_mtok": -1, "output_per_mtok": 1}}})


def test_override_scales_omitted_rates_proportionally(write_prices):
    write_prices({"claude-sonnet-4.5": {"input": 2, "output": 10}})
    assert format_rates("claude-sonnet-4-5-20250929") == "2 10 0.2 2.5 4 10"
    assert format_rates("claude-sonnet-4-5", prompt=200_001) == "4 15 0.4 5 8 10"
    assert format_rates("claude-sonnet-4-5", tier="batch") == "1 5 0.1 1.25 2 10"
    assert format_rates("us.anthropic.claude-sonnet-4-5-20250929-v1:0").startswith("3.3 ")
    write_prices({"claude-sonnet-4-5": {"input": 2, "output": 10, "longContext": False}})
    assert format_rates("claude-sonnet-4-5", prompt=200_001) == "2 10 0.2 2.5 4 10"


def test_override_applies_only_to_snapshots_of_same_model(write_prices):
    write_prices({"gpt-4o": BASE_PRICE, "gpt-5.1": BASE_PRICE, "claude-next": BASE_PRICE, "mine-20260101": BASE_PRICE})
    for model in ("openai/gpt-4o-2024-08-06", "claude-next-20270101[1m]", "us.anthropic.claude-next-v1:0"):
        assert format_rates(model).startswith("1 2 ")
    assert format_rates("claude-next") == "1 2 0.1 1.25 2 10"
    assert format_rates("gpt-4o-2024-05-13").startswith("5 15 ")
    assert format_rates("gpt-5.1-codex").startswith("1.25 10 ")
    assert format_rates("ollama/gpt-4o").startswith("0 0 ")
    assert format_rates("claude-next-2") is format_rates("mine-20260202") is format_rates("gateway/claude-next") is None


def test_tier_multiplier_scales_token_rates(write_prices):
    write_prices({"mine": BASE_PRICE | {"fast": 2.5, "webSearches": 5}})
    assert format_rates("mine", tier="fast") == format_rates("mine", tier="priority") == "2.5 5 2.5 2.5 2.5 5"
    assert format_rates("mine", tier="batch") is None


def test_dated_entries_apply_from_start_date(write_prices):
    dated_entries = [{"input": 3, "output": 4, "from": "1 Oct 2026"}, BASE_PRICE | {"from": "2026-09-01"}]
    write_prices({"mine": dated_entries, "claude-opus-4-6": dated_entries})
    days = "2026-08-31", "2026-09-30", "2026-10-01"
    assert [format_rates("mine", day)[0] for day in days] == ["1", "1", "3"]
    assert [format_rates("claude-opus-4-6", day)[0] for day in days] == ["5", "1", "3"]


@pytest.mark.parametrize(
    "text",
    [
        *("2026-03-13", "20260313", "2026/3/13", "2026.03.13", "2026-03-13t00:00z", "2026-03-13 01:00+01:00"),
        *("13/03/2026", "3/13/2026", "13.3.2026", "13 March 2026", "Mar 13th, 2026", " 13-mar-2026 "),
    ],
)
def test_parse_datetime_accepts_common_formats(text):
    assert parse_datetime(text) == datetime(2026, 3, 13, tzinfo=UTC)


def test_aliases_resolve_to_target_rates(write_prices):
    aliases = {"gw/Fast": "team", "team": "claude-opus-4-6", "gpt-4o": "gpt-4o-2024-08-06", "lost": "nothing"}
    write_prices({"aliases": aliases, "short": "mine", "mine": BASE_PRICE})
    assert format_rates("gw/fast") == format_rates("team-20260101") == format_rates("claude-opus-4-6")
    assert table().thresholds("gw/fast") == {200_000}
    assert format_rates("short") == format_rates("mine")
    assert format_rates("gpt-4o").startswith("2.5 ")
    assert format_rates("lost") is None


@pytest.mark.parametrize(
    ("document", "expected_message"),
    [
        (b'{"a": {"input": 1,}}', "line 1 column"),
        ([], "expected an object"),
        ({"a": 3}, '"a": expected an object'),
        ({"a": BASE_PRICE | {"cachRead": 1}}, 'unknown key "cachRead". Did you mean "cache_read"?'),
        ({"a": {"inptu": "1", "ouptut": "2"}}, 'unknown key "inptu". Did you mean "input"?'),
        ({"a": {"input": 1}}, '"output" is missing'),
        ({"a": {"input": -1, "output": 1}}, '"a".input: -1 is negative'),
        (b'{"a": {"input": 1e999999999, "output": 1}}', "out of range"),
        (b'{"a": {"input": NaN, "output": 1}}', "expected a number"),
        ({"a": BASE_PRICE | {"input_per_mtok": 1}}, "specified twice"),
        ({"a": BASE_PRICE | {"from": "03/04/2026"}}, "ambiguous. Write 2026-03-04 or 2026-04-03"),
        ({"a": BASE_PRICE | {"from": "2026-02-30"}}, '"a".from: "2026-02-30" is not a date'),
        ({"a": [BASE_PRICE, BASE_PRICE]}, "start at the same time"),
        ({"a": []}, "is empty"),
        ({"modles": {"a": BASE_PRICE}}, 'Did you mean "models"?'),
        ({"alias": {"a": "b"}}, 'Did you mean "aliases"?'),
        ({"aliases": {"a": "b", "b": "A"}}, "aliases form a loop: a -> b -> A"),
        ({"aliases": {"a": "a"}}, "loop"),
        ({"aliases": {f"m{n}": f"m{n + 1}" for n in range(50)}}, "chain of more than"),
        ({"aliases": {"a": "b"}, "a": BASE_PRICE}, "both a price and an alias"),
        ({"claude-x-1.5": BASE_PRICE, "Claude-X-1-5": BASE_PRICE}, "are the same model"),
    ],
)
def test_invalid_file_raises_and_is_not_overwritten(write_prices, document, expected_message):
    path = write_prices(document)
    original_bytes = path.read_bytes()
    for action in (table, lambda: set_price("z", input=1, output=1), lambda: set_alias("z", "gpt-5")):
        with pytest.raises(ConfigError) as exc_info:
            action()
        assert expected_message in str(exc_info.value)
        assert str(path) in str(exc_info.value)
    assert path.read_bytes() == original_bytes
    assert builtin_table().rates("gpt-5", 0)


def test_set_price_preserves_other_keys_in_flat_layout(write_prices):
    write_prices({"_note": "ours", "Mine": {"Input": 9, "output": 9, "fast": 2}, "other": BASE_PRICE})
    set_price("mine", input=0.1, output="2", cache_read=Decimal("0.01"))
    expected_entry = {"Input": 0.1, "output": 2, "fast": 2, "cacheRead": 0.01}
    assert read_pricing_file() == {"_note": "ours", "Mine": expected_entry, "other": BASE_PRICE}
    set_price("mine", input=3, output=4, start=date(2026, 1, 1))
    set_price("mine", input=5, output=6)
    assert read_pricing_file()["Mine"] == [expected_entry, {"input": 5, "output": 6, "from": "2026-01-01"}]


def test_set_price_preserves_klars_layout(write_prices):
    write_prices(KLARS_DOCUMENT)
    set_price("new", input=1, output=2)
    assert read_pricing_file() == KLARS_DOCUMENT | {
        "models": KLARS_DOCUMENT["models"] | {"new": {"input_per_mtok": 1, "output_per_mtok": 2}}
    }
    set_price("claude-opus-5", input=15, output=75)
    set_alias("gw/x", "new")
    assert format_rates("claude-opus-5").startswith("15 75 ")
    assert format_rates("gw/x") == format_rates("new")


def test_set_price_and_set_alias_replace_each_other():
    set_price("mine", input=1, output=2)
    set_alias("Mine", "gpt-5")
    assert format_rates("mine") == format_rates("gpt-5")
    set_price("mine", input=1, output=2)
    assert format_rates("mine").startswith("1 2 ")


@pytest.mark.parametrize(
    "args",
    [
        ("set", "x", "--input", "-1", "--output", "1"),
        ("set", "x", "--input", "1,5", "--output", "1"),
        ("set", "x", "--input", "1", "--output", "1", "--from", "1/2/2026"),
        ("set", "models", "--input", "1", "--output", "1"),
        ("set", " ", "--input", "1", "--output", "1"),
        ("alias", "x", "no-such-model"),
        ("alias", "x", "x"),
    ],
)
def test_cli_rejects_invalid_input_without_writing(run_cli, args):
    assert "Error" in run_cli("pricing", *args, code=1).output
    assert not pricing_path().exists()


def test_cli_sets_and_lists_prices(run_cli):
    assert "2.50" in run_cli("pricing", "set", "my-model", "--input", "$2.5", "--output", "9", "--batch", "0.5").output
    assert "alias of my-model" in run_cli("pricing", "alias", "my-alias", "my-model").output
    assert format_rates("my-alias", tier="batch").startswith("1.25 4.5 ")
    rows = json.loads(run_cli("pricing", "list", "MY-*l", "--json").output)
    assert [(row["name"], row["rates"]["input"], row["source"]) for row in rows] == [
        ("my-model", 2.5, "user"),
        ("my-alias", 2.5, "user"),
    ]
    assert "changes past 200,000 tokens" in run_cli("pricing", "list", "claude-sonnet-4.5-20250929[1m]").output
    assert "No priced model" in run_cli("pricing", "list", "no-such-model").output


def test_media_rates_scale_with_text_rates_unless_set(write_prices):
    write_prices({"gpt-audio": {"input": 1.25, "output": 5, "outputAudio": 50, "fileSearches": 2, "ultrafast": 3}})
    usage = Usage(input_audio=10**6, output_audio=10**6, output_image=10**6, file_searches=1000)
    assert price("gpt-audio", usage).usd == 16 + 50 + 5 + 2
    assert price("gpt-audio", usage, tier="ultrafast").usd == 3 * (16 + 50 + 5) + 2


@pytest.mark.parametrize("content", [b"", b" \n", b'{"mine": {"input": 1, "out'])
def test_incomplete_file_never_drops_prices(write_prices, caplog, tmp_path, content):
    backup_path = tmp_path / "backup.json"
    path = write_prices(content)
    with pytest.raises(ConfigError, match=r"pricing\.json"):
        table()

    write_prices({"mine": {"input": 7.5, "output": 9}})
    assert load_overrides_with_backup(path, backup_path)[1] == ""
    expected_table = table()
    write_prices(content)
    assert table() is expected_table
    assert "last valid prices" in caplog.text
    overrides, warning = load_overrides_with_backup(path, backup_path)
    assert expected_table.with_overrides(overrides).rates("mine", 0) == expected_table.rates("mine", 0)
    assert "last valid prices" in warning

    path.unlink()
    assert table().rates("mine", 0) is None
    assert not load_overrides_with_backup(path, backup_path)[0].models
    assert not backup_path.exists()


def test_set_command_saves_and_lists_media_rate(run_cli):
    output = run_cli("pricing", "set", "mine", "--input", "1", "--output", "2", "--rate", "output_image", "$30").output
    assert "30.00" in output
    assert price("mine", Usage(output_image=10**6, input_audio=10**6)).usd == 31


def test_link_to_missing_file_has_no_prices_until_target_exists(tmp_path):
    pricing_path().parent.mkdir(parents=True)
    pricing_path().symlink_to(target_path := tmp_path / "pricing.json")
    assert table().rates("mine", 0) is None
    target_path.write_text(json.dumps({"mine": BASE_PRICE}))
    assert table().rates("mine", 0).output == 2
