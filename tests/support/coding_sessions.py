"""Transcripts with edits, test runs and commits, temporary git repositories, and a JSON server on loopback."""

import contextlib
import itertools
import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from support import claude

EDIT_CALL = ({"name": "Edit", "file_path": "cart.py", "old_string": "a", "new_string": "b"}, "ok", False)
PASSING_TEST_CALL = ("pytest -q | tail -3", "." * 900 + "\n12 passed in 0.31s", False)
FAILING_TEST_CALL = ("pytest -q | tail -3", "." * 900 + "\n1 failed, 11 passed in 0.31s", False)
COMMIT_CALL = ("git commit -am 'Fix cart'", "[fix-cart 1a2b3c4] Fix cart\n 1 file changed", False)

_id_counter = itertools.count()


def write_coding_session(
    session_id,
    *calls,
    prompt_count=1,
    prompt_text="Fix the cart",
    is_finished=True,
    start_time=0,
    model=claude.MODEL,
    **fields,
):
    """Write a transcript for `session_id` and return its path.

    Each of `calls` is `(command or tool arguments, output, is_error)`. Every response has 1,000 input tokens; the
    last has 100 output tokens and the others none.
    """
    record_fields = (
        {"session": session_id, "at": start_time if not isinstance(start_time, int) else start_time + index, **fields}
        for index in itertools.count()
    )
    records = [claude.make_prompt(prompt_text, **next(record_fields)) for _ in range(prompt_count)]
    for tool_input, output, is_error in calls:
        call_id = f"toolu_{next(_id_counter)}"
        tool_use = claude.make_tool_use(
            call_id, **({"command": tool_input} if isinstance(tool_input, str) else tool_input)
        )
        records.append(
            claude.make_response(
                call_id, 0, input=1000, content=tool_use, model=model, stop="tool_use", **next(record_fields)
            )
        )
        records.append(claude.make_tool_result(call_id, output, is_error, **next(record_fields)))
    if is_finished:
        records.append(
            claude.make_response(f"end{next(_id_counter)}", 100, input=1000, model=model, **next(record_fields))
        )
    return claude.append_transcript(session_id, records)


def run_git(directory, *arguments):
    command = ["git", "-C", directory, "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def create_repository(directory, remote_url="git@github.com:acme/shop.git"):
    run_git(directory, "init", "-b", "fix-cart")
    run_git(directory, "remote", "add", "origin", remote_url)
    (directory / "cart.py").write_text("a\n")
    run_git(directory, "add", ".")
    run_git(directory, "commit", "-m", "Start")
    return directory


@contextlib.contextmanager
def serve_json(handle_request):
    """Run a server that responds with the `(status, headers, JSON value)` from `handle_request(request)`.

    The yielded object has the server's `url` and the `requests` that it received.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(SimpleNamespace(path=self.path, headers=self.headers, body=json.loads(body or "null")))
            status, headers, value = handle_request(requests[-1])
            self.send_response(status)
            for name, text in headers.items():
                self.send_header(name, text)
            self.end_headers()
            if status != 304:
                self.wfile.write(json.dumps(value).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        finally:
            server.shutdown()
