"""The root command group. A command's module is imported only when it runs, which keeps `--help` fast."""

import os
from importlib import import_module
from typing import Any
lazy import difflib

import click
lazy from click.shell_completion import CompletionItem

from agentobs import hooks
lazy from agentobs._util.formatting import format_error
lazy from agentobs.cli.log_handler import install_warning_handler
lazy from agentobs.cli.output import escape_control_characters
lazy from agentobs.errors import AgentobsError
lazy from agentobs.redaction import redact

# section -> command -> ("module:attribute" under agentobs.cli, summary)
COMMANDS = {
    "Set up": {
        "init": ("init:initialize_installation", "Set up the ledger, the policy and hooks; import history."),
        "demo": ("demo:run_demo", "Watch the guard stop a scripted agent, offline."),
        "uninstall-hooks": ("init:uninstall_hooks", "Remove the agentobs hooks from your agents' settings."),
        "doctor": ("doctor:diagnose_installation", "Check hooks, settings and the ledger."),
    },
    "Guard": {
        "policy": ("policy:manage_policy", "Create, validate and test the rules for tool calls."),
        "budget": ("budget:manage_budgets", "Show, set and remove limits on dollars or tokens."),
        "forecast": ("forecast:show_forecasts", "Predict when each budget will be exhausted."),
        "notify": ("notify:manage_alert_targets", "Send alerts to Slack, Discord, the desktop or a URL."),
        "approvals": ("approvals:list_approvals", "List the calls that are waiting for approval."),
        "approve": ("approvals:approve_calls", "Allow a held call."),
        "deny": ("approvals:deny_calls", "Deny a held call."),
    },
    "Report": {
        "usage": ("usage:show_usage", "Tokens and cost by time, project, model or agent."),
        "stats": ("stats:show_stats", "Totals, with the most active agents, projects and tools."),
        "digest": ("stats:show_digest", "A short summary of a period."),
        "sessions": ("sessions:list_sessions", "Sessions, with their cost and health."),
        "session": ("session:show_session", "One session's steps and cost breakdown."),
        "search": ("search:search_history", "Full-text search over every agent's history."),
        "projects": ("usage_breakdowns:show_projects", "Spend by repository."),
        "tools": ("usage_breakdowns:show_tools", "Tool calls, failures and the size of their results."),
        "calls": ("calls:list_calls", "Individual tool calls, newest first."),
        "blocks": ("usage_breakdowns:show_blocks", "Usage in each 5-hour window."),
        "audit": ("audit:show_audit_trail", "Every denial and approval, with its rule."),
    },
    "Outcomes": {
        "outcomes": ("outcomes:show_outcomes", "Score sessions, and show the cost per success."),
        "prs": ("prs:list_pull_requests", "Link sessions to pull requests and track their state."),
        "eval": ("evaluate:evaluate_session", "Review a session with a model of your choice."),
        "insights": ("insights:show_insights", "Show recurring failure patterns."),
    },
    "Team": {
        "serve": ("serve:run_team_server", "Run the team server."),
        "members": ("members:manage_members", "Add, list and revoke the team server's members."),
        "sync": ("sync:sync_team_data", "Push your usage and scores to the team server."),
    },
    "Data": {
        "import": ("import_:import_transcripts", "Import agents' transcripts into the ledger."),
        "agents": ("agents:list_agents", "Show which agents are on this machine."),
        "agents:verify": ("agents:verify_agents", "Check, read-only, that each agent's files can be parsed."),
        "watch": ("watch:watch_event_file", "Follow an agent's JSONL log."),
        "run": ("watch:record_command", "Run a command and record it as a session."),
        "export": ("export:export_table", "Export the ledger as CSV or JSON."),
        "prune": ("prune:prune_ledger", "Delete old detail and keep the totals."),
        "pricing": ("pricing:manage_prices", "List, set and update model prices."),
    },
    "Serve": {
        "dashboard": ("dashboard:open_dashboard", "Open the dashboard in your browser."),
        "statusline": ("hooks:print_status_line", "Print one line for an agent's status bar."),
        "daemon": ("hooks:manage_daemon", "Run, inspect or stop the hook daemon."),
        "hook": ("hooks:handle_hook", "Handle one hook call; agents run this."),
        "mcp": ("mcp:serve_mcp", "Let an agent query its own usage over MCP."),
        "completion": ("completion:print_completion_script", "Print the script for shell completion."),
    },
}
_IMPORT_PATHS_BY_COMMAND = {name: target for section in COMMANDS.values() for name, (target, _) in section.items()}

HELP_EXAMPLES = """\b
Examples:
  agentobs init
  agentobs usage --by model --days 7
  agentobs budget set --daily 5 --block
  agentobs policy test Bash "rm -rf ./build"
"""


class LazyCommandGroup(click.Group):
    """Click group that imports commands on demand and converts exceptions to error messages."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_IMPORT_PATHS_BY_COMMAND)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _IMPORT_PATHS_BY_COMMAND:
            return None
        module, _, attribute = _IMPORT_PATHS_BY_COMMAND[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"agentobs.cli.{module}"), attribute)
        return command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _IMPORT_PATHS_BY_COMMAND and not args[0].startswith("-") and not ctx.resilient_parsing:
            close_matches = difflib.get_close_matches(args[0], _IMPORT_PATHS_BY_COMMAND, n=1)
            ctx.fail(
                f"No such command {args[0]!r}." + (f" Did you mean {close_matches[0]!r}?" if close_matches else "")
            )
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        summaries = ((name, summary) for section in COMMANDS.values() for name, (_, summary) in section.items())
        commands = [CompletionItem(name, help=summary) for name, summary in summaries if name.startswith(incomplete)]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, _IMPORT_PATHS_BY_COMMAND))
        for section_title, section in COMMANDS.items():
            with formatter.section(section_title):
                formatter.write_dl([(name.ljust(name_width), summary) for name, (_, summary) in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError:
            raise
        except Exception as error:
            if os.environ.get("AGENTOBS_DEBUG"):
                raise
            raise click.ClickException(_build_error_message(error)) from error


def _build_error_message(error: Exception) -> str:
    if isinstance(error, AgentobsError):
        text = str(error)
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    else:
        text = f"internal error in agentobs ({format_error(error)}). Set AGENTOBS_DEBUG=1 for a traceback."
    return escape_control_characters(redact(text))


@click.group(cls=LazyCommandGroup, epilog=HELP_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agentobs", message="agentobs %(version)s")
@click.pass_context
def app(context: click.Context) -> None:
    """See what AI agents spend, and stop them before they do something risky."""
    if context.invoked_subcommand not in hooks.DAEMON_REPORTS:  # a report from the daemon avoids importing `logging`
        enable_warning_output()


def enable_warning_output() -> None:
    """Print the library's logged warnings until the current command ends."""
    if __name__ not in (context := click.get_current_context()).meta:
        context.meta[__name__] = context.with_resource(install_warning_handler())
