"""Every public function that touches a ledger takes `ledger=`, and uses no other ledger."""

import ast
import functools
import inspect
import io
import sys
import textwrap
from annotationlib import Format

import pytest
from compatibility.test_public_api import resolve_public_objects

import agentobs
from agentobs import (
    Budget,
    Guard,
    Usage,
    analysis,
    approvals,
    budget,
    evaluation,
    maintenance,
    outcomes,
    reports,
    search,
)
from agentobs.policy import Policy
from agentobs.store.ledger import open_ledger
from agentobs.testing import MemoryGuard

# These set up or repair this machine's own installation, whose ledger is the one that the environment selects.
INSTALLATION_FUNCTIONS = {"onboarding.adopt_klars", "onboarding.diagnose", "onboarding.init", "onboarding.repair"}
# These receive the ledger through another object.
INDIRECT_FUNCTIONS = {"web.render"}


def resolve_expression(node, module):
    """Return the object that the name or dotted name `node` refers to in `module`, or `None`."""
    if isinstance(node, ast.Name):
        return getattr(module, node.id, None)
    if isinstance(node, ast.Attribute):
        owner = resolve_expression(node.value, module)
        return getattr(owner, node.attr, None) if inspect.ismodule(owner) or inspect.isclass(owner) else None
    return None


@functools.cache
def list_callees(function):
    """Return the functions of agentobs that the source of `function` refers to."""
    module = sys.modules[function.__module__]
    nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function))))
    values = (inspect.unwrap(value) for node in nodes if callable(value := resolve_expression(node, module)))
    values = (getattr(value, "__func__", value) for value in values)
    return [value for value in values if inspect.isfunction(value) and value.__module__.startswith("agentobs")]


def can_open_ledger(function):
    visited_functions, pending_functions = set(), [inspect.unwrap(function)]
    while pending_functions:
        if (callee := pending_functions.pop()) not in visited_functions:
            visited_functions.add(callee)
            pending_functions += list_callees(callee)
    return open_ledger in visited_functions


def test_public_functions_that_open_a_ledger_take_ledger_parameter():
    functions = {name: value for name, value in resolve_public_objects().items() if inspect.isfunction(value)}
    ledger_users = {name for name, function in functions.items() if can_open_ledger(function)}
    assert {"reports.usage", "approvals.deny", "budget.save", "search.find"} <= ledger_users
    assert [
        name
        for name in sorted(ledger_users - INSTALLATION_FUNCTIONS - INDIRECT_FUNCTIONS)
        if "ledger" not in inspect.signature(functions[name], annotation_format=Format.STRING).parameters
    ] == []


@pytest.mark.parametrize("ledger_type", ["memory", "directory"])
def test_functions_use_only_the_given_ledger(ledger_type, home_directory, tmp_path):
    policy = Policy(default_decision="needs_approval")
    guard = MemoryGuard(policy=policy) if ledger_type == "memory" else Guard(policy=policy, ledger=tmp_path)
    options = {"ledger": guard.ledger if ledger_type == "memory" else str(tmp_path)}
    budget.save(Budget(usd=5, period="daily"), **options)
    guard.tool(lambda order: "shipped", name="find_order")
    with guard.run(customer="acme") as run:
        guard.record("claude-sonnet-4-6", Usage(input=1_000_000))
        approvals.approve(run.dispatch("find_order", {"order": "A1"}).approval_id, **options)
        assert run.call("find_order", {"order": "A1"}) == "shipped"

    for name in set(reports.__all__) - {"export", "export_rows", "label_values"}:
        if inspect.isfunction(report_function := getattr(reports, name)):
            report_function(**options)
    assert "acme" in repr(reports.label_values("customer", **options))
    for function in (outcomes.report, outcomes.pull_requests, evaluation.insights, agentobs.forecast):
        function(**options)
    assert reports.export(io.StringIO(), "invoice", **options) == 1
    assert budget.check(**options)[0].spent == reports.usage(**options).total.cost_usd == 3
    assert analysis.inspect(run.id, **options).header.key == outcomes.score(run.id, **options).key
    assert evaluation.verdicts(run.id, **options) == ()
    assert len(search.find("shipped", **options).hits) == 1
    assert maintenance.prune(**options).rows == 0
    assert [path.name for path in home_directory.rglob("*")] == ["project"]
