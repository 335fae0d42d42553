"""Detection of whether Claude Code is signed in with a subscription."""

import functools
import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, cast

import msgspec

from agentobs._util.files import get_file_version
from agentobs.adapters.base import Plan, get_env_path

_CLOUD_PROVIDERS = ("BEDROCK", "MANTLE", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
_PROVIDER_VARIABLES = tuple(f"CLAUDE_CODE_USE_{cloud}" for cloud in _CLOUD_PROVIDERS)
_AUTH_VARIABLES = (*_PROVIDER_VARIABLES, "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")
_KEY_SUFFIX_LENGTH = 20
_LOGIN_TOKEN_PREFIX = "sk-ant-oat"
_TRUE_VALUES = ("1", "true", "yes", "on")


class _Account(msgspec.Struct, rename="camel"):
    user_rate_limit_tier: str | None = None
    organization_rate_limit_tier: str | None = None
    seat_tier: str | None = None
    organization_type: str | None = None
    billing_type: str | None = None


class _ApiKeyResponses(msgspec.Struct):
    approved: list[str] | None = None


class _ClientState(msgspec.Struct, rename="camel"):
    oauth_account: _Account | None = None
    primary_api_key: msgspec.Raw = msgspec.Raw()  # only checked for presence, never decoded
    custom_api_key_responses: _ApiKeyResponses | None = None


class _Settings(msgspec.Struct, rename="camel"):
    api_key_helper: object = None
    env: dict[str, object] | None = None


def detect_plan() -> Plan | None:
    """Return the plan that Claude Code bills to, or `None` if it is unknown.

    The precedence is Claude Code's: a cloud provider, an auth token, an approved API key, a key helper, then the login.
    """
    config_directory = get_env_path("CLAUDE_CONFIG_DIR", Path.home() / ".claude")
    settings = _load_json(config_directory / "settings.json", _Settings) or _Settings()
    # An auth token in this process's environment may belong to the host application and its gateway.
    process_variables = {name: os.environ.get(name) for name in _AUTH_VARIABLES if name != "ANTHROPIC_AUTH_TOKEN"}
    raw_variables = process_variables | (settings.env or {})
    variables = {name: str(raw_variables.get(name) or "").strip() for name in _AUTH_VARIABLES}
    if settings.api_key_helper or _has_provider_override(variables):
        return Plan(subscription=False)
    if (state := _load_json(get_env_path("CLAUDE_CONFIG_DIR", Path.home()) / ".claude.json", _ClientState)) is None:
        return None
    # An API key may be set for another program. Claude Code asks once whether to use it, and stores its suffix.
    approved_suffixes = (state.custom_api_key_responses or _ApiKeyResponses()).approved or ()
    if (api_key := variables["ANTHROPIC_API_KEY"]) and api_key[-_KEY_SUFFIX_LENGTH:] in approved_suffixes:
        return Plan(subscription=False)
    return _get_account_plan(state)


def _has_provider_override(variables: Mapping[str, str]) -> bool:
    if (token := variables["ANTHROPIC_AUTH_TOKEN"]) and not token.startswith(_LOGIN_TOKEN_PREFIX):
        return True
    return any(variables[name].lower() in _TRUE_VALUES for name in _PROVIDER_VARIABLES)


def _load_json[T](path: Path, struct_type: type[T]) -> T | None:
    try:
        return cast(T, _read_json_cached(path, cast(Hashable, struct_type), get_file_version(path)))
    except OSError, ValueError, RecursionError:
        return None


@functools.lru_cache(maxsize=2)
def _read_json_cached(path: Path, struct_type: Any, file_version: object) -> object:
    return msgspec.json.decode(path.read_text("utf-8-sig"), type=struct_type)


def _get_account_plan(state: _ClientState) -> Plan:
    account = state.oauth_account
    # A Console login also has an account, but is billed per token through a generated API key.
    if account is None or len(state.primary_api_key) > len("null"):
        return Plan(subscription=False)
    if account.billing_type and "subscription" not in account.billing_type and not account.seat_tier:
        return Plan(subscription=False)
    if "usage_based" in f"{account.seat_tier} {account.billing_type}":  # an Enterprise seat billed per token
        return Plan(subscription=False)
    # Only a Max plan's rate-limit tier contains the plan name; other tiers use code names such as `default_raven`.
    rate_limit_tiers = (account.user_rate_limit_tier, account.organization_rate_limit_tier)
    tier = next((name for name in rate_limit_tiers if name and "_max_" in name), None)
    tier = tier or account.organization_type or account.seat_tier or "subscription"
    name_segments = [
        name_segment.capitalize() for name_segment in tier.split("_") if name_segment not in ("default", "claude")
    ]
    return Plan(subscription=True, name=" ".join(["Claude", *name_segments]))
