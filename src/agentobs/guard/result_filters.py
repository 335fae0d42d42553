"""A wrapper that passes everything a tool returns, yields or raises through a filter before its caller sees it."""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import Any

from agentobs.guard.decorators import is_async

type ResultFilter = Callable[[Any], Any]


def filter_results(
    function: Callable[..., Any], create_filter: Callable[[tuple[Any, ...], dict[str, Any]], ResultFilter]
) -> Callable[..., Any]:
    """Wrap `function` with the filter that `create_filter` returns for each call's arguments.

    The filter is created before `function` runs. Each item of a generator is filtered separately.
    """

    @contextlib.contextmanager
    def open_filter(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[ResultFilter]:
        result_filter = create_filter(args, kwargs)
        try:
            yield result_filter
        except Exception as error:  # frameworks show the message of an exception to the model
            error.args = tuple(result_filter(item) if isinstance(item, str) else item for item in error.args)
            raise

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        with open_filter(args, kwargs) as result_filter:
            return result_filter(function(*args, **kwargs))

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with open_filter(args, kwargs) as result_filter:
            result = function(*args, **kwargs)
            return result_filter(await result if inspect.isawaitable(result) else result)

    def iterate_sync(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with open_filter(args, kwargs) as result_filter, contextlib.closing(function(*args, **kwargs)) as generator:
            sent_value = None
            try:
                while True:
                    sent_value = yield result_filter(generator.send(sent_value))
            except StopIteration as stop_iteration:
                return result_filter(stop_iteration.value)

    async def iterate_async(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with open_filter(args, kwargs) as result_filter, contextlib.suppress(StopAsyncIteration):
            async with contextlib.aclosing(function(*args, **kwargs)) as generator:
                sent_value = None
                while True:
                    sent_value = yield result_filter(await generator.asend(sent_value))

    if inspect.isasyncgenfunction(function):
        return functools.wraps(function)(iterate_async)
    if inspect.isgeneratorfunction(function):
        return functools.wraps(function)(iterate_sync)
    return functools.wraps(function)(call_async if is_async(function) else call_sync)
