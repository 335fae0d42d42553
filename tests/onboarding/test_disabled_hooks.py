"""Tests that `doctor` finds installed hooks that the agent will not run."""

import json
from pathlib import Path

import pytest

from agentobs import onboarding
from agentobs.hooks.installers import claude, targets

pytestmark = pytest.mark.usefixtures("empty_search_path")


def merge_settings(path, settings):
    (file := Path(path).expanduser()).parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(settings, str):
        settings = json.dumps(json.loads(file.read_text() if file.exists() else "{}") | settings)
    file.write_text(settings)


def get_problems():
    return [hook_state.problem for hook_state in onboarding.diagnose().hooks]


@pytest.mark.parametrize(
    ("agent", "path", "settings"),
    [
        ("claude", ".claude/settings.json", {"disableAllHooks": True}),
        ("claude", ".claude/settings.local.json", '\ufeff{"disableAllHooks": true}\r\n'),
        ("claude", "~/.claude/remote-settings.json", {"allowManagedHooksOnly": True}),
        ("claude", "~/.claude/settings.json", {"env": {"CLAUDE_CODE_SIMPLE": "1"}}),
        ("claude", "~/system/managed-settings.json", {"strictPluginOnlyCustomization": ["hooks"]}),
        ("claude", "~/system/managed-settings.d/10-policy.json", {"disableAllHooks": True}),
        ("codex", ".codex/config.toml", "[features]\nhooks = false"),
        ("gemini", ".gemini/settings.json", {"hooksConfig": {"enabled": False}}),
        ("gemini", "~/.gemini/settings.json", {"hooksConfig": {"disabled": ["agentobs"]}}),
        ("gemini", "~/.gemini/extensions/extension-enablement.json", {"agentobs": {"overrides": ["!/*"]}}),
        ("copilot", ".github/copilot/settings.json", {"disableAllHooks": True}),
        ("opencode", "opencode.jsonc", '// off\n{"plugins": ["-agentobs"]}'),
        ("pi", "~/.pi/agent/settings.json", {"extensions": ["-extensions/agentobs.ts"]}),
        ("qwen", ".qwen/settings.json", {"disableAllHooks": True}),
        ("droid", ".factory/hooks.json", {"hooksDisabled": True}),
        ("droid", "~/.factory/org-managed-settings.json", {"allowManagedHooksOnly": True}),
        ("openclaw", "~/.openclaw/openclaw.json", {"plugins": {"allow": ["other"]}}),
        ("openclaw", "~/.openclaw/openclaw.json", {"plugins": {"deny": ["agentobs"]}}),
    ],
)
def test_setting_that_disables_hooks_is_reported(agent, path, settings, home_directory, monkeypatch):
    monkeypatch.setattr(claude, "get_system_directory", lambda *_: home_directory / "system")
    onboarding.install_hooks([agent])
    assert "disabled by" not in get_problems()[0]
    merge_settings(path, settings)
    [problem] = get_problems()
    assert "disabled by" in problem
    assert str(Path(path).expanduser().absolute()) in problem
    assert "disabled by" in onboarding.install_hooks([agent])[0].step


@pytest.mark.parametrize(
    ("agent", "variable_name"),
    [("claude", "CLAUDE_CODE_SAFE_MODE"), ("qwen", "QWEN_CODE_SIMPLE"), ("kilo", "KILO_PURE")],
)
def test_variable_that_disables_hooks_is_reported(agent, variable_name, monkeypatch):
    onboarding.install_hooks([agent])
    monkeypatch.setenv(variable_name, "0")
    assert get_problems() == [""]
    monkeypatch.setenv(variable_name, "True")
    assert variable_name in get_problems()[0]


def test_setting_that_is_overridden_or_ignored_is_not_reported():
    onboarding.install_hooks(["claude"])
    merge_settings("~/.claude/settings.json", {"disableAllHooks": True, "allowManagedHooksOnly": True})
    merge_settings(".claude/settings.local.json", {"disableAllHooks": False})
    assert get_problems() == [""]


def test_qwen_hook_that_is_disabled_individually_is_reported():
    file = onboarding.install_hooks(["qwen"])[0].file
    hooks = json.loads(file.read_text())["hooks"]
    merge_settings(file, {"hooks": hooks | {"disabled": ["agentobs"]}})
    assert "hooks.disabled" in get_problems()[0]
    hooks["PreToolUse"][0]["hooks"][0]["enabled"] = False
    merge_settings(file, {"hooks": hooks})
    assert "disabled by enabled" in get_problems()[0]


def test_openclaw_plugin_is_untrusted_until_enabled():
    assert "openclaw plugins enable" in onboarding.install_hooks(["openclaw"])[0].step
    assert "openclaw plugins enable" in get_problems()[0]
    merge_settings("~/.openclaw/openclaw.json", {"plugins": {"entries": {"agentobs": {"enabled": True}}}})
    assert get_problems() == [""]


@pytest.mark.parametrize("export", ["export const Agentobs = async () => ({});", "export default {"])
def test_outdated_or_truncated_plugin_is_reported_and_repaired(run_cli, export):
    run_cli("init", "-a", "opencode")
    source = (file := targets.get_installer("opencode").hooks_file).read_text()
    file.write_text(source.partition("export default")[0] + export)
    assert "plugin is outdated" in run_cli("doctor", code=1).output
    assert "hooks repaired" in run_cli("doctor", "--repair").output
    assert file.read_text() == source


def test_every_selected_claude_profile_is_guarded(home_directory, monkeypatch):
    directories = [home_directory / name for name in ("work", "personal")]
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", " ~/work, ~/personal,~/work")
    assert [change.file.parent for change in onboarding.init(agents=["claude"]).hooks] == directories
    assert get_problems() == ["", ""]
    assert [change.file.parent for change in onboarding.uninstall_hooks()] == directories


def test_unselected_claude_profile_is_reported_but_not_modified(run_cli, home_directory, monkeypatch):
    merge_settings("~/.claude-work/.claude.json", {})
    for directory_name in (".claude", ".claude-backup"):
        (home_directory / directory_name / "projects").mkdir(parents=True)
    assert [change.file.parent.name for change in onboarding.init().hooks] == [".claude"]
    assert f"CLAUDE_CONFIG_DIR={home_directory}/.claude-work agentobs init" in run_cli("doctor", code=1).output
    with monkeypatch.context() as profile_patch:
        profile_patch.setenv("CLAUDE_CONFIG_DIR", str(home_directory / ".claude-work"))
        run_cli("init", "-a", "claude")
    assert get_problems() == ["", ""]
