"""Tests of the scratch-space exemption that depend on real files. No command is executed."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs.policy import Policy, evaluate

pytestmark = pytest.mark.skipif(os.name == "nt", reason="The paths are POSIX paths.")


@pytest.fixture
def root_directory(monkeypatch):
    """Return a directory in /tmp that contains the home directory, a repository with the project, and `scratch`."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        root = Path(name)
        for directory in ("home/photos", "repository/.git", "repository/shop/src", "repository/shop/.claude"):
            (root / directory).mkdir(parents=True)
        (root / "repository/vendored/.git").mkdir(parents=True)
        (root / "scratch/plain/data").mkdir(parents=True)
        (root / "scratch/link").symlink_to(root / "home")
        (root / "scratch/worktree").mkdir()
        (root / "scratch/worktree/.git").write_text("gitdir: ../../repository/.git/worktrees/a")
        (root / "repository/shop/.env").write_text("A=1")
        monkeypatch.setenv("HOME", str(root / "home"))
        yield root


@pytest.mark.parametrize(
    ("command", "is_allowed"),
    [
        ("rm -rf ROOT/scratch", True),
        ("rm -rf ROOT/scratch/*", True),
        ("rm -rf ROOT/scratch/link", True),
        ("rm -rf ROOT/scratch/p*/data", True),
        ("cd ROOT/scratch/plain; rm -rf *", True),
        ("cd ROOT/absent; rm -rf output", True),
        ("git -C ROOT/scratch/worktree reset --hard", True),
        ("echo {} > ROOT/scratch/.claude/settings.json", True),
        ("echo B=2 >> .env; cp .env .env.test", True),
        ("git stash; cd src; git reset --hard", True),
        ("git add . && git commit -m a && git reset --hard", False),
        ("git stash; git -C ROOT/repository/vendored reset --hard", False),
        ("shred ROOT/scratch/link", False),
        ("rm -rf ROOT", False),
        ("rm -rf ROOT*", False),
        ("rm -rf ROOT/*", False),
        ("rm -rf ROOT/HO*", False),
        ("rm -rf ROOT/$NAME", False),
        ("rm -rf ./build", False),
        ("rm -rf ~/photos", False),
        ("rm -rf ../.git", False),
        ("rm -rf ROOT/scratch/link/", False),
        ("rm -rf ROOT/scratch/link/photos", False),
        ("rm -rf ROOT/scratch/link/../home", False),
        ("rm -rf ROOT/scratch/*/", False),
        ("rm -rf ROOT/scratch/*/photos", False),
        ("cd ROOT/scratch/link && rm -rf photos", False),
        ("find ROOT/scratch/link/ -delete", False),
        ("find /tmp -name photos -exec rm -rf {} +", False),
        ("cd ROOT/absent; rm -rf src", False),
        ("cd ROOT/absent; echo {} > .claude/settings.local.json", False),
        ("HOME=ROOT/scratch make; echo {} > $HOME/.claude/settings.json", False),
        ("echo {} > ROOT/scratch/link/.claude/settings.json", False),
        ("git -C ROOT/scratch/link reset --hard", False),
        ("git -C ROOT/scratch/worktree branch -D main", False),
        ("git reset --hard", False),
        ("echo B=2 > .env", False),
        ("cp ../.env .env", False),
    ],
)
def test_project_and_home_in_temporary_directory_are_not_scratch_space(root_directory, command, is_allowed):
    project_directory = root_directory / "repository/shop"
    decision = evaluate("Bash", command.replace("ROOT", str(root_directory)), Policy(), project_directory)
    assert (decision.action == "allow") == is_allowed


def test_relocated_settings_in_scratch_space_are_protected(root_directory, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(root_directory / "scratch/plain"))
    for command in (f"rm -rf {root_directory}/scratch", f"echo > {root_directory}/scratch/plain/settings.json"):
        assert evaluate("Bash", command, Policy(), root_directory / "repository/shop").rule == "self-protection"


@given(st.lists(st.sampled_from(["..", ".", "", "tmp", "work", "shop", "other"]), max_size=6))
def test_deletion_is_allowed_only_below_temporary_directory_and_outside_project(components):
    path = "/tmp/" + "/".join(components)
    real_path, project_directory = Path(os.path.normpath(path)), Path("/tmp/work/shop")
    is_scratch = real_path.is_relative_to("/tmp") and not (
        real_path.is_relative_to(project_directory) or project_directory.is_relative_to(real_path)
    )
    assert (evaluate("Bash", f"rm -rf {path}", Policy(), project_directory).action == "allow") == is_scratch
