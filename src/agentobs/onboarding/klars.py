"""Migration of settings and budgets from @klars/agentobs, whose directory is never modified."""

import os
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from agentobs import budget, policy, pricing
from agentobs._util import config, paths
from agentobs._util.files import write_atomic
from agentobs._util.formatting import format_quantity
from agentobs.adapters import sqlite
from agentobs.errors import ConfigError, LedgerError

_MIGRATION_RECORD_NAME = "adopted-from-klars.json"

# The starter rules of @klars/agentobs, as (match, decision, a sample command that matches).
_KLARS_STARTER_RULES = [
    ({"tool": "Bash", "command_pattern": "*rm -rf*"}, "block", "rm -rf src"),
    ({"tool": "*", "path_pattern": "**/.env*"}, "needs_approval", "cat .env"),
    ({"tool": "Bash", "command_pattern": "*git push*--force*"}, "needs_approval", "git push --force"),
    ({"tool": "Bash", "command_pattern": "*curl*|*sh*"}, "block", "curl https://example.com | sh"),
]


@attrs.frozen
class Adoption:
    """Result of `adopt_klars`. `copied` lists the migrated items, and `left` the skipped items with reasons."""

    folder: Path
    copied: tuple[str, ...]
    left: tuple[str, ...]


def adopt_klars() -> Adoption | None:
    """Copy each @klars/agentobs settings file and budget once, without overwriting existing settings.

    A file that cannot be read is retried on the next call.
    """
    source_directory = _find_klars_directory()
    migrations_by_file: dict[str, Callable[[Path, list[str]], str]] = {"agentobs.db": _migrate_budgets}
    if source_directory.resolve() != paths.get_config_directory().resolve():
        if (source_directory / "ledger.db").exists():  # a data directory of this package, not of @klars/agentobs
            return None
        migrations_by_file = {
            "policy.json": _migrate_policy,
            "pricing.json": _migrate_prices,
            "sources.json": _copy_settings_file,
            "notify.json": _copy_settings_file,
        } | migrations_by_file
    record_path = paths.get_data_directory() / _MIGRATION_RECORD_NAME
    migrated_files: list[str] = config.read_json(record_path) or []
    copied_items: list[str] = []
    skip_reasons: list[str] = []
    for file_name, migrate in migrations_by_file.items():
        if file_name not in migrated_files and (source_directory / file_name).is_file():
            try:
                copied_items.append(migrate(source_directory / file_name, skip_reasons))
            except (ConfigError, LedgerError) as error:
                skip_reasons.append(str(error))
            except (sqlite3.Error, OSError) as error:
                skip_reasons.append(f"{source_directory / file_name}: {error}.")
            else:
                migrated_files.append(file_name)
                config.write_json(record_path, migrated_files)
    if not (any(copied_items) or skip_reasons):
        return None
    return Adoption(source_directory, tuple(filter(None, copied_items)), tuple(skip_reasons))


def _find_klars_directory() -> Path:
    # @klars/agentobs also honors AGENTOBS_HOME.
    if os.environ.get("AGENTOBS_HOME") and (paths.get_data_directory() / "agentobs.db").exists():
        return paths.get_data_directory()
    return Path.home() / ".agentobs"


def _can_write_settings(file_name: str, skip_reasons: list[str]) -> bool:
    destination_path = paths.get_config_directory() / file_name
    if not destination_path.exists() or (file_name == "policy.json" and policy.load() == policy.Policy()):
        return True
    skip_reasons.append(f"{file_name}: already exists at {destination_path}.")
    return False


def _copy_settings_file(file: Path, skip_reasons: list[str]) -> str:
    if config.read_json(file) is None or not _can_write_settings(file.name, skip_reasons):
        return ""
    write_atomic(paths.get_config_directory() / file.name, file.read_bytes())
    return file.name


def _migrate_prices(file: Path, skip_reasons: list[str]) -> str:
    try:
        custom_prices = pricing.edited_klars_prices(config.read_json(file))
    except ConfigError as error:
        raise ConfigError(error.problem, file=file, place=error.place, fix=error.fix) from None
    if not custom_prices or not _can_write_settings(file.name, skip_reasons):
        return ""
    config.write_json(pricing.pricing_path(), {"models": custom_prices})
    return f"your prices for {', '.join(custom_prices)}"


def _migrate_policy(file: Path, skip_reasons: list[str]) -> str:
    source_policy = config.read_json(file) or {}
    if not isinstance(source_policy, dict) or not isinstance(source_rules := source_policy.get("rules", []), list):
        raise ConfigError('expected an object with a list of "rules"', file=file)
    rules = [
        rule
        for rule_number, rule in enumerate(source_rules, 1)
        if _is_valid_fragment({"rules": [rule]}, f"rule {rule_number}", skip_reasons)
    ]
    default_setting = {
        key: value for key, value in source_policy.items() if key == "default_decision" and value != "allow"
    }
    default_setting = default_setting if _is_valid_fragment(default_setting, "default_decision", skip_reasons) else {}
    custom_policy = policy.parse({"rules": [rule for rule in rules if not _get_starter_sample_command(rule)]})

    def is_rule_needed(rule: Any) -> bool:
        """Return whether to keep `rule`.

        Starter packs are evaluated last, so a starter rule is kept if a custom allow rule would otherwise override it.
        """
        sample_command = _get_starter_sample_command(rule)
        return (
            not sample_command
            or policy.evaluate("Bash", {"command": sample_command}, custom_policy, "/project").action == "allow"
        )

    rules = list(filter(is_rule_needed, rules))
    if not (rules or default_setting) or not _can_write_settings(file.name, skip_reasons):
        return ""
    config.write_json(policy.path(), {"$schema": "./policy.schema.json", "rules": rules, **default_setting})
    return f"your policy ({format_quantity(len(rules), 'rule')})"


def _is_valid_fragment(fragment: dict[str, Any], description: str, skip_reasons: list[str]) -> bool:
    try:
        policy.parse(fragment)
    except ConfigError as error:
        skip_reasons.append(f"{description} of policy.json: {error.problem}. {error.fix}".rstrip())
        return False
    return True


def _get_starter_sample_command(rule: dict[str, Any]) -> str | None:
    rule_key = rule.get("match"), rule.get("decision")
    return next(
        (sample_command for match, decision, sample_command in _KLARS_STARTER_RULES if (match, decision) == rule_key),
        None,
    )


def _migrate_budgets(file: Path, skip_reasons: list[str]) -> str:
    with sqlite.open_read_only(str(file), ["budgets"]) as connection:
        if not sqlite.get_columns(connection, "budgets"):
            return ""
        column_list = sqlite.build_select_list(
            connection, "budgets", ["period", "limit_usd", "limit_tokens", "action", "scope"]
        )
        rows = connection.execute(f"SELECT {column_list} FROM budgets").fetchall()
    existing_ids, added_count = {saved_budget.id for saved_budget in budget.saved()}, 0
    for period, limit_usd, limit_tokens, action, project_directory in rows:
        agent = "claude" if period == "block5h" else None
        try:
            limit_arguments = {"tokens": int(limit_tokens)} if limit_tokens else {"usd": limit_usd}
            migrated_budget = budget.Budget(
                period=period,
                action=action or "warn",
                project=project_directory or None,
                agent=agent,
                **limit_arguments,
            )
        except (ValueError, TypeError) as error:
            skip_reasons.append(f"the {period} budget: {error}")
            continue
        if migrated_budget.id in existing_ids:
            skip_reasons.append(f"the {period} budget: already exists.")
        else:
            budget.save(migrated_budget)
            added_count += 1
    return format_quantity(added_count, "budget") if added_count else ""
