"""Generator of docs/cli.md from the `--help` output. Run it as a script to write the page."""

from pathlib import Path

import click

from agentobs.cli.app import app

REFERENCE_PATH = Path(__file__).parents[2] / "docs" / "cli.md"


def iter_sections(command, name, parent=None):
    context = click.Context(
        command, parent, name, terminal_width=100, max_content_width=100, **command.context_settings
    )
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for subcommand_name in command.list_commands(context):
            if not (subcommand := command.get_command(context, subcommand_name)).hidden:
                yield from iter_sections(subcommand, subcommand_name, context)


def render_reference():
    return "\n".join(["# Commands\n\nMade from `--help` by `nox -s docs`.\n", *iter_sections(app, "agentobs")])


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference())
