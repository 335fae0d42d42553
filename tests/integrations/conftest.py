import contextlib

import pytest


@pytest.fixture
def serve(monkeypatch):
    """Return a function that serves a `MockProvider` until the test ends and returns its URL."""
    pytest.importorskip("httpx2")
    from support.provider_server import OFFLINE_ENVIRONMENT, serve_provider

    for name, value in OFFLINE_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with contextlib.ExitStack() as exit_stack:
        yield lambda provider: exit_stack.enter_context(serve_provider(provider))


@pytest.fixture
def instrument():
    """Return a function that instruments the process with a guard until the test ends."""
    guards = []

    def instrument_process(guard):
        guards.append(guard)
        guard.instrument()
        return guard

    yield instrument_process
    for guard in guards:
        guard.uninstrument()
