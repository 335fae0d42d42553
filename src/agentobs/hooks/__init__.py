"""Policy and budget enforcement for third-party agents, through their hooks.

    client -> daemon   -> handler -> dialect, Enforcer
           -> fallback -> handler

`agentobs.onboarding` installs and checks the hooks. This module imports nothing, because every import adds latency to
a hook call that finds no daemon.
"""

# Names of the reports that the daemon can build.
DAEMON_REPORTS = ("usage", "projects", "tools", "blocks", "digest", "sessions", "stats")
