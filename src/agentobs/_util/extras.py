"""Detection of missing extras, with installation instructions."""

lazy import json
lazy import sys
lazy from importlib.metadata import distribution
lazy from importlib.util import find_spec
lazy from urllib.parse import urlsplit

from agentobs.errors import AgentobsError


class MissingExtra(AgentobsError, ImportError):
    """An optional feature was imported without the packages that it requires."""


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Raise `MissingExtra`, naming `feature` and `extra`, unless all `modules` are installed."""
    if not all(map(find_spec, modules)):
        raise MissingExtra(f"{feature} needs the `{extra}` extra. {build_install_hint(extra)}")


def build_install_hint(extra: str) -> str:
    """Return the command that installs `extra` from the source of this installation.

    The command never uses the bare package name, which belongs to an unrelated project on PyPI.
    """
    # Use the interpreter's path because its environment may not be activated. A uv environment has no pip.
    python_path = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    install_command = f"{python_path} -m pip install" if find_spec("pip") else f"uv pip install --python {python_path}"
    install_origin = json.loads(distribution("agentobs").read_text("direct_url.json") or "{}")
    if "url" not in install_origin:
        return f'In a checkout of agentobs, run: {install_command} ".[{extra}]"'
    url = urlsplit(install_origin["url"])
    scheme = f"{install_origin['vcs_info']['vcs']}+{url.scheme}" if "vcs_info" in install_origin else url.scheme
    host = url.netloc or "localhost"  # Some pip versions reject a git URL without a host.
    return f'Run: {install_command} "agentobs[{extra}] @ {scheme}://{host}{url.path}"'
