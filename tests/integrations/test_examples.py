import runpy
from pathlib import Path

import pytest

from support.offline import run_offline

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples" / "integrations"


@pytest.mark.parametrize(
    ("name", "package", "expected"),
    [
        ("custom_framework", "agentobs", "(pretended to run it)\nBlocked by agentobs"),
        ("wrapped_client", "anthropic", "$0.15 of $0.20"),
        ("pydantic_ai_agent", "pydantic_ai", "Blocked by agentobs"),
        ("openai_agents_agent", "agents", "2 model calls cost $0.0008"),
        ("langchain_agent", "langchain", "tool: Blocked by agentobs"),
        ("mcp_server", "mcp", "ran ls\nBlocked by agentobs"),
    ],
)
def test_example_prints_expected_output(name, package, expected, capsys):
    pytest.importorskip(package)
    runpy.run_path(str(EXAMPLES_DIRECTORY / f"{name}.py"), run_name="__main__")
    assert expected in capsys.readouterr().out


def test_claude_example_prints_refusal_and_cost():
    pytest.importorskip("claude_agent_sdk")
    output = run_offline(str(EXAMPLES_DIRECTORY / "claude_agent.py"))
    assert output.startswith("Blocked by agentobs")
    assert "Spent $0.15" in output
