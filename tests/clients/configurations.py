"""Configuration that runs each client headless against the scripted model, with its permission prompts disabled."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from clients.model_server import BASE_URL

AGENTS_WITHOUT_CALL_ID = ("copilot",)  # neither the payload nor the transcript has the call's id when a hook runs
PROJECT_PLACEHOLDER = "<project>"  # replaced with the project directory in each of `ClientConfig.files`


@dataclass(frozen=True)
class ClientConfig:
    """Configuration of one client.

    `command` takes the prompt as its last argument. `build_shell_call` returns the model's tool call for a shell
    command. `package_name` is the client's key in `installation.NPM_PACKAGES`, if that differs from `agent`.
    """

    agent: str
    command: str
    build_shell_call: Callable[[str], tuple]
    variables: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    package_name: str = ""


def create_call_builder(tool_name, **extra_arguments):
    return lambda command: (tool_name, {"command": command, **extra_arguments})


_CODEX_CONFIG = f"""
model_provider = "mock"
check_for_update_on_startup = false
web_search = "disabled"
model_providers.mock = {{ name = "mock", base_url = "{BASE_URL}/v1", env_key = "MOCK_API_KEY", wire_api = "responses" }}
analytics.enabled = false
features = {{ plugins = false, apps = false, daemon_auto_start = false, daemon_updates = false }}
"""
_GEMINI_CONFIG = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}
_OPENCODE_CONFIG = {
    "autoupdate": False,
    "share": "disabled",
    "provider": {"anthropic": {"options": {"baseURL": f"{BASE_URL}/v1", "apiKey": "dummy"}}},
}
_HERMES_CONFIG = f"""
model:
  provider: anthropic
  default: claude-sonnet-4-6
  base_url: {BASE_URL}/anthropic
  context_length: 200000
model_catalog: {{enabled: false}}
security: {{tirith_enabled: false, allow_lazy_installs: false}}
"""
_QWEN_CONFIG = {
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
    "memory": {"enableManagedAutoMemory": False, "enableManagedAutoDream": False},
}
_KIMI_CONFIG = f"""
default_model = "mock"
telemetry = false

[providers.mock]
type = "anthropic"
base_url = "{BASE_URL}"
api_key = "dummy"

