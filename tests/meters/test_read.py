from types import SimpleNamespace

import pytest

from agentobs import ConfigError, Usage
from agentobs.meters import Metered, read

from support import providers

EXPECTED_USAGE = Usage(input=900, cache_read=4_000, output=71)


@pytest.mark.parametrize("dialect", providers.RESPONSE_BUILDERS.values())
def test_response_and_stream_have_equal_usage(dialect):
    response, events = dialect({"stream_options": {"include_usage": True}}, "m", EXPECTED_USAGE, None, "1")
    assert read(response) == read(events) == read(iter(events)) == [Metered("m", EXPECTED_USAGE)]


def test_interrupted_stream_is_incomplete():
    events = providers.build_anthropic_response({}, "m", providers.CACHED_USAGE, None, "1")[1]
    assert read(events) == [Metered("m", providers.CACHED_USAGE)]
    assert not read(events[:3])[0].complete


def test_anthropic_meter_reads_iterations_tier_and_searches():
    iterations = [
        {"type": "compaction", "input_tokens": 500, "output_tokens": 50},
        {"type": "advisor_message", "model": "wise", "input_tokens": 30, "output_tokens": 3},
        {"type": "message", "input_tokens": 10, "output_tokens": 1},
    ]
    usage = iterations[2] | {"iterations": iterations, "speed": "fast", "server_tool_use": {"web_search_requests": 2}}
    assert read({"type": "message", "model": "m", "usage": usage}) == [
        Metered("m", Usage(input=10, output=1, web_searches=2), "fast"),
        Metered("m", Usage(input=500, output=50), "fast"),
        Metered("wise", Usage(input=30, output=3)),
    ]


@pytest.mark.parametrize(
    ("service_tier", "expected_tier"), [("default", "standard"), ("flex", "flex"), ("ultrafast", "ultrafast")]
)
def test_openai_meter_reads_cache_writes_searches_and_tier(service_tier, expected_tier):
    token_details = {
        "cached_tokens": 10,
        "cache_write_tokens": 30,
        "cache_write_tokens_details": {"ttl_12h_tokens": 20},
    }
    output = [
        {"type": "web_search_call", "action": {"type": action_type}}
        for action_type in ("search", "open_page", "search")
    ]
    usage = {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": token_details}
    expected = Usage(input=60, output=5, cache_read=10, cache_write=10, cache_write_1h=20, web_searches=2)
    assert read({"model": "m", "service_tier": service_tier, "usage": usage, "output": output}) == [
        Metered("m", expected, expected_tier)
    ]


@pytest.mark.parametrize(("model", "search_count"), [("gemini-2.5-pro", 1), ("gemini-3-pro", 2)])
def test_google_meter_reads_tool_prompts_searches_and_tier(model, search_count):
    usage = {"promptTokenCount": 10, "toolUsePromptTokenCount": 5, "trafficType": "ON_DEMAND_PRIORITY"}
    candidates = [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}]
    requests = read({"modelVersion": model, "usageMetadata": usage, "candidates": candidates})
    assert requests == [Metered(model, Usage(input=15, web_searches=search_count), "priority")]


def test_read_accepts_custom_response_object():
    assert read(SimpleNamespace(model="m", usage=EXPECTED_USAGE)) == [Metered("m", EXPECTED_USAGE)]


@pytest.mark.parametrize("response", ["text", None, {}, [], {"choices": []}])
def test_response_without_usage_raises_config_error(response):
    with pytest.raises(ConfigError, match="contains no usage"):
        read(response)
