"""Factory for the dashboard's ASGI application, which a larger server can extend."""

import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from typing import Any

import jinja2
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from agentobs._util.formatting import format_error
from agentobs.analysis import NotFound
from agentobs.errors import AgentobsError, AlreadyAnswered, ConfigError
from agentobs.redaction import redact
from agentobs.reports.cache import ReportCache, get_local_version, get_team_version
from agentobs.store.location import LedgerLike, Location
from agentobs.web import api, budget_api, events_api, guard_pages, pages, session_pages
from agentobs.web.import_worker import ImportWorker
from agentobs.web.query import View
from agentobs.web.rate_limit import RateLimiter
from agentobs.web.rendering import NAVIGATION_LINKS, STATIC_DIRECTORY, Link, create_environment, render
from agentobs.web.security import Access, SecurityMiddleware


def create_app(
    access: Access | None = None,
    *,
    catch_up: bool = True,
    team: bool = False,
    routes: Sequence[BaseRoute] = (),
    middleware: Sequence[Middleware] = (),
    links: Sequence[Link] = NAVIGATION_LINKS,
    templates: Sequence[jinja2.BaseLoader] = (),
    ledger: LedgerLike | None = None,
) -> Starlette:
    """Create the dashboard's ASGI application.

    Args:
        access: The access rules. By default, only loopback requests are served.
        catch_up: Whether to import and index this machine's transcripts while a page is open.
        team: Whether team members fill the ledger. Transcript search is then disabled, and slow pages may be stale.
        routes: Additional routes, matched before the built-in ones.
        middleware: Additional middleware, run after the checks of `access`.
        links: The navigation entries.
        templates: Additional template loaders, tried before the built-in one.
        ledger: The ledger to show, such as `guard.ledger`. By default, the user's, to which alone `catch_up` applies.
    """
    access = access or Access()
    import_worker = ImportWorker() if catch_up and Location.resolve(ledger) == Location.get_default() else None
    template_environment = create_environment(links, templates)

    @contextlib.asynccontextmanager
    async def manage_lifespan(app: Starlette) -> AsyncIterator[None]:
        await run_in_threadpool(int)  # Start the thread pool now: its first use takes 40 ms.
        try:
            yield
        finally:
            if import_worker:
                import_worker.close()

    static_mount = Mount(
        str(template_environment.globals["static_prefix"]), _ImmutableStaticFiles(directory=STATIC_DIRECTORY)
    )
    app = Starlette(
        routes=[
            *routes,
            *pages.ROUTES,
            *guard_pages.ROUTES,
            *session_pages.ROUTES,
            *api.ROUTES,
            *budget_api.ROUTES,
            *events_api.ROUTES,
            static_mount,
        ],
        middleware=[Middleware(SecurityMiddleware, access), Middleware(_ErrorMiddleware), *middleware],
        exception_handlers={HTTPException: _build_error_response},
        lifespan=manage_lifespan,
    )
    app.state.access = access
    app.state.import_worker = import_worker
    app.state.templates = template_environment
    app.state.rate_limiter = RateLimiter()
    app.state.report_cache = ReportCache(lambda: get_local_version(ledger))
    app.state.ledger = ledger
    app.state.team_page_cache = ReportCache(lambda: get_team_version(ledger))
    app.state.is_team_server = template_environment.globals["is_team_server"] = team
    return app


class _ImmutableStaticFiles(StaticFiles):
    """Static files that browsers may cache for a year, because their URLs contain a content hash."""

    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers["Cache-Control"] = "private, max-age=31536000, immutable"
        return response


class _ErrorMiddleware:
    """Middleware that converts unhandled exceptions to error responses.

    Starlette's own handler would omit the security headers and print a traceback.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self.app(scope, receive, send)
        except Exception as error:
            if scope["type"] != "http":
                raise
            await _build_error_response(Request(scope), error)(scope, receive, send)


def _build_error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status_code, message = error.status_code, error.detail
    elif isinstance(error, NotFound):
        status_code, message = 404, str(error)
    elif isinstance(error, AlreadyAnswered):
        status_code, message = 409, f"{error.problem}."
    elif isinstance(error, AgentobsError):
        status_code, message = 400 if isinstance(error, ConfigError) and not error.file else 503, str(error)
    else:
        status_code, message = 500, f"internal error in agentobs ({format_error(error)})"
        logging.getLogger("agentobs").error("%s", redact(message), exc_info=error)
    if request.scope["path"].startswith("/api/"):
        return api.build_json_response({"error": redact(message)}, status_code)
    return render(View(request), "error.html", status_code, status_code=status_code, message=redact(message))
