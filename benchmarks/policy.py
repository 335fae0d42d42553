"""A benchmark of policy evaluation: typical commands, adversarial input, and the first call of a process.

Run it with an installed, byte-compiled agentobs. Every figure is CPU time, and the best of several runs.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

lazy from agentobs.policy import evaluate

TYPICAL_COMMANDS = [
    "ls -la src{index}",
    "git status --short",
    "git diff HEAD~{index} -- src/cart.py",
    'git add -A && git commit -m "Fix rounding in order {index}"',
    "npm test -- --run cart{index} 2>&1 | tail -20",
    "uv run pytest tests/test_{index}.py -q",
    'grep -rn "total{index}" src | head',
    "cd web && pnpm build",
    "cat README{index}.md",
    "go test ./pkg{index}/...",
    "rm -rf build{index}",
    "python -c 'import sys; print(sys.version, {index})'",
]
# These commands run in a temporary project where the files exist, so the policy resolves symbolic links.
VARIED_COMMANDS = [
    "pwd",
    "cat src/cart.py",
    "sed -n 1,{index}p src/cart.py",
    "rg -n 'price{index}' src | sort | uniq -c | head -5",
    "cd src && make lint{index} && make test; echo $?",
    "docker compose logs --tail {index} api",
    "curl -s http://localhost:8000/orders/{index} | jq .total",
    "cp src/cart.py src/cart{index}.bak",
    "cat > notes{index}.md <<'END'\n# Notes\n\nRounding is fixed.\nEND",
    "git commit -m \"$(cat <<'END'\nFix order {index}\n\nIt was rounded twice.\nEND\n)\"",
]
ADVERSARIAL_COMMANDS = {
    "words": lambda size: "cat " + "a " * (size // 2),
    "commands": lambda size: "a&&" * (size // 3) + "a",
    "pipes": lambda size: "a|" * (size // 2) + "a",
    "substitutions": lambda size: "$(" * (size // 2),
    "blocks": lambda size: "{ " * (size // 2),
    "wrappers": lambda size: "sudo " * (size // 5),
    "braces": lambda size: "echo " + "{a,b}" * (size // 5),
    "doubling": lambda size: "a=x;" + "a=$a$a;" * (size // 7),
    "here-document": lambda size: "cat > a <<E\n" + "| $a |\n" * (size // 7) + "E",
    "here-documents": lambda size: "cat " + "<<A " * (size // 4),
    "python": lambda size: "python - <<'E'\n" + "a=open(b);" * (size // 10) + "\nE",
    "sql": lambda size: "psql <<'E'\n" + "with a) " * (size // 8) + "\nE",
    "powershell": lambda size: "pwsh -c '" + 'a"b"' * (size // 4) + "'",
}
FIRST_CALL_SCRIPT = """
import time
start = time.process_time()
import agentobs
agentobs.policy.evaluate("Bash", {"command": "git status && cat README.md | head"})
print(time.process_time() - start)
"""


def measure_mean_seconds(commands, cwd="/projects/shop"):
    start_time = time.process_time()
    for command in commands:
        evaluate("Bash", {"command": command}, cwd=cwd)
    return (time.process_time() - start_time) / len(commands)


def measure_templates(templates, **options):
    return [
        min(
            measure_mean_seconds([template.format(index=run_index * 200 + index) for index in range(200)], **options)
            for run_index in range(7)
        )
        for template in templates
    ]


def measure_typical():
    return measure_templates(TYPICAL_COMMANDS)


def measure_varied():
    with tempfile.TemporaryDirectory() as project_directory:
        Path(project_directory, "src").mkdir()
        Path(project_directory, "src/cart.py").touch()
        return measure_templates(VARIED_COMMANDS, cwd=project_directory)


def measure_first_call():
    return min(float(subprocess.check_output([sys.executable, "-c", FIRST_CALL_SCRIPT])) for _ in range(7))


def main():
    for templates, durations in ((TYPICAL_COMMANDS, measure_typical()), (VARIED_COMMANDS, measure_varied())):
        for template, seconds in zip(templates, durations, strict=True):
            print(f"{seconds * 1e6:7.0f} µs  {template.splitlines()[0]}")
        print(f"{statistics.median(durations) * 1e6:7.0f} µs  median\n")

    for name, build_command in ADVERSARIAL_COMMANDS.items():
        small_input_ms, large_input_ms = (
            min(measure_mean_seconds([build_command(size)]) for _ in range(2)) * 1e3 for size in (25_000, 250_000)
        )
        print(f"{small_input_ms:7.1f} ms at 25 kB, {large_input_ms:7.1f} ms at 250 kB  {name}")

    print(f"\n{measure_first_call() * 1e3:7.0f} ms  import to first decision")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home_directory:
        os.environ.update(HOME=home_directory, AGENTOBS_HOME=home_directory)
        main()
