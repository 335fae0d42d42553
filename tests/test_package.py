import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import agentobs
from agentobs._util.extras import build_install_hint
from agentobs.cli.app import COMMANDS


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def list_loaded_packages(code):
    process = run_python(f"import sys; before = set(sys.modules)\n{code}\nprint(*set(sys.modules) - before)")
    assert process.returncode == 0, process.stderr
    return {name.partition(".")[0] for name in process.stdout.split()}


def test_import_loads_no_other_package():
    assert list_loaded_packages("import agentobs") == {"agentobs"}


def test_pure_functions_import_no_database_and_write_no_files(home_directory):
    code = """import agentobs
agentobs.redact("x"), agentobs.price("gpt-4o", agentobs.Usage(input=1)), agentobs.policy.evaluate("Bash", "ls")
agentobs.Guard("bot", budgets=[agentobs.Budget(usd=1, period="daily")])"""
    assert not list_loaded_packages(code) & {"sqlalchemy", "alembic", "click", "rich", "sqlite3"}
    assert [path.name for path in home_directory.rglob("*")] == ["project"]


def test_alembic_is_loaded_only_to_migrate():
    code = "import agentobs; agentobs.Guard('bot').check()"
    assert "alembic" in list_loaded_packages(code)
    assert "alembic" not in list_loaded_packages(code)


def test_public_names_resolve_and_unknown_names_raise():
    assert all(getattr(agentobs, name) for name in agentobs.__all__)
    with pytest.raises(AttributeError):
        agentobs.gaurd  # noqa: B018


def test_missing_cli_extra_prints_install_command():
    result = run_python(
        "import sys, runpy; sys.modules['click'] = None; runpy.run_module('agentobs', run_name='__main__')"
    )
    assert result.returncode == 1
    assert "needs the `cli` extra" in result.stderr
    assert "[cli]" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("missing_module", "extra", "command"),
    [
        ("uvicorn", "web", "dashboard"),
        ("jinja2", "web", "serve"),
        ("starlette", "web", "demo --dashboard"),
        ("mcp", "mcp", "mcp"),
    ],
)
def test_command_error_names_missing_extra(missing_module, extra, command):
    setup_code = f"import sys; sys.modules[{missing_module!r}] = None; sys.argv[1:] = {command.split()}"
    result = run_python(f"{setup_code}; from agentobs.cli import main; main()")
    assert result.returncode == 1
    assert f"needs the `{extra}` extra" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("missing_module", "extra", "module"),
    [("jinja2", "web", "web"), ("mcp", "mcp", "mcp_server"), ("opentelemetry", "otel", "integrations.otel")],
)
def test_import_error_names_missing_extra(missing_module, extra, module):
    import_code = f"try: import agentobs.{module}\nexcept ImportError as error: print(error)"
    assert f"[{extra}]" in run_python(f"import sys; sys.modules[{missing_module!r}] = None\n{import_code}").stdout


def test_install_hint_uses_current_interpreter_with_or_without_pip(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/my apps/python")
    monkeypatch.setitem(sys.modules, "pip", None)
    assert 'uv pip install --python "/my apps/python" "' in build_install_hint("web")
    monkeypatch.setattr("agentobs._util.extras.find_spec", lambda name: True)
    assert '"/my apps/python" -m pip install "' in build_install_hint("web")


def test_unencodable_output_character_is_escaped(run_cli, monkeypatch):
    run_cli("run", "--agent", "日本", "--", sys.executable, "-c", "")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    result = subprocess.run([sys.executable, "-m", "agentobs", "sessions"], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert rb"\u65e5\u672c" in result.stdout


@pytest.mark.parametrize("name", [name for section in COMMANDS.values() for name in section])
def test_every_command_has_help(run_cli, name):
    assert "Usage:" in run_cli(name, "--help").output


def test_misspelled_command_suggests_closest_name(run_cli):
    assert "Did you mean 'usage'" in run_cli("usgae", code=2).output


@pytest.mark.parametrize(
    "file", sorted(Path(agentobs.__file__).parent.rglob("__init__.py")), ids=lambda path: path.parent.name
)
def test_every_name_in_dunder_all_resolves(file):
    package = import_module(".".join(file.parent.relative_to(Path(agentobs.__file__).parents[1]).parts))
    assert [name for name in getattr(package, "__all__", ()) if not hasattr(package, name)] == []
