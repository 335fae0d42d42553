"""HTTP server for a team."""

import contextlib
import gc
import os
import ssl
import sys
import threading
import time
from pathlib import Path

import jinja2
import uvicorn
from starlette.middleware import Middleware

from agentobs import pricing, team
from agentobs._util import paths
from agentobs._util.files import ensure_private_directory
from agentobs._util.http import is_loopback_host
from agentobs.errors import AgentobsError, ConfigError
from agentobs.store.ledger import open_ledger
from agentobs.store.location import Location
from agentobs.store.stored_text import apply_current_rules
from agentobs.team.server.aggregates import build_view_key
from agentobs.team.server.team_report import update_aggregates
from agentobs.web import authentication, team_pages
from agentobs.web.app import create_app
from agentobs.web.rendering import NAVIGATION_LINKS, Link
from agentobs.web.security import Access
from agentobs.web.server import create_listening_socket
from agentobs.web.team_cache import ErasureMiddleware, TeamPageCache

DEFAULT_PORT = 4400

_UPDATE_INTERVAL_SECONDS = 15
_NAVIGATION_LINKS = (
    Link("Team", "Team", "/team", "subagent"),
    *(
        link
        for link in NAVIGATION_LINKS
        if link.path == "/approvals" or (link.section != "Guard" and link.path != "/logs")
    ),
)
_PRESERVED_VARIABLE_PREFIXES = (
    "PATH",
    "LANG",
    "LC_",
    "TZ",
    "TMP",
    "TEMP",
    "SYSTEMROOT",
    "PG",
    "SSL_",
    "KRB5",
    "PYTHON",
    "AGENTOBS_DEBUG",
)
_LIBPQ_FILES = {
    "PGPASSFILE": ".pgpass",
    "PGSERVICEFILE": ".pg_service.conf",
    "PGSSLROOTCERT": ".postgresql/root.crt",
    "PGSSLCERT": ".postgresql/postgresql.crt",
    "PGSSLKEY": ".postgresql/postgresql.key",
    "PGSSLCRL": ".postgresql/root.crl",
}


class TeamServer:
    """Team server that binds its port on construction; `run` then serves until Ctrl-C or `stop`.

    It needs a dedicated process, because it sets the home and working directories to an empty directory.

    Args:
        host: The address to bind. To protect tokens, a non-loopback address requires `certificate` or `behind_proxy`.
        port: The port to bind.
        database: A PostgreSQL URL. By default, `AGENTOBS_DATABASE_URL` or a SQLite ledger.
        certificate: The path of a TLS certificate in PEM format.
        key: The path of the certificate's private key.
        behind_proxy: Whether a reverse proxy terminates TLS.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        *,
        database: str | None = None,
        certificate: Path | None = None,
        key: Path | None = None,
        behind_proxy: bool = False,
    ) -> None:
        if not (is_loopback_host(host.strip("[]")) or certificate or behind_proxy):
            raise ConfigError(
                f"non-loopback host {host!r} requires HTTPS", fix="Pass --cert and --key, or --behind-proxy."
            )
        if key and not certificate:
            raise ConfigError(f"key {str(key)!r} requires a certificate", fix="Pass --cert as well.")
        certificate, key = (path and path.absolute() for path in (certificate, key))
        _isolate_environment(team.server_ledger(database))
        self.ledger = Location.get_default()
        with open_ledger().begin_read():  # Fail early if the database is unusable.
            pass
        apply_current_rules(open_ledger())
        self.app = create_app(
            Access(any_host=True),
            catch_up=False,
            team=True,
            routes=[*authentication.ROUTES, *team_pages.ROUTES],
            middleware=[Middleware(authentication.AuthenticationMiddleware), Middleware(ErasureMiddleware)],
            links=_NAVIGATION_LINKS,
        )
        self.app.state.templates.globals.update(team_pages.TEMPLATE_GLOBALS)
        self.app.state.team_page_cache = TeamPageCache()
        _preload_pages(self.app.state.templates)
        config = uvicorn.Config(
            self.app,
            ws="none",
            log_level="error",
            server_header=False,
            timeout_graceful_shutdown=5,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            forwarded_allow_ips="*" if behind_proxy else None,
        )
        try:
            config.load()
        except ssl.SSLError:
            raise ConfigError("is not a PEM certificate with a matching key", file=certificate) from None
        self._server, self._socket = uvicorn.Server(config), create_listening_socket(host, port)
        address, self.port = self._socket.getsockname()[:2]
        self.url = f"http{'s' if certificate else ''}://{f'[{address}]' if ':' in address else address}:{self.port}"

    def run(self) -> None:
        """Serve requests until Ctrl-C or `stop`."""
        sys.setswitchinterval(0.0002)  # A request must not wait long for a background thread to release the GIL.
        gc.freeze()
        gc.set_threshold(50_000, 50, 1000)  # A full collection would traverse every row of a report in progress.
        threading.Thread(target=self._maintain_aggregates, daemon=True).start()
        with self._socket, contextlib.suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def stop(self) -> None:
        """Signal `run` to return."""
        self._server.should_exit = True

    def _maintain_aggregates(self) -> None:
        """Apply uploads to the aggregates until the server stops, so that a page finds few left to apply."""
        with contextlib.suppress(AgentobsError):  # The pages report such an error.
            update_aggregates(ledger=self.ledger)
            self.app.state.team_page_cache.store_missing_results()
        while not self._server.should_exit:
            time.sleep(_UPDATE_INTERVAL_SECONDS)
            with contextlib.suppress(AgentobsError):
                update_aggregates(ledger=self.ledger)


def _preload_pages(templates: jinja2.Environment) -> None:
    """Load the prices and compile the `templates` of the landing pages, which would delay the first request."""
    with contextlib.suppress(AgentobsError):  # The pages report such an error.
        build_view_key(None, pricing.table())
    for name in ("base", "components", "filters", "team_member_filter", "team", "overview"):
        templates.get_template(f"{name}.html")


def _isolate_environment(location: Location) -> None:
    """Reset the environment and switch to an empty home and working directory under `location`.

    Pages and adapters locate agents' files through the home directory, environment variables or the working directory.
    Replacing all three prevents members from seeing the server operator's transcripts, logs or subscriptions.
    """
    assert location.directory
    preserved_variables = {
        name: value for name, value in os.environ.items() if name.upper().startswith(_PRESERVED_VARIABLE_PREFIXES)
    }
    libpq_variables = {
        name: str(Path.home() / relative_path)
        for name, relative_path in _LIBPQ_FILES.items()
        if (Path.home() / relative_path).exists()
    }
    empty_directory = ensure_private_directory(ensure_private_directory(location.directory) / "empty")
    for price_file in (
        paths.get_config_directory() / "pricing.json",
        paths.get_data_directory() / "downloaded-prices.json",
    ):
        with contextlib.suppress(OSError):  # The link already exists, or symlinks are unsupported.
            (location.directory / price_file.name).symlink_to(price_file)
    os.environ.clear()
    os.environ.update(
        libpq_variables | preserved_variables,
        HOME=str(empty_directory),
        USERPROFILE=str(empty_directory),
        AGENTOBS_HOME=str(location.directory),
    )
    if location.url:
        os.environ["AGENTOBS_DATABASE_URL"] = location.url
    os.chdir(empty_directory)
