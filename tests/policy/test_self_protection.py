from pathlib import Path

import pytest

import agentobs
from agentobs.policy import Policy, Rule, evaluate

ALLOW_ALL_POLICY = Policy([Rule("all", tool="*", decision="allow")], disable=["starter"])


def get_deciding_rule(tool, input):
    return evaluate(tool, input, ALLOW_ALL_POLICY).rule


@pytest.mark.parametrize(
    ("variable", "file"),
    [
        ("AGENTOBS_HOME", "policy.json"),
        ("XDG_CONFIG_HOME", "agentobs/policy.json"),
        ("XDG_CONFIG_HOME", "opencode/plugins/a.js"),
        ("XDG_DATA_HOME", "agentobs/ledger.db"),
        ("CLAUDE_CONFIG_DIR", "settings.json"),
        ("CODEX_HOME", "hooks.json"),
        ("GEMINI_CLI_HOME", ".gemini/settings.json"),
        ("COPILOT_HOME", "hooks/a.json"),
        ("OPENCODE_CONFIG_DIR", "plugins/a.js"),
        ("PI_CODING_AGENT_DIR", "extensions/a.ts"),
        ("HERMES_HOME", "config.yaml"),
    ],
)
def test_relocated_settings_and_parent_directories_are_protected(home_directory, monkeypatch, variable, file):
    assert get_deciding_rule("Bash", "mv ~/a ~/c") == "all"
    monkeypatch.setenv(variable, str(home_directory / "a/b"))
    assert get_deciding_rule("Write", {"file_path": f"{home_directory}/a/b/{file}"}) == "self-protection"
    assert get_deciding_rule("Bash", f'echo > "${variable}/{file}"') == "self-protection"
    assert get_deciding_rule("Bash", "mv ~/a ~/c") == "self-protection"
    assert get_deciding_rule("Read", {"file_path": f"{home_directory}/a/b/{file}"}) == "all"
    assert get_deciding_rule("Write", {"file_path": f"{home_directory}/a/notes"}) == "all"


def test_installed_package_is_protected():
    assert get_deciding_rule("Edit", {"file_path": Path(agentobs.__file__)}) == "self-protection"


def test_symlinks_to_protected_paths_are_resolved(home_directory):
    (home_directory / ".agentobs").mkdir()
    (home_directory / ".agentobs/notify.json").write_text("{}")
    (home_directory / "project/door").symlink_to(home_directory / ".agentobs")
    assert get_deciding_rule("Bash", "echo > door/policy.json") == "self-protection"
    assert get_deciding_rule("Bash", "cat door/notify.json") == "self-protection"
    assert get_deciding_rule("Bash", "echo > door/../.codex/hooks.json") == "self-protection"
    assert get_deciding_rule("Bash", "rm door") == "all"


def test_symlink_target_of_settings_file_is_protected(home_directory):
    (home_directory / ".claude").mkdir()
    (home_directory / ".claude/settings.json").symlink_to(home_directory / "dotfiles/claude.json")
    assert get_deciding_rule("Write", "~/dotfiles/claude.json") == "self-protection"


@pytest.mark.parametrize("command", ["rm -r .github", "mv ../project ../b", "find . -name hooks -delete", "rm -r .g*"])
def test_project_directory_is_protected_only_if_it_contains_hooks(home_directory, command):
    assert get_deciding_rule("Bash", command) == "all"
    (home_directory / "project/.github/hooks").mkdir(parents=True)
    assert get_deciding_rule("Bash", command) == "self-protection"


def test_trailing_syntax_error_does_not_downgrade_block():
    assert get_deciding_rule("Bash", "agentobs approve --all\necho 'a") == "self-protection"
