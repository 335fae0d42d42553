"""The ledger's row types, and the rules for merging two records of the same row.

All text is already redacted. Timestamps are UTC milliseconds, and a session key is `<agent>:<session id>`.
Each `merge_with` gives the same row regardless of the order in which records arrive, or how often.
"""

from bisect import bisect_left
from typing import Any, Literal, NamedTuple, cast, get_args

import msgspec

from agentobs.events import Quality, Status
from agentobs.usage import BASE_FIELDS, DETAIL_FIELDS, NO_DETAIL_COUNTS, PROMPT_BANDS
lazy from agentobs.redaction.results import mask_call

Basis = Literal["tokens", "both", "reported"]
"""The source of a cost: token prices; token prices, with the agent's figure also stored; or the agent's figure."""

type PriceKey = tuple[str, str, int, Basis, Quality]
"""The values of `PRICE_FIELDS`, which together with the time determine the rates of a request."""

type UsageCounts = tuple[int, int, int, int, int, int]
"""The values of `USAGE_FIELDS`, in the order of `Usage.counts`."""

type Counters = tuple[int, ...]
"""The values of `COUNTER_FIELDS`, which a rollup sums."""

PRICE_FIELDS = ("model", "tier", "band", "basis", "quality")
USAGE_FIELDS = BASE_FIELDS
# Unlike in a `Usage`, `input`, `output` and `cache_read` include the audio, image and video tokens of `DETAIL_FIELDS`.
COUNTER_FIELDS = ("requests", *USAGE_FIELDS, "reported_nanousd", *DETAIL_FIELDS)

CONTENT_KINDS = ("prompt", "reply")  # the kinds of run records that hold captured text
TRUST_KIND = "trust"  # the kind of run records that hold digests of trusted text
SHADOW_PREFIX = "shadow:"  # starts the `action` of a decision that the shadow policy made and that was not enforced

UNTIERED = -1  # the band of a row that is the sum of several requests

_QUALITY_RANK = {quality: rank for rank, quality in enumerate(get_args(Quality))}
_STATUS_RANK = {status: rank for rank, status in enumerate(get_args(Status))}


def get_prompt_band(prompt_tokens: int) -> int:
    """Return the largest of `PROMPT_BANDS` that `prompt_tokens` exceeds, or 0."""
    return PROMPT_BANDS[index - 1] if (index := bisect_left(PROMPT_BANDS, prompt_tokens)) else 0


def _coalesce_values[T](value: T | None, fallback: T | None) -> T | None:
    return fallback if value is None else value


def _get_minimum(left: int | None, right: int | None) -> int | None:
    return _coalesce_values(left, right) if left is None or right is None else min(left, right)


def _get_maximum(left: int | None, right: int | None) -> int | None:
    return _coalesce_values(left, right) if left is None or right is None else max(left, right)


class SessionRow(NamedTuple):
    """A row of the `sessions` table.

    `opened_at` orders forks. `placed_at` is when `cwd`, `project`, `branch` and `version` were recorded.
    """

    key: str
    agent: str
    first_at: int | None = None
    last_at: int | None = None
    opened_at: int | None = None
    placed_at: int | None = None
    cwd: str | None = None
    project: str | None = None
    branch: str | None = None
    version: str | None = None
    title: str | None = None
    parent: str | None = None
    labels: str | None = None  # a JSON object
    exit_code: int | None = None
    fidelity: str | None = None

    def merge_with(self, other: SessionRow) -> SessionRow:
        """Return this row merged with `other`, with the earlier working directory and the later title."""
        is_other_earlier = other.placed_at is not None and (self.placed_at is None or other.placed_at < self.placed_at)
        earlier_row, later_row = (other, self) if is_other_earlier else (self, other)
        return SessionRow(
            key=self.key,
            agent=self.agent,
            first_at=_get_minimum(self.first_at, other.first_at),
            last_at=_get_maximum(self.last_at, other.last_at),
            opened_at=_get_maximum(self.opened_at, other.opened_at),
            placed_at=earlier_row.placed_at,
            cwd=earlier_row.cwd or later_row.cwd,
            project=earlier_row.project or later_row.project,
            branch=earlier_row.branch or later_row.branch,
            version=earlier_row.version or later_row.version,
            title=other.title or self.title,
            parent=other.parent or self.parent,
            labels=self.labels or other.labels,
            exit_code=_coalesce_values(other.exit_code, self.exit_code),
            fidelity=self.fidelity or other.fidelity,
        )


