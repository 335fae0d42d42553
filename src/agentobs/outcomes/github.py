"""Client for GitHub's REST API that sends sequential, conditional requests and respects rate limits."""

import math
import os
import re
import subprocess
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from urllib.parse import urljoin, urlsplit

import msgspec

from agentobs._util import clock
from agentobs._util.http import HttpResponse, RemoteError, is_loopback_url, send_request
from agentobs.errors import ConfigError
from agentobs.redaction import redact
from agentobs.store import outcomes as outcome_queries
from agentobs.store.ledger import Ledger

_TIMEOUT_SECONDS = 20.0
_MAX_PAGES = 50
_MAX_REDIRECTS = 3
_NEXT_LINK_PATTERN = re.compile(r'<([^<>]+)>; *rel="next"')


class RepositoryRef(msgspec.Struct):
    full_name: str


class Repository(RepositoryRef):
    default_branch: str = ""
    parent: RepositoryRef | None = None


class BranchRef(msgspec.Struct):
    ref: str


class User(msgspec.Struct):
    id: int = 0


class GitHubPullRequest(msgspec.Struct):
    html_url: str
    state: str
    head: BranchRef
    created_at: datetime
    updated_at: datetime
    title: str = ""
    user: User | None = None
    closed_at: datetime | None = None
    merged_at: datetime | None = None


class Review(msgspec.Struct):
    state: str
    user: User | None = None


class ResourceNotFound(RemoteError):
    """Error for a resource that does not exist or that the token cannot access."""


class RateLimitError(RemoteError):
    def __init__(self, reset_at_ms: int) -> None:
        super().__init__(
            f"GitHub's rate limit is reached. Try again after {clock.from_ms(reset_at_ms).astimezone():%H:%M:%S}."
        )


class GitHubClient:
    """API client for one `host`: `GH_HOST`, or github.com by default. `GITHUB_API_URL` overrides the base URL."""

    def __init__(self, ledger: Ledger) -> None:
        self.host = (os.environ.get("GH_HOST") or "").strip().lower()
        configured_url = (os.environ.get("GITHUB_API_URL") or "").strip().rstrip("/")
        if not self.host:
            configured_host = (
                urlsplit(configured_url).hostname if configured_url and not is_loopback_url(configured_url) else None
            )
            self.host = (configured_host or "github.com").removeprefix("api.")
        self.api_url = configured_url or (
            f"https://api.{self.host}" if _is_cloud(self.host) else f"https://{self.host}/api/v3"
        )
        if not (
            self.api_url.startswith("https://")
            or (self.api_url.startswith("http://") and is_loopback_url(self.api_url))
        ):
            raise ConfigError("GITHUB_API_URL must start with https://, as the token is sent there")
        self.request_count = self.not_modified_count = 0
        self._ledger = ledger
        self._token = ""
        self._rate_limit_key = f"pause {self.api_url}"

    def fetch_resource(self, path: str, response_type: Any) -> Any:
        return self._fetch_page(self.api_url + path, response_type)[0]

    def iterate_items(self, path: str, response_type: Any) -> Iterator[Any]:
        url: str | None = self.api_url + path
        for _ in range(_MAX_PAGES):
            if url is None:
                return
            items, url = self._fetch_page(url, list[response_type])
            yield from items
        if url:
            raise RemoteError(f"GitHub's response has more than {_MAX_PAGES} pages.")

    def _fetch_page(self, url: str, response_type: Any) -> tuple[Any, str | None]:
        with self._ledger.begin_read() as transaction:
            cached_rows = outcome_queries.API_PAGES.fetch_by_keys(transaction, [url, self._rate_limit_key])
        if (rate_limit := cached_rows.get(self._rate_limit_key)) and rate_limit.at > clock.now_ms():
            raise RateLimitError(rate_limit.at)
        cached_page = cached_rows.get(url)
        response = self._send_request(url, cached_page.etag if cached_page else "")
        link = _NEXT_LINK_PATTERN.search(response.headers.get("link", ""))
        next_url = urljoin(url, link[1]) if link else None
        if cached_page and response.status == 304:
            self.not_modified_count += 1
            return msgspec.json.decode(cached_page.body, type=response_type), next_url or cached_page.next
        try:
            value = msgspec.json.decode(response.body, type=response_type)
        except ValueError, RecursionError:
            raise RemoteError("GitHub's response does not match its API schema.") from None
        for pull_request in value if isinstance(value, list) else [value]:
            if isinstance(pull_request, GitHubPullRequest):
                pull_request.title, pull_request.head.ref = redact(pull_request.title), redact(pull_request.head.ref)
        # The ETag of a full last page does not change when a page is appended, so request it unconditionally.
        is_full_last_page = isinstance(value, list) and len(value) >= 100 and not next_url
        etag = "" if is_full_last_page else response.headers.get("etag", "")
        self._store_page(
            outcome_queries.ApiPageRow(url, clock.now_ms(), etag, next_url, msgspec.json.encode(value).decode())
        )
        return value, next_url

    def _send_request(self, url: str, etag: str) -> HttpResponse:
        self._token = self._token or _find_token(self.host)
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        headers |= {"Authorization": f"Bearer {self._token}"} | ({"If-None-Match": etag} if etag else {})
        for _ in range(_MAX_REDIRECTS + 1):
            if urlsplit(url)[:2] != urlsplit(self.api_url)[:2]:
                raise RemoteError("GitHub linked or redirected to another host, to which the token is not sent.")
            response = send_request("GitHub", url, headers, None, _TIMEOUT_SECONDS)
            self.request_count += 1
            if reset_at_ms := _get_rate_limit_reset(response):
                self._store_page(outcome_queries.ApiPageRow(self._rate_limit_key, reset_at_ms, "", None, ""))
                if response.status not in (200, 304):
                    raise RateLimitError(reset_at_ms)
            if response.status in (200, 304):
                return response
            if response.status not in (301, 302, 307, 308) or "location" not in response.headers:
                break
            url = urljoin(url, response.headers["location"])
        if response.status == 401:
            raise ConfigError(
                "GitHub rejected the token", fix="Set GITHUB_TOKEN to a valid one, or run `gh auth login`."
            )
        if response.status in (403, 404, 410, 451):
            raise ResourceNotFound(f"not found, or the token cannot access it (HTTP {response.status}).")
        raise RemoteError(f"GitHub returned HTTP {response.status}.")

    def _store_page(self, row: outcome_queries.ApiPageRow) -> None:
        with self._ledger.begin_write() as transaction:
            outcome_queries.API_PAGES.upsert(transaction, [row], if_newer=True)


