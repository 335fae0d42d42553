"""Selection of a session's views by name, shared by the command line and the dashboard's API."""

from collections.abc import Collection

from agentobs._util.config import suggest_choice
from agentobs.errors import ConfigError
lazy from agentobs.analysis.inspection import Inspection

PART_NAMES = ("timeline", "turns", "requests", "optimizer", "edits")


def read_session_part(
    inspection: Inspection,
    part: str,
    *,
    offset: int = 0,
    limit: int | None = None,
    kinds: Collection[str] = (),
    text: str = "",
    failed: bool = False,
    turn: int | None = None,
    around: str | None = None,
    dearest_first: bool = False,
) -> object:
    """Return the view of `inspection` that `part`, one of `PART_NAMES`, names.

    `dearest_first` sorts turns and requests by descending cost. The other arguments are those of
    `Inspection.timeline`. A view ignores the arguments that it does not support.
    """
    match part:
        case "timeline":
            return inspection.timeline(
                kinds=kinds, text=text, failed=failed, turn=turn, around=around, offset=offset, limit=limit
            )
        case "turns":
            return inspection.turns(dearest_first=dearest_first, offset=offset, limit=limit)
        case "requests":
            return inspection.requests(turn=turn, dearest_first=dearest_first, offset=offset, limit=limit)
        case "optimizer":
            return inspection.optimizer()
        case "edits":
            return inspection.edits(offset=offset, limit=limit)
    raise ConfigError(f"unknown session part {part!r}", fix=suggest_choice(part, PART_NAMES))
