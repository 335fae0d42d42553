"""Member authentication for the team server.

The token is checked on every request, so revoking it also signs browsers out.
"""

import re
from urllib.parse import parse_qs, quote

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from agentobs.store.location import Location
from agentobs.store.team_queries import MemberRow
from agentobs.team.schema import events
from agentobs.team.server.members import find_token_owner
from agentobs.web.api import build_json_response
from agentobs.web.events_api import read_body

COOKIE_NAME = "agentobs_member"

_COOKIE_MAX_AGE_SECONDS = 30 * 86_400
_LOCAL_PATH_PATTERN = re.compile(r"/[a-z][!-\[\]-~]*")


class AuthenticationMiddleware:
    """Middleware that admits only members and sets `scope["member"]` to their name.

    A bearer token grants full access. A cookie grants read access, and identifies an approver, whose answer also needs
    their approval code. `scope["member_row"]` is the member's row.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in ("/signin", "/signout") or scope["path"].startswith("/static/"):
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        auth_scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if auth_scheme.lower() != "bearer":
            accepts_cookie = request.method in ("GET", "HEAD") or scope["path"].startswith("/api/approvals/")
            token = request.cookies.get(COOKIE_NAME, "") if accepts_cookie else ""
        if member := await _authenticate_token(token):
            identity = {"member": member.key, "member_row": member, "is_approver": member.approval_digest is not None}
            return await self.app({**scope, **identity}, receive, send)
        if scope["path"].startswith("/api/"):
            await read_body(request, events.MAX_BODY_BYTES)
            response = build_json_response({"error": "a valid member token is required"}, 401)
            response.headers["WWW-Authenticate"] = "Bearer"
        else:
            next_url = f"{quote(scope['path'])}?{request.url.query}".rstrip("?")
            response = RedirectResponse(f"/signin?next={quote(next_url, safe='')}", 303)
        return await response(scope, receive, send)


async def _authenticate_token(token: str) -> MemberRow | None:
    member = await run_in_threadpool(find_token_owner, token, ledger=Location.get_default())
    return member if member and member.revoked_at is None else None


async def handle_sign_in(request: Request) -> Response:
    if request.method == "POST":
        form_fields = parse_qs((await read_body(request, 1000)).decode(errors="replace"))
        if await _authenticate_token(token := form_fields.get("token", [""])[0].strip()):
            next_url, is_https = request.query_params.get("next", ""), request.url.scheme == "https"
            response = RedirectResponse(next_url if _LOCAL_PATH_PATTERN.fullmatch(next_url) else "/team", 303)
            response.set_cookie(
                COOKIE_NAME, token, _COOKIE_MAX_AGE_SECONDS, httponly=True, samesite="lax", secure=is_https
            )
            return response
    is_rejected = request.method == "POST"
    cookie_token = request.cookies.get(COOKIE_NAME)
    was_revoked = bool(cookie_token and not await _authenticate_token(cookie_token))
    template = request.app.state.templates.get_template("signin.html")
    html_text = template.render(is_rejected=is_rejected, was_revoked=was_revoked)
    return HTMLResponse(html_text, 403 if is_rejected else 200)


def handle_sign_out(request: Request) -> Response:
    response = RedirectResponse("/signin", 303)
    if request.headers.get("sec-fetch-site", "none") in ("same-origin", "none"):
        response.delete_cookie(COOKIE_NAME)
    return response


ROUTES = [Route("/signin", handle_sign_in, methods=["GET", "POST"]), Route("/signout", handle_sign_out)]
