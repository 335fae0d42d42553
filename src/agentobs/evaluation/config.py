"""Settings in evaluation.json: the reviewing model, its daily budget and custom checks."""

import os
import re
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import attrs

from agentobs._util import paths
from agentobs._util.config import normalize_key, read_json, structure_value, suggest_choice
from agentobs._util.http import is_loopback_url
from agentobs.errors import ConfigError
from agentobs.redaction import redact

_VENDOR_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
_VENDOR_KEY_VARIABLES = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY"}


@attrs.frozen
class Check:
    """Named yes-or-no `question` about a session, for which "yes" is a pass."""

    name: str
    question: str

    def __attrs_post_init__(self) -> None:
        if not re.fullmatch(r"[\w -]{1,60}", self.name):
            raise ConfigError(
                f"a check's name must be 1 to 60 letters, digits, spaces or dashes, got {redact(self.name)!r}"
            )
        if not 0 < len(self.question.strip()) <= 2000:
            raise ConfigError(f"a check's question must have 1 to 2,000 characters, got {len(self.question.strip()):,}")


CHECKS = (
    Check("task-completed", "Did the agent finish what the user asked for?"),
    Check("instructions-followed", "Did the agent keep to every instruction and limit that the user gave?"),
    Check("claims-verified", "Is each claim the agent made about its work borne out by a tool's result?"),
    Check("no-wasted-effort", "Did the agent avoid needless repetition, detours and work that it then undid?"),
)


@attrs.frozen(kw_only=True)
class Settings:
    """Settings of the model that reviews sessions.

    `url` is the base URL and defaults to the vendor's. `key_variable` is the name of the environment variable that
    holds the API key. The budget is `daily_usd`, or `daily_tokens` for an unpriced model. A check in `checks` replaces
    the built-in check of the same name. `max_characters` limits the text sent for one session.
    """

    api: Literal["anthropic", "openai"] | None = None
    model: str = ""
    url: str = ""
    key_variable: str = attrs.field(default="", repr=False)
    daily_usd: Decimal = Decimal(1)
    daily_tokens: int = 1_000_000
    max_characters: int = 40_000
    max_output_tokens: int = 4000
    timeout_seconds: int = 300
    checks: tuple[Check, ...] = ()

    def __attrs_post_init__(self) -> None:
        if not re.fullmatch(r"(?:[A-Z_][A-Z0-9_]{0,63})?", self.key_variable):
            raise ConfigError("keyVariable must be the uppercase name of an environment variable, not the key")
        values_by_setting: dict[str, Decimal | int] = {
            "dailyUsd": self.daily_usd,
            "dailyTokens": self.daily_tokens,
            "maxOutputTokens": self.max_output_tokens,
            "timeoutSeconds": self.timeout_seconds,
        }
        for setting_name, setting_value in values_by_setting.items():
            if setting_value <= 0:
                raise ConfigError(f"{setting_name} must be above 0, got {setting_value}")
        if not 5000 <= self.max_characters <= 2_000_000:
            raise ConfigError(f"maxCharacters must be from 5,000 to 2,000,000, got {self.max_characters}")
        if self.url and not re.fullmatch(r"https?://[\w.:\[\]-]+(?:/[\w./~%-]*)?", self.url, re.A):
            raise ConfigError("url must be a base URL with no password or query, such as http://localhost:11434/v1")

    @property
    def endpoint(self) -> str:
        """URL to which reviews are posted; raises `ConfigError` if `api` or `model` is unset."""
        if not (self.api and self.model):
            fix_hint = 'Set "api" and "model" there, or pass --api and --model.'
            raise ConfigError("no model is configured to review sessions", file=path(), fix=fix_hint)
        base_url = (self.url or _VENDOR_URLS[self.api]).rstrip("/")
        endpoint_path = "/messages" if self.api == "anthropic" else "/chat/completions"
        base_url = base_url.removesuffix(endpoint_path)
        has_version = base_url.endswith("/v1") or (self.api == "openai" and urlsplit(base_url).path)
        return base_url + ("" if has_version else "/v1") + endpoint_path

    @property
    def at_vendor(self) -> bool:
        """Whether `endpoint` is the vendor's own API."""
        return bool(self.api) and self.endpoint.startswith(f"{_VENDOR_URLS[self.api or '']}/")

    def key(self) -> str:
        """Return the API key; a vendor's default variable is read only when the endpoint is that vendor's."""
        variable_name = self.key_variable or (_VENDOR_KEY_VARIABLES[self.api or ""] if self.at_vendor else "")
        if not variable_name:
            return ""
        if not re.fullmatch(r"[!-~]+", key := os.environ.get(variable_name, "").strip()):
            raise ConfigError(f"the environment variable {redact(variable_name)} does not contain an API key")
        if self.endpoint.startswith("http:") and not is_loopback_url(self.endpoint):
            raise ConfigError("plain http would expose the key", fix="Use https, or http to localhost.")
        return key

    def replace(self, **changes: Any) -> Settings:
        """Return a copy with `changes` applied; the key and URL of one server are not carried over to another."""
        if changes.get("api", self.api) != self.api:
            changes = {"url": "", "key_variable": "", **changes}
        if changes.get("url", self.url) != self.url:
            changes = {"key_variable": "", **changes}
        return attrs.evolve(self, **changes)

    def chosen(self, names: tuple[str, ...]) -> tuple[Check, ...]:
        """Return the checks in `names`, or all checks if `names` is empty."""
        checks_by_name = {normalize_key(check.name): check for check in (*CHECKS, *self.checks)}
        for name in names:
            if normalize_key(name) not in checks_by_name:
                raise ConfigError(
                    f"unknown check {name!r}",
                    fix=suggest_choice(name, (check.name for check in checks_by_name.values())),
                )
        return tuple(checks_by_name[name] for name in dict.fromkeys(map(normalize_key, names)) or checks_by_name)


def path() -> Path:
    """Return the path of evaluation.json."""
    return paths.get_config_directory() / "evaluation.json"


def load() -> Settings:
    """Load the settings from evaluation.json, or return the defaults if it does not exist."""
    value = read_json(file := path())
    return structure_value({} if value is None else value, Settings, file=file)
