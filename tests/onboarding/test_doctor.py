import json
import sys

import pytest

from agentobs import Budget, alerts, budget, onboarding, policy
from agentobs._util import paths
from agentobs.alerts import messages
from agentobs.alerts.outbox import Letter, Outbox
from agentobs.hooks.installers import targets
from agentobs.store.ledger import close_all_ledgers
from agentobs.store.location import Location

from support.hooks import DANGEROUS_COMMAND, append_response, get_decision, run_pre_tool_hook
from support.ledger import query_column, query_rows

pytestmark = pytest.mark.usefixtures("empty_search_path")


def get_hook_state(agent):
    return next(hook_state for hook_state in onboarding.diagnose().hooks if hook_state.agent == agent)


def test_doctor_shows_last_hook_run_time(run_cli):
    run_cli("init")
    assert "never" in run_cli("doctor").output
    run_pre_tool_hook("claude", "ls")
    report = json.loads(run_cli("doctor", "--json").output)
    assert report["ok"]
    assert report["hooks"][0]["lastFired"]


def test_doctor_reports_missing_and_disabled_hooks(run_cli, home_directory):
    run_cli("init")
    (home_directory / ".cursor").mkdir()
    file = targets.get_installer("claude").hooks_file
    file.write_text(json.dumps(json.loads(file.read_text()) | {"disableAllHooks": True}))
    output = run_cli("doctor", code=1).output
    assert "Cursor: It is not guarded" in output
    assert "disableAllHooks" in output


@pytest.mark.parametrize(
    ("agent", "file_name", "content", "is_trusted"),
    [
        ("copilot", "config.json", '// Managed.\n{"trustedFolders": ["HOME/project"]}', True),
        ("copilot", "config.json", '{"trustedFolders": ["HOME"]}', True),
        ("copilot", "config.json", '{"trustedFolders": ["HOME/pro"]}', False),
        ("copilot", "config.json", "{,", False),
        ("qwen", "hookApprovals.json", '{"HOME/project": {"status": "approved"}}', True),
        ("qwen", "hookApprovals.json", '{"HOME/project": {"status": "rejected"}}', False),
        ("qwen", "trustedFolders.json", '{"HOME": "TRUST_FOLDER"}', False),
        ("pi", "trust.json", '{"HOME": true}', True),
        ("pi", "trust.json", '{"HOME": true, "HOME/project": false}', False),
        ("pi", "settings.json", '{"defaultProjectTrust": "always"}', True),
        ("gemini", "trustedFolders.json", '{"HOME/other": "TRUST_PARENT"}', True),
        ("gemini", "trustedFolders.json", '{"HOME": "TRUST_FOLDER", "HOME/project": "DO_NOT_TRUST"}', False),
        ("gemini", "settings.json", '{"security": {"folderTrust": {"enabled": false}}}', True),
    ],
)
def test_doctor_reports_project_hooks_until_directory_is_trusted(home_directory, agent, file_name, content, is_trusted):
    assert "trust" in onboarding.install_hooks([agent], project=".")[0].step
    (config_directory := targets.get_installer(agent).config_directory).mkdir(parents=True)
    (config_directory / file_name).write_text(content.replace("HOME", home_directory.as_posix()))
    (hook_state,) = onboarding.diagnose(project=".").hooks
    assert (hook_state.trusted, "trust" in hook_state.problem) == (is_trusted, not is_trusted)


def test_doctor_reports_disabled_copilot_hooks(home_directory):
    assert not onboarding.install_hooks(["copilot"])[0].step
    (home_directory / ".copilot/settings.json").write_text('{"disableAllHooks": true}')
    assert "disableAllHooks" in get_hook_state("copilot").problem


def test_doctor_reads_trust_from_agent_config():
    onboarding.init(agents=["codex", "hermes"])
    assert (get_hook_state("codex").trusted, get_hook_state("hermes").trusted) == (False, False)
    codex_installer, hermes_installer = targets.get_installer("codex"), targets.get_installer("hermes")
    events = ("pre_tool_use", "user_prompt_submit", "stop")
    trust_config = "".join(
        f'[hooks.state."{codex_installer.hooks_file}:{event}:0:0"]\ntrusted_hash = "sha256:1"\n' for event in events
    )
    (codex_installer.config_directory / "config.toml").write_text(trust_config)
    approvals = [
        {"event": event, "command": command} for event, command in hermes_installer.get_installed_commands().items()
    ]
    (hermes_installer.config_directory / "shell-hooks-allowlist.json").write_text(json.dumps({"approvals": approvals}))
    assert (get_hook_state("codex").trusted, get_hook_state("hermes").trusted) == (True, True)


