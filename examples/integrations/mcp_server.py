"""An MCP server that refuses a dangerous call from a client in the same process."""

import asyncio

from mcp import Client
from mcp.server import MCPServer

from agentobs.integrations.mcp import GuardExtension
from agentobs.testing import MemoryGuard  # in your own program: agentobs.Guard

server = MCPServer("tools", extensions=[GuardExtension(MemoryGuard())])


@server.tool()
def shell(command: str) -> str:
    """Pretend to run a command."""
    return f"ran {command}"


async def main():
    async with Client(server) as client:
        for command in ("ls", "rm -rf /"):
            print((await client.call_tool("shell", {"command": command})).content[0].text)


asyncio.run(main())
