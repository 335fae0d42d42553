"""Installation of the real clients into a cache outside the checkout. Delete the cache to get the newest releases."""

import fcntl
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs

CACHE_DIRECTORY = Path(os.environ.get("AGENT_CLIENTS_CACHE") or platformdirs.user_cache_dir("agentobs-clients"))
NPM_PACKAGES = {
    "node": "node@26",
    "claude": "@anthropic-ai/claude-code@latest",
    "codex": "@openai/codex@latest",
    "gemini": "@google/gemini-cli@latest",
    "copilot": "@github/copilot@latest",
    "opencode": "@opencode/cli@latest",
    "opencode-1": "opencode-ai@latest",
    "kilo": "@kilocode/cli@latest",
    "pi": "@earendil-works/pi-coding-agent@latest",
    "qwen": "@qwen-code/qwen-code@latest",
    "kimi": "@moonshot-ai/kimi-code@latest",
    "droid": "droid@latest",
    "cline": "cline@latest",
    "openclaw": "openclaw@latest",
}
HERMES_REQUIREMENT = "hermes-agent[anthropic]"
HERMES_INTERPRETERS = ("python3.13", "python3.12", "python3.11")  # Hermes does not install under later versions

_ORIGINAL_ENVIRONMENT = dict(os.environ)  # includes the registry settings, which tests clear


def ensure_installed(client_name):
    """Install `client_name` if it is not cached, and return the directory that contains its executable."""
    install_directory = CACHE_DIRECTORY / client_name
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with (CACHE_DIRECTORY / f"{client_name}.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)  # tests may run in parallel
        if not (install_directory / "version").exists():
            _install_client(client_name, install_directory)
    return install_directory / ("bin" if client_name == "hermes" else "node_modules/.bin")


def get_installed_versions():
    return {file.parent.name: file.read_text() for file in sorted(CACHE_DIRECTORY.glob("*/version"))}


def _install_client(client_name, install_directory):
    shutil.rmtree(install_directory, ignore_errors=True)
    install_directory.mkdir()
    with tempfile.TemporaryDirectory() as home_directory:  # isolates install scripts from the real HOME
        environment = {key: value for key, value in _ORIGINAL_ENVIRONMENT.items() if not key.startswith("XDG_")} | {
            "HOME": home_directory
        }
        version = (_install_from_pypi if client_name == "hermes" else _install_from_npm)(
            client_name, install_directory, environment
        )
    (install_directory / "version").write_text(version)


def _install_from_npm(client_name, install_directory, environment):
    npm_path = shutil.which("npm")
    if client_name != "node":
        environment["PATH"] = f"{ensure_installed('node')}{os.pathsep}{environment['PATH']}"
    subprocess.run(
        [npm_path, "install", "--prefix", install_directory, "--no-audit", "--no-fund", NPM_PACKAGES[client_name]],
        env=environment,
        check=True,
    )
    manifest = install_directory / "node_modules" / NPM_PACKAGES[client_name].rpartition("@")[0] / "package.json"
    return json.loads(manifest.read_text())["version"]


def _find_hermes_interpreter(environment):
    """Return `HERMES_PYTHON`, or the first of `HERMES_INTERPRETERS` on PATH that can create a virtual environment."""
    candidates = [
        shutil.which(name, path=directory)
        for name in HERMES_INTERPRETERS
        for directory in environment["PATH"].split(os.pathsep)
    ]
    for interpreter in filter(None, [environment.get("HERMES_PYTHON"), *candidates]):
        if not subprocess.run([interpreter, "-c", "import ensurepip"], env=environment, capture_output=True).returncode:
            return interpreter
    raise FileNotFoundError(f"Hermes needs one of {HERMES_INTERPRETERS} on PATH, or an interpreter in HERMES_PYTHON.")


def _install_from_pypi(client_name, install_directory, environment):
    python_path = install_directory / "bin" / "python"
    subprocess.run(
        [_find_hermes_interpreter(environment), "-m", "venv", install_directory], env=environment, check=True
    )
    subprocess.run([python_path, "-m", "pip", "install", "--quiet", HERMES_REQUIREMENT], env=environment, check=True)
    version_script = "import importlib.metadata as m; print(m.version('hermes-agent'), end='')"
    return subprocess.check_output([python_path, "-c", version_script], env=environment, text=True)
