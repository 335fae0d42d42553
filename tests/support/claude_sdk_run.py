"""A script that runs the real Claude Agent SDK against the mock provider on loopback and prints the result as JSON."""

import asyncio
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import claude_agent_sdk as sdk
import httpx2

import agentobs
from agentobs import Budget, Guard
from agentobs.guard.enforcer import Enforcer
from agentobs.integrations.claude_agent_sdk import GuardedClient, query
from agentobs.policy import Policy, Rule

from support.providers import MockProvider


def start_server(provider):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            content = self.rfile.read(int(self.headers["content-length"]))
            response = provider.handle_request(
                httpx2.Request("POST", f"http://mock.invalid{self.path}", content=content)
            )
            self.send_response(response.status_code)
            self.send_header("content-type", response.headers["content-type"])
            self.send_header("request-id", f"req_{len(provider.request_bodies)}")
            self.end_headers()
            self.wfile.write(response.read())

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


async def main(scenario):
    policy = Policy([Rule("no-b", decision="block", command_pattern="touch b*")])
    guard = Guard("bot", policy=policy, budgets=[Budget(usd=0.1 if scenario == "exceeded" else 5, period="monthly")])

    @sdk.tool("note", "Take a note.", {"text": str})
    @guard.tool
    async def take_note(args):
        return {"content": [{"type": "text", "text": "noted"}]}

    script = [("Bash", {"command": f"touch {name}"}) for name in "abc"]
    provider = MockProvider(script=[*script, ("mcp__local__note", {"text": "hi"})])
    environment = {"ANTHROPIC_API_KEY": "dummy", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    options = sdk.ClaudeAgentOptions(
        model="claude-sonnet-4-5",
        allowed_tools=["Bash", "mcp__local__note"],
        mcp_servers={"local": sdk.create_sdk_mcp_server("local", tools=[take_note])},
        env=environment | {"ANTHROPIC_BASE_URL": start_server(provider)},
    )
    if scenario == "hook_error":
        Enforcer.evaluate_call = lambda *args, **options: 1 / 0
    error_name = None
    try:
        if scenario == "client":
            async with GuardedClient(guard, options) as client:
                await client.query("Go")
                async for _ in client.receive_response():
                    pass
        else:
            async for _ in query(guard, prompt="Go", options=options):
                pass
    except agentobs.AgentobsError as error:
        error_name = type(error).__name__
    spent_before_import = guard.budgets()[0].spent
    guard._get_enforcer().ledger.write_buffer.replay_pending()
    total = agentobs.reports.usage().total  # this imports the transcript
    usd_amounts = provider.billed_usd, spent_before_import, guard.budgets()[0].spent, total.cost_usd
    model_saw_refusal = "Blocked by agentobs" in json.dumps(provider.request_bodies[-1])
    print(
        json.dumps(
            {
                "error": error_name,
                "files": sorted(os.listdir()),
                "usd": [*map(float, usd_amounts)],
                "model_saw_refusal": model_saw_refusal,
            }
        )
    )


asyncio.run(main(sys.argv[1]))
