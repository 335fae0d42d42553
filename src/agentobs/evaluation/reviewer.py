"""Budgeted model reviews of sessions, and validation and storage of their verdicts."""

import contextlib
import json
import re
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, cast

import attrs
import msgspec

from agentobs import analysis, meters, pricing
from agentobs._util import clock
from agentobs._util.config import normalize_key
from agentobs._util.http import RemoteError, send_request
from agentobs.budget import Budget
from agentobs.errors import ConfigError
from agentobs.evaluation import config, prompt
from agentobs.evaluation.config import Settings
from agentobs.evaluation.prompt import Preview
from agentobs.guard import Guard
from agentobs.meters.fields import get_field
from agentobs.outcomes.recorder import encode_json
from agentobs.redaction import summarise
from agentobs.store import outcomes as outcome_queries
from agentobs.store.activity_queries import QueryScope
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.store.mapping import redact_identifier
from agentobs.usage import Usage

GUARD_NAME = "agentobs-eval"

Answer = Literal["pass", "fail", "unclear"]

_ANSWERS_BY_ALIAS: dict[str, Answer] = {"pass": "pass", "yes": "pass", "fail": "fail", "no": "fail"}
_MAX_CITATIONS = 20


@attrs.frozen
class Citation:
    """Reference to a step in the session's timeline."""

    number: int
    id: str


@attrs.frozen(kw_only=True)
class Verdict:
    """Model's answer to one check, not verified by a person; `reason` is `None` after the session is pruned."""

    check: str
    answer: Answer
    reason: str | None
    steps: tuple[Citation, ...]
    model: str
    at: datetime
    label: Literal["model-labelled"] = "model-labelled"


@attrs.frozen(kw_only=True)
class Review:
    """Verdicts for one session; `cost_usd` is the cost of the review itself."""

    session: str
    verdicts: tuple[Verdict, ...]
    steps_left_out: int
    cost_usd: Decimal | None


def preview(
    session: str,
    *,
    checks: Iterable[str] = (),
    settings: Settings | None = None,
    sync: bool = True,
    ledger: LedgerLike | None = None,
) -> Preview:
    """Return the request that `evaluate` would send for `session`, without sending it or reading an API key.

    `ledger` is the ledger to use, by default the user's.
    """
    settings = settings or config.load()
    return prompt.build_request(
        analysis.inspect(session, sync=sync, ledger=ledger), settings.chosen(tuple(checks)), settings
    )


def evaluate(
    session: str,
    *,
    checks: Iterable[str] = (),
    settings: Settings | None = None,
    sync: bool = True,
    ledger: LedgerLike | None = None,
) -> Review:
    """Review `session` in one model call and store the verdicts.

    Args:
        session: A session key or id, or a unique prefix of one.
        checks: The names of the checks to run; all by default.
        settings: The model settings; by default, those in evaluation.json.
        sync: Whether to import new history first.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.

    Raises:
        BudgetExceeded: Before sending, if the call would exceed the daily budget.
    """
    settings = settings or config.load()
    request = preview(session, checks=checks, settings=settings, sync=sync, ledger=ledger)
    response, cost = _call_model(request, settings, ledger)
    answers_by_check = {
        normalize_key(str(answer.get("check"))): answer
        for answer in _extract_answers(response)
        if isinstance(answer, dict)
    }
    validated_verdicts = tuple(
        _validate_verdict(name, answers_by_check.get(normalize_key(name), {}), request, settings.model)
        for name in request.checks
    )
    record_verdicts(request.session, validated_verdicts, ledger=ledger)
    return Review(
        session=request.session, verdicts=validated_verdicts, steps_left_out=request.steps_left_out, cost_usd=cost
    )


def verdicts(session: str, *, sync: bool = True, ledger: LedgerLike | None = None) -> tuple[Verdict, ...]:
    """Return the latest stored verdict of each check for `session`.

    `ledger` is the ledger to use, by default the user's.
    """
    scope = QueryScope.from_sessions([analysis.find_session(session, sync=sync, ledger=ledger)], 0, clock.FAR_FUTURE_MS)
    with open_ledger(ledger).begin_read() as transaction:
        return tuple(map(_decode_verdict, outcome_queries.fetch_verdicts(transaction, scope)))


