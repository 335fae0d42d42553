"""Policy enforcement, budgets and recording for an agent written in Python.

An integration with an agent framework needs only the names exported here and the extension methods of `Guard`:
`intercept_tool_call`, `check_model_call`, `record_model_call`, `open_metering_scope`, `get_blocking_budgets`,
`record_transcript_requests`, `record_content` and `record_tool_rejection`.
"""

lazy from agentobs.guard.attempts import ApprovalRequest, Approver, Attempt
lazy from agentobs.guard.core import Guard, guarded
lazy from agentobs.guard.executor import run_in_thread
lazy from agentobs.guard.framework_calls import FrameworkToolCall, QueuedCall, ToolError
lazy from agentobs.guard.holds import Hold
lazy from agentobs.guard.metering_context import MeteringScope, add_guard_resolver
lazy from agentobs.guard.observers import (
    DecisionRecord,
    ModelCallRecord,
    Observer,
    Record,
    RunEndRecord,
    RunStartRecord,
    RunTrace,
    ToolCallRecord,
    add_observer,
    remove_observer,
)
lazy from agentobs.guard.runs import Run, ToolResult

__all__ = [
    "ApprovalRequest",
    "Approver",
    "Attempt",
    "DecisionRecord",
    "FrameworkToolCall",
    "Guard",
    "Hold",
    "MeteringScope",
    "ModelCallRecord",
    "Observer",
    "QueuedCall",
    "Record",
    "Run",
    "RunEndRecord",
    "RunStartRecord",
    "RunTrace",
    "ToolCallRecord",
    "ToolError",
    "ToolResult",
    "add_guard_resolver",
    "add_observer",
    "guarded",
    "remove_observer",
    "run_in_thread",
]
