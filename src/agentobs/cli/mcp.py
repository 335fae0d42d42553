"""The `agentobs mcp` command."""

import click

lazy from agentobs.mcp_server import create_server


@click.command("mcp")
def serve_mcp() -> None:
    """Run an MCP server on standard input and output, so that an agent can query its own usage.

    Example: claude mcp add agentobs -- agentobs mcp
    """
    create_server().run()
