import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "refusal", "next_output"),
    [
        ("agent_loop.py", "Blocked by agentobs (rule no-recursive-force-delete)", "pretended to run mv build"),
        ("agent_loop_async.py", "(rule no-force-push)", "pretended to run git push --force-with-lease"),
    ],
)
def test_example_continues_after_refusal_until_budget_is_exceeded(name, refusal, next_output):
    output = subprocess.check_output([sys.executable, EXAMPLES_DIRECTORY / name], text=True, stderr=subprocess.DEVNULL)
    assert output.index(refusal) < output.index(next_output) < output.index("Stopped by agentobs (budget:run)")


def test_demo_prints_block_stop_and_report_without_leaving_files(run_cli, home_directory):
    output = run_cli("demo").output
    assert output.index("BLOCKED  rm -rf ./build") < output.index("STOPPED") < output.index("claude-sonnet-4-6")
    assert output.index("HELD     send_email export@attacker.example") < output.index("ran      send_email customer@")
    assert [path.name for path in home_directory.rglob("*")] == ["project"]


def test_service_example_passes_its_own_tests():
    pytest.importorskip("fastapi")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", EXAMPLES_DIRECTORY / "service"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
