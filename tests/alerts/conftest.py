import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agentobs._util import clock
from agentobs.alerts import config, worker
from agentobs.alerts.outbox import Outbox


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        server.requests.append((self.path, self.headers))
        if not server.unblock_event.is_set():
            server.unblock_event.wait(30)
        status, headers = server.replies.pop(0) if server.replies else (200, {})
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def start_webhook():
    """Return a function that starts a webhook server on loopback.

    Each server sends its queued `replies` and then HTTP 200, and blocks while its `unblock_event` is clear.
    """
    servers = []

    def start_server():
        server = ThreadingHTTPServer(("127.0.0.1", 0), WebhookHandler)
        server.bodies, server.requests, server.replies, server.unblock_event = [], [], [], threading.Event()
        server.unblock_event.set()
        server.handle_error = lambda *args: None  # a client that timed out has closed its connection
        server.url = f"http://127.0.0.1:{server.server_port}/hook/SECRET123"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start_server
    for server in servers:
        server.unblock_event.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def webhook_server(start_webhook):
    return start_webhook()


@pytest.fixture
def clock_ms(monkeypatch):
    """Freeze `clock.now_ms` at the only item of the returned list, in Unix milliseconds."""
    current_time_ms = [1_770_724_800_000]  # noon on 2026-02-10
    monkeypatch.setattr(clock, "now_ms", lambda: current_time_ms[0])
    return current_time_ms


@pytest.fixture
def deliver_alerts(monkeypatch, clock_ms):
    """Replace the worker process with a function that sends every alert that is due."""
    monkeypatch.setattr(worker, "_spawn_worker", lambda *args: None)
    monkeypatch.setattr(worker, "_SEND_INTERVAL_SECONDS", 0)

    def drain_outbox():
        outbox, pending_files = Outbox.get_default(), None
        delivery_worker = worker.DeliveryWorker(outbox, config.get_config_path())
        while pending_files != (pending_files := outbox.list_files(".waiting")) and delivery_worker.poll_outbox():
            for thread in delivery_worker.threads_by_target.values():
                thread.join()

    return drain_outbox


@pytest.fixture
def wait_until():
    def poll_condition(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    return poll_condition
