"""Access control for reading the dashboard and for approving or denying tool calls."""

import re
import secrets
import time
from urllib.parse import quote, unquote

import attrs
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agentobs._util.http import is_loopback_host

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

_HOST_PATTERN = re.compile(r"(?:\[([0-9a-fA-F:]+)\]|([\w.-]+))(?::(\d{1,5}))?", re.ASCII)
_CODE_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"


def _matches_secret(presented_secret: str, secret: str) -> bool:
    return secrets.compare_digest(presented_secret.encode(errors="replace"), secret.encode(errors="replace"))


class Ticket:
    """A single-use, short-lived secret for a browser's command line, which other processes can read."""

    LIFETIME_SECONDS = 60

    def __init__(self) -> None:
        self.value = secrets.token_urlsafe(18)
        self._expiry_time = time.monotonic() + self.LIFETIME_SECONDS

    def redeem_once(self, presented_secret: str) -> bool:
        """Return whether `presented_secret` matches this unexpired ticket, and invalidate the ticket if so."""
        if is_valid := _matches_secret(presented_secret, self.value) and time.monotonic() < self._expiry_time:
            self._expiry_time = 0
        return is_valid


class ApprovalKeys:
    """Credentials for approving or denying: `code`, or the key of the browser that redeemed `ticket`.

    They exist only in memory, and no response contains one: the browser generates its own key.
    """

    def __init__(self) -> None:
        self.code = "-".join("".join(secrets.choice(_CODE_ALPHABET) for _ in range(4)) for _ in range(4))
        self.ticket = Ticket()
        self._browser_key: str | None = None

    def pair(self, ticket: str, key: str) -> bool:
        """Register the browser's `key` in exchange for `ticket`, and return whether the ticket was valid."""
        if len(key) >= 32 and self.ticket.redeem_once(ticket):
            self._browser_key = key
            return True
        # A reused ticket has leaked, and the first redemption may have been the attacker's.
        if _matches_secret(ticket, self.ticket.value):
            self._browser_key = None
        return False

    def accepts(self, given: str) -> bool:
        """Return whether `given` is the approval code or the paired browser's key."""
        normalized_code = re.sub(r"[\s-]", "", given).lower()
        if _matches_secret(normalized_code, self.code.replace("-", "")):
            return True
        return self._browser_key is not None and _matches_secret(given, self._browser_key)


@attrs.frozen(kw_only=True)
class Access:
    """Access rules for the dashboard.

    Attributes:
        token: The token that every request must present. Without one, only loopback requests are served.
        any_host: Whether to skip the loopback check, for a server whose `token` or middleware checks every request.
        ticket: A single-use substitute for `token`.
        approval_keys: The credentials for approvals. Without them, nothing can be approved or denied.
    """

    token: str | None = attrs.field(default=None, repr=False)
    any_host: bool = False
    ticket: Ticket | None = None
    approval_keys: ApprovalKeys | None = None


class SecurityMiddleware:
    """Middleware that rejects requests that `access` does not allow, and adds security headers to every response."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app, self.access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(SECURITY_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
        elif scope["type"] == "http":
            await (self._check_access(Request(scope)) or self.app)(scope, receive, send_with_headers)

    def _check_access(self, request: Request) -> Response | None:
        host_match = _HOST_PATTERN.fullmatch(request.headers.get("host", ""))
        if not host_match or not (self.access.any_host or is_loopback_host(host_match[1] or host_match[2])):
            return PlainTextResponse("The Host header must be localhost or a loopback address.", 403)
        if not (self.access.any_host or self.access.token or _is_local_request(request)):
            return PlainTextResponse("Requests from other machines require a token.", 403)
        if request.method not in ("GET", "HEAD") and _is_cross_origin(request):
            return PlainTextResponse("Cross-origin requests may only use GET or HEAD.", 403)
        return self._check_token(request, self.access.token, host_match[3] or "") if self.access.token else None

    def _check_token(self, request: Request, token: str, port: str) -> Response | None:
        cookie_name, ticket = f"agentobs{port}", self.access.ticket  # All ports of a host share its cookies.
        presented_secret = request.query_params.get("token", "")
        if _matches_secret(presented_secret, token) and request.url.path.startswith("/api/"):
            return None
        if _matches_secret(presented_secret, token) or (ticket and ticket.redeem_once(presented_secret)):
            response = RedirectResponse(str(request.url.remove_query_params("token")), 303)
            is_https = request.url.scheme == "https"
            response.set_cookie(cookie_name, quote(token, safe=""), httponly=True, samesite="lax", secure=is_https)
            return response
        auth_scheme, _, bearer_token = request.headers.get("authorization", "").partition(" ")
        presented_secret = (
            bearer_token if auth_scheme.lower() == "bearer" else unquote(request.cookies.get(cookie_name, ""))
        )
        if _matches_secret(presented_secret, token):
            return None
        message = "This dashboard requires a token. Open the URL that `agentobs dashboard` printed."
        return PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})


def _is_local_request(request: Request) -> bool:
    return request.client is None or is_loopback_host(request.client.host)


def _is_cross_origin(request: Request) -> bool:
    origin, fetch_site = request.headers.get("origin"), request.headers.get("sec-fetch-site", "same-origin")
    return fetch_site != "same-origin" or (origin is not None and origin.partition("://")[2] != request.headers["host"])
