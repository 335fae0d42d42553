"""Team features: the events API, sync, and a shared server's members and report. See docs/teams.md."""

lazy from agentobs.team.client.config import Link, Share, forget_link, saved_link
lazy from agentobs.team.client.push import Pushed, remove_unshared_text, sync, whoami
lazy from agentobs.team.schema.events import Refused
lazy from agentobs.team.server.erasure import erase_member_text
lazy from agentobs.team.server.event_receiver import receive
lazy from agentobs.team.server.members import (
    Member,
    add_approver,
    add_member,
    list_members,
    member_with,
    remove_approver,
    revoke_member,
    server_ledger,
)
lazy from agentobs.team.server.session_details import Excerpt, Shared, shared
lazy from agentobs.team.server.sync_receiver import accept
lazy from agentobs.team.server.team_report import Recurring, TeamReport, TeamRow, report

__all__ = [
    "Excerpt",
    "Link",
    "Member",
    "Pushed",
    "Recurring",
    "Refused",
    "Share",
    "Shared",
    "TeamReport",
    "TeamRow",
    "accept",
    "add_approver",
    "add_member",
    "erase_member_text",
    "forget_link",
    "list_members",
    "member_with",
    "receive",
    "remove_approver",
    "remove_unshared_text",
    "report",
    "revoke_member",
    "saved_link",
    "server_ledger",
    "shared",
    "sync",
    "whoami",
]
