import pytest

from agentobs import onboarding
from agentobs.hooks.daemon import control


@pytest.fixture
def claude_hooks(home_directory):
    """Install Claude Code's hooks, and stop any daemon that they started after the test."""
    onboarding.init(agents=["claude"])
    yield
    control.stop_daemons()
