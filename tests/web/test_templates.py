"""Static checks of the names in templates, which cover the branches that no test renders."""

import ast
import decimal
import importlib
import inspect
import pkgutil
from datetime import datetime, timedelta
from pathlib import Path

import jinja2
import pytest
from jinja2 import meta, nodes
from jinja2.runtime import LoopContext
from starlette.requests import Request
from starlette.routing import Route

import agentobs
from agentobs import web
from agentobs.web import View, labels, query, render

from support.web import create_client

ENVIRONMENT = web.create_app(catch_up=False).state.templates
TEMPLATE_NAMES = ENVIRONMENT.list_templates()
DISPLAYED_PACKAGES = (
    "analysis",
    "approvals",
    "budget",
    "forecasting",
    "hooks.inspection",
    "outcomes",
    "reports",
    "search",
    "team",
    "usage",
)


def parse_template(template_name):
    source, _, _ = ENVIRONMENT.loader.get_source(ENVIRONMENT, template_name)
    return ENVIRONMENT.parse(source)


def iter_displayed_classes():
    """Yield the classes whose instances a template can receive."""
    yield from (str, dict, datetime, timedelta, decimal.Decimal, LoopContext, Request, View, web.Link)
    module_names = [module.name for module in pkgutil.iter_modules(agentobs.reports.__path__, "agentobs.reports.")]
    for module_name in (*module_names, "agentobs.web.charts", *(f"agentobs.{name}" for name in DISPLAYED_PACKAGES)):
        for _, member_class in inspect.getmembers(importlib.import_module(module_name), inspect.isclass):
            if hasattr(member_class, "__attrs_attrs__") or hasattr(member_class, "_fields"):
                yield member_class


@pytest.fixture(scope="module")
def attribute_names():
    names = {*dir(labels), *dir(query), *View.__static_attributes__, "scope"}
    return names.union(*map(dir, iter_displayed_classes()))


@pytest.fixture(scope="module")
def context_names():
    """Return the keyword arguments and dictionary keys in the `web` package, which include all template variables."""
    names = set(ENVIRONMENT.globals)
    for path in Path(web.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.keyword):
                names.add(node.arg)
            elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
                names.add(node.slice.value)
            elif isinstance(node, ast.Dict):
                names.update(key.value for key in node.keys if isinstance(key, ast.Constant))
    return names


@pytest.mark.parametrize("template_name", TEMPLATE_NAMES)
def test_template_uses_only_defined_names(template_name, attribute_names, context_names):
    template = parse_template(template_name)
    templates_by_alias = {node.target: parse_template(node.template.value) for node in template.find_all(nodes.Import)}
    for node in template.find_all(nodes.Getattr):
        if imported_template := templates_by_alias.get(getattr(node.node, "name", None)):
            assert node.attr in {macro.name for macro in imported_template.find_all(nodes.Macro)}
        else:
            assert node.attr in attribute_names
    assert {node.name for node in template.find_all(nodes.Filter)} <= ENVIRONMENT.filters.keys()

    local_names = {node.name for node in template.find_all(nodes.Name) if node.ctx != "load"}
    local_names |= {macro.name for macro in template.find_all(nodes.Macro)} | templates_by_alias.keys()
    local_names |= {name for node in template.find_all(nodes.FromImport) for name in node.names}
    assert not meta.find_undeclared_variables(template) - local_names - context_names


@pytest.mark.parametrize("source", ["{{ missing }}", "{% if view.missing %}{% endif %}"])
def test_undefined_name_fails_rendering(source):
    client = create_client(
        routes=[Route("/custom", lambda request: render(View(request), "custom.html"))],
        templates=[jinja2.DictLoader({"custom.html": source})],
    )
    response = client.get("/custom")
    assert (response.status_code, "UndefinedError" in response.text) == (500, True)
