"""An integration with a minimal agent framework, written with the extension methods of `Guard`."""

from agentobs import ApprovalRequired, Blocked, Budget, BudgetExceeded, Usage
from agentobs.meters import Metered
from agentobs.testing import MemoryGuard  # in your own program: agentobs.Guard


class GuardMiddleware:
    """Middleware that the framework calls around each model call and tool call."""

    def __init__(self, guard):
        self.guard = guard

    def wrap_model_call(self, model, send_request):
        with self.guard.open_metering_scope():  # records the call once, even if the client is also wrapped
            self.guard.check_model_call(model)  # raises `BudgetExceeded`, which ends the run
            response = send_request()
            self.guard.record_model_call(Metered(model, Usage(**response["usage"])))
        return response

    def wrap_tool_call(self, name, arguments, run_tool):
        try:
            return self.guard.intercept_tool_call(name, arguments).run(run_tool)
        except (Blocked, ApprovalRequired) as refusal:
            return str(refusal)  # the model reads the reason as the tool's result


def run_agent(middleware):
    """Run the framework's loop with a mock model that requests a harmless command, then a dangerous one."""
    responses = iter({"command": text, "usage": {"input": 900, "output": 100}} for text in ("ls", "rm -rf /", "ls"))
    while True:
        command = middleware.wrap_model_call("claude-sonnet-4-5", lambda: next(responses))["command"]
        print(middleware.wrap_tool_call("shell", {"command": command}, lambda: "(pretended to run it)"))


try:
    run_agent(GuardMiddleware(MemoryGuard(budgets=[Budget(tokens=2_500, period="daily")])))
except BudgetExceeded as error:
    print(error)
