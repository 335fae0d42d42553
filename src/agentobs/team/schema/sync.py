"""Version 1 of the sync wire format: partial sessions, as stored in the ledger. Times are UTC milliseconds."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from agentobs._util.clock import SLOT_MS
from agentobs.events import Quality, Status
from agentobs.outcomes.formula import Result
from agentobs.store.rows import Basis
from agentobs.team.client.config import Share
from agentobs.team.schema.events import MAX_SESSION_TOTAL, PullRequestState

MAX_TIMESTAMP_MS = 253_370_764_800_000  # 9999-01-01T00:00:00Z

TimestampMs = Annotated[int, Meta(ge=0, le=MAX_TIMESTAMP_MS)]
SlotStart = Annotated[int, Meta(ge=0, le=MAX_TIMESTAMP_MS, multiple_of=SLOT_MS)]
BoundedCount = Annotated[int, Meta(ge=0, le=MAX_SESSION_TOTAL)]
BoundedText = Annotated[str, Meta(max_length=1000)]
NoteKind = Literal["prompt", "failure", "interruption", "compaction"]


class Record(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Base class of sync records, which omit default values and reject unknown fields."""


class DetailCounts(Record, kw_only=True):
    """The tokens within `input`, `output` and `cache_read` that are audio, images or video, and the file searches.

    They are sent only to a server whose member response has `acceptsDetailCounts`.
    """

    input_audio: BoundedCount = 0
    input_image: BoundedCount = 0
    input_video: BoundedCount = 0
    output_audio: BoundedCount = 0
    output_image: BoundedCount = 0
    output_video: BoundedCount = 0
    cache_read_audio: BoundedCount = 0
    cache_read_image: BoundedCount = 0
    file_searches: BoundedCount = 0


class RequestTotal(DetailCounts):
    """Request and token counts for one combination of model, tier, price band, basis and quality."""

    model: BoundedText
    tier: BoundedText
    band: Annotated[int, Meta(ge=-1, le=10**7)]
    basis: Basis
    quality: Quality
    requests: BoundedCount
    input: BoundedCount
    output: BoundedCount
    cache_read: BoundedCount
    cache_write: BoundedCount
    cache_write_1h: BoundedCount
    web_searches: BoundedCount
    reported_nanousd: Annotated[int, Meta(ge=0, le=1000 * MAX_SESSION_TOTAL)]


class Request(RequestTotal):
    key: BoundedText
    thread: BoundedText
    at: TimestampMs


class Call(Record):
    key: BoundedText
    thread: BoundedText
    at: TimestampMs
    name: BoundedText | None
    status: Status
    input: str | None = None
    output: str | None = None
    ended_at: TimestampMs | None = None
    duration_ms: BoundedCount | None = None
    input_chars: BoundedCount | None = None
    output_chars: BoundedCount | None = None


class Note(Record):
    key: BoundedText
    thread: BoundedText
    at: TimestampMs
    kind: NoteKind
    text: str = ""


class Excerpt(Record):
    key: BoundedText
    at: TimestampMs
    kind: Literal["test", "create", "edit", "delete"]
    subject: str
    text: str


class Activity(Record):
    name: BoundedText
    subject: BoundedText
    status: BoundedText
    count: BoundedCount
    input_chars: BoundedCount
    output_chars: BoundedCount
    largest: BoundedCount
    timed: BoundedCount
    duration_ms: BoundedCount
    minutes: Annotated[int, Meta(ge=0, lt=2**15)]


class EmptiedSlot(Record):
    """Instruction to delete all rows of a pruned slot, sent before its remaining rows.

    It is needed when rows have left the slot, because the server cannot determine which.
    """

    at: SlotStart


class PrunedSlot(Record):
    """Aggregates of a pruned slot, sent after its rows.

    `totals` include the slot's requests. `activity` excludes the rows whose keys are in `kept`.
    """

    at: SlotStart
    totals: list[RequestTotal]
    activity: list[Activity]
    kept: list[BoundedText]


class Evidence(Record):
    kind: Literal["edit", "test", "commit", "git", "ending", "note"]
    text: str
    at: TimestampMs | None = None
    call: BoundedText | None = None


class Score(Record):
    result: Result
    prompts: BoundedCount
    live: bool
    with_git: bool
    evidence: Annotated[list[Evidence], Meta(max_length=20)]


class PullRequest(Record):
    url: BoundedText
    at: TimestampMs
    state: PullRequestState
    title: str | None = None
    branch: BoundedText | None = None
    created_at: TimestampMs | None = None
    closed_at: TimestampMs | None = None


class Verdict(Record):
    at: TimestampMs
    name: BoundedText
    answer: BoundedText
    model: BoundedText
    reason: str | None = None


class Finding(Record):
    kind: BoundedText
    title: BoundedText
    count: BoundedCount


class Review(Record):
    """Session-level results. If `findings` is `None`, the server keeps its stored findings."""

    score: Score | None
    pulls: list[PullRequest]
    verdicts: list[Verdict]
    findings: list[Finding] | None


class Session(Record):
    agent: Annotated[str, Meta(min_length=1, max_length=1000)]
    id: BoundedText
    first_at: TimestampMs | None = None
    last_at: TimestampMs | None = None
    opened_at: TimestampMs | None = None
    user: BoundedText | None = None
    repository: BoundedText | None = None
    project: BoundedText | None = None
    branch: BoundedText | None = None
    version: BoundedText | None = None
    parent: BoundedText | None = None
    exit_code: Annotated[int, Meta(ge=-(2**32), le=2**32)] | None = None
    fidelity: Literal["rich", "coarse"] | None = None
    cwd: BoundedText | None = None
    title: str | None = None
    labels: dict[BoundedText, BoundedText] | None = None
    emptied: list[EmptiedSlot] = []
    requests: list[Request] = []
    calls: list[Call] = []
    notes: list[Note] = []
    excerpts: list[Excerpt] = []
    pruned: list[PrunedSlot] = []
    review: Review | None = None


class SyncBatch(Record):
    """Body of one sync request.

    `source` identifies the sending ledger. `after` is the `sequence` of the last batch that the server acknowledged.
    """

    version: Literal[1]
    source: Annotated[str, Meta(pattern=r"^[0-9a-f]{16}\Z")]
    after: Annotated[int, Meta(ge=0, le=2**53)]
    sequence: Annotated[int, Meta(ge=0, le=2**53)]
    shared: list[Share]
    sessions: Annotated[list[Session], Meta(max_length=5000)]