def _get_rate_limit_reset(response: HttpResponse) -> int | None:
    """Return the Unix time in milliseconds until which `response` forbids requests, or `None`."""

    def parse_header_ms(header_name: str) -> int:
        value = response.headers.get(header_name, "").strip()
        return math.ceil(float(value) * 1000) if re.fullmatch(r"[0-9]{1,10}(\.[0-9]+)?", value) else 0

    now_ms, is_refused = clock.now_ms(), response.status in (403, 429)
    if is_refused and "retry-after" in response.headers:
        reset_at_ms = now_ms + parse_header_ms("retry-after")
    elif response.headers.get("x-ratelimit-remaining") == "0":
        reset_at_ms = parse_header_ms("x-ratelimit-reset") or now_ms + clock.MINUTE_MS
    elif response.status == 429 or (is_refused and b"rate limit" in response.body.lower()):
        reset_at_ms = now_ms + clock.MINUTE_MS
    else:
        return None
    return min(reset_at_ms, now_ms + 24 * clock.HOUR_MS)


def _is_cloud(host: str) -> bool:
    return host == "github.com" or host.endswith(".ghe.com")


def _find_token(host: str) -> str:
    """Return the token for `host`; as in `gh`, `GITHUB_TOKEN` is never used for a GitHub Enterprise Server."""
    variable_names = (
        ("GITHUB_TOKEN", "GH_TOKEN") if _is_cloud(host) else ("GITHUB_ENTERPRISE_TOKEN", "GH_ENTERPRISE_TOKEN")
    )
    token = next(filter(None, (os.environ.get(variable_name, "").strip() for variable_name in variable_names)), "")
    if not token:
        command = ["gh", "auth", "token", "--hostname", host]
        try:
            process = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True
            )
            token = process.stdout.decode(errors="replace").strip()
        except OSError, subprocess.SubprocessError:
            token = ""
    if not re.fullmatch(r"[!-~]+", token):
        raise ConfigError(f"there is no token for {host}", fix=f"Set {variable_names[0]}, or run `gh auth login`.")
    return token
