import os

import pytest
from clients import installation
from clients.configurations import CLIENT_CONFIGS
from clients.driver import AgentClient, kill_detached_processes, run_agentobs, run_git


@pytest.fixture(params=CLIENT_CONFIGS)
def client(request, home_directory, monkeypatch):
    """Yield a client in a new git repository. It is first on PATH, so that `agentobs init` detects it."""
    client = AgentClient(request.param)
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, client.bin_directories), os.defpath]))
    (home_directory / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    run_git("init", "--quiet", "--initial-branch=main")
    run_git("commit", "--quiet", "--allow-empty", "--message=Start")
    yield client
    run_agentobs("daemon", "stop")
    kill_detached_processes(home_directory)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(
        ", ".join(f"{name} {version}" for name, version in installation.get_installed_versions().items())
    )
