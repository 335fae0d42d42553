import pytest


@pytest.fixture
def empty_search_path(monkeypatch, home_directory):
    """Hide the agents that are installed on this machine."""
    monkeypatch.setenv("PATH", str(home_directory))
