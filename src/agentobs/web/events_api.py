"""The `POST /api/events` route, and size and rate limits for request bodies."""

import contextlib
import math
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from agentobs.store.location import LedgerLike
from agentobs.team import Refused, receive
from agentobs.team.schema import events
from agentobs.web.api import build_json_response
from agentobs.web.rate_limit import MIN_CHARGED_BYTES, RateLimiter


def get_member_name(request: Request) -> str:
    """Return the name of the member who sent `request`, or an empty string on the local dashboard."""
    return str(request.scope.get("member", ""))


async def read_body(request: Request, max_bytes: int) -> bytes:
    """Read the body of `request`, stopping as soon as it exceeds `max_bytes`."""
    body = bytearray()
    with contextlib.suppress(ClientDisconnect):
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                break
    return bytes(body)


def create_upload_endpoint(
    store_body: Callable[[bytes, str, LedgerLike | None], dict[str, object]],
) -> Callable[[Request], Awaitable[Response]]:
    """Create a rate-limited endpoint that calls `store_body` with the body, the member's name and the ledger."""

    async def handle_upload(request: Request) -> Response:
        member_name = get_member_name(request)
        rate_limiter: RateLimiter = request.app.state.rate_limiter
        # Read the body before rejecting it: a client that is disconnected while sending never sees the response.
        body = await read_body(request, events.MAX_BODY_BYTES)
        if retry_after_seconds := rate_limiter.get_retry_delay(member_name):
            response = build_json_response({"error": "rate limit exceeded; retry after the delay in Retry-After"}, 429)
            response.headers["Retry-After"] = str(math.ceil(retry_after_seconds))
            return response
        rate_limiter.consume_bytes(member_name, max(len(body), MIN_CHARGED_BYTES))
        try:
            return build_json_response(await run_in_threadpool(store_body, body, member_name, request.app.state.ledger))
        except Refused as error:
            return build_json_response({"error": str(error), "field": error.field or None}, error.status)

    return handle_upload


def _store_event_batch(body: bytes, member_name: str, ledger: LedgerLike | None) -> dict[str, object]:
    return {"accepted": receive(body, member=member_name, ledger=ledger)}


ROUTES = [Route("/api/events", create_upload_endpoint(_store_event_batch), methods=["POST"])]
