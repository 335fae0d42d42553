"""Notifications to Slack, Discord, the desktop or any URL when a budget or the policy stops an agent."""

lazy from agentobs.alerts.config import Format, Target, add, remove, targets
lazy from agentobs.alerts.delivery import Outcome, send_test
lazy from agentobs.alerts.messages import EVENTS, Alert, Event
lazy from agentobs.alerts.outbox import Letter, undelivered

__all__ = [
    "EVENTS",
    "Alert",
    "Event",
    "Format",
    "Letter",
    "Outcome",
    "Target",
    "add",
    "remove",
    "send_test",
    "targets",
    "undelivered",
]
