"""Result types of the inspector. All text is redacted, and an unknown cost is `None`."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

import attrs

from agentobs.events import Quality, Status
from agentobs.reports.health_formula import Grade, Outcome, Signal
from agentobs.reports.totals import Totals
from agentobs.usage import Usage

StepKind = Literal[
    "prompt",
    "request",
    "reasoning",
    "reply",
    "tool",
    "context",
    "subagent",
    "decision",
    "failure",
    "interruption",
    "compaction",
]
Severity = Literal["low", "medium", "high"]


@attrs.frozen
class Page[T]:
    """Slice of `total` items that starts at `offset`; `next_offset` is `None` on the last page."""

    items: tuple[T, ...]
    offset: int
    total: int
    next_offset: int | None


@attrs.frozen(kw_only=True)
class Header:
    """Summary of one session.

    `detail` is the source of the steps: `partial` if some are only in the ledger. `totals` equals what `usage` reports
    for this session. `parent` and `children` are the keys of forks or nested runs. The counts exclude inherited steps.
    """

    key: str
    agent: str
    id: str
    title: str | None
    project: str | None
    cwd: str | None
    branch: str | None
    version: str | None
    parent: str | None
    children: tuple[str, ...]
    started_at: datetime | None
    ended_at: datetime | None
    models: tuple[str, ...]
    detail: Literal["transcript", "partial", "ledger"]
    bad_records: int
    steps: int
    inherited_steps: int
    turns: int
    tool_calls: int
    failed_calls: int
    subagents: int
    compactions: int
    totals: Totals
    labels: dict[str, str] = attrs.field(factory=dict, hash=False)


@attrs.frozen
class LinkedPenalty:
    signal: Signal
    points: int
    count: int
    steps: tuple[str, ...]


@attrs.frozen
class LinkedHealth:
    """The session list's `reports.Health`, with the ids of the steps that caused each penalty."""

    score: int
    grade: Grade
    outcome: Outcome
    penalties: tuple[LinkedPenalty, ...]


@attrs.frozen
class Verdict:
    """Decision on a call by the policy, a budget or a person."""

    at: datetime
    action: str
    rule: str | None
    reason: str


@attrs.frozen(kw_only=True)
class Step:
    """One row of the timeline.

    `number` is the 1-based position in the unfiltered timeline; use `id` for links. `label` is a tool name, a model or
    a context type. `parent` is the id of the enclosing step. Only a `request` has `usage` and `cost_usd`; other steps
    have `estimated_tokens`, derived from their text length. An `inherited` step was copied from the session that this
    one was forked from, and is charged to that session. `summary_only` is true if only the ledger's summary remains.
    A step that started a subagent has `subagent_totals`, which include nested subagents.
    """

    id: str
    number: int
    kind: StepKind
    at: datetime
    turn: int
    thread: str
    depth: int
    parent: str | None
    label: str
    preview: str
    result_preview: str | None
    status: Status | None
    failed: bool
    duration_ms: int | None
    estimated_tokens: int | None
    usage: Usage | None
    cost_usd: Decimal | None
    decisions: tuple[Verdict, ...]
    inherited: bool
    summary_only: bool
    subagent_totals: Totals | None = None


@attrs.frozen
class Text:
    """Slice, starting at `offset`, of a redacted text of `total` characters."""

    text: str
    offset: int
    total: int
    next_offset: int | None


@attrs.frozen
class Edit:
    """Change to one file; `diff` is in unified format, or empty if the agent recorded none.

    `added` and `removed` are `None` if the transcript was deleted and the ledger's summary does not determine them.
    """

    step: str
    turn: int
    path: str
    action: str
    added: int | None
    removed: int | None
    diff: Text


@attrs.frozen
class StepDetail:
    """Full content of a step; `text` is the message, or the arguments of a tool call."""

    step: Step
    text: Text
    result: Text | None
    edits: tuple[Edit, ...]


@attrs.frozen
class RawRecord:
    """JSON source of a step: the transcript's own lines if `verbatim`, otherwise the fields that agentobs parses."""

    step: str
    verbatim: bool
    text: Text


@attrs.frozen(kw_only=True)
class Turn:
    """A prompt and all steps up to the next one, including those of subagents.

    `step` is the id of the prompt or, if there is none, of the first step.
    """

    number: int
    step: str
    at: datetime
    duration_ms: int
    prompt: str
    steps: int
    tool_calls: int
    failed_calls: int
    edits: int
    inherited: bool
    totals: Totals


@attrs.frozen
class TurnEdits:
    turn: Turn
    edits: tuple[Edit, ...]


@attrs.frozen
class ClassCost:
    """Cost of one token class; `name` is a `Usage` field, or `reported` for an indivisible agent-reported cost."""

    name: str
    count: int
    cost_usd: Decimal | None


@attrs.frozen
class ModelCost:
    model: str
    totals: Totals


@attrs.frozen
class Costs:
    total: Totals
    by_class: tuple[ClassCost, ...]
    by_model: tuple[ModelCost, ...]


@attrs.frozen(kw_only=True)
class ModelRequest:
    """One model request or, if `is_sum`, the total of `count` requests, which has no `context_tokens`.

    `compacted` marks the first request after a compaction. `cache_miss` is the probable cause of a cache miss.
    """

    step: str
    at: datetime
    turn: int
    thread: str
    model: str
    tier: str
    quality: Quality
    is_sum: bool
    count: int
    usage: Usage
    context_tokens: int | None
    cost_usd: Decimal | None
    compacted: bool
    cache_miss: str | None
    inherited: bool
    in_subagent: bool = False


@attrs.frozen
class ContextShare:
    """Size and cost of one source of context.

    `name` is the tool name for results and arguments, and the label for injected text. `estimated_tokens` is its size,
    and `estimated_carried_tokens` is that size summed over every request that read it.
    """

    category: str
    name: str
    steps: int
    estimated_tokens: int
    estimated_carried_tokens: int
    estimated_cost_usd: Decimal | None


@attrs.frozen(kw_only=True)
class Hint:
    """An expensive usage pattern, with advice.

    `cost_usd` is the cost incurred, not a guaranteed saving; `estimated` is true if it is derived from text lengths.
    `steps` lists the most expensive of its `count` steps first. Hints may share steps, so costs are not additive.
    """

    id: str
    severity: Severity
    title: str
    advice: str
    cost_usd: Decimal | None
    estimated: bool
    count: int
    steps: tuple[str, ...]


@attrs.frozen
class Optimizer:
    """Hints and a breakdown by `context` source of `input_cost_usd`, the cost of the requests' prompts."""

    input_cost_usd: Decimal | None
    context: tuple[ContextShare, ...]
    hints: tuple[Hint, ...]
