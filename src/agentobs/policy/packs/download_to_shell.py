"""Starter rules for commands that execute downloaded code."""

from agentobs.policy.starter import StarterRule

RULES = (
    StarterRule(
        "download-to-shell",
        "no-curl-pipe-shell",
        "block",
        "This runs downloaded code without review. Save it to a file and read it first, or install with a "
        "package manager.",
        commands="@runs-download",
    ),
    StarterRule(
        "download-to-shell",
        "no-running-fresh-download",
        "needs_approval",
        "This runs a file in the same call that downloads it. Download it, read it, then run it.",
        commands="@runs-saved-download",
    ),
)
