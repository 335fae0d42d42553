"""Sync configuration: the server URL and shared categories in `team.json`, and the token in `team.token`."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import attrs

from agentobs._util import paths
from agentobs._util.config import read_json, structure_value, write_json
from agentobs._util.files import write_atomic
from agentobs._util.http import validate_url
from agentobs.errors import ConfigError
from agentobs.store import change_log
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.team.server.members import TOKEN_PATTERN

Share = Literal["prompts", "tools", "titles", "paths"]


@attrs.frozen(kw_only=True)
class _SyncSettings:
    server: str
    share: tuple[Share, ...] = ()


@attrs.frozen(kw_only=True)
class Link:
    """Connection settings for a team server: its URL, the member's token and the categories to share. See `Link.of`."""

    server: str
    token: str = attrs.field(repr=False)
    share: frozenset[Share] = frozenset()

    def __attrs_post_init__(self) -> None:
        try:
            validate_url(self.server)
            url_parts = urlsplit(self.server)
            is_valid = not (url_parts.query or url_parts.fragment)
        except ConfigError:
            is_valid = False
        if not is_valid:
            # The value is omitted from the message because it may contain credentials.
            raise ConfigError(
                "server is not a valid team server URL", fix="Use https://HOST, or http://localhost:PORT."
            )
        if not TOKEN_PATTERN.fullmatch(self.token):
            raise ConfigError(
                "token is not a valid member token", fix="Use the token that `agentobs members add` printed."
            )

    @classmethod
    def of(cls, server: str, token: str, share: Iterable[str] = ()) -> Link:
        """Create a link to `server` with `token`, validating the user-supplied category names in `share`."""
        shared_categories = structure_value(list(share), tuple[Share, ...], location="share")
        return cls(server=server.strip().rstrip("/"), token=token.strip(), share=frozenset(shared_categories))

    @property
    def masked_token(self) -> str:
        """The token with all but its prefix and last four characters masked."""
        return f"sk-agentobs-***{self.token[-4:]}"

    def save(self) -> None:
        """Write the settings and the token to the configuration directory."""
        _get_token_path().unlink(missing_ok=True)  # Never leave the old token paired with the new server.
        write_json(_get_settings_path(), {"server": self.server, "share": sorted(self.share)})
        write_atomic(_get_token_path(), f"{self.server}\n{self.token}\n")


def saved_link() -> Link | None:
    """Return the saved link, or `None` if sync is not configured."""
    if (value := read_json(settings_path := _get_settings_path())) is None:
        return None
    settings, token_fields = structure_value(value, _SyncSettings, file=settings_path), []
    with contextlib.suppress(FileNotFoundError):
        _get_token_path().chmod(0o600)
        token_fields = _get_token_path().read_text(encoding="utf-8-sig", errors="replace").split()
    if len(token_fields) != 2 or token_fields[0] != settings.server.strip().rstrip("/"):
        raise ConfigError(
            "no token is saved for this server", file=settings_path, fix="Run `agentobs sync --server URL`."
        )
    return Link.of(settings.server, token_fields[1], settings.share)


def forget_link(*, ledger: LedgerLike | None = None) -> None:
    """Delete the saved token and settings, and stop tracking changes. Data already sent remains on the server.

    `ledger` is the ledger to use, by default the user's.
    """
    _get_token_path().unlink(missing_ok=True)
    _get_settings_path().unlink(missing_ok=True)
    with open_ledger(ledger).begin_write() as transaction:
        change_log.stop_tracking(transaction)


def _get_settings_path() -> Path:
    return paths.get_config_directory() / "team.json"


def _get_token_path() -> Path:
    return paths.get_config_directory() / "team.token"
