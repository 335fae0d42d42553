"""Reports on the ledger, as typed values.

Each report takes a `Filter`, and first imports new history unless `sync` is false.
"""

lazy from agentobs.reports.audit_report import AuditEntry, AuditReport, RuleCount, audit
lazy from agentobs.reports.blocks_report import Block, BlocksReport, blocks
lazy from agentobs.reports.day_report import DayReport, day
lazy from agentobs.reports.digest_report import Digest, Hint, digest, hints
lazy from agentobs.reports.exporter import export, export_rows
lazy from agentobs.reports.filters import Filter, choices
lazy from agentobs.reports.health_formula import Health, Penalty
lazy from agentobs.reports.label_report import LabelReport, LabelRow, label_values
lazy from agentobs.reports.policy_report import PolicyReport, RuleActivity, rule_activity
lazy from agentobs.reports.quality_report import QualityReport, quality
lazy from agentobs.reports.replay_report import Replay, replay
lazy from agentobs.reports.sessions_report import Session, SessionsReport, sessions
lazy from agentobs.reports.stats_report import AgentStats, ProjectsReport, ProjectStats, StatsReport, projects, stats
lazy from agentobs.reports.tools_report import CallsReport, ToolCall, ToolsReport, ToolUse, calls, tools
lazy from agentobs.reports.totals import Report, Totals
lazy from agentobs.reports.trend_report import Trend, trend
lazy from agentobs.reports.usage_report import UsageReport, UsageRow, usage

__all__ = [
    "AgentStats",
    "AuditEntry",
    "AuditReport",
    "Block",
    "BlocksReport",
    "CallsReport",
    "DayReport",
    "Digest",
    "Filter",
    "Health",
    "Hint",
    "LabelReport",
    "LabelRow",
    "Penalty",
    "PolicyReport",
    "ProjectStats",
    "ProjectsReport",
    "QualityReport",
    "Replay",
    "Report",
    "RuleActivity",
    "RuleCount",
    "Session",
    "SessionsReport",
    "StatsReport",
    "ToolCall",
    "ToolUse",
    "ToolsReport",
    "Totals",
    "Trend",
    "UsageReport",
    "UsageRow",
    "audit",
    "blocks",
    "calls",
    "choices",
    "day",
    "digest",
    "export",
    "export_rows",
    "hints",
    "label_values",
    "projects",
    "quality",
    "replay",
    "rule_activity",
    "sessions",
    "stats",
    "tools",
    "trend",
    "usage",
]