class RequestRow(NamedTuple):
    """A row of the `requests` table: one model request, or a running total of several."""

    key: str
    session: str
    thread: str
    at: int
    model: str
    tier: str
    band: int
    basis: Basis
    quality: Quality
    requests: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    web_searches: int
    reported_nanousd: int
    input_audio: int = 0
    input_image: int = 0
    input_video: int = 0
    output_audio: int = 0
    output_image: int = 0
    output_video: int = 0
    cache_read_audio: int = 0
    cache_read_image: int = 0
    file_searches: int = 0

    @property
    def price_key(self) -> PriceKey:
        """The values of `PRICE_FIELDS`."""
        return self.model, self.tier, self.band, self.basis, self.quality

    @property
    def counts(self) -> UsageCounts:
        """The token and web search counts, in the order of `Usage.counts`."""
        return self.input, self.output, self.cache_read, self.cache_write, self.cache_write_1h, self.web_searches

    @property
    def counters(self) -> Counters:
        """The values of `COUNTER_FIELDS`."""
        return cast("Counters", self[_REQUEST_COUNTERS_INDEX:])

    @property
    def detail_counts(self) -> tuple[int, ...]:
        """The values of `DETAIL_FIELDS`."""
        return cast("tuple[int, ...]", self[-len(DETAIL_FIELDS) :])

    @property
    def prompt_tokens(self) -> int:
        """The number of input tokens, including cache reads and writes."""
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h

    def merge_with(self, other: RequestRow) -> RequestRow:
        """Return the more reliable of this row and `other`, with the earlier time unless only one is a subagent's."""
        preferred_row = max(self, other, key=RequestRow._get_merge_rank)
        if bool(self.thread) != bool(other.thread) or preferred_row.at <= min(self.at, other.at):
            return preferred_row
        return preferred_row._replace(at=min(self.at, other.at))

    def _get_merge_rank(self) -> tuple[object, ...]:
        # A measured request outranks an estimate, and the main thread's record outranks a subagent's copy of it.
        # Output comes before the sum, because a mid-stream record may overstate the input.
        quality_rank, usage_counts = _QUALITY_RANK[self.quality], self.counts
        measurement_rank = min(quality_rank, _QUALITY_RANK["floor"])
        tie_breaker = self.price_key, self.counters, self.thread
        return measurement_rank, not self.thread, self.output, sum(usage_counts), quality_rank, tie_breaker


_REQUEST_COUNTERS_INDEX = RequestRow._fields.index(COUNTER_FIELDS[0])


class CallRow(NamedTuple):
    """A row of the `tool_calls` table.

    `name` is `None` while only the result has been recorded. `input_chars` and `output_chars` are the sizes before
    truncation.
    """

    key: str
    session: str
    thread: str
    at: int
    name: str | None
    input: str | None
    status: Status = "pending"
    output: str | None = None
    ended_at: int | None = None
    duration_ms: int | None = None
    input_chars: int | None = None
    output_chars: int | None = None

    def merge_with(self, other: CallRow) -> CallRow:
        """Return this row merged with `other`, taking the input and the result from whichever has them."""
        input_row = other if self.name is None else self
        result_row = other if _STATUS_RANK[other.status] > _STATUS_RANK[self.status] else self
        output = result_row.output
        if result_row.name is None:  # the result was redacted without its call
            _, output = mask_call(input_row.name, input_row.input, output)
        return CallRow(
            key=self.key,
            session=self.session,
            thread=min(self.thread, other.thread),
            at=min(self.at, other.at),
            name=input_row.name,
            input=input_row.input,
            status=result_row.status,
            output=output,
            ended_at=_get_minimum(self.ended_at, other.ended_at),
            duration_ms=_coalesce_values(self.duration_ms, other.duration_ms),
            input_chars=_get_maximum(self.input_chars, other.input_chars),
            output_chars=_get_maximum(self.output_chars, other.output_chars),
        )


class NoteRow(NamedTuple):
    """A row of the `notes` table: a prompt, failure, interruption or compaction."""

    key: str
    session: str
    thread: str
    at: int
    kind: str
    text: str

    def merge_with(self, other: NoteRow) -> NoteRow:
        """Return this row or `other`, preferring the main thread's and then the earlier one."""
        return min(self, other, key=lambda note: (note.thread, note.at, note.kind, note.text))


class DecisionRow(NamedTuple):
    """An entry of the audit trail.

    `call` and `tool` are `None` for a denied prompt or model request. `decided_by` names the approver, if known.
    `matched` is the redacted command, path or arguments that `rule` matched.
    """

    key: str
    session: str
    at: int
    call: str | None
    tool: str | None
    action: str
    rule: str | None
    reason: str
    decided_by: str | None = None
    matched: str | None = None


class RunRecordRow(NamedTuple):
    """A row of the `run_records` table, whose `kind` is in `CONTENT_KINDS` or names a set in the run's state."""

    key: str
    session: str
    at: int
    kind: str
    text: str


class LimitRow(NamedTuple):
    """A vendor's report of one rate limit window."""

    key: str
    agent: str
    minutes: int
    resets_at: int
    used_percent: float
    at: int

    def merge_with(self, other: LimitRow) -> LimitRow:
        """Return the newer of this report and `other`."""
        return max(self, other, key=lambda limit: (limit.at, limit.used_percent))


class SourceRow(NamedTuple):
    """The import progress of one file. `stamp` is the file's version, or empty while part of it is unread."""

    key: str
    agent: str
    stamp: str
    cursor: str
    events: int
    bad_records: int


