"""Alert targets in notify.json. Their URLs and headers are secrets, so no error message or `repr` includes them."""

import contextlib
import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

import attrs

from agentobs._util import paths
from agentobs._util.config import normalize_key, read_json, structure_value, write_json
from agentobs._util.http import validate_url
from agentobs.alerts.messages import EVENTS, Event
from agentobs.errors import ConfigError

Format = Literal["slack", "discord", "json", "desktop"]

DESKTOP_URL = "desktop"

_SLACK_HOST_PATTERN = re.compile(r"hooks\.slack(-gov)?\.com")
_DISCORD_HOST_PATTERN = re.compile(r"(\w+\.)?discord(app)?\.com")


@attrs.frozen(kw_only=True, repr=False)
class Target:
    """Destination for alerts.

    `url` is a webhook URL or `"desktop"`; display `masked` instead. If `events` is `None`, the file's default applies.
    """

    url: str = DESKTOP_URL
    format: Format | None = None
    events: tuple[Event, ...] | None = None
    headers: dict[str, str] = attrs.field(factory=dict, hash=False)
    enabled: bool = True

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "url", DESKTOP_URL if normalize_key(self.url) == DESKTOP_URL else self.url.strip())
        if self.url == DESKTOP_URL:
            if self.format not in (None, "desktop"):
                raise ConfigError(f"the {self.format} format needs a URL")
        elif self.format == "desktop":
            raise ConfigError("desktop notifications take no URL")
        else:
            validate_url(self.url)
        for name, value in self.headers.items():
            if not (re.fullmatch(r"[A-Za-z0-9_-]+", name) and re.fullmatch(r"[ -~]*", value)):
                raise ConfigError(
                    "headers has an invalid name or value", fix="Use a name such as X-Token and a one-line ASCII value."
                )
        object.__setattr__(self, "format", self._detect_format())

    @property
    def id(self) -> str:
        """Short hash of `url` that identifies the target without revealing it."""
        return hashlib.sha256(self.url.encode()).hexdigest()[:8]

    @property
    def masked(self) -> str:
        """URL with its path and query masked, for display."""
        url_parts = urlsplit(self.url)
        return DESKTOP_URL if self.url == DESKTOP_URL else f"{url_parts.scheme}://{url_parts.netloc}/***"

    def wants(self, kind: str) -> bool:
        """Return whether the target is enabled and subscribed to the event `kind`."""
        return self.enabled and (self.events is None or kind in self.events)

    def as_json(self) -> dict[str, object]:
        """Return the target as a JSON-serializable dict, with its URL and header values masked."""
        fields = {"id": self.id, "url": self.masked, "format": self.format, "enabled": self.enabled}
        return {**fields, "events": self.events, "headers": dict.fromkeys(self.headers, "***")}

    def __repr__(self) -> str:
        return f"<Target {self.id} {self.format} {self.masked}>"

    def _detect_format(self) -> Format:
        if self.url == DESKTOP_URL:
            return "desktop"
        url_parts = urlsplit(self.url)
        # Discord accepts Slack's format only at its `/slack` endpoint, although older files set it for any URL.
        if _DISCORD_HOST_PATTERN.fullmatch(url_parts.hostname or "") and self.format in (None, "slack"):
            return "slack" if url_parts.path.endswith("/slack") else "discord"
        return self.format or ("slack" if _SLACK_HOST_PATTERN.fullmatch(url_parts.hostname or "") else "json")


@attrs.frozen(kw_only=True)
class AlertConfig:
    targets: tuple[Target, ...] = ()
    events: tuple[Event, ...] = EVENTS
    timeout_ms: int = 10_000

    def __attrs_post_init__(self) -> None:
        if not 1 <= self.timeout_ms <= 120_000:
            raise ConfigError(f"timeoutMs must be from 1 to 120000, got {self.timeout_ms}")

    def resolve_targets(self) -> list[Target]:
        """Return the deduplicated targets, with the default `events` applied to those that have none."""
        unique_targets = {target.id: target for target in self.targets}.values()
        return [
            attrs.evolve(target, events=self.events) if target.events is None else target for target in unique_targets
        ]