[models.mock]
provider = "mock"
model = "claude-sonnet-4-6"
max_context_size = 1000000
"""
_ANTHROPIC_ENDPOINT = {"provider": "anthropic", "model": "claude-sonnet-4-6", "baseUrl": BASE_URL, "apiKey": "dummy"}
_DROID_CONFIG = {
    "cloudSessionSync": False,
    "customModels": [_ANTHROPIC_ENDPOINT | {"id": "custom:Mock-0", "displayName": "Mock"}],
}
_CLINE_PROVIDER = {
    "updatedAt": "2026-01-01T00:00:00.000Z",
    "tokenSource": "manual",
    "settings": _ANTHROPIC_ENDPOINT | {"baseUrl": f"{BASE_URL}/v1"},
}
_OPENCLAW_MODEL = {"id": "claude-sonnet-4-6", "name": "Mock", "contextWindow": 200_000, "maxTokens": 16_000}
_OPENCLAW_PROVIDER = {"api": "anthropic-messages", "baseUrl": BASE_URL, "apiKey": "dummy", "models": [_OPENCLAW_MODEL]}
OPENCLAW_CONFIG = {
    "agents": {
        "defaults": {
            "workspace": PROJECT_PLACEHOLDER,
            "skipBootstrap": True,
            "model": {"primary": "mock/claude-sonnet-4-6"},
        }
    },
    "models": {"mode": "replace", "providers": {"mock": _OPENCLAW_PROVIDER}},
    "plugins": {"entries": {"agentobs": {"enabled": True, "hooks": {"allowConversationAccess": True}}}},
}


def _build_opencode_config(agent, tool_name, options="", package_name=""):
    disabled_features = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    return ClientConfig(
        agent,
        f"{agent} run {options} --auto -m anthropic/claude-sonnet-4-6",
        create_call_builder(tool_name, **{"description": "A step"} if tool_name == "bash" else {}),
        {f"{agent.upper()}_DISABLE_{name}": "1" for name in disabled_features}
        | {"npm_config_offline": "true", "KILO_TELEMETRY_LEVEL": "off"},
        {f".config/{agent}/{agent}.json": json.dumps(_OPENCODE_CONFIG)},
        package_name,
    )


def _build_codex_config(model, build_shell_call):
    command = f"codex exec --dangerously-bypass-hook-trust --dangerously-bypass-approvals-and-sandbox -m {model}"
    return ClientConfig(
        "codex", command, build_shell_call, {"MOCK_API_KEY": "dummy"}, {".codex/config.toml": _CODEX_CONFIG}
    )


CLIENT_CONFIGS = {
    "claude": ClientConfig(
        "claude",
        "claude --model claude-sonnet-4-6 --permission-mode acceptEdits --allowedTools Bash -p",
        create_call_builder("Bash"),
        {
            "ANTHROPIC_BASE_URL": BASE_URL,
            "ANTHROPIC_API_KEY": "dummy",
            "DISABLE_AUTOUPDATER": "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        },
    ),
    "codex": _build_codex_config("gpt-5.5", lambda command: ("exec_command", {"cmd": command})),
    "codex-scripts": _build_codex_config(
        "gpt-6.3-astra", lambda command: ("exec", f"text(await tools.exec_command({{cmd: {json.dumps(command)}}}));")
    ),
    "gemini": ClientConfig(
        "gemini",
        "gemini --approval-mode yolo -m gemini-3.1-pro-preview -p",
        create_call_builder("run_shell_command"),
        {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": BASE_URL, "GEMINI_CLI_TRUST_WORKSPACE": "true"},
        {".gemini/settings.json": json.dumps(_GEMINI_CONFIG)},
    ),
    "copilot": ClientConfig(
        "copilot",
        "copilot --allow-all-tools --model claude-sonnet-4.6 -p",
        create_call_builder("bash", description="A step"),
        {
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_PROVIDER_TYPE": "anthropic",
            "COPILOT_PROVIDER_API_KEY": "dummy",
            "COPILOT_PROVIDER_BASE_URL": BASE_URL,
        },
    ),
    "opencode": _build_opencode_config("opencode", "shell", "--standalone"),
    "opencode-1": _build_opencode_config("opencode", "bash", package_name="opencode-1"),
    "kilo": _build_opencode_config("kilo", "bash"),
    "pi": ClientConfig(
        "pi",
        "pi --model anthropic/claude-sonnet-4-6 -p",
        create_call_builder("bash"),
        {"ANTHROPIC_API_KEY": "dummy", "PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"},
        {".pi/agent/models.json": json.dumps({"providers": {"anthropic": {"baseUrl": BASE_URL}}})},
    ),
    "hermes": ClientConfig(
        "hermes",
        "hermes chat -Q --yolo --accept-hooks -t terminal,file,delegation -q",
        create_call_builder("terminal"),
        {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": f"{BASE_URL}/anthropic"},
        {".hermes/config.yaml": _HERMES_CONFIG},
    ),
    "qwen": ClientConfig(
        "qwen",
        "qwen --yolo --auth-type anthropic -m claude-sonnet-4-6 -p",
        create_call_builder("run_shell_command"),
        {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": BASE_URL},
        {".qwen/settings.json": json.dumps(_QWEN_CONFIG)},
    ),
    "kimi": ClientConfig(
        "kimi",
        "kimi -p",
        create_call_builder("Bash"),
        {"KIMI_CODE_NO_AUTO_UPDATE": "1"},
        {".kimi-code/config.toml": _KIMI_CONFIG},
    ),
    "droid": ClientConfig(
        "droid",
        "droid exec --skip-permissions-unsafe -m custom:Mock-0",
        create_call_builder("Execute", summary="A step", riskLevel="low", riskLevelReason="A test."),
        {"FACTORY_DROID_AUTO_UPDATE_ENABLED": "false"},
        {".factory/settings.json": json.dumps(_DROID_CONFIG)},
    ),
    "cline": ClientConfig(
        "cline",
        "cline --act --auto-approve true -P anthropic -m claude-sonnet-4-6",
        lambda command: ("run_commands", {"commands": [command]}),
        {"CLINE_NO_AUTO_UPDATE": "1"},
        {
            ".cline/data/settings/providers.json": json.dumps(
                {"version": 1, "providers": {"anthropic": _CLINE_PROVIDER}}
            )
        },
    ),
    "openclaw": ClientConfig(
        "openclaw",
        "openclaw agent --local --agent main -m",
        create_call_builder("exec"),
        {"OPENCLAW_NO_AUTO_UPDATE": "1"},
        {".openclaw/openclaw.json": json.dumps(OPENCLAW_CONFIG)},
    ),
}
