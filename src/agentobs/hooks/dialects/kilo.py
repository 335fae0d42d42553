"""Hook dialect of Kilo, a fork of OpenCode that loads the same plugin."""

from agentobs.hooks.dialects.opencode import OpenCodeDialect


class KiloDialect(OpenCodeDialect):
    id = "kilo"
    label = "Kilo"


DIALECT = KiloDialect()