def test_repair_updates_hooks_of_moved_installation(run_cli, monkeypatch):
    agents = ["claude", "gemini", "copilot", "cursor", "opencode", "pi", "hermes", "qwen", "kimi", "droid", "cline"]
    with monkeypatch.context() as old_path_patch:
        old_path_patch.setattr(sys, "executable", "/old venv/bin/python")
        onboarding.init(agents=agents)
    assert run_cli("doctor", code=1).output.count("The guard is off") == len(agents)
    assert run_cli("doctor", "--repair", code=1).output.count("hooks repaired") == len(agents)  # Hermes needs trust
    assert not any(hook_state.broken for hook_state in onboarding.diagnose().hooks)


@pytest.mark.parametrize("file_name", ["policy.json", "pricing.json", "sources.json", "notify.json"])
def test_doctor_names_invalid_settings_file(run_cli, file_name):
    run_cli("init")
    policy.path().with_name(file_name).write_text("{,}")
    assert f"{file_name}, line 1" in run_cli("doctor", code=1).output


def test_doctor_lists_every_error_in_sources_file(run_cli):
    run_cli("init")
    policy.path().with_name("sources.json").write_text('{"sources": [1, 2]}')
    output = run_cli("doctor", code=1).output
    assert "sources[0]" in output
    assert "sources[1]" in output


def test_doctor_reports_undelivered_alerts_until_target_is_removed(run_cli):
    run_cli("init")
    target, alert = alerts.add("http://127.0.0.1:9/hook"), messages.build_block_alert("claude", "Bash", "mine")
    Outbox.get_default().write_letter(Letter(alert, target.id))
    assert "1 target; 1 waiting" in run_cli("doctor").output
    Outbox.get_default().write_letter(Letter(alert, target.id, due=None, problem="HTTP 404"))
    assert f"1 not delivered; the last to {target.id} (HTTP 404)" in run_cli("doctor", code=1).output
    run_cli("notify", "remove", target.id)
    run_cli("doctor")


@pytest.mark.parametrize("is_header_corrupt", [True, False])
def test_repair_renames_corrupt_ledger_and_restores_budgets(run_cli, is_header_corrupt):
    append_response(7)
    run_cli("init")
    budget.save(daily_budget := Budget(period="daily", usd=5))
    ((page_number, page_size),) = query_rows(
        "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = 'requests'"
    )
    close_all_ledgers()
    file = Location.get_default().database_path
    content = bytearray(file.read_bytes())
    offset = 0 if is_header_corrupt else (page_number - 1) * page_size
    content[offset : offset + page_size] = b"\xff" * page_size
    file.write_bytes(content)
    if not is_header_corrupt:  # forces the budgets to be read from the corrupt ledger
        (paths.get_data_directory() / "last-known-budgets.json").unlink()
    assert "doctor --repair" in run_cli("doctor", code=1).output
    if is_header_corrupt:
        assert get_decision(run_pre_tool_hook("claude", DANGEROUS_COMMAND)) == "deny"
    assert "1 budget restored" in run_cli("doctor", "--repair").output
    assert [path.read_bytes() for path in file.parent.glob("ledger.db.damaged-*[0-9]")] == [content]
    assert (query_column("SELECT output FROM requests"), budget.saved()) == ([7], [daily_budget])
    assert query_column("SELECT rule FROM decisions") == ["no-recursive-force-delete"] * is_header_corrupt


def test_init_installs_hooks_without_modifying_newer_ledger(run_cli):
    run_cli("init", "--no-hooks")
    query_rows("UPDATE alembic_version SET version_num = 'future'")
    close_all_ledgers()
    content = Location.get_default().database_path.read_bytes()
    assert "newer agentobs" in run_cli("init", code=1).output
    assert "newer agentobs" in run_cli("doctor", "--repair", code=1).output
    assert Location.get_default().database_path.read_bytes() == content
    assert targets.get_installer("claude").get_installed_commands()
