import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from agentobs.errors import ConfigError
from agentobs.pricing import builtin_table, download, table, update


def build_published_json(prices=None, model="gpt-5"):
    models = [
        {"id": model, "match": {"equals": model}, "prices": prices or {"input_mtok": 7, "output_mtok": 8}},
        {"id": "gpt-99", "match": {"starts_with": "gpt-99"}, "prices": {"input_mtok": 9, "output_mtok": 9}},
    ]
    return json.dumps([{"id": "openai", "name": "OpenAI", "models": models}]).encode()


def get_input_rate(model):
    rates = table().rates(model, 0)
    return rates and rates.input


@pytest.fixture(autouse=True)
def future_download_time(monkeypatch):
    monkeypatch.setattr(download, "format_current_time", lambda: "2999-01-01T00:00:00+00:00")


@pytest.fixture
def price_server():
    server_state = SimpleNamespace(status=200, body=build_published_json(), requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server_state.requests += 1
            self.send_response(server_state.status)
            self.end_headers()
            self.wfile.write(server_state.body)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        server_state.url = f"http://127.0.0.1:{http_server.server_port}/prices"
        threading.Thread(target=http_server.serve_forever, args=(0.01,)).start()
        yield server_state
        http_server.shutdown()


def test_download_overrides_bundled_table_but_not_user_file(price_server, run_cli, write_prices):
    path = write_prices({"gpt-99": {"input": 1, "output": 1}})
    original_bytes = path.read_bytes()
    assert get_input_rate("gpt-5") == 1.25
    assert "2 models" in run_cli("pricing", "update", "--url", price_server.url).output
    assert [get_input_rate(model) for model in ("gpt-5", "gpt-99", "claude-opus-4-6", "gpt-99-mini")] == [7, 1, 5, None]
    assert builtin_table().rates("gpt-99", 0).input == 9
    assert (path.read_bytes(), price_server.requests) == (original_bytes, 1)


def test_newer_bundled_table_overrides_older_download(price_server, monkeypatch):
    monkeypatch.setattr(download, "format_current_time", lambda: "2020-01-01T00:00:00+00:00")
    update(price_server.url)
    assert (get_input_rate("gpt-5"), get_input_rate("gpt-99")) == (1.25, 9)


def test_update_reads_local_file_with_envelope():
    Path("data.json").write_bytes(b'\xef\xbb\xbf{"units": {}, "providers": %s}' % build_published_json())
    assert update(Path("data.json")).models == 2
    assert get_input_rate("gpt-5") == 7
    with pytest.raises(ConfigError, match="No such file"):
        update("missing.json")


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (503, b"", "HTTP 503"),
        (200, b"<html>Sign in</html>", "invalid genai-prices data"),
        (200, build_published_json()[:-9], "truncated"),
        (200, b"[]", "no model has a price"),
        (200, build_published_json({"input_mtok": -1}), "openai/gpt-5: rate must be between 0 and 1000000, got -1"),
        (200, build_published_json([{"constraint": {"start_date": "soon"}, "prices": {"input_mtok": 1}}]), "soon"),
        (200, b" " * 3000, "larger than"),
    ],
    ids=range(7),
)
def test_invalid_download_preserves_existing_prices(price_server, monkeypatch, status, body, message):
    monkeypatch.setattr(download, "MAX_BYTES", 2000)
    update(price_server.url)
    price_server.status, price_server.body = status, body
    with pytest.raises(ConfigError, match=message):
        update(price_server.url)
    assert get_input_rate("gpt-5") == 7


def test_unsupported_constraint_leaves_model_unpriced(price_server):
    price_server.body = build_published_json(
        [{"constraint": {"weekday": 6}, "prices": {"input_mtok": 1}}], model="gpt-98"
    )
    update(price_server.url)
    assert (get_input_rate("gpt-98"), get_input_rate("gpt-99")) == (None, 9)


def test_corrupt_download_falls_back_to_bundled_prices(price_server):
    path = update(price_server.url).path
    path.write_bytes(path.read_bytes()[:50])
    assert get_input_rate("gpt-5") == 1.25
