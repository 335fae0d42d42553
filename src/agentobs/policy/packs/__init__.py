"""The starter packs.

They are Python modules rather than data files, so that a new process has nothing to parse.
"""

from agentobs.policy.packs import cloud, containers, databases, disks, download_to_shell, filesystem, git, secret_files
from agentobs.policy.starter import StarterRule

_PACKS = filesystem, git, download_to_shell, disks, databases, cloud, containers, secret_files


def starter_rules() -> tuple[StarterRule, ...]:
    """Return the rules of all starter packs."""
    return tuple(rule for pack in _PACKS for rule in pack.RULES)