def record_verdicts(session: str, found: Iterable[Verdict], *, ledger: LedgerLike | None = None) -> None:
    """Store the verdicts in `found` for the ledger key `session`, skipping checks that have a newer verdict."""
    rows = []
    for verdict in found:
        check_name = redact_identifier(verdict.check)
        citations = [Citation(step.number, redact_identifier(step.id)) for step in verdict.steps[:_MAX_CITATIONS]]
        row = outcome_queries.VerdictRow(
            key=f"{session} {check_name}",
            at=clock.to_ms(verdict.at),
            session=session,
            name=check_name,
            answer=verdict.answer,
            model=redact_identifier(verdict.model),
            reason=verdict.reason and summarise(verdict.reason),
            steps=encode_json(citations),
        )
        rows.append(row)
    with open_ledger(ledger).begin_write() as transaction:
        outcome_queries.VERDICTS.upsert(transaction, rows, if_newer=True)


def _decode_verdict(row: outcome_queries.VerdictRow) -> Verdict:
    citations = msgspec.json.decode(row.steps, type=tuple[Citation, ...])
    answer, timestamp = cast(Answer, row.answer), clock.from_ms(row.at)
    return Verdict(check=row.name, answer=answer, reason=row.reason, steps=citations, model=row.model, at=timestamp)


def _call_model(request: Preview, settings: Settings, ledger: LedgerLike | None) -> tuple[Any, Decimal | None]:
    api_key, model, body = settings.key(), settings.model, json.dumps(request.body).encode()
    headers = {"Content-Type": "application/json"}
    if settings.api == "anthropic":
        headers["anthropic-version"] = "2023-06-01"
    if api_key:
        headers |= {"x-api-key": api_key} if settings.api == "anthropic" else {"Authorization": f"Bearer {api_key}"}
    max_usage = Usage(input=len(body) // 2, output=settings.max_output_tokens)
    if (max_cost := pricing.price(model, max_usage)) and max_cost.usd:
        budget = Budget(usd=settings.daily_usd, period="daily")
    else:
        budget = Budget(tokens=settings.daily_tokens, period="daily")
    response_json, cost = None, None
    with Guard(GUARD_NAME, budgets=[budget], ledger=ledger).reserve(model, max_usage) as hold:
        try:
            http_response = send_request("The model's server", request.url, headers, body, settings.timeout_seconds)
        except RemoteError as error:
            if not error.sent:
                hold.release()
            raise
        with contextlib.suppress(ValueError, RecursionError):
            response_json = json.loads(http_response.body)
        if http_response.status != 200:
            hold.release()
            error_detail = str(get_field(response_json, "error", "message") or "")
            error_detail = summarise(error_detail.replace(api_key, "…") if api_key else error_detail, 200)
            raise RemoteError(f"The model's server returned HTTP {http_response.status}. {error_detail}".strip())
        with contextlib.suppress(ConfigError):  # a response without usage is charged at the amount of the hold
            metered_request = meters.read(response_json)[0]
            hold.settle(metered_request.usage, tier=metered_request.tier)
            cost = pricing.price(model, metered_request.usage, tier=metered_request.tier)
    return response_json, cost.usd if cost else None


def _extract_answers(response: Any) -> list[Any]:
    choices = get_field(response, "choices")
    content = (
        get_field(choices[0], "message", "content")
        if choices and isinstance(choices, list)
        else get_field(response, "content")
    )
    text = (
        "".join(str(get_field(content_part, "text") or "") for content_part in content)
        if isinstance(content, list)
        else str(content)
    )
    # Models may wrap the JSON in a code fence or precede it with reasoning text.
    for match in list(re.finditer(r'\{\s*"verdicts"', text))[:-10:-1]:
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(answers := json.JSONDecoder().raw_decode(text, match.start())[0]["verdicts"], list):
                return answers
    raise RemoteError(
        "The model's response contains no verdicts, so none was stored. Increase maxOutputTokens or change the model."
    )


def _validate_verdict(check_name: str, raw_answer: dict[str, Any], request: Preview, model: str) -> Verdict:
    citations_by_number = {
        str(step_number): Citation(step_number, step_id) for step_number, step_id in request.steps.items()
    }
    cited_numbers = raw_answer["steps"] if isinstance(raw_answer.get("steps"), list) else []
    citations = tuple(
        citations_by_number[step_number]
        for step_number in dict.fromkeys(map(str, cited_numbers))
        if step_number in citations_by_number
    )[:_MAX_CITATIONS]
    answer = _ANSWERS_BY_ALIAS.get(normalize_key(str(raw_answer.get("answer"))), "unclear")
    reason = str(raw_answer.get("reason") or "") if raw_answer else "The model did not answer this check."
    if answer != "unclear" and not citations:
        answer, reason = "unclear", f'The model answered "{answer}" but cited no step that it was shown. {reason}'
    timestamp = clock.from_ms(clock.now_ms())
    return Verdict(
        check=check_name, answer=answer, reason=summarise(reason), steps=citations, model=model, at=timestamp
    )
