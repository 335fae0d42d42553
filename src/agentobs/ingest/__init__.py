"""Import of agents' history into the ledger."""

lazy from agentobs.ingest.commands import run_command
lazy from agentobs.ingest.discovery import Survey, Verification, survey, verify
lazy from agentobs.ingest.event_files import follow_events, import_events
lazy from agentobs.ingest.format_checks import find_format_problems
lazy from agentobs.ingest.history import Imported, import_files, import_history
lazy from agentobs.ingest.reader import Problem
lazy from agentobs.ingest.watcher import follow

__all__ = [
    "Imported",
    "Problem",
    "Survey",
    "Verification",
    "find_format_problems",
    "follow",
    "follow_events",
    "import_events",
    "import_files",
    "import_history",
    "run_command",
    "survey",
    "verify",
]
