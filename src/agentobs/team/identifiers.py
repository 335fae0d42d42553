"""Keys and identifiers of rows on a team server."""

import functools
import hashlib
import re

from agentobs.store.mapping import build_session_key, redact_identifier

_SAFE_ID_PATTERN = re.compile(r"[A-Za-z0-9][\w.-]{0,79}", re.ASCII)
_DIGEST_PATTERN = re.compile(r"[0-9a-f]{24}")


def hash_key(key: str) -> str:
    """Return an opaque digest of `key`, which may contain a path. A key that is already a digest is unchanged."""
    return key if _DIGEST_PATTERN.fullmatch(key) else hashlib.sha256(key.encode(errors="replace")).hexdigest()[:24]


@functools.lru_cache(maxsize=4096)
def sanitize_id(identifier: str) -> str:
    """Return the session or thread `identifier` if it is a single word without secrets, or else its digest."""
    if not identifier or (_SAFE_ID_PATTERN.fullmatch(identifier) and redact_identifier(identifier) == identifier):
        return identifier
    return hash_key(identifier)


def get_basename(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def derive_project_name(repository: str | None, directory: str | None) -> str | None:
    """Return the base name of `repository`, or else of `directory`.

    Members check out a project at different paths, so only its name can group their sessions.
    """
    return get_basename(repository or directory or "").removesuffix(".git") or None


class Namespace:
    """Builder of row keys for one `agent` and `member`.

    A member's keys start with `<agent>:<member>@`, which no other member's can. Without `member`, the keys are those of
    a local ledger.
    """

    def __init__(self, agent: str, member: str = "") -> None:
        self.agent = redact_identifier(agent).replace(":", "_")
        self.member = member

    def build_session_key(self, session_id: str) -> str:
        return build_session_key(
            self.agent, f"{self.member}@{sanitize_id(redact_identifier(session_id))}" if self.member else session_id
        )

    def build_event_id(self, key: str) -> str:
        return f"{self.member}@{hash_key(key)}" if self.member else redact_identifier(key)

    def build_row_key(self, key: str) -> str:
        return f"{self.agent}:{self.build_event_id(key)}"

    def build_pull_request_key(self, url: str) -> str:
        return url.lower().replace("https://", f"https://{self.member}@", bool(self.member))


def parse_pull_request_url(key: str) -> str:
    """Return the URL in `key`; the inverse of `Namespace.build_pull_request_key`."""
    return re.sub(r"(?<=^https://)[^/]*@", "", key)
