"""The `agentobs eval` command."""

from collections.abc import Sequence
from typing import Any

import click

from agentobs._util.formatting import format_quantity, format_usd
from agentobs.cli.options import json_option, sync_option
from agentobs.cli.output import print_json, print_json_document, print_line
lazy from agentobs import evaluation
lazy from agentobs._util.serialization import build_json_document
lazy from agentobs.evaluation import Verdict


@click.command("eval")
@click.argument("session")
@click.option(
    "-c", "--check", "check_names", multiple=True, metavar="NAME", help="Run only this check. Can be repeated."
)
@click.option("--api", type=click.Choice(["anthropic", "openai"], case_sensitive=False), help="The API's format.")
@click.option("-m", "--model", help="The model that reviews.")
@click.option("--url", help="The API's base URL. [default: the vendor's]")
@click.option("--key-variable", metavar="NAME", help="The environment variable that holds the key.")
@click.option("--dry-run", is_flag=True, help="Print exactly what would be sent, and send nothing.")
@click.option("--stored", "should_show_stored", is_flag=True, help="Show the stored verdicts, and send nothing.")
@json_option
@sync_option
def evaluate_session(
    session: str,
    check_names: tuple[str, ...],
    dry_run: bool,
    should_show_stored: bool,
    as_json: bool,
    should_sync: bool,
    **setting_overrides: Any,
) -> None:
    """Review SESSION with a model of your choice. Options override the settings in evaluation.json."""
    if should_show_stored:
        verdicts = evaluation.verdicts(session, sync=should_sync)
        return print_json_document({"verdicts": verdicts}) if as_json else _print_verdicts(verdicts)
    settings = evaluation.load().replace(**{name: value for name, value in setting_overrides.items() if value})
    if dry_run:
        preview = evaluation.preview(session, checks=check_names, settings=settings, sync=should_sync)
        print_line(f"Nothing was sent. This would be posted to {preview.url}:", "dim", stderr=True)
        return print_json(build_json_document(preview) if as_json else preview.body)
    review = evaluation.evaluate(session, checks=check_names, settings=settings, sync=should_sync)
    if as_json:
        return print_json_document(review)
    _print_verdicts(review.verdicts)
    omission_note = f" {format_quantity(review.steps_left_out, 'step')} did not fit." if review.steps_left_out else ""
    return print_line(f"Cost of this review: {format_usd(review.cost_usd)}.{omission_note}", "dim")


def _print_verdicts(verdicts: Sequence[Verdict]) -> None:
    for verdict in verdicts:
        steps_text = f" (steps {', '.join(str(step.number) for step in verdict.steps)})" if verdict.steps else ""
        print_line(
            f"{verdict.answer:<8}{verdict.check}{steps_text}",
            {"pass": "green", "fail": "red"}.get(verdict.answer, "yellow"),
        )
        if verdict.reason:
            print_line(f"{'':8}{verdict.reason}")
    model_names = ", ".join(sorted({verdict.model for verdict in verdicts}))
    print_line(f"Model-labelled by {model_names}." if verdicts else "This session has not been reviewed.", "dim")
