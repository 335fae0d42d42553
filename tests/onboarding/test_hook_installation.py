import json
import os
import re
import stat
import tomllib

import pytest

from agentobs import onboarding, policy
from agentobs.hooks import dialects
from agentobs.hooks.installers import targets

from support.hooks import append_response
from support.ledger import query_column

THIRD_PARTY_HOOK = {"matcher": "Bash", "hooks": [{"type": "command", "command": "other-tool check"}]}


def write_file(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return file


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and "bak" not in path.name}


def test_init_is_complete_and_idempotent(run_cli, home_directory):
    append_response(7)
    assert "Claude Code: hooks installed" in run_cli("init").output
    assert policy.path().exists()
    assert query_column("SELECT output FROM requests") == [7]
    settings = read_all_files(home_directory / ".claude")
    assert "hooks are already in" in run_cli("init").output
    assert read_all_files(home_directory / ".claude") == settings
    assert not list(home_directory.rglob("*bak*"))


def test_preview_invalid_and_skip_options_write_no_hooks(run_cli, home_directory):
    append_response(7)
    original_files = read_all_files(home_directory)
    assert "PreToolUse" in json.loads(run_cli("init", "--print-hooks", "-a", "claude").stdout)["hooks"]
    assert 'Did you mean "codex"' in run_cli("init", "--agent", "codx", code=1).output
    assert "no such directory" in run_cli("init", "--project", "nowhere", code=1).output
    assert read_all_files(home_directory) == original_files
    run_cli("init", "--no-hooks", "--no-import")
    assert not targets.get_installer("claude").hooks_file.exists()
    assert query_column("SELECT output FROM requests") == []


@pytest.mark.parametrize("in_project", [False, True])
def test_hooks_install_and_uninstall_for_every_agent(home_directory, in_project):
    for agent in dialects.AGENTS:
        targets.get_installer(agent).config_directory.mkdir(parents=True)
    project = home_directory / "project" if in_project else None
    changes = onboarding.install_hooks(project=project)
    skipped_agents = {"hermes", "kimi", "openclaw"} if in_project else set()
    assert {change.agent for change in changes if change.changed} == set(dialects.AGENTS) - skipped_agents
    for change in changes:
        installer = targets.get_installer(change.agent, project)
        assert list(installer.get_installed_commands()) == list(installer.dialect.stages_by_event)
        assert change.file.is_relative_to(home_directory / "project") is in_project
    assert not any(change.changed for change in onboarding.install_hooks(project=project))
    assert len(onboarding.uninstall_hooks(project=project)) == len(changes)
    assert not any(b"agentobs" in content for content in read_all_files(home_directory).values())


def test_agent_is_detected_by_history_directory(home_directory):
    (home_directory / ".local/share/opencode").mkdir(parents=True)
    assert "opencode" in [change.agent for change in onboarding.install_hooks()]


def test_install_preserves_other_settings_and_symlink(home_directory):
    settings = {"naïve": [1.5, None], "hooks": {"PreToolUse": [THIRD_PARTY_HOOK]}, "statusLine": {"command": "mine"}}
    text = json.dumps(settings, indent="\t", ensure_ascii=False) + "\n"
    target_file = write_file(
        home_directory / "dot files" / "claude.json",
        original_bytes := b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    )
    target_file.chmod(0o640)
    (symlink_path := targets.get_installer("claude").hooks_file).parent.mkdir()
    symlink_path.symlink_to(target_file)
    (change,) = onboarding.install_hooks(["claude"])
    assert change.backup.read_bytes() == original_bytes
    updated_settings = json.loads(target_file.read_bytes())
    assert (updated_settings["hooks"]["PreToolUse"][0], len(updated_settings["hooks"]["PreToolUse"])) == (
        THIRD_PARTY_HOOK,
        2,
    )
    assert updated_settings["statusLine"] == {"command": "mine"}
    onboarding.uninstall_hooks()
    assert symlink_path.is_symlink()
    assert (target_file.read_bytes(), stat.S_IMODE(target_file.stat().st_mode)) == (original_bytes, 0o640)


