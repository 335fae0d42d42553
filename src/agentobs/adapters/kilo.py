"""Adapter for Kilo CLI, a fork of OpenCode 1 with the same tables."""

from agentobs.adapters.opencode import OpenCode
from agentobs.adapters.opencode.database import TableReader
from agentobs.adapters.opencode.database_v2 import TableReaderV2
from agentobs.adapters.opencode.records import Message

_STEP_COST_QUERY = """
    SELECT total(json_extract(data, '$.cost')) FROM part
    WHERE message_id = ? AND iif(json_valid(data), json_extract(data, '$.type') = 'step-finish', 0)"""


class _KiloTableReader(TableReader):
    has_subagent_copies = True

    def _correct_cost(self, message_id: str, session: str, message: Message) -> None:
        """Set the cost of `message` to that of its steps, because its own figure includes its subagents' cost."""
        if message.cost:
            (message.cost,) = self.connection.execute(_STEP_COST_QUERY, (message_id,)).fetchone()


class Kilo(OpenCode):
    id = "kilo"
    label = "Kilo"
    caveat = "Failed requests that were retried are not recorded."
    revision = 0
    table_readers = (_KiloTableReader, TableReaderV2)
