"""Track what an AI agent spends, and stop it before it does something risky or overspends.

All names are imported lazily, so `import agentobs` loads no other module.
"""

lazy from importlib import metadata as _metadata

lazy from agentobs import (
    adapters,
    alerts,
    analysis,
    approvals,
    budget,
    evaluation,
    ingest,
    maintenance,
    onboarding,
    outcomes,
    policy,
    pricing,
    reports,
    search,
    team,
    testing,
)
lazy from agentobs.budget import Budget
lazy from agentobs.errors import (
    AgentobsError,
    AlreadyAnswered,
    ApprovalRequired,
    Blocked,
    BudgetExceeded,
    ConfigError,
    Denied,
    LedgerError,
    MissingContext,
    RunNotFound,
    UnpricedModel,
)
lazy from agentobs.forecasting import forecast
lazy from agentobs.guard import Guard, Run, ToolResult, guarded
lazy from agentobs.policy import Decision
lazy from agentobs.pricing import Cost, price
lazy from agentobs.redaction import Redactor, redact
lazy from agentobs.usage import Usage

__version__: str

__all__ = [
    "AgentobsError",
    "AlreadyAnswered",
    "ApprovalRequired",
    "Blocked",
    "Budget",
    "BudgetExceeded",
    "ConfigError",
    "Cost",
    "Decision",
    "Denied",
    "Guard",
    "LedgerError",
    "MissingContext",
    "Redactor",
    "Run",
    "RunNotFound",
    "ToolResult",
    "UnpricedModel",
    "Usage",
    "adapters",
    "alerts",
    "analysis",
    "approvals",
    "budget",
    "evaluation",
    "forecast",
    "guarded",
    "ingest",
    "maintenance",
    "onboarding",
    "outcomes",
    "policy",
    "price",
    "pricing",
    "redact",
    "reports",
    "search",
    "team",
    "testing",
]

TYPE_CHECKING = False  # Importing `typing` would take longer than the rest of this module.
if not TYPE_CHECKING:  # A visible `__getattr__` would make type checkers accept any misspelled name.

    def __getattr__(name: str) -> object:
        if name != "__version__":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _metadata.version(__name__)
