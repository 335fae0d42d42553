"""`nox` runs the tests and the checks. `nox -l` lists the other sessions."""

import json
import sys
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["check", "frameworks"]
nox.options.default_venv_backend = "uv|virtualenv"

PROJECT = nox.project.load_toml("pyproject.toml")


def install_project(session, *groups):
    session.env["PYTHONDONTWRITEBYTECODE"] = ""  # The tests start hundreds of processes.
    session.install("-e", ".[all]", *nox.project.dependency_groups(PROJECT, *groups))


def run_lint(session):
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("mypy", "tests/typing")
    session.run("lint-imports")


def run_tests(session):
    session.run("pytest", "-q", "-n", "auto", *session.posargs)


@nox.session
def check(session):
    """Run ruff, mypy, the layer check and the tests in one environment."""
    install_project(session, "lint", "tests")
    run_lint(session)
    run_tests(session)


@nox.session
def tests(session):
    """Run the tests without the linters."""
    install_project(session, "tests")
    run_tests(session)


@nox.session
def frameworks(session):
    """Test the integrations whose frameworks conflict with the latest releases of other dependencies."""
    session.env["PYTHONDONTWRITEBYTECODE"] = ""
    packages = nox.project.dependency_groups(PROJECT, "pinned-frameworks")
    session.install("-e", ".[cli]", "hypothesis", "pytest", *packages)
    session.run("pytest", "-q", "tests/integrations/test_pinned_frameworks.py")


@nox.session
def coverage(session):
    """Run the tests and require 90% branch coverage. The table's percentage combines branches and lines."""
    install_project(session, "tests")
    report = Path(session.create_tmp(), "coverage.json")
    reports = "--cov-report=term:skip-covered", f"--cov-report=json:{report}"
    session.run("pytest", "-q", "-n", "auto", "--cov", *reports, *session.posargs)
    totals = json.loads(report.read_bytes())["totals"]
    branch_coverage = totals["covered_branches"] / totals["num_branches"]
    session.log(f"{branch_coverage:.1%} of {totals['num_branches']:,} branches are covered.")
    if branch_coverage < 0.9:
        session.error("Branch coverage is below 90%.")


@nox.session
def clients(session):
    """Test the hooks with the real agent clients and a mock model. Requires Linux, unshare, git and npm."""
    compile_option = "--compile-bytecode" if session.venv_backend == "uv" else "--compile"
    session.install(compile_option, ".[cli]", "hypothesis", "pytest", "pytest-xdist")
    session.run("pytest", "-q", "tests/clients", *session.posargs)


@nox.session
def docs(session):
    """Regenerate the command and API references."""
    install_project(session, "frameworks")
    session.run("python", "tests/support/cli_reference.py")
    session.run("python", "tests/support/api_reference.py")


@nox.session
def prices(session):
    """Regenerate the bundled price table from the latest genai-prices."""
    session.install("-e", ".")
    session.install("--upgrade", "genai-prices")
    session.run("python", "-m", "agentobs.pricing.rebuild")


@nox.session(venv_backend="none")
def bench(session):
    """Benchmark a built wheel against its peers. `nox -s bench -- --help` lists the options."""
    session.run(sys.executable, "benchmarks/run.py", *session.posargs)
