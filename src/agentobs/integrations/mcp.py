"""An extension for MCP servers: `MCPServer(..., extensions=[GuardExtension(guard)])`."""

from typing import Any

from mcp.server.extension import Extension
from mcp.types import CallToolRequestParams, CallToolResult, TextContent

from agentobs.errors import Denied
from agentobs.guard import Guard
from agentobs.meters.fields import get_field

__all__ = ["GuardExtension"]


class GuardExtension(Extension):
    """A server extension that evaluates and records tool calls with `guard`.

    A refused call becomes an error result with the reason, even for an exceeded budget, because the client owns the
    run.
    """

    identifier = "local.agentobs/guard"

    def __init__(self, guard: Guard) -> None:
        self.guard = guard

    async def intercept_tool_call(self, params: CallToolRequestParams, ctx: Any, call_next: Any) -> Any:
        tool_call = self.guard.intercept_tool_call(params.name, params.arguments or {})
        try:
            return await tool_call.arun(lambda: call_next(ctx), lambda result: get_field(result, "is_error"))
        except Denied as refusal:
            return CallToolResult(content=[TextContent(type="text", text=str(refusal))], is_error=True)
