"""Proxies in front of the test PostgreSQL server: one that injects faults, and PgBouncer."""

import contextlib
import os
import shutil
import socket
import subprocess
import threading
from urllib.parse import urlsplit

import pytest

from support.hooks import wait_until


class FaultProxy:
    """A loopback proxy for the database at `database_url`, which is reached through `url`.

    Clearing `is_forwarding` stalls all traffic. The reply to the first request that contains `drop_reply_to` is lost.
    """

    def __init__(self, server, database_url):
        self.requests, self.drop_reply_to, self.is_forwarding = [], None, threading.Event()
        self.is_forwarding.set()
        self._socket_path = f"{server.directory}/.s.PGSQL.5432"
        self._listener = socket.create_server(("127.0.0.1", 0))
        address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"postgresql://test@{address}{urlsplit(database_url).path}?sslmode=disable&gssencmode=disable"
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def close(self):
        self.is_forwarding.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept_connections(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve_client, args=self._listener.accept()[:1], daemon=True).start()

    def _serve_client(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.connect(self._socket_path)
            drops_reply = threading.Event()
            threading.Thread(target=self._forward_replies, args=(server, client, drops_reply), daemon=True).start()
            while data := client.recv(1 << 16):
                self.is_forwarding.wait()
                self.requests.append(data)
                if self.drop_reply_to and self.drop_reply_to in data:
                    self.drop_reply_to = None
                    drops_reply.set()
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _forward_replies(self, server, client, drops_reply):
        with contextlib.suppress(OSError):
            while (data := server.recv(1 << 16)) and not drops_reply.is_set():
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def run_pgbouncer(server, database_url):
    """Run PgBouncer in transaction mode with two server connections, and yield the URL of the database through it."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")):
        pytest.skip("PgBouncer is not installed")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    config_path = server.directory / f"pgbouncer-{port}.ini"
    config_path.write_text(
        f"[databases]\n* = host={server.directory} user=test\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 2\n"
        "server_round_robin = 1\n"
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-q", config_path], user=server.user) as process:
        try:
            wait_until(is_listening)
            yield f"postgresql://test@127.0.0.1:{port}{urlsplit(database_url).path}"
        finally:
            process.kill()
