"""Outgoing HTTP for alerts, GitHub, evaluation and sync, with a total timeout and no redirects."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit
lazy import ipaddress
lazy from http.client import HTTPException
lazy from urllib.error import URLError
lazy from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from agentobs._util.concurrency import run_with_timeout
from agentobs.errors import AgentobsError, ConfigError

_MAX_RESPONSE_BYTES = 16 * 2**20


class RemoteError(AgentobsError):
    """A server returned no usable response. `sent` is false if the request was never transmitted."""

    def __init__(self, message: str, *, sent: bool = True, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause or message
        self.sent = sent


class HttpResponse(NamedTuple):
    """An HTTP response. The keys of `headers` are lowercase."""

    status: int
    headers: dict[str, str]
    body: bytes


def send_request(
    server_name: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout_seconds: float
) -> HttpResponse:
    """Send a GET request to `url`, or a POST if `body` is given, and return the response.

    Raises:
        RemoteError: The connection failed or timed out. The message names `server_name`, never `url` or a header.
    """
    opener = OpenerDirector()  # Unlike the default opener, this has no redirect handler.
    for handler in (HTTPHandler(), HTTPSHandler(), ProxyHandler({} if is_loopback_url(url) else None)):
        opener.add_handler(handler)

    def fetch_response() -> HttpResponse:
        try:
            request = Request(url, body, {"User-Agent": "agentobs", **headers})
            with opener.open(request, timeout=timeout_seconds) as response:
                response_headers = {name.lower(): value for name, value in response.headers.items()}
                return HttpResponse(response.status, response_headers, response.read(_MAX_RESPONSE_BYTES + 1))
        except URLError as error:
            raise _build_remote_error(server_name, error.reason, sent=False) from None
        except (OSError, HTTPException, ValueError) as error:
            raise _build_remote_error(server_name, error) from None

    try:  # A socket timeout covers neither DNS resolution nor a slowly delivered response.
        response = run_with_timeout(fetch_response, timeout_seconds + min(timeout_seconds + 1, 5))
    except TimeoutError as error:
        raise _build_remote_error(server_name, error) from None
    if len(response.body) > _MAX_RESPONSE_BYTES:
        raise RemoteError(f"{server_name} sent more than {_MAX_RESPONSE_BYTES >> 20} MiB.")
    return response


def is_loopback_url(url: str) -> bool:
    return is_loopback_host(urlsplit(url).hostname or "")


def is_loopback_host(host: str) -> bool:

    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def validate_url(url: str) -> None:
    """Raise `ConfigError` unless `url` uses HTTPS, or HTTP to a loopback host, and contains no credentials."""
    try:
        url_parts = urlsplit(url)
        is_valid = re.fullmatch(r"[!-\[\]-~]+", url) and url_parts.hostname and url_parts.port != 0
    except ValueError:
        is_valid = False
    if not (is_valid and url_parts.scheme in ("http", "https")):
        raise ConfigError("not a URL", fix="It starts with https:// and has no spaces or accents.")
    if "@" in url_parts.netloc:
        raise ConfigError("a URL cannot hold a user name or password", fix="Use an Authorization header.")
    if url_parts.scheme == "http" and not is_loopback_url(url):
        raise ConfigError("plain http would expose what is sent", fix="Use https, or http to localhost.")


def _build_remote_error(server_name: str, error: object, sent: bool = True) -> RemoteError:
    """Build a `RemoteError` without using `str(error)`, which may contain the URL or the response body."""
    cause = getattr(error, "strerror", None) or f"no valid answer ({type(error).__name__})"
    cause = "timed out" if isinstance(error, TimeoutError) else cause
    return RemoteError(
        f"{server_name} {'did not answer' if sent else 'cannot be reached'}: {cause}.", sent=sent, cause=cause
    )