def test_project_install_does_not_override_user_status_line(home_directory):
    write_file(targets.get_installer("claude").hooks_file, {"statusLine": {"command": "mine"}})
    (change,) = onboarding.install_hooks(["claude"], project=".")
    assert "statusLine" not in json.loads(change.file.read_text())


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b'{\n  // mine\n  "a": 1}', "line 2 column 3"),
        (b'{"a": 1,}', "Remove the comma"),
        (b"[]", "expected an object of settings"),
        (b'{"hooks": {"Stop": "x"}}', "expected a list"),
    ],
)
def test_invalid_settings_file_is_skipped_and_other_agents_are_installed(run_cli, content, expected_error):
    file = write_file(targets.get_installer("claude").hooks_file, content)
    assert expected_error in run_cli("init", "-a", "claude", "-a", "codex", code=1).output
    assert file.read_bytes() == content
    assert targets.get_installer("codex").get_installed_commands()


def test_install_replaces_klars_hooks_and_preserves_siblings():
    klars_entry = {"type": "command", "command": '"/usr/lib/node_modules/.bin/agentobs-hook"'}
    shared_group = {"matcher": "", "hooks": [klars_entry, *THIRD_PARTY_HOOK["hooks"]]}
    file = write_file(
        targets.get_installer("claude").hooks_file,
        {"hooks": {"PreToolUse": [shared_group], "SessionStart": [{"hooks": [klars_entry]}]}},
    )
    assert onboarding.install_hooks(["claude"])[0].replaced_klars
    hooks = json.loads(file.read_text())["hooks"]
    assert hooks["PreToolUse"][0] == {"matcher": "", "hooks": THIRD_PARTY_HOOK["hooks"]}
    assert "SessionStart" not in hooks


def test_codex_install_preserves_indices_of_third_party_hooks():
    file = onboarding.install_hooks(["codex"])[0].file
    settings = json.loads(file.read_text())
    settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"] = "/old/agentobs/hooks/client.py"
    settings["hooks"]["PreToolUse"].append(THIRD_PARTY_HOOK)
    write_file(file, settings)
    assert "trust the hooks" in onboarding.install_hooks(["codex"])[0].step
    assert json.loads(file.read_text())["hooks"]["PreToolUse"][1:] == [THIRD_PARTY_HOOK]
    onboarding.uninstall_hooks()
    assert json.loads(file.read_text()) == {"hooks": {"PreToolUse": [{"hooks": []}, THIRD_PARTY_HOOK]}}
    assert not file.with_name("config.toml").exists()


@pytest.mark.parametrize("item_prefix", ["  - ", "    - "])
def test_hermes_install_preserves_yaml_comments_and_formatting(item_prefix):
    text = f"# top\nmodel: {{default: 'x'}}  # why\nquiet: yes\nhooks:\n  pre_tool_call:\n{item_prefix}command: mine\n"
    file = write_file(targets.get_installer("hermes").hooks_file, text.encode())
    onboarding.install_hooks(["hermes"])
    assert file.read_text().startswith(text)
    file.write_text(file.read_text() + "# the end\n")
    onboarding.uninstall_hooks()
    assert file.read_text() == text + "# the end\n"
    assert not file.with_name("shell-hooks-allowlist.json").exists()


def test_hermes_install_handles_comment_only_and_invalid_yaml():
    file = write_file(targets.get_installer("hermes").hooks_file, b"# nothing yet\n")
    assert onboarding.install_hooks(["hermes"])[0].changed
    assert "# nothing yet\n" in file.read_text()
    write_file(file, b"a: [1\nb: 2\n")
    assert "not valid YAML" in onboarding.install_hooks(["hermes"])[0].problem


@pytest.mark.parametrize(
    "text",
    [
        '# top\nmodel = "a"  # why\n\n[providers.a]\nkey = "k"\n',
        'model = "a"\r\n\r\n[[hooks]]\r\nevent = "Stop"  # mine\r\ncommand = "x"\r\n\r\n[providers.a]\r\nkey = "k"\r\n',
        '[[hooks]]\nevent = "Stop"\ncommand = "x"\n[a]\nb = 1\n[[hooks]]\nevent = "Stop"\ncommand = "y"\n',
        '[[hooks]]\nevent = "Stop"\ncommand = "x"\n[a]\nb = 1\n[[hooks]]\nevent = "Stop"\ncommand = "y"',
        'hooks = [{event = "Stop", command = "x"}]\n[providers.a]\nkey = "k"\n',
    ],
)
def test_kimi_install_preserves_toml_settings_and_comments(text):
    original_settings = tomllib.loads(text)
    file = write_file((installer := targets.get_installer("kimi")).hooks_file, text.encode())
    onboarding.install_hooks(["kimi"])
    settings = tomllib.loads(file.read_text())
    new_entries = list(map(installer.build_entry, installer.dialect.stages_by_event))
    assert settings == original_settings | {"hooks": [*original_settings.get("hooks", []), *new_entries]}
    assert not onboarding.install_hooks(["kimi"])[0].changed
    onboarding.uninstall_hooks()
    assert tomllib.loads(file.read_text()) == original_settings
    assert re.findall("#.*", file.read_bytes().decode()) == re.findall("#.*", text)


