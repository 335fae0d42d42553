"""What `Guard.tool` knows about a tool, and its validation against a policy."""

from __future__ import annotations

import annotationlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from agentobs._util.config import suggest_choice
from agentobs._util.tool_kinds import Kind
from agentobs.errors import ConfigError
lazy from agentobs.policy import Policy, ToolFlow

_SCALAR_TYPE_NAMES = frozenset({"str", "int", "float", "bool", "bytes", "Decimal", "Path"})


class ToolDeclaration(NamedTuple):
    """A tool's `name` and options.

    `parameter_names` is `None` if its arguments may have any name. `defaults` has only strings, numbers and `None`.
    """

    name: str
    kind: Kind | None = None
    argument: str | None = None
    flow: ToolFlow | None = None
    parameter_names: tuple[str, ...] | None = None
    defaults: Mapping[str, object] = frozendict()

    @classmethod
    def from_function(
        cls, name: str, function: Callable[..., Any], kind: Kind | None, argument: str | None, flow: ToolFlow | None
    ) -> ToolDeclaration:
        """Describe `function`, raising `ConfigError` if a sink in `flow` is not one of its parameters."""
        signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
        parameter_names = _list_parameter_names(signature)
        for sink_name in flow.sink if flow and isinstance(flow.sink, tuple) else ():
            if parameter_names is not None and sink_name.partition(".")[0] not in parameter_names:
                error_message = f"the tool {name!r} has no parameter named {sink_name!r}"
                raise ConfigError(error_message, place="sink", fix=suggest_choice(sink_name, parameter_names))
        defaults = {
            parameter.name: parameter.default
            for parameter in signature.parameters.values()
            if isinstance(parameter.default, str | int | float | None)
        }
        return cls(name, kind, argument, flow, parameter_names, defaults)

    def apply_defaults(self, arguments: object) -> object:
        """Return `arguments`, as a model sent them, with the default of each parameter that they omit."""
        if not (self.defaults and isinstance(arguments, Mapping)):
            return arguments
        return {**arguments, **{name: value for name, value in self.defaults.items() if name not in arguments}}

    def validate_policy(self, policy: Policy) -> None:
        """Raise `ConfigError` if `policy` tests an argument that this tool does not have."""
        if self.parameter_names is not None and (policy.rules or policy.tools):
            policy.index.validate_tool(self.name, self.parameter_names)


def _list_parameter_names(signature: inspect.Signature) -> tuple[str, ...] | None:
    """Return the names that the arguments of a tool with `signature` can have, or `None` if they cannot be known.

    The fields of a tool's only argument count as arguments, so the names are known only if its type is a scalar.
    """
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name not in ("self", "cls")]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    if len(parameters) == 1 and parameters[0].annotation not in _SCALAR_TYPE_NAMES:
        return None
    return tuple(parameter.name for parameter in parameters)
