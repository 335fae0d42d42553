"""Model reviews of sessions, and failure patterns that recur across sessions. See docs/outcomes.md."""

lazy from agentobs.evaluation.config import CHECKS, Check, Settings, load, path
lazy from agentobs.evaluation.failure_patterns import Example, Insights, Pattern, insights
lazy from agentobs.evaluation.prompt import Preview
lazy from agentobs.evaluation.reviewer import Citation, Review, Verdict, evaluate, preview, record_verdicts, verdicts

__all__ = [
    "CHECKS",
    "Check",
    "Citation",
    "Example",
    "Insights",
    "Pattern",
    "Preview",
    "Review",
    "Settings",
    "Verdict",
    "evaluate",
    "insights",
    "load",
    "path",
    "preview",
    "record_verdicts",
    "verdicts",
]