@pytest.mark.parametrize(
    ("content", "expected_error"), [(b'key = "secret', "not valid TOML"), (b"hooks = 1", "tables")]
)
def test_kimi_install_skips_invalid_toml_without_quoting_it(content, expected_error):
    file = write_file(targets.get_installer("kimi").hooks_file, content)
    (change,) = onboarding.install_hooks(["kimi"])
    assert (expected_error in change.problem, "secret" in change.problem, file.read_bytes()) == (True, False, content)


def test_kimi_uninstall_preserves_comment_after_managed_hooks():
    file = write_file(targets.get_installer("kimi").hooks_file, b"")
    onboarding.install_hooks(["kimi"])
    file.write_text(file.read_text() + "\n# mine\n[a]\nb = 1\n")
    onboarding.uninstall_hooks()
    assert (tomllib.loads(file.read_text()), re.findall("#.*", file.read_text())) == ({"a": {"b": 1}}, ["# mine"])


def test_droid_hooks_follow_dedicated_file_without_replacing_user_hooks(home_directory):
    settings_path = write_file(home_directory / ".factory/settings.json", {"hooks": {"Stop": [THIRD_PARTY_HOOK]}})
    assert onboarding.install_hooks(["droid"])[0].file == settings_path
    hooks_path = write_file(settings_path.with_name("hooks.json"), {"PreToolUse": [THIRD_PARTY_HOOK]})
    assert "not guarded" in onboarding.diagnose().hooks[0].problem
    assert onboarding.install_hooks(["droid"])[0].file == hooks_path
    hooks = json.loads(hooks_path.read_text())
    assert [(hooks[name][0], len(hooks[name])) for name in ("PreToolUse", "Stop")] == [(THIRD_PARTY_HOOK, 2)] * 2
    onboarding.uninstall_hooks()
    assert "agentobs" not in hooks_path.read_text() + settings_path.read_text()


def test_cline_install_does_not_replace_third_party_script(home_directory):
    file = write_file(home_directory / ".cline/hooks/PostToolUse.bash", b"mine")
    assert "PostToolUse.bash" in onboarding.install_hooks(["cline"])[0].problem
    assert read_all_files(file.parent) == {file: b"mine"}


def test_unmanaged_plugin_file_is_neither_replaced_nor_removed():
    file = write_file(targets.get_installer("pi").hooks_file, b"// mine")
    assert "not written by agentobs" in onboarding.install_hooks(["pi"])[0].problem
    assert onboarding.uninstall_hooks() == []
    assert file.read_bytes() == b"// mine"


def test_write_error_preserves_original_file(monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    file = write_file(targets.get_installer("claude").hooks_file, {"a": 1})
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert "No space left" in onboarding.install_hooks(["claude"])[0].problem
    assert read_all_files(file.parent) == {file: b'{"a": 1}'}


def test_config_directories_follow_environment_variables(home_directory, monkeypatch):
    variables_by_agent = {
        "claude": "CLAUDE_CONFIG_DIR",
        "codex": "CODEX_HOME",
        "gemini": "GEMINI_CLI_HOME",
        "hermes": "HERMES_HOME",
    }
    variables_by_agent |= {"copilot": "COPILOT_HOME", "opencode": "XDG_CONFIG_HOME", "pi": "PI_CODING_AGENT_DIR"}
    variables_by_agent |= {"qwen": "QWEN_HOME", "kimi": "KIMI_CODE_HOME", "droid": "FACTORY_HOME_OVERRIDE"}
    variables_by_agent |= {"cline": "CLINE_DIR", "openclaw": "OPENCLAW_STATE_DIR"}
    for agent, variable_name in variables_by_agent.items():
        monkeypatch.setenv(variable_name, str(home_directory / "moved" / agent))
    assert all(
        change.file.is_relative_to(home_directory / "moved" / change.agent)
        for change in onboarding.install_hooks(variables_by_agent)
    )
