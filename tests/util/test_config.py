from decimal import Decimal
from typing import Literal

import attrs
import pytest

from agentobs import ConfigError
from agentobs._util import config


@attrs.frozen
class Item:
    item_name: str
    mode: Literal["warn", "needs_approval"] = "warn"
    rate: Decimal | None = None
    on: bool = True


@attrs.frozen
class Config:
    items: tuple[Item, ...] = ()
    named: dict[str, Item] = attrs.Factory(dict)


def load_config(home, data):
    path = home / "config.json"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return config.structure_value(config.read_json(path) or {}, Config, file=path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_ignores_encoding_line_endings_and_key_case(home_directory, encoding):
    text = '\r\n{"$schema": "x", "Items": [{"itemName": "é", "MODE": "Needs-Approval", "rate": 0.1}]}\r\n\r\n'
    assert load_config(home_directory, text.encode(encoding)) == Config((Item("é", "needs_approval", Decimal("0.1")),))


def test_blank_file_gives_defaults(home_directory):
    assert load_config(home_directory, b"\xef\xbb\xbf\r\n") == Config()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"items": [{"item_nam": "a"}]}', 'items[0]: unknown key "item_nam". Did you mean "item_name"?'),
        ('{"items": [{}]}', 'items[0]: the key "item_name" is missing'),
        ('{"items": [{"item_name": "a", "on": "false"}]}', "items[0].on: expected true or false"),
        ('{"items": [{"item_name": "a", "mode": "wran"}]}', 'Did you mean "warn"?'),
        ('{"items": [{"item_name": "a", "rate": "1,5"}]}', "items[0].rate: expected a number"),
        ('{"named": {"x": {"item_name": 5}}}', 'named["x"].item_name: expected text'),
        ('{"items": "abc"}', "items: expected a list"),
        ('{"items": [], "items": []}', "appears twice"),
        ('{"items": [],\n}', "Remove the comma"),
        ('{\n// no\n"items": []}', "line 2 column 1"),
        ("[" * 100_000, "nested too deeply"),
        (b'{"items": "\xe9"}', "Save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_config_error_names_file_location_and_fix(home_directory, text, message):
    with pytest.raises(ConfigError) as exc_info:
        load_config(home_directory, text)
    assert str(exc_info.value).startswith(str(home_directory / "config.json"))
    assert message in str(exc_info.value)


def test_watched_file_detects_creation_and_deletion(home_directory):
    watched_file = config.WatchedFile(lambda: home_directory / "config.json", config.read_json)
    assert watched_file.get_value() is None
    (home_directory / "config.json").write_text("1")
    assert watched_file.get_value() == 1
    (home_directory / "config.json").unlink()
    assert watched_file.get_value() is None


def test_unreadable_watched_file_raises_instead_of_reading_as_missing(home_directory, monkeypatch):
    monkeypatch.setattr(config, "_MISSING_FILE_TTL_SECONDS", 0)
    watched_file = config.WatchedFile(lambda: home_directory / "config.json", config.read_json)
    assert watched_file.get_value() is None
    (home_directory / "config.json").symlink_to("config.json")
    with pytest.raises(ConfigError, match=r"config\.json.*cannot be read"):
        watched_file.get_value()