def get_config_path() -> Path:
    return paths.get_config_directory() / "notify.json"


def load_config(file: Path) -> AlertConfig:
    _, config = _read_config(file)
    return config


def targets() -> list[Target]:
    """Return the configured alert targets, or raise `ConfigError` if notify.json is invalid."""
    return load_config(get_config_path()).resolve_targets()


def add(
    url: str = DESKTOP_URL,
    *,
    format: Format | None = None,
    events: Iterable[Event] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Target:
    """Add or update an alert target; for an existing `url`, omitted arguments keep their stored values.

    Args:
        url: A webhook URL, or `"desktop"`.
        format: The payload format; for a new target it is inferred from the host by default.
        events: The events to send.
        headers: Additional HTTP headers.
    """
    event_names = None if events is None else [events] if isinstance(events, str) else list(dict.fromkeys(events))
    if event_names == []:
        raise ConfigError("events must not be empty", fix=f"Use any of: {', '.join(EVENTS)}.")
    updated_fields = {"url": url.strip(), "format": format, "events": event_names, "headers": headers and dict(headers)}
    updated_fields = {key: value for key, value in updated_fields.items() if value is not None}
    with _ErrorMasker():
        new_target = structure_value(updated_fields, Target)
    document, config = _read_config(get_config_path())
    entries = _get_target_entries(document)
    matching_indexes = [index for index, target in enumerate(config.targets) if target.id == new_target.id]
    existing_fields = {key: value for index in matching_indexes[-1:] for key, value in entries[index].items()}
    entries[:] = [entry for index, entry in enumerate(entries) if index not in matching_indexes]
    entries.append(
        {key: value for key, value in existing_fields.items() if normalize_key(key) not in (*updated_fields, "enabled")}
        | updated_fields
    )
    write_json(get_config_path(), document)
    return targets()[-1]


def remove(which: str) -> Target:
    """Remove and return the only target whose URL, id, id prefix, host or format is `which`."""
    document, config = _read_config(get_config_path())
    name = which.strip()
    matching_targets = {
        target.id: target
        for target in config.targets
        if name in (target.url, target.masked)
        or name.lower() in (target.format, urlsplit(target.url).hostname)
        or (name and target.id.startswith(name.lower()))
    }
    if not matching_targets:
        raise ConfigError("no alert target matches that", fix="`agentobs notify list` shows their ids.")
    if len(matching_targets) > 1:
        raise ConfigError("several alert targets match that", fix=f"Name one: {', '.join(matching_targets)}.")
    entries = _get_target_entries(document)
    entries[:] = [
        entry for entry, target in zip(entries, config.targets, strict=True) if target.id not in matching_targets
    ]
    write_json(get_config_path(), document)
    return matching_targets.popitem()[1]


def _read_config(file: Path) -> tuple[dict[str, Any], AlertConfig]:
    with contextlib.suppress(OSError):
        if file.is_file() and file.stat().st_mode & 0o077:  # editors create files that others can read
            file.chmod(file.stat().st_mode & 0o700)
    with _ErrorMasker():
        document = {} if (value := read_json(file)) is None else value
        return document, structure_value(document, AlertConfig, file=file)


def _get_target_entries(document: dict[str, Any]) -> list[dict[str, Any]]:
    key = next((key for key in document if normalize_key(key) == "targets" and not key.startswith("_")), "targets")
    entries: list[dict[str, Any]] = document.setdefault(key, [])
    return entries


class _ErrorMasker(contextlib.AbstractContextManager[None]):
    """Context manager that masks the values quoted in a `ConfigError`, since a misplaced value may be a secret."""

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ConfigError):
            error_message, location = (
                re.sub(r'"(.*)"', _mask_quoted_value, text.partition(", found ")[0], flags=re.DOTALL)
                for text in (error.problem, error.place)
            )
            raise ConfigError(error_message, file=error.file, place=location, fix=error.fix) from None


def _mask_quoted_value(match: re.Match[str]) -> str:
    return match[0] if re.fullmatch(r"[A-Za-z_-]{1,20}", match[1]) else '"***"'
