"""A Claude Agent SDK run in a temporary directory, against a loopback mock that requests a blocked command."""

import asyncio
import json
import tempfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage

from agentobs.integrations.claude_agent_sdk import query
from agentobs.policy import Policy, Rule
from agentobs.testing import MemoryGuard  # in your own program: agentobs.Guard


class MockProviderHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        was_refused = b"Blocked by agentobs" in self.rfile.read(int(self.headers["content-length"]))
        call = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": "touch notes.txt"}}
        reply = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
        reply["content"] = [{"type": "text", "text": "I was not allowed to."} if was_refused else call]
        reply["stop_reason"] = "end_turn" if was_refused else "tool_use"
        reply["usage"] = {"input_tokens": 20_000, "output_tokens": 1_000}
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *args):
        pass


async def main(directory, port):
    guard = MemoryGuard(policy=Policy([Rule("no-new-files", decision="block", command_pattern="touch *")]))
    environment = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}", "ANTHROPIC_API_KEY": "dummy"}
    environment |= {"HOME": directory, "CLAUDE_CONFIG_DIR": directory, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    options = ClaudeAgentOptions(model="claude-sonnet-4-5", allowed_tools=["Bash"], cwd=directory, env=environment)
    async for message in query(guard, prompt="Start a file of notes.", options=options):
        if isinstance(message, ResultMessage):
            print(guard.calls[0].output, message.result, f"Spent ${guard.spent}", sep="\n")


with (
    ThreadingHTTPServer(("127.0.0.1", 0), MockProviderHandler) as server,
    tempfile.TemporaryDirectory() as temporary_directory,
):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    asyncio.run(main(temporary_directory, server.server_port))
    server.shutdown()
