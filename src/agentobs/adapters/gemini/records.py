"""Schema of the Gemini CLI chat fields that the adapter reads. Long strings are left undecoded."""

from msgspec import Raw, Struct, field, json

from agentobs.adapters.transcripts import Timestamp, TokenCount


class Tokens(Struct, gc=False):
    input: TokenCount = 0
    output: TokenCount = 0
    cached: TokenCount = 0
    thoughts: TokenCount = 0
    tool: TokenCount = 0


class Call(Struct, rename="camel", gc=False):
    id: str = ""
    name: str = ""
    args: Raw = Raw()
    status: str = ""
    timestamp: Timestamp = None
    result: Raw = Raw()
    result_display: Raw = Raw()
    agent_id: str | None = None


class Part(Struct, rename="camel", gc=False):
    text: str | None = None
    thought: object = None
    function_call: Raw = Raw()
    function_response: Raw = Raw()


class Thought(Struct, gc=False):
    subject: str | None = None
    description: str | None = None


class Record(Struct, rename="camel"):
    """A message, a header or a control record. The legacy format is a single header with `messages`."""

    id: str | None = None
    timestamp: Timestamp = None
    type: str = ""
    content: str | Part | list[Part | str] | None = None
    thoughts: list[Thought] | None = None
    tokens: Tokens | None = None
    model: str | None = None
    tool_calls: list[Call] | None = None
    session_id: str | None = None
    project_hash: str | None = None
    start_time: Timestamp = None
    kind: str | None = None
    summary: str | None = None
    messages: list[Raw] | None = None
    set: Record | None = field(default=None, name="$set")
    patch: Raw = field(default=Raw(), name="$patch")
    rewind_to: str | None = field(default=None, name="$rewindTo")


class Projects(Struct):
    projects: dict[str, str] = {}


RECORD_DECODER = json.Decoder(Record)
PROJECTS_DECODER = json.Decoder(Projects)

REQUIRED_TYPES = frozenset({"user", "gemini"})
