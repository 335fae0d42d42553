"""The `agentobs completion` command."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_COMPLETERS_BY_SHELL = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command("completion")
@click.argument("shell", type=click.Choice(list(_COMPLETERS_BY_SHELL), case_sensitive=False))
@click.pass_context
def print_completion_script(ctx: click.Context, shell: str) -> None:
    """Print the completion script for SHELL.

    \b
    Examples:
      eval "$(agentobs completion bash)"
      agentobs completion fish > ~/.config/fish/completions/agentobs.fish
    """
    click.echo(_COMPLETERS_BY_SHELL[shell](ctx.find_root().command, {}, "agentobs", "_AGENTOBS_COMPLETE").source())
