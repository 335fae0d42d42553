import pytest

from agentobs import ConfigError, evaluation
from agentobs._util.config import write_json


def load_settings(**settings):
    write_json(evaluation.path(), {"api": "openai", "model": "m"} | settings)
    return evaluation.load()


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"keyVariable": "sk-swordfish"}, "not the key"),
        ({"url": "https://ann:swordfish@models.example/v1"}, "no password or query"),
        ({"url": "https://models.example/v1?key=swordfish"}, "no password or query"),
        ({"dailyUsd": 0}, "above 0"),
        ({"maxCharacters": 100}, "from 5,000"),
        ({"checks": [{"name": "a: b", "question": "Well?"}]}, "a check's name"),
        ({"checks": [{"name": "tidy", "question": " "}]}, "a check's question"),
    ],
)
def test_invalid_setting_error_names_file_and_omits_secret(settings, expected_message):
    with pytest.raises(ConfigError, match=expected_message) as error:
        load_settings(**settings)
    assert ("evaluation.json" in str(error.value), "swordfish" in str(error.value)) == (True, False)


def test_api_key_is_bound_to_server_and_requires_https(monkeypatch):
    monkeypatch.setenv("MINE", "mine")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "theirs")
    settings = load_settings(url="https://models.example/v1", keyVariable="MINE")
    anthropic_settings = settings.replace(api="anthropic")
    assert (settings.key(), anthropic_settings.key(), anthropic_settings.endpoint) == (
        "mine",
        "theirs",
        "https://api.anthropic.com/v1/messages",
    )
    with pytest.raises(ConfigError, match="plain http"):
        load_settings(url="http://models.example/v1", keyVariable="MINE").key()
