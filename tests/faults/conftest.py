import pytest

from agentobs.hooks.daemon import control


@pytest.fixture(autouse=True)
def daemon_cleanup(home_directory):
    yield
    control.stop_daemons()
