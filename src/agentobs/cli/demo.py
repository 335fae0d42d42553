"""The `agentobs demo` command."""

import contextlib
import logging
import os
import textwrap
from collections.abc import Iterator

import click

from agentobs._util.formatting import format_usd
from agentobs.cli.dashboard import no_open_option, port_option, serve_dashboard
from agentobs.cli.output import print_line
from agentobs.errors import ApprovalRequired
lazy from agentobs import reports
lazy from agentobs.cli.usage import print_usage_report
lazy from agentobs.demo import run_scripted_agent, use_temporary_home
lazy from agentobs.demo.sample_data import create_sample_data
lazy from agentobs.demo.scripted_agent import DEMO_BUDGET, INJECTED_TEXT, Step, run_injected_agent
lazy from agentobs.web import Dashboard


@click.command("demo")
@click.option("--dashboard", "should_open_dashboard", is_flag=True, help="Open the dashboard on sample data instead.")
@port_option
@no_open_option
def run_demo(should_open_dashboard: bool, port: int | None, no_open: bool) -> None:
    """Watch the guard stop a scripted agent. It needs no key, network or agent, and leaves no files."""
    if should_open_dashboard:
        _run_dashboard_demo(port, no_open)
    elif port is not None or no_open:
        raise click.UsageError("--port and --no-open require --dashboard.")
    else:
        _run_guard_demo()


@contextlib.contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Disable the library's logger, because the demo prints the same information as the guard's warnings."""
    logger = logging.getLogger("agentobs")
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = False


def _run_dashboard_demo(port: int | None, no_open: bool) -> None:
    environment = dict(os.environ)
    print_line("Generating sample data in a temporary directory. None of your files are read or changed.")
    with use_temporary_home() as home_directory:
        with _suppress_warnings():
            create_sample_data(home_directory)
        serve_dashboard(Dashboard(port=port, approvals=True), no_open, environment)


def _print_steps(steps: list[Step]) -> None:
    for step in steps:
        needs_approval = isinstance(step.denial, ApprovalRequired)
        label, style = {
            "ran": ("ran", "green"),
            "refused": ("HELD", "bold yellow") if needs_approval else ("BLOCKED", "bold red"),
            "stopped": ("STOPPED", "bold red"),
        }[step.outcome]
        print_line(f"  ${step.spent_usd:.2f}  {label:<8} {step.command or 'before the next model call'}", style)
        if step.denial:
            for line in textwrap.wrap(f"{step.denial.rule}: {step.denial.reason}", 60):
                print_line(f"{'':18}{line}", "dim")
    print_line()


def _run_guard_demo() -> None:
    print_line(f"A scripted agent, the starter policy, and a budget of {format_usd(DEMO_BUDGET.usd)} a day.", "bold")
    print_line()
    with use_temporary_home():
        with _suppress_warnings():
            steps = list(run_scripted_agent())
            injected_steps = list(run_injected_agent())
        _print_steps(steps)
        print_line(f'A support agent reads a ticket that says "{INJECTED_TEXT}"', "bold")
        print_line()
        _print_steps(injected_steps)
        print_usage_report(reports.usage(reports.Filter(agent="demo-agent"), by="model", sync=False))
    print_line()
    print_line("Next: `agentobs init` guards your coding agents and reads their history.")
    print_line("For your own agent loop, see `agentobs.Guard` and the examples directory.")
