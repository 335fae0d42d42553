"""Public names keep their spelling, members and call signatures."""

import ast
import inspect
import pkgutil
from annotationlib import Format

import pytest
from compatibility.snapshot_files import load_snapshot

import agentobs

MODULE_NAMES = [
    *("adapters", "alerts", "analysis", "approvals", "budget", "evaluation", "events", "forecasting", "guard"),
    *("ingest", "maintenance", "meters", "onboarding", "outcomes", "policy", "pricing", "redaction", "reports"),
    *("search", "team", "testing", "web", "integrations.claude_agent_sdk", "integrations.langchain"),
    *("integrations.mcp", "integrations.openai_agents", "integrations.otel", "integrations.pydantic_ai"),
]
DOCUMENTED_NAMES = [
    *("adapters.jsonl.Mismatch", "adapters.jsonl.records", "adapters.jsonl.rewind_if_rewritten"),
    *("adapters.aider.Aider", "demo.history.write_history", "web.team_server.TeamServer"),
]
# Only the library instantiates these classes, so their constructors are not public.
INTERNAL_CONSTRUCTORS = {"Attempt", "Body", "Hold", "Inspection", "PriceTable", "Reading", "Run"}

INTERNAL_MEMBERS = {"Aider.folders", "Aider.here"}


def resolve_public_objects():
    objects_by_name = {name: getattr(agentobs, name) for name in agentobs.__all__}
    for module_name in MODULE_NAMES:
        module = pkgutil.resolve_name(f"agentobs.{module_name}:")
        objects_by_name |= {f"{module_name}.{name}": getattr(module, name) for name in module.__all__}
    for qualified_name in DOCUMENTED_NAMES:
        module_name, _, name = qualified_name.rpartition(".")
        objects_by_name[qualified_name] = pkgutil.resolve_name(f"agentobs.{module_name}:{name}")
    return objects_by_name


def is_literal(value):
    return value is None or type(value) in (bool, int, float, str) or (type(value) is tuple and not value)


def format_signature(function):
    """Return the parameters of `function` without annotations; a default that is not a literal becomes `...`."""
    parameters = []
    for parameter in inspect.signature(function, annotation_format=Format.STRING).parameters.values():
        if parameter.name == "self":
            continue
        default = parameter.default
        is_preserved = default is parameter.empty or is_literal(default)
        # Callers cannot pass a variadic or positional-only parameter by name, so its name is not public.
        name = {
            parameter.VAR_POSITIONAL: "args",
            parameter.VAR_KEYWORD: "kwargs",
            parameter.POSITIONAL_ONLY: f"arg{len(parameters)}",
        }.get(parameter.kind, parameter.name)
        parameters.append(inspect.Parameter(name, parameter.kind, default=default if is_preserved else ...))
    prefix = "async " if inspect.iscoroutinefunction(function) else ""
    return prefix + str(inspect.Signature(parameters)).replace("=Ellipsis", "=...")


def describe_class(name, class_object):
    base_classes = [base for base in class_object.__mro__ if base.__module__.startswith("agentobs")]
    member_names = set()
    for base in base_classes:
        member_names.update(vars(base), getattr(base, "__static_attributes__", ()))
        member_names.update(field.name for field in getattr(base, "__attrs_attrs__", ()))
    descriptions, attribute_names = {}, []
    has_constructor = member_names & {"__init__", "__struct_fields__", "_fields"}
    if has_constructor and class_object.__name__ not in INTERNAL_CONSTRUCTORS:
        descriptions[name] = format_signature(class_object)
    for member_name in sorted(member_names):
        if member_name.startswith("_") or f"{class_object.__name__}.{member_name}" in INTERNAL_MEMBERS:
            continue
        member = getattr(class_object, member_name, None)
        if inspect.isfunction(member) or inspect.ismethod(member):
            descriptions[f"{name}.{member_name}"] = format_signature(member)
        else:
            attribute_names.append(member_name)
    if attribute_names:
        descriptions[f"{name} attributes"] = " ".join(attribute_names)
    if issubclass(class_object, Exception):
        descriptions[f"{name} bases"] = " ".join(base.__name__ for base in class_object.__mro__[1:-3])
    return descriptions


def describe_public_api():
    descriptions = {}
    for name, value in resolve_public_objects().items():
        module_name, _, short_name = name.rpartition(".")
        descriptions.setdefault(label := f"{module_name or 'agentobs'} exports", "")
        descriptions[label] = f"{descriptions[label]} {short_name}".strip()
        if module_name and value is getattr(agentobs, short_name, None):
            continue  # described under its top-level name
        if inspect.isclass(value):
            descriptions |= describe_class(name, value)
        elif inspect.isroutine(value):
            descriptions[name] = format_signature(value)
    return {label: description for label, description in descriptions.items() if description}


def parse_parameters(signature):
    """Return the positional parameters of `signature` as a list and the other parameters as a set."""
    arguments = ast.parse(f"def function{signature.removeprefix('async ')}: ...").body[0].args
    positional_arguments = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional_arguments) - len(arguments.defaults)) + arguments.defaults

    def pair_with_defaults(nodes, default_nodes):
        return [
            (node.arg, default and ast.unparse(default)) for node, default in zip(nodes, default_nodes, strict=True)
        ]

    variadic_parameters = {(node.arg, "variadic") for node in (arguments.vararg, arguments.kwarg) if node}
    keyword_parameters = set(pair_with_defaults(arguments.kwonlyargs, arguments.kw_defaults))
    return pair_with_defaults(positional_arguments, defaults), keyword_parameters | variadic_parameters


def is_compatible(expected, actual):
    """Return whether `actual` is `expected` with nothing but names or optional parameters added."""
    if not expected.endswith(")"):
        return set(expected.split()) <= set(actual.split())
    if not actual.endswith(")") or expected.startswith("async ") != actual.startswith("async "):
        return False
    expected_positional, expected_keywords = parse_parameters(expected)
    actual_positional, actual_keywords = parse_parameters(actual)
    added_parameters = [*actual_positional[len(expected_positional) :], *(actual_keywords - expected_keywords)]
    return (
        actual_positional[: len(expected_positional)] == expected_positional
        and expected_keywords <= actual_keywords
        and all(default is not None for _, default in added_parameters)
    )


def test_public_api_is_compatible_with_snapshot():
    descriptions = describe_public_api()
    incompatibilities = [
        f"{label}: expected {expected}, got {descriptions.get(label)}"
        for label, expected in load_snapshot("public_api", descriptions).items()
        if not is_compatible(expected, descriptions.get(label, ""))
    ]
    assert not incompatibilities, "\n".join(incompatibilities)


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("(path, limit=1, *, sync=True)", True),
        ("(path, limit=1, offset=0, *, sync=True, ledger=None)", True),
        ("(file, limit=1, *, sync=True)", False),
        ("(path, limit=2, *, sync=True)", False),
        ("(path, *, limit=1, sync=True)", False),
        ("(path, limit=1)", False),
        ("(path, limit=1, *, sync=True, ledger)", False),
        ("async (path, limit=1, *, sync=True)", False),
        ("", False),
    ],
)
def test_signature_comparison_accepts_only_optional_additions(signature, expected):
    assert is_compatible("(path, limit=1, *, sync=True)", signature) is expected