class RollupTotal(NamedTuple):
    """A row of the `rollups` table, without its session and slot."""

    model: str
    tier: str
    band: int
    basis: Basis
    quality: Quality
    requests: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    web_searches: int
    reported_nanousd: int
    input_audio: int = 0
    input_image: int = 0
    input_video: int = 0
    output_audio: int = 0
    output_image: int = 0
    output_video: int = 0
    cache_read_audio: int = 0
    cache_read_image: int = 0
    file_searches: int = 0

    @classmethod
    def from_request(cls, request: RequestRow) -> RollupTotal:
        """Return the total that consists of `request` alone."""
        return cls(*request.price_key, *request.counters)

    @property
    def price_key(self) -> PriceKey:
        """The values of `PRICE_FIELDS`."""
        return self.model, self.tier, self.band, self.basis, self.quality

    @property
    def counts(self) -> UsageCounts:
        """The token and web search counts, in the order of `Usage.counts`."""
        return self.input, self.output, self.cache_read, self.cache_write, self.cache_write_1h, self.web_searches

    @property
    def counters(self) -> Counters:
        """The values of `COUNTER_FIELDS`."""
        return cast("Counters", self[len(PRICE_FIELDS) :])


class ActivityTotal(NamedTuple):
    """A row of the `pruned_activity` table, without its session and slot.

    `largest` is the size of the largest output, and `timed` is the number of calls that `duration_ms` covers.
    `minutes` has a bit for each active minute of the slot.
    """

    name: str
    subject: str
    status: str
    count: int  # type: ignore[assignment]  # the column's name shadows `tuple.count`
    input_chars: int = 0
    output_chars: int = 0
    largest: int = 0
    timed: int = 0
    duration_ms: int = 0
    minutes: int = 0


class Batch(msgspec.Struct, omit_defaults=True):
    """A set of rows that is stored atomically. Storing it again has no effect.

    A batch may contain both a fork and its original, so `requests`, `calls` and `notes` can repeat a key.
    """

    requests: list[RequestRow] = []
    calls: list[CallRow] = []
    notes: list[NoteRow] = []
    sessions: list[SessionRow] = []
    decisions: list[DecisionRow] = []
    limits: list[LimitRow] = []
    sources: list[SourceRow] = []
    released: list[str] = []  # the keys of the holds that this batch releases
    run_records: list[RunRecordRow] = []

    def extend(self, other: Batch) -> None:
        """Append all rows of `other` to this batch."""
        for field_name in self.__struct_fields__:
            getattr(self, field_name).extend(getattr(other, field_name))

    def count_rows(self) -> int:
        """Return the total number of rows of all kinds."""
        return sum(map(len, msgspec.structs.astuple(self)))


class Spend(NamedTuple):
    """One or more requests with the same price, and the session fields that reports and budgets filter on."""

    at: int
    session: str
    model: str
    tier: str
    band: int
    basis: Basis
    quality: Quality
    requests: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    web_searches: int
    reported_nanousd: int
    input_audio: int
    input_image: int
    input_video: int
    output_audio: int
    output_image: int
    output_video: int
    cache_read_audio: int
    cache_read_image: int
    file_searches: int
    agent: str
    cwd: str | None
    project: str | None
    labels: str | None

    @classmethod
    def from_request(cls, request: RequestRow, session: SessionRow) -> Spend:
        """Return the spend of `request` in `session`, with a band that reflects its exact prompt size."""
        band = UNTIERED if request.band == UNTIERED else request.prompt_tokens - 1
        price_key = request.model, request.tier, band, request.basis, request.quality
        session_fields = session.agent, session.cwd, session.project, session.labels
        return cls._make((request.at, request.session, *price_key, *request.counters, *session_fields))

    @property
    def price_key(self) -> PriceKey:
        """The values of `PRICE_FIELDS`."""
        return self.model, self.tier, self.band, self.basis, self.quality

    @property
    def counts(self) -> UsageCounts:
        """The token and web search counts, in the order of `Usage.counts`."""
        return self.input, self.output, self.cache_read, self.cache_write, self.cache_write_1h, self.web_searches

    @property
    def detail_counts(self) -> tuple[int, ...]:
        """The values of `DETAIL_FIELDS`."""
        return cast("tuple[int, ...]", self[_SPEND_DETAILS_SLICE])

    @property
    def itemized_counts(self) -> tuple[int, ...]:
        """`counts`, followed by `detail_counts` unless they are all zero, as `Rates.picodollars` takes them."""
        counts: Any = self[_SPEND_COUNTS_SLICE]
        detail_counts: Any = self[_SPEND_DETAILS_SLICE]
        return counts if detail_counts == NO_DETAIL_COUNTS else counts + detail_counts  # type: ignore[no-any-return]

    @property
    def prompt_tokens(self) -> int:
        """The number of input tokens, including cache reads and writes."""
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h


_SPEND_COUNTS_SLICE, _SPEND_DETAILS_SLICE = (
    slice(Spend._fields.index(names[0]), Spend._fields.index(names[-1]) + 1) for names in (USAGE_FIELDS, DETAIL_FIELDS)
)
