"""Loading, parsing and creation of the user's policy.json."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from agentobs._util import config, paths
from agentobs._util.files import write_atomic
from agentobs.errors import ConfigError
from agentobs.policy.model import Policy
from agentobs.policy.rules import Rule
lazy from agentobs.policy.data_flow import ToolFlow
lazy from agentobs.policy.file_schema import FlowEntry, LimitEntry, PolicyEntry, RuleEntry
lazy from agentobs.policy.limits import Limit

SCHEMA_FILE_NAME = "policy.schema.json"

_STARTER_DOCUMENT = {
    "$schema": f"./{SCHEMA_FILE_NAME}",
    "_comment": "Rules are evaluated in order, before the starter packs. `agentobs policy check` lists both.",
    "rules": [],
    "disable": [],
    "allow_build_cleanup": False,
    "loop_limit": Policy().loop_limit,
    "default_decision": "allow",
}


def path() -> Path:
    """Return the path of the user's policy.json, which may not exist."""
    return paths.get_config_directory() / "policy.json"


def load(path: str | os.PathLike[str] | None = None) -> Policy:
    """Read the policy file at `path`, or the user's policy.json if `path` is `None`.

    If the user's policy.json does not exist, the result is the starter policy.

    Raises:
        ConfigError: The file is invalid or empty, or an explicit `path` does not exist.
    """
    if path is None:
        return _read_policy(_get_default_path())
    if not (file := Path(path).expanduser()).exists():
        raise ConfigError("no such file", file=file)
    return _read_policy(file)


def current() -> Policy:
    """Return the user's policy, which is cached until policy.json changes."""
    return _policy_cache.get_value()


def get_shadow_policy() -> Policy | None:
    """Return the candidate policy in the user's shadow-policy.json, or `None` if there is no such file."""
    return _shadow_policy_cache.get_value()


def parse(json_value: object, file: str | os.PathLike[str] | None = None) -> Policy:
    """Build a policy from the decoded contents of a policy.json.

    Args:
        json_value: The decoded JSON document.
        file: The path to name in error messages. It is not read.

    Raises:
        ConfigError: `json_value` is not a valid policy.
    """
    try:
        entry = config.structure_value(json_value, PolicyEntry)
        rules = [_parse_rule(rule_number, value) for rule_number, value in enumerate(entry.rules, 1)]
        limits = [_parse_limit(limit_number, value) for limit_number, value in enumerate(entry.limits, 1)]
        tools = {
            name: _parse_flow(name, value) for name, value in entry.tools.items() if not name.startswith(("_", "$"))
        }
        fields = attrs.asdict(entry, recurse=False, filter=attrs.filters.exclude("rules", "limits", "tools"))
        return Policy([*rules, *limits], tools=tools, **fields)
    except ConfigError as error:
        raise ConfigError(error.problem, file=file, place=error.place, fix=error.fix) from None


def init(force: bool = False) -> bool:
    """Write a starter policy.json, with its JSON Schema in the same directory.

    Args:
        force: Whether to replace an existing policy.json, after copying it to policy.json.bak.

    Returns:
        Whether policy.json was written.
    """
    write_atomic(path().with_name(SCHEMA_FILE_NAME), schema())
    if path().exists():
        if not force:
            return False
        write_atomic(path().with_suffix(".json.bak"), path().read_bytes())
    config.write_json(path(), _STARTER_DOCUMENT)
    return True


def schema() -> str:
    """Return the JSON Schema of policy.json as text."""
    return Path(__file__).with_name(SCHEMA_FILE_NAME).read_text(encoding="utf-8")


def _read_policy(file: Path) -> Policy:
    document = config.read_nonempty_json(file)
    return Policy() if document is None else parse(document, file)


def _parse_rule(rule_number: int, value: Any) -> Rule:
    with _prefix_error_location(f"rule {rule_number}", value):
        entry = config.structure_value(value, RuleEntry)
        match_fields = attrs.asdict(entry.match, recurse=False)
        return Rule(entry.name or f"rule-{rule_number}", decision=entry.decision, message=entry.message, **match_fields)


def _parse_limit(limit_number: int, value: Any) -> Limit:
    with _prefix_error_location(f"limit {limit_number}", value):
        return Limit(**attrs.asdict(config.structure_value(value, LimitEntry), recurse=False))


def _parse_flow(tool: str, value: Any) -> ToolFlow:
    with _prefix_error_location(f'tools["{tool}"]', value):
        return ToolFlow(**attrs.asdict(config.structure_value(value, FlowEntry), recurse=False))


@contextlib.contextmanager
def _prefix_error_location(entry_location: str, value: Any) -> Iterator[None]:
    """Add `entry_location`, and the name in the entry's JSON `value`, to a `ConfigError` raised in the block."""
    try:
        yield
    except ConfigError as error:
        name_suffix = f' ("{value["name"]}")' if isinstance(value, dict) and value.get("name") else ""
        location = ", ".join(filter(None, [entry_location + name_suffix, error.place]))
        raise ConfigError(error.problem, place=location, fix=error.fix) from None


_get_default_path = path  # the `path` parameter of `load` shadows the function
_policy_cache = config.WatchedFile(path, _read_policy)
_shadow_policy_cache = config.WatchedFile(
    lambda: path().with_name("shadow-policy.json"), lambda file: _read_policy(file) if file.exists() else None
)
