"""Selection of the guard that meters a model call, and deduplication of a call that two layers observe."""

import contextlib
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

from agentobs.guard.holds import Hold
from agentobs.usage import Usage
lazy from agentobs.guard import clients
lazy from agentobs.guard.core import Guard

_MAX_REMEMBERED_CHARGES = 64

process_guard: Guard | None = None
"""The guard whose `instrument` method is in effect."""

_guard_resolvers: list[Callable[[], Guard | None]] = []


class MeteringState:
    """The state of a metering scope, which is mutable so that tasks and threads with a copy of the context share it.

    `guard`, if given, meters the scope's HTTP requests while `is_active` returns true. `is_metered` is set when a model
    call made in the scope is recorded.
    """

    def __init__(self, guard: Guard | None = None, is_active: Callable[[], bool] = lambda: True) -> None:
        outer_state = get_state()
        self.guard: Guard | None = guard or (outer_state.guard if outer_state else None)
        self.is_active: Callable[[], bool] = outer_state.is_active if outer_state and not guard else is_active
        self.is_metered = False
        self._charged_totals: deque[int] = deque(maxlen=_MAX_REMEMBERED_CHARGES)

    def add_charge(self, usage: Usage) -> None:
        """Note that an HTTP request in this scope was charged for `usage`."""
        self._charged_totals.append(usage.total)

    def consume_charge(self, usage: Usage) -> bool:
        """Return whether an HTTP request in this scope was charged for as many tokens as `usage`, once per request."""
        try:
            self._charged_totals.remove(usage.total)
        except ValueError:
            return False
        return True


_current_state: ContextVar[MeteringState | None] = ContextVar("agentobs_metering_state", default=None)
_current_reservation: ContextVar[Reservation | None] = ContextVar("agentobs_reservation", default=None)


class MeteringScope:
    """A region of code whose model calls are held and recorded once, returned by `Guard.open_metering_scope`.

    The scope is active from its creation, in the current task and the tasks that it starts. Leaving a `with` block
    closes it; otherwise it lasts until the task ends or opens another scope.
    """

    def __init__(self, state: MeteringState) -> None:
        self._state = state
        self._token = _current_state.set(state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        with contextlib.suppress(ValueError):  # a generator may be closed in another context
            _current_state.reset(self._token)
        if self._state.is_metered:
            set_metered(True)


class Reservation(Hold):
    """A hold that the caller settles, inside which no call of an unwrapped client is metered a second time."""

    is_entered = False

    def __enter__(self) -> Hold:
        super().__enter__()
        return self._suspend_metering()

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self.is_entered = False
        super().__exit__(error_type, error, traceback)

    async def __aenter__(self) -> Hold:
        await super().__aenter__()
        return self._suspend_metering()

    async def __aexit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self.is_entered = False  # `Hold.__aexit__` does not always call `__exit__`
        await super().__aexit__(error_type, error, traceback)

    def _suspend_metering(self) -> Hold:
        if not _is_reserved():
            _current_reservation.set(self)
        self.is_entered = True
        return self


def add_guard_resolver(resolve_guard: Callable[[], Guard | None]) -> None:
    """Meter a request outside any metering scope with the guard that `resolve_guard` returns, if it returns one.

    This is for a framework that runs each step in a separate context, so that no scope can cover its side requests.
    """
    clients.intercept_transports()
    if resolve_guard not in _guard_resolvers:
        _guard_resolvers.append(resolve_guard)


def find_guard() -> Guard | None:
    """Return the guard of the current scope, else of a resolver, else `process_guard`; `None` in a reservation."""
    if _is_reserved():
        return None
    if (state := get_state()) and state.guard:
        return state.guard
    return next(filter(None, (resolve_guard() for resolve_guard in _guard_resolvers)), process_guard)


def get_state() -> MeteringState | None:
    """Return the state of the current scope, if one is open and active."""
    return state if (state := _current_state.get()) and state.is_active() else None


def set_metered(is_metered: bool) -> None:
    """Set the `is_metered` flag of the current scope, if one is open."""
    if state := _current_state.get():
        state.is_metered = is_metered


def is_call_metered() -> bool:
    """Return whether an inner layer has recorded the model call of the current scope."""
    return (state := _current_state.get()) is not None and state.is_metered


def _is_reserved() -> bool:
    """Return whether the current reservation is unsettled, and so can still cover a call."""
    return (reservation := _current_reservation.get()) is not None and reservation.is_entered and reservation._is_open
