"""The `agentobs agents` and `agentobs agents:verify` commands."""

import click

from agentobs._util.formatting import UNKNOWN, format_quantity
from agentobs.cli.import_ import open_progress_bar, print_import_result
from agentobs.cli.options import json_option
from agentobs.cli.output import print_json, print_json_document, print_line, print_table, print_warning
lazy from agentobs import adapters, ingest
lazy from agentobs._util import serialization
lazy from agentobs.ingest.discovery import Agent, Check

agent_option = click.option("-a", "--agent", "agent_ids", multiple=True, help="Only this agent.")


@click.command("agents")
@click.option("--import", "should_import", is_flag=True, help="Also import their recent files.")
@agent_option
@click.option(
    "-d",
    "--days",
    "recent_days",
    type=click.FloatRange(0, min_open=True),
    default=30,
    show_default=True,
    help="Files changed in the last N days are recent.",
)
@json_option
def list_agents(should_import: bool, agent_ids: tuple[str, ...], recent_days: float, as_json: bool) -> None:
    """List the supported agents, and the files that each has on this machine."""
    discovery, import_result = ingest.survey(agent_ids or None, days=recent_days), None
    if should_import:
        registry = adapters.registry()  # `discovery` already includes its problems
        with open_progress_bar() as progress:
            selected_adapters = [registry.get(agent.id) for agent in discovery.agents]
            import_result = ingest.import_history(selected_adapters, days=recent_days, progress=progress)
    if as_json:
        return print_json(
            serialization.build_json_document(discovery) | {"imported": serialization.as_json(import_result)}
        )
    sorted_agents = sorted(discovery.agents, key=lambda agent: not agent.files)
    print_table(
        ["Agent", "Name", "Files", f"In {recent_days:g}d", "Last active", "Format"],
        map(_format_agent_row, sorted_agents),
        right_aligned={2, 3},
    )
    if limitation_notes := [
        f"{agent.label}: {agent.caveat}" for agent in sorted_agents if agent.files and agent.caveat
    ]:
        for line in ("", *limitation_notes):
            print_line(line, "dim")
    for problem in discovery.problems:
        print_warning(str(problem))
    if import_result:
        print_line()
        if import_result.files_found or not sorted_agents[0].files:
            return print_import_result(import_result)
        print_line(f"No file changed in the last {recent_days:g} days. `agentobs import` reads the older ones.")
    return None


def _format_agent_row(agent: Agent) -> list[str]:
    last_activity = f"{agent.last_activity.astimezone():%Y-%m-%d}" if agent.last_activity else "not found"
    return [
        agent.id,
        agent.label,
        f"{agent.files:,}",
        f"{agent.recent_files:,}",
        last_activity,
        _describe_format(agent),
    ]


def _describe_format(agent: Agent) -> str:
    return ("verified" if agent.verified else "unverified") + (f" ({agent.origin})" * (agent.origin != "built-in"))


@click.command("agents:verify")
@agent_option
@json_option
def verify_agents(agent_ids: tuple[str, ...], as_json: bool) -> None:
    """Show, field by field, what is parsed from each agent's newest files. Nothing is written.

    Exits with 1 when an agent has files and none can be parsed, or when a plugin or sources.json is broken.
    """
    verification = ingest.verify(agent_ids or None)
    if as_json:
        print_json_document(verification)
    else:
        for agent_verification in verification.agents:
            if agent_verification.verdict != "no files" or agent_ids or agent_verification.agent.origin != "built-in":
                _print_agent_verification(agent_verification)
        absent_agent_ids = [
            agent_verification.agent.id
            for agent_verification in verification.agents
            if agent_verification.verdict == "no files"
        ]
        if absent_agent_ids and not agent_ids:
            print_line(f"No files: {', '.join(absent_agent_ids)}.")
        for problem in verification.problems:
            print_line(f"Error: {problem}", "bold red", stderr=True)
    raise click.exceptions.Exit(0 if verification.ok else 1)


def _print_agent_verification(verification: Check) -> None:
    agent = verification.agent
    print_line(f"{agent.label} ({agent.id}), format {_describe_format(agent)}", "bold")
    if verification.verdict == "no files":
        print_line(f"No files in {', '.join(agent.roots) or 'any directory'}.")
    elif verification.verdict == "none understood":
        fix_text = (
            'Check its "fields" in sources.json.' if agent.origin == "sources.json" else "Its format may have changed."
        )
        print_line(
            f"FAILED: {format_quantity(agent.files, 'file')} found, none understood. Its usage is missing. {fix_text}",
            "bold red",
        )
    else:
        parsed_file_text = f"{verification.files_understood:,} of the {verification.files_checked:,} newest understood"
        bad_record_text = format_quantity(verification.bad_records, "bad record")
        print_line(f"{format_quantity(agent.files, 'file')} found, {parsed_file_text}, {bad_record_text}.")
        rows = ([field.name, f"{field.found or UNKNOWN}", field.sample or "not found"] for field in verification.fields)
        print_table(["Field", "Found", "Sample"], rows, right_aligned={1})
    if agent.caveat:
        print_line(f"Note: {agent.caveat}", "dim")
    for problem in verification.problems:
        print_warning(str(problem))
    print_line()
