"""Base class and data types shared by all hook dialects."""

import contextlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from agentobs._util.tool_kinds import get_tool_kind
from agentobs.events import Event, Status
lazy from agentobs.hooks.installers import targets

type Stage = Literal["before", "permission", "after", "prompt", "end", "other"]
"""Point in the agent loop at which a hook runs.

In order: before a tool call, at the client's permission check, after a tool call, before a prompt or any other model
request, and at the end of a turn.
"""

type Payload = Mapping[str, Any]
type Reply = dict[str, Any] | None


class HookRequest(NamedTuple):
    """One invocation of the hook program. `key` is the same whether the daemon or the fallback handles it."""

    agent: str
    event_name: str
    payload: bytes
    key: str
    pid: int
    cwd: str
    variables: Mapping[str, str]


class HookEvent(NamedTuple):
    """Agent-independent form of a hook payload. `session_id` is the top-level session and `thread_id` the subagent."""

    name: str
    stage: Stage
    payload: Payload = frozendict()
    session_id: str = ""
    thread_id: str = ""
    cwd: str = ""
    transcript_path: str = ""
    model: str = ""
    tool_name: str = ""
    tool_input: Any = None
    call_id: str = ""
    status: Status | None = None
    output: object = None
    duration_ms: int | None = None
    usage_events: Sequence[Event] = ()


class HookResponse(NamedTuple):
    """Agent-independent response to a hook call.

    The `pass` action raises no objection and never grants a permission. `stop` ends the agent loop, and `note` is a
    message for the user.
    """

    action: Literal["pass", "ask", "deny"] = "pass"
    reason: str = ""
    stop: bool = False
    note: str = ""


class Dialect(ABC):
    """Translator between one agent's hook format and `HookEvent` and `HookResponse`."""

    id: str
    label: str
    stages_by_event: ClassVar[Mapping[str, Stage]]
    event_names_by_claude_event: ClassVar[Mapping[str, str]] = {}  # set if the agent also runs Claude Code's hooks
    should_record_calls = True  # false if a call's row key is known only from the transcript
    should_record_denied_calls = False  # an exception to the above, if the transcript shows a denial as a failure
    can_refuse_prompts = True
    heartbeat_event: str | None = None  # the event that the agent sends periodically during a turn

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        """Return `event` populated from `payload`, using the field names that most agents share with Claude Code."""
        return event._replace(
            payload=payload,
            session_id=get_string(payload, "session_id"),
            thread_id=get_string(payload, "agent_id"),
            cwd=get_string(payload, "cwd"),
            transcript_path=get_string(payload, "transcript_path"),
            model=get_string(payload, "model"),
            tool_name=get_string(payload, "tool_name"),
            tool_input=decode_arguments(payload.get("tool_input")),
            call_id=get_string(payload, "tool_use_id"),
            duration_ms=get_count(payload, "duration_ms"),
        )

    @abstractmethod
    def format_response(self, event: HookEvent, response: HookResponse) -> Reply:
        """Return the JSON object to print for `response`, or `None` to print nothing."""

    def detect_caller(self, payload: Payload, request: HookRequest) -> Dialect:
        """Return the dialect of the client that sent `payload`, which may be running another agent's hooks."""
        return self

    def can_prompt_user(self, event: HookEvent, request: HookRequest) -> bool:
        return False

    def can_show_notes(self, event: HookEvent, response: HookResponse) -> bool:
        return event.stage in ("before", "prompt")

    def can_stop_in_later_hook(self, event: HookEvent) -> bool:
        """Return whether a later hook for this call will certainly run and, unlike `event`, can end the agent loop."""
        return False

    def should_check_budgets_after(self, event: HookEvent) -> bool:
        """Return whether to also check budgets after the call in `event`, to end the loop before the next request."""
        return False

    def get_call_key(self, event: HookEvent) -> str | None:
        """Return the key that the agent's transcript assigns to the call in `event`, or `None` if it is unknown."""
        return None

    def is_hookable_call(self, session_id: str, tool_name: str) -> bool:
        """Return whether the client always runs a hook before a call of `tool_name` in the session `session_id`.

        Tools of other kinds may run on the provider's server, or bypass hooks inside the client.
        """
        # `exec` has no kind, because it is a shell in OpenClaw but runs JavaScript in Codex.
        return tool_name == "exec" or get_tool_kind(tool_name) in ("shell", "read", "write", "edit")

    def has_installed_hooks(self) -> bool:
        return targets.get_installer(self.id).has_managed_hooks()


def get_string(payload: Payload, *field_names: str) -> str:
    return next(
        (value for field_name in field_names if isinstance(value := payload.get(field_name), str) and value), ""
    )


def get_object(payload: Payload, field_name: str) -> Payload:
    return value if isinstance(value := decode_arguments(payload.get(field_name)), dict) else {}


def get_count(payload: Payload, field_name: str) -> int | None:
    value = payload.get(field_name)
    return round(value) if isinstance(value, int | float) and 0 <= value < 10**12 else None


def get_workspace_root(payload: Payload, field_name: str) -> str:
    """Return the first directory in the list `payload[field_name]`, or an empty string."""
    directories = payload.get(field_name)
    if not (isinstance(directories, list) and directories and isinstance(directories[0], str)):
        return ""
    return re.sub(r"^/(?=[A-Za-z]:)", "", directories[0])  # on Windows, this may be a URI path such as /c:/work


def decode_arguments(value: object) -> Any:
    """Return `value`, decoded if it is a JSON object in a string, as some clients send."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return {} if value is None else value


def format_note_for_model(note: str) -> str:
    """Return `note` as an instruction for the model to relay, for clients whose hooks cannot message the user."""
    return f"Pass this on to the user. {note}"
