"""Signature-preserving wrappers that run a function, coroutine, generator or async generator inside a scope."""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, Protocol

from agentobs._util.config import suggest_choice
from agentobs.errors import ConfigError

_NULL_CONTEXT = contextlib.nullcontext()


class Scope(Protocol):
    """The callbacks around one call of a decorated function."""

    def begin(self) -> str | None:
        """Start the call; return a message to use as its result if the function must not run."""

    def end(self, result: object, error: BaseException | None) -> None: ...
    async def abegin(self) -> str | None: ...
    async def aend(self, result: object, error: BaseException | None) -> None: ...

    def _observe_result(self, result: object) -> None:
        """Receive `result`, an item that a generator is about to yield."""

    def inside(self) -> AbstractContextManager[object]:
        """Return a context manager that is entered whenever the function's code runs, so once per generator step."""


class BaseScope:
    """A base class for scopes that need no context manager around the function's code."""

    __slots__ = ()

    def _observe_result(self, result: object) -> None:
        """Ignore `result`."""

    def inside(self) -> AbstractContextManager[object]:
        return _NULL_CONTEXT


def is_async(function: Callable[..., Any]) -> bool:
    """Return whether `function` is async, including behind a sync decorator or as a callable object."""
    return any(map(inspect.iscoroutinefunction, (function, inspect.unwrap(function), type(function).__call__)))


def create_argument_binder(
    function: Callable[..., Any], required_name: str | None = None
) -> Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]:
    """Return a function that maps the arguments of a call to `function` to their parameter names.

    The mapping includes defaults and omits `self`. The binder raises `TypeError` if the arguments are invalid.
    """
    signature = inspect.signature(function)
    receiver_name = next((name for name in list(signature.parameters)[:1] if name in ("self", "cls")), None)
    kwargs_name = next(
        (parameter.name for parameter in signature.parameters.values() if parameter.kind is parameter.VAR_KEYWORD), None
    )
    if required_name and not kwargs_name and required_name.partition(".")[0] not in signature.parameters:
        raise ConfigError(
            f"the tool has no parameter named {required_name!r}",
            fix=suggest_choice(required_name, signature.parameters),
        )

    is_simple_signature = (
        all(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in signature.parameters.values())
        and not receiver_name
    )
    parameter_names = tuple(signature.parameters)

    def bind_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if (
            is_simple_signature
            and len(args) + len(kwargs) == len(parameter_names)
            and (not kwargs or tuple(kwargs) == parameter_names[len(args) :])
        ):
            return dict(zip(parameter_names, args), **kwargs)  # noqa: B905 - `strict=` is slow
        bound_arguments = signature.bind(*args, **kwargs)
        bound_arguments.apply_defaults()
        arguments = bound_arguments.arguments
        arguments.pop(receiver_name, None)  # type: ignore[arg-type]
        return arguments.pop(kwargs_name) | arguments if kwargs_name else arguments

    return bind_arguments


def wrap_function(
    function: Callable[..., Any], create_scope: Callable[[tuple[Any, ...], dict[str, Any]], Scope]
) -> Any:
    """Wrap `function` so that each call runs inside the scope that `create_scope` returns for its arguments."""

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        scope = create_scope(args, kwargs)
        if (refusal_message := scope.begin()) is not None:
            return refusal_message
        try:
            with scope.inside():
                result = function(*args, **kwargs)
        except BaseException as error:
            scope.end(None, error)
            raise
        scope.end(result, None)
        return result

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        scope = create_scope(args, kwargs)
        if (refusal_message := await scope.abegin()) is not None:
            return refusal_message
        try:
            with scope.inside():
                result = function(*args, **kwargs)
                result = await result if inspect.isawaitable(result) else result
        except BaseException as error:
            await scope.aend(None, error)
            raise
        await scope.aend(result, None)
        return result

    def iterate_sync(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        scope = create_scope(args, kwargs)
        if (refusal_message := scope.begin()) is not None:
            yield refusal_message
            return None
        last_item = None
        try:
            generator = function(*args, **kwargs)
            resume_generator, value = generator.send, None
            while True:
                with scope.inside():
                    last_item = resume_generator(value)
                scope._observe_result(last_item)
                try:
                    resume_generator, value = generator.send, (yield last_item)
                except BaseException as thrown_error:
                    resume_generator, value = generator.throw, thrown_error
        except StopIteration as stop_iteration:
            scope.end(last_item if stop_iteration.value is None else stop_iteration.value, None)
            return stop_iteration.value
        except BaseException as error:
            scope.end(last_item, None if isinstance(error, GeneratorExit) else error)
            raise

    async def iterate_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        scope = create_scope(args, kwargs)
        if (refusal_message := await scope.abegin()) is not None:
            yield refusal_message
            return
        last_item = None
        try:
            generator = function(*args, **kwargs)
            resume_generator, value = generator.asend, None
            while True:
                with scope.inside():
                    last_item = await resume_generator(value)
                scope._observe_result(last_item)
                try:
                    resume_generator, value = generator.asend, (yield last_item)
                except BaseException as thrown_error:
                    resume_generator, value = generator.athrow, thrown_error
        except StopAsyncIteration:
            await scope.aend(last_item, None)
        except BaseException as error:
            await scope.aend(last_item, None if isinstance(error, GeneratorExit) else error)
            raise

    wrapper: Callable[..., Any] = call_sync
    if inspect.isasyncgenfunction(function):
        wrapper = iterate_async
    elif inspect.isgeneratorfunction(function):
        wrapper = iterate_sync
    elif is_async(function):
        wrapper = call_async
    return functools.wraps(function)(wrapper)
