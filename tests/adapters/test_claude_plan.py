import json

import pytest

from agentobs.adapters.claude.plan import detect_plan

API_KEY = "dummy-key-0123456789abcdefghij"


@pytest.mark.parametrize(
    ("variables", "settings", "key_response", "is_subscription"),
    [
        ({}, {}, "approved", True),
        ({"ANTHROPIC_API_KEY": API_KEY}, {}, "approved", False),
        ({"ANTHROPIC_API_KEY": API_KEY}, {}, "rejected", True),
        ({"ANTHROPIC_API_KEY": "another-programs-key"}, {}, "approved", True),
        ({}, {"env": {"ANTHROPIC_API_KEY": API_KEY}}, "approved", False),
        ({}, {"env": {"ANTHROPIC_AUTH_TOKEN": "dummy"}}, "rejected", False),
        ({}, {"env": {"ANTHROPIC_AUTH_TOKEN": "sk-ant-oat01-dummy"}}, "rejected", True),
        ({"ANTHROPIC_AUTH_TOKEN": "another-programs-token"}, {}, "rejected", True),
        ({}, {"apiKeyHelper": "print-key"}, "rejected", False),
        ({}, {"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}, "rejected", False),
        ({}, ["not settings"], "rejected", True),
    ],
)
def test_active_api_key_takes_precedence_over_login(
    home_directory, monkeypatch, variables, settings, key_response, is_subscription
):
    state = {
        "oauthAccount": {"organizationType": "claude_pro"},
        "customApiKeyResponses": {key_response: [API_KEY[-20:]]},
    }
    (home_directory / ".claude.json").write_text(json.dumps(state))
    (home_directory / ".claude").mkdir(exist_ok=True)
    (home_directory / ".claude/settings.json").write_text(json.dumps(settings))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert detect_plan().subscription is is_subscription
