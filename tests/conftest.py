import os
import signal
import sys
import time

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

lazy from agentobs.cli.app import app

lazy from support.postgres import PostgresServer

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")

# A shell's background job ignores Ctrl-C, and so would every process that a test starts and then interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

PRESERVED_VARIABLES = {"PATH", "SYSTEMROOT", "TMPDIR", "PYTEST_CURRENT_TEST", "COVERAGE_PROCESS_CONFIG"}


@pytest.fixture(autouse=True)
def home_directory(tmp_path_factory, monkeypatch):
    """Give each test and its subprocesses an empty home directory and a clean environment."""
    directory = tmp_path_factory.mktemp("home")
    for name in set(os.environ) - PRESERVED_VARIABLES:
        monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(directory))
    monkeypatch.setenv("TZ", "UTC")
    monkeypatch.setenv("LANG", "C.UTF-8")
    time.tzset()
    (directory / "project").mkdir()
    monkeypatch.chdir(directory / "project")
    yield directory
    if metering_module := sys.modules.get("agentobs.guard.metering_context"):
        metering_module._current_reservation.set(None)  # Some tests leave a hold open, as a crashed process would.
    if budget_service_module := sys.modules.get("agentobs.budget.service"):
        budget_service_module._services.clear()
    if ledger_module := sys.modules.get("agentobs.store.ledger"):
        for ledger in list(ledger_module._ledgers_by_location.values()):
            ledger.close_write_buffer()
        ledger_module.close_all_ledgers()


@pytest.fixture(scope="session")
def postgres_server():

    server = PostgresServer()
    yield server
    server.close()


@pytest.fixture(params=["sqlite", "postgres"])
def database_backend(request, home_directory, monkeypatch):
    """Run the test once with a SQLite ledger and once with a PostgreSQL ledger."""
    if request.param == "postgres":
        monkeypatch.setenv("AGENTOBS_DATABASE_URL", request.getfixturevalue("postgres_server").create_database())
    return request.param


@pytest.fixture
def run_cli():
    """Return a function that runs `agentobs ARGS...` in this process and asserts that it exits with `code`."""

    def invoke_command(*args, code=0, **options):
        result = CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        assert "internal error in agentobs" not in result.output
        return result

    return invoke_command
