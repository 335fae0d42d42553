"""Driver that runs a real client in the test's temporary home, with network access only to the scripted model."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from clients import installation, model_server
from clients.configurations import CLIENT_CONFIGS, PROJECT_PLACEHOLDER

from support.offline import ENABLE_LOOPBACK_SCRIPT

PROMPT = "Tidy this project."


@dataclass
class ClientRun:
    """Result of one client run.

    `requests` holds the agent loop's request bodies as JSON text. `request_log` also covers auxiliary requests.
    """

    exit_code: int
    output: str
    requests: list[str]
    request_log: list[dict]


def run_agentobs(*arguments, expected_exit_code=0):
    command = [Path(sys.executable).with_name("agentobs"), *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.returncode == expected_exit_code, process.stdout + process.stderr
    return json.loads(process.stdout) if "--json" in arguments else process.stdout


def run_git(*arguments):
    return subprocess.check_output(["git", *arguments], text=True)


def kill_detached_processes(home_directory):
    """Kill the processes that a client left outside its process group, such as Cline's daemon.

    They are identified by the TMPDIR that `AgentClient.start_process` creates in the test's `home_directory`.
    """
    variable_prefix = f"\0TMPDIR={home_directory}/run-".encode()
    for environment_path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if variable_prefix in b"\0" + environment_path.read_bytes():
                os.kill(int(environment_path.parent.name), signal.SIGKILL)


class AgentClient:
    def __init__(self, name):
        self.config = CLIENT_CONFIGS[name]
        self.name, self.agent = name, self.config.agent
        package_names = self.config.package_name or self.agent, "node"
        self.bin_directories = list(map(installation.ensure_installed, package_names))
        for path, text in self.config.files.items():
            (Path.home() / path).parent.mkdir(parents=True, exist_ok=True)
            (Path.home() / path).write_text(text.replace(PROJECT_PLACEHOLDER, os.getcwd()))

    def run_script(self, *responses, command=None):
        """Run the client against a model that returns `responses`, each a shell command or a list of tool calls."""
        script = [[self.config.build_shell_call(step)] if isinstance(step, str) else step for step in responses]
        argv = [*shlex.split(command or self.config.command), PROMPT]
        with self.start_process(script, argv, stdin=subprocess.DEVNULL) as (process, get_result):
            process.wait(120)
        return get_result()

    @contextlib.contextmanager
    def start_process(self, script, argv, **streams):
        run_directory = Path(tempfile.mkdtemp(dir=Path.home(), prefix="run-"))
        log_path, output_path = run_directory / "requests.jsonl", run_directory / "output.txt"
        log_path.touch()
        isolation_command = [
            "unshare",
            "-n",
            *["-r"] * bool(os.geteuid()),
            sys.executable,
            "-c",
            ENABLE_LOOPBACK_SCRIPT,
        ]
        command = [*isolation_command, model_server.__file__, json.dumps(script), log_path, *argv]
        environment = os.environ | self.config.variables | {"PWD": os.getcwd(), "TMPDIR": str(run_directory)}

        def get_result():
            request_log = [json.loads(line) for line in log_path.read_text().split("\n")[:-1]]
            requests = [json.dumps(entry["body"]) for entry in request_log if not entry["is_auxiliary"]]
            return ClientRun(process.returncode, output_path.read_text(), requests, request_log)

        with output_path.open("w") as file:
            streams = {"stdout": file, "stderr": file} | streams
            with subprocess.Popen(command, env=environment, start_new_session=True, **streams) as process:
                try:
                    yield process, get_result
                finally:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
        print(f"{shlex.join(argv)} -> {process.returncode}\n{output_path.read_text()}")
