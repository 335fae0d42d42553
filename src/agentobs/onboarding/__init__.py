"""Setup, diagnosis and repair of an agentobs installation."""

lazy from agentobs.hooks.coverage import UnhookedCalls
lazy from agentobs.hooks.inspection import HookState
lazy from agentobs.hooks.installers.base import Change
lazy from agentobs.onboarding.diagnostics import Checkup, Finding, diagnose, find_unhooked_calls
lazy from agentobs.onboarding.hook_installation import install_hooks, preview_hooks, uninstall_hooks
lazy from agentobs.onboarding.klars import Adoption, adopt_klars
lazy from agentobs.onboarding.recovery import Repair, repair
lazy from agentobs.onboarding.setup import Setup, init

__all__ = [
    "Adoption",
    "Change",
    "Checkup",
    "Finding",
    "HookState",
    "Repair",
    "Setup",
    "UnhookedCalls",
    "adopt_klars",
    "diagnose",
    "find_unhooked_calls",
    "init",
    "install_hooks",
    "preview_hooks",
    "repair",
    "uninstall_hooks",
]
