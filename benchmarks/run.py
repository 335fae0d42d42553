"""Benchmarks of an installed agentobs wheel against its peers, printed as Markdown.

Everything is installed into the cache directory first. The benchmarks then run in temporary home directories, without
a network on Linux. This needs Node.js and npm, and Linux or macOS.
"""

import argparse
import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

lazy import headline
lazy import wide
lazy from harness import Harness

CHECKOUT_DIRECTORY = Path(__file__).resolve().parents[1]
NPM_PEERS = "ccusage@20.0.24", "cc-safety-net@2.4.5"
PYPI_PEERS = "agentsview==0.46.1", "detect-secrets==1.5.0"
GROUPS = "start", "library", "hooks", "reports", "small", "search"
WIDE_GROUPS = "interfaces", "adapters"
ISOLATION_COMMAND = "unshare", "--map-root-user", "--net"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = f"{', '.join(GROUPS)}; before --wide, {', '.join(WIDE_GROUPS)}"
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"the rows to measure: {choices}")
    default_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "agentobs-benchmarks")
    parser.add_argument("--cache", type=Path, default=default_cache, help="for the wheel, the peers and the histories")
    parser.add_argument("--history", type=Path, help="a directory containing .claude or .codex; never modified")
    parser.add_argument("--megabytes", type=int, default=500, help="the size of the history that is generated instead")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--large", action="store_true", help="instead, ten times the history, and one file of 4 times")
    parser.add_argument(
        "--wide", nargs="*", type=int, metavar="MB", help="instead, every other interface at these sizes (5 and 500)"
    )
    parser.add_argument("--keep-wheel", action="store_true", help="use the wheel that the last run installed")
    parser.add_argument("--stage", choices=["isolated", "open"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    groups = GROUPS if options.wide is None else WIDE_GROUPS
    if unknown_groups := set(options.groups) - set(groups):
        parser.error(f"no such group: {', '.join(unknown_groups)}")
    options.cache, options.groups = options.cache.resolve(), options.groups or groups
    return options


def install_packages(cache_directory: Path, keep_wheel: bool) -> Path:
    def run_command(*command: object) -> None:
        process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if process.returncode:
            sys.exit(process.stdout + process.stderr)

    python, marker_path = cache_directory / "venv/bin/python", cache_directory / "installed.txt"
    expected_marker = " ".join(
        [sys.version, *NPM_PEERS, *PYPI_PEERS, (CHECKOUT_DIRECTORY / "pyproject.toml").read_text()]
    )
    is_up_to_date = marker_path.exists() and marker_path.read_text() == expected_marker
    if keep_wheel and marker_path.exists():
        return python
    print(f"Installing into {cache_directory}", file=sys.stderr)
    if not python.exists():
        run_command(sys.executable, "-m", "venv", cache_directory / "venv")
    with tempfile.TemporaryDirectory() as wheel_directory:
        run_command(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", wheel_directory, CHECKOUT_DIRECTORY)
        [wheel] = Path(wheel_directory).glob("*.whl")
        run_command(python, "-m", "pip", "install", "--no-deps", "--force-reinstall", wheel)
        if not is_up_to_date:
            run_command(python, "-m", "pip", "install", f"{wheel}[all]", *PYPI_PEERS)
            run_command(
                "npm", "install", "--prefix", cache_directory, "--ignore-scripts", "--no-audit", "--no-fund", *NPM_PEERS
            )
    marker_path.write_text(expected_marker)
    return python


def enable_loopback() -> None:
    set_flags_request, interface_flags = 0x8914, 0x41
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, set_flags_request, struct.pack("16sH22x", b"lo", interface_flags))


def main() -> None:
    options = parse_options()
    if options.stage is None:
        python = install_packages(options.cache, options.keep_wheel)
        can_isolate = (
            shutil.which("unshare") and not subprocess.run([*ISOLATION_COMMAND, "true"], capture_output=True).returncode
        )
        command = [str(python), __file__, "--stage", "isolated" if can_isolate else "open", *sys.argv[1:]]
        command = [*ISOLATION_COMMAND, *command] if can_isolate else command
        os.execvp(command[0], command)
    if options.stage == "isolated":
        enable_loopback()

    with tempfile.TemporaryDirectory(dir=options.cache, prefix="run-") as temporary_directory:
        harness = Harness(options, Path(temporary_directory))
        print(
            f"{harness.describe_machine()} The network was {'off' if options.stage == 'isolated' else 'ON'}.\n",
            flush=True,
        )
        sys.exit(
            0 if (headline.run_benchmarks(harness) if options.wide is None else wide.run_benchmarks(harness)) else 1
        )


if __name__ == "__main__":
    main()
