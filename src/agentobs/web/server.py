"""HTTP server for the dashboard."""

import contextlib
import errno
import gc
import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from urllib.parse import quote

import uvicorn

from agentobs import adapters, forecasting, reports, search
from agentobs._util.http import is_loopback_host
from agentobs.errors import AgentobsError, ConfigError
from agentobs.reports.filters import choices
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.web.app import create_app
from agentobs.web.security import Access, ApprovalKeys, Ticket

DEFAULT_PORT = 4300
MIN_TOKEN_LENGTH = 12


class Dashboard:
    """Dashboard server that binds its port on construction; `run` then serves until Ctrl-C or `stop`.

    Args:
        host: The address to bind. For a non-loopback address, a `token` is generated if none is given.
        port: The port to bind. By default, 4300 or the next free port.
        token: The token that every request must present.
        approvals: Whether anyone who knows `approval_code` can approve and deny. Show that code only to a person.
        ledger: The ledger to show, such as `guard.ledger`. By default, the user's.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int | None = None,
        *,
        token: str | None = None,
        approvals: bool = False,
        ledger: LedgerLike | None = None,
    ) -> None:
        if token is not None and len(token) < MIN_TOKEN_LENGTH:
            raise ConfigError(
                f"token must have at least {MIN_TOKEN_LENGTH} characters, got {len(token)}",
                fix="Omit it to generate one.",
            )
        with open_ledger(ledger).begin_read():  # Fail early if the ledger is unusable.
            pass
        self._socket = create_listening_socket(host, port)
        address, self.port = self._socket.getsockname()[:2]
        self.is_local = is_loopback_host(address)
        self.token = token or (None if self.is_local else secrets.token_urlsafe(24))
        self._approval_keys, self._ticket = ApprovalKeys() if approvals else None, Ticket()
        self.approval_code = self._approval_keys and self._approval_keys.code
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        self._origin = f"http://{f'[{address}]' if ':' in address else address}:{self.port}"
        access = Access(
            token=self.token, any_host=not self.is_local, ticket=self._ticket, approval_keys=self._approval_keys
        )
        self.app = create_app(access, ledger=ledger)
        self._server = uvicorn.Server(
            uvicorn.Config(self.app, ws="none", log_level="error", server_header=False, timeout_graceful_shutdown=2)
        )

    @property
    def url(self) -> str:
        """The dashboard's URL, including the token if there is one."""
        return f"{self._origin}/?token={quote(self.token, safe='')}" if self.token else f"{self._origin}/"

    @property
    def browser_url(self) -> str:
        """The URL for a browser's command line, which contains only single-use tickets that expire after a minute."""
        query = f"?token={self._ticket.value}" if self.token else ""
        fragment = f"#ticket={self._approval_keys.ticket.value}" if self._approval_keys else ""
        return f"{self._origin}/{query}{fragment}"

    def open_browser(self, environment: Mapping[str, str] | None = None) -> None:
        """Open `browser_url` without blocking. The browser inherits `environment`, by default that of this process."""
        command, devnull = [sys.executable, "-I", "-m", "webbrowser", self.browser_url], subprocess.DEVNULL
        process = subprocess.Popen(
            command, env=environment, cwd=os.sep, stdin=devnull, stdout=devnull, stderr=devnull, start_new_session=True
        )
        threading.Thread(target=process.wait, daemon=True).start()

    def run(self) -> None:
        """Serve requests until Ctrl-C or `stop`."""
        self._preload_first_page()
        if threading.current_thread() is threading.main_thread():  # Never change an embedding program's settings.
            sys.setswitchinterval(0.0002)  # SQLite releases the GIL for each row and must reacquire it quickly.
            gc.freeze()
            gc.set_threshold(50_000)
        with self._socket, contextlib.suppress(KeyboardInterrupt):
            self._server.run([self._socket])

    def stop(self) -> None:
        """Signal `run` to return."""
        self._server.should_exit = True

    def _preload_first_page(self) -> None:
        """Load the templates and modules that the first page needs while the browser starts."""
        template_environment, ledger = self.app.state.templates, self.app.state.ledger
        for template_name in template_environment.list_templates():
            template_environment.get_template(template_name)
        with contextlib.suppress(AgentobsError):  # The pages will report the error.
            reports.sessions(recent_filter := reports.Filter(since="1m"), sync=False, ledger=ledger)
            reports.hints(recent_filter, sync=False, ledger=ledger)
            search.find("", sync=False, ledger=ledger)
            forecasting.forecast(sync=False, ledger=ledger)
            adapters.subscriptions(choices(sync=False, ledger=ledger).agents)


def create_listening_socket(host: str, port: int | None) -> socket.socket:
    """Bind and listen on `host` and `port`. If `port` is `None`, use the first free port from `DEFAULT_PORT`."""
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate_port in range(DEFAULT_PORT, DEFAULT_PORT + 100) if port is None else [port]:
        try:
            server_socket = socket.create_server((host.strip("[]"), candidate_port), family=address_family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                error_description = (error.strerror or str(error)).partition(" (while")[0]
                raise ConfigError(f"cannot listen on {host} port {candidate_port}: {error_description}") from None
        else:
            server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return server_socket
    raise ConfigError(f"port {port or DEFAULT_PORT} is in use", fix="Choose another port with --port.")
