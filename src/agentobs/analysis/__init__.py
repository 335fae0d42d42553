"""The session inspector: the steps of one session and a breakdown of its cost. See docs/inspector.md.

All text is redacted. Every result serializes to the structure that `--json` prints.
"""

lazy from agentobs.analysis.entries import step_id
lazy from agentobs.analysis.inspection import STEP_KINDS, Inspection, NotFound
lazy from agentobs.analysis.loader import find_session, inspect
lazy from agentobs.analysis.logs import LogFile, LogTail, log_files, tail_log
lazy from agentobs.analysis.model import (
    ClassCost,
    ContextShare,
    Costs,
    Edit,
    Header,
    Hint,
    LinkedHealth,
    LinkedPenalty,
    ModelCost,
    ModelRequest,
    Optimizer,
    Page,
    RawRecord,
    Step,
    StepDetail,
    StepKind,
    Text,
    Turn,
    TurnEdits,
    Verdict,
)
lazy from agentobs.analysis.tool_descriptions import describe_tool

__all__ = [
    "STEP_KINDS",
    "ClassCost",
    "ContextShare",
    "Costs",
    "Edit",
    "Header",
    "Hint",
    "Inspection",
    "LinkedHealth",
    "LinkedPenalty",
    "LogFile",
    "LogTail",
    "ModelCost",
    "ModelRequest",
    "NotFound",
    "Optimizer",
    "Page",
    "RawRecord",
    "Step",
    "StepDetail",
    "StepKind",
    "Text",
    "Turn",
    "TurnEdits",
    "Verdict",
    "describe_tool",
    "find_session",
    "inspect",
    "log_files",
    "step_id",
    "tail_log",
]
