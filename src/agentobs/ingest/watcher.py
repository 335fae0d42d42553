"""Repeated import of files as they grow."""

import threading
from collections.abc import Callable, Iterable, Iterator

import attrs

from agentobs import adapters
from agentobs.adapters import Adapter
from agentobs.errors import ConfigError, LedgerBusy
from agentobs.ingest.history import Imported, import_history
from agentobs.ingest.reader import Problem
from agentobs.store.location import LedgerLike

POLL_INTERVAL_SECONDS = 2.0


def follow(
    agents: Iterable[str | Adapter] | None = None,
    *,
    days: float | None = None,
    session: str | None = None,
    interval: float = POLL_INTERVAL_SECONDS,
    stop: threading.Event | None = None,
    ledger: LedgerLike | None = None,
) -> Iterator[Imported]:
    """Call `import_history` every `interval` seconds until `stop` is set or the iteration ends.

    `agents`, `days`, `session` and `ledger` are passed to `import_history`.

    Yields:
        The result of the first import, then of each one that added something or had a new problem.
    """
    requested_agents = None if agents is None else list(agents)

    def import_once() -> Imported:
        registry = adapters.registry()
        names = registry.adapters if requested_agents is None else requested_agents
        selected_adapters = [name if isinstance(name, Adapter) else registry.get(name) for name in names]
        result = import_history(selected_adapters, days=days, session=session, ledger=ledger)
        return attrs.evolve(result, problems=(*map(convert_config_error, registry.problems), *result.problems))

    return poll_imports(import_once, interval, stop)


def poll_imports(
    import_once: Callable[[], Imported], interval_seconds: float, stop_event: threading.Event | None
) -> Iterator[Imported]:
    """Call `import_once` every `interval_seconds` until `stop_event` is set, and yield as `follow` does."""
    stop_event, is_first = stop_event or threading.Event(), True
    reported_problems: set[Problem] = set()
    while True:
        try:
            result = import_once()
        except LedgerBusy as error:  # unsaved records are read again by the next import
            result = Imported(problems=(Problem("The ledger", "", str(error)),))
        new_problems = tuple(problem for problem in result.problems if problem not in reported_problems)
        reported_problems = set(result.problems)
        if is_first or new_problems or result.sessions or result.requests or result.tool_calls or result.usage.total:
            yield attrs.evolve(result, problems=new_problems)
        is_first = False
        if stop_event.wait(interval_seconds):
            return


def convert_config_error(error: ConfigError) -> Problem:
    """Return the settings or plugin `error` as a `Problem`."""
    return Problem(str(error.file or "A plugin"), error.place, f"{error.problem}. {error.fix}".strip())
