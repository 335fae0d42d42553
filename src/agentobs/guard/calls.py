"""The tool call record shared by the library and the hooks, and generators for its keys."""

from __future__ import annotations

import functools
import itertools
import os
import time
from collections.abc import Callable, Mapping
lazy import hashlib  # takes 3 ms to import, and most hooks do not need it

import msgspec

from agentobs._util import tool_kinds
from agentobs._util.tool_kinds import Kind
from agentobs.budget.scope import CallContext
lazy from agentobs.budget.quotas import QuotaResult
lazy from agentobs.guard.declarations import ToolDeclaration
lazy from agentobs.guard.run_history import RunHistory
lazy from agentobs.policy import Decision, Policy, ToolFlow


class Call(msgspec.Struct, dict=True, eq=False):
    """A tool call to evaluate.

    `key` identifies the call among its agent's events. `kind` and `argument` are as in `policy.evaluate`.
    """

    context: CallContext
    key: str
    tool: str
    input: object
    cwd: str | None
    thread: str = ""
    kind: Kind | None = None
    argument: str | None = None
    source: str | None = None  # the agent whose transcript also contains this call, if not `session.agent`
    policy: Callable[[], Policy] | None = None  # overrides the enforcer's policy
    framework_id: str | None = None  # a framework's ID for this call, which restricts an approval to it
    flow: ToolFlow | None = None  # the data-flow role that `Guard.tool` declares
    declaration: ToolDeclaration | None = None  # set if the policy can change, so that each call validates it
    labels: Mapping[str, str] | None = None  # `None`, like `history`, for a library call outside any run
    history: RunHistory | None = None
    earlier_tools: frozenset[str] | None = None  # overrides `history.tool_names`, which may already have this call
    is_intercepted: bool = False  # whether `input` is what the model sent to a framework, not a function's arguments
    counted_limits: frozenset[tuple[str, bool]] = frozenset()  # each limit's name, and whether it is a shadow limit
    taken_quotas: tuple[QuotaResult, ...] = ()
    shadow_decision: Decision | None = None  # set by the evaluation if it belongs in the audit trail

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the tool, input and working directory; for library calls, also of the guard's name and labels."""
        session = self.context.session
        if self.context.is_library:
            guard_identity, arguments = (session.agent, session.labels), self.input
        else:
            guard_identity, arguments = None, tool_kinds.strip_incidental_arguments(self.tool, self.input)
        return hash_call_identity([guard_identity, self.cwd, self.tool, arguments])


def hash_call_identity(call_identity: object) -> str:
    """Return a hash of `call_identity` that does not depend on the order of keys."""
    try:
        encoded_call = msgspec.json.encode(call_identity, order="sorted", enc_hook=encode_object)
    except Exception:  # The input is cyclic or has unsortable keys, so the call matches no other.
        encoded_call = os.urandom(16)
    return hashlib.sha256(encoded_call).hexdigest()[:32]


def encode_object(value: object) -> object:
    """Encode `value` by its attributes if it has any, because different objects can have the same `repr`."""
    attributes = getattr(value, "__dict__", None)
    return [type(value).__qualname__, attributes or repr(value)]


def generate_key() -> str:
    """Return a key that is unique across processes and machines.

    Keys are ascending, which keeps inserts into the ledger's indexes cheap.
    """
    return f"{_get_key_prefix(os.getpid())}{next(_key_counter):08x}"


def generate_session_id() -> str:
    """Return a session ID that is random from its first digit, because users refer to sessions by an ID prefix."""
    return os.urandom(12).hex()


_key_counter = itertools.count()


@functools.lru_cache(maxsize=1)
def _get_key_prefix(pid: int) -> str:
    return f"{time.time_ns() // 10**9:x}{os.urandom(6).hex()}"
