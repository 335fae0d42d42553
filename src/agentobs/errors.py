"""The exception hierarchy.

AgentobsError
├── Denied                 a call was refused and did not run
│   ├── Blocked
│   ├── ApprovalRequired
│   └── BudgetExceeded
├── ConfigError            a settings file or an option is invalid
│   └── AlreadyAnswered    a held call already has another answer
├── LedgerError            the ledger is locked, full, damaged or too new
│   └── LedgerBusy
├── MissingContext         a call lacks the run or label that a budget requires
├── RunNotFound            the run to resume is not in the ledger
└── UnpricedModel          a dollar budget cannot be enforced for a model with no price
"""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentobs.approvals import Approval
    from agentobs.budget import BudgetStatus


class AgentobsError(Exception):
    """Base class of all agentobs exceptions. The message is addressed to the user or model that must act on it."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses take keyword arguments, which the default pickling cannot pass between processes.
        return _restore_error, (type(self), self.args), self.__dict__


def _restore_error(error_type: type[AgentobsError], args: tuple[object, ...]) -> AgentobsError:
    return error_type.__new__(error_type, *args)


class Denied(AgentobsError):
    """A call was refused and did not run. `str(error)` can be returned to the model as the tool result."""

    def __init__(self, message: str, *, rule: str, reason: str) -> None:
        super().__init__(message)
        self.rule = rule
        self.reason = reason


class Blocked(Denied):
    """A policy rule or an approver refused the call."""


class ApprovalRequired(Denied):
    """The call requires approval. The same call is allowed once `approval_id` is approved."""

    def __init__(self, message: str, *, rule: str, reason: str, approval_id: str | None) -> None:
        super().__init__(message, rule=rule, reason=reason)
        self.approval_id = approval_id


class BudgetExceeded(Denied):
    """A blocking budget is exhausted or cannot cover the call. `status` describes that budget."""

    def __init__(self, message: str, *, rule: str, reason: str, status: BudgetStatus) -> None:
        super().__init__(message, rule=rule, reason=reason)
        self.status = status


class ConfigError(AgentobsError, ValueError):
    """A settings file or an option is invalid.

    Attributes:
        problem: What is invalid.
        file: The settings file, if any.
        place: The location within the file, such as `rules[2].tool`, or "".
        fix: The suggested correction, or "".
    """

    def __init__(
        self, problem: str, *, file: str | os.PathLike[str] | None = None, place: str = "", fix: str = ""
    ) -> None:
        location = ", ".join(filter(None, [os.fspath(file or ""), place]))
        super().__init__(f"{location}{': ' if location else ''}{problem}.{' ' if fix else ''}{fix}")
        self.problem = problem
        self.file = file
        self.place = place
        self.fix = fix


class AlreadyAnswered(ConfigError):
    """An answer was rejected because the held call has the opposite answer or has run. `approval` is its state."""

    def __init__(self, approval: Approval) -> None:
        approver_clause = f" by {approval.decided_by}" if approval.decided_by else ""
        if approval.state == "used":
            super().__init__(f"approval {approval.id} is used: the call was approved{approver_clause} and has run")
        else:
            fix = "To replace that answer, pass overrule=True or --overrule."
            super().__init__(f"request {approval.id} was already {approval.state}{approver_clause}", fix=fix)
        self.approval = approval


class RunNotFound(AgentobsError, LookupError):
    """The ledger has no run of this guard with the given ID and labels, or the run was pruned."""


class LedgerError(AgentobsError):
    """The ledger cannot be read or written."""


class LedgerBusy(LedgerError):
    """The timeout expired while another writer held the ledger's lock."""


class MissingContext(AgentobsError, LookupError):
    """A per-run or per-label budget applies to a call that has no open run or lacks the label."""


class UnpricedModel(AgentobsError, LookupError):
    """A blocking dollar budget applies to a call whose `model` has no price."""

    def __init__(self, model: str, tier: str = "standard") -> None:
        tier_suffix = "" if tier == "standard" else f" in the {tier} tier"
        super().__init__(
            f"{model!r} has no price{tier_suffix}, so a dollar budget cannot limit it. "
            f"Give it one with `agentobs pricing set MODEL --input USD --output USD`."
        )
        self.model = model
