"""Usage as OpenAI-compatible and Anthropic-compatible servers, gateways, LiteLLM and Bedrock report it."""

import contextlib
from decimal import Decimal
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import ConfigError, Usage
from agentobs.meters import Metered, Reading, read

CACHED_USAGE = Usage(input=100, output=50, cache_read=700, cache_write=200)
READ_ONLY_USAGE = Usage(input=300, output=50, cache_read=700)


def build_completion(usage, model="m"):
    return {"model": model, "choices": [{"finish_reason": "stop", "message": {}}], "usage": usage}


def build_chunk(finish_reason=None, usage=None, **fields):
    return {"model": "m", "choices": [{"delta": {}, "finish_reason": finish_reason}], "usage": usage, **fields}


def build_counts(prompt_tokens=1000, completion_tokens=50, **fields):
    return {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens, **fields}


def build_message_stream(start_usage, *delta_usages):
    start_event = {"type": "message_start", "message": {"model": "m", "usage": start_usage}}
    return [start_event, *({"type": "message_delta", "delta": {}, "usage": usage} for usage in delta_usages)]


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        pytest.param(build_counts(prompt_cache_hit_tokens=700), READ_ONLY_USAGE, id="deepseek"),
        pytest.param(build_counts(cached_tokens=700), READ_ONLY_USAGE, id="moonshot"),
        pytest.param(build_counts(num_cached_tokens=700), READ_ONLY_USAGE, id="mistral"),
        pytest.param(
            build_counts(prompt_tokens_details={"cached_tokens": 700, "cache_creation_input_tokens": 200}),
            CACHED_USAGE,
            id="qwen",
        ),
        pytest.param(
            build_counts(cache_read_input_tokens=700, cache_creation_input_tokens=200), CACHED_USAGE, id="litellm"
        ),
        pytest.param(
            build_counts(
                cache_creation_input_tokens=200,
                prompt_tokens_details={"cache_creation_token_details": {"ephemeral_1h_input_tokens": 150}},
            ),
            Usage(input=800, output=50, cache_write=50, cache_write_1h=150),
            id="litellm one-hour cache",
        ),
        pytest.param(
            build_counts(100, cache_read_input_tokens=700, cache_creation_input_tokens=200),
            CACHED_USAGE,
            id="prompt excludes cache",
        ),
        pytest.param(
            build_counts(1000, cache_read_input_tokens=700, total_tokens=1750),
            Usage(input=1000, output=50, cache_read=700),
            id="cache only in total",
        ),
        pytest.param(
            build_counts(total_tokens=1750, cached_tokens=700, completion_tokens_details={"reasoning_tokens": 700}),
            Usage(input=300, output=750, cache_read=700),
            id="reasoning only in total",
        ),
        pytest.param(build_counts("1000", "50"), Usage(input=1000, output=50), id="strings"),
        pytest.param(build_counts(None, total_tokens=1050), Usage(input=1000, output=50), id="prompt only in total"),
        pytest.param({"billed_units": {"input_tokens": 9, "output_tokens": 2}}, Usage(input=9, output=2), id="cohere"),
    ],
)
def test_completion_usage_is_read_under_each_name(usage, expected):
    assert read(build_completion(usage)) == [Metered("m", expected)]


@pytest.mark.parametrize(
    "response",
    [
        build_completion({}),
        build_completion({"tokens_in": 10, "tokens_out": 5}),
        build_completion({"total_tokens": 15}),
        build_completion({"prompt_tokens": 10, "generated": 5}),
        build_completion(build_counts(0, 0, total_tokens=0, cost=0)),
        build_completion(build_counts(-1, float("nan"))),
        {"type": "message", "usage": {"input_tokens": 0, "output_tokens": 0}},
        {"usage": {"inputTokens": 0, "outputTokens": 0}},
        {"candidates": [], "usageMetadata": {"trafficType": "ON_DEMAND"}},
        {"text": "hello", "usage": {"type": "duration", "seconds": 3}},
    ],
)
def test_unknown_usage_is_not_read_as_zero(response):
    (reading := Reading()).add(response)
    assert reading.metered() == []
    with pytest.raises(ConfigError, match="contains no usage"):
        read(response)


def test_output_without_input_is_incomplete():
    assert read(build_completion(build_counts(0))) == [Metered("m", Usage(output=50), complete=False)]


@pytest.mark.parametrize(
    "chunks",
    [
        pytest.param([build_chunk(usage=build_counts()), build_chunk("stop")], id="before the last chunk"),
        pytest.param([build_chunk(usage=build_counts(1000, n)) for n in (1, 50)] + [build_chunk("stop")], id="growing"),
        pytest.param([build_chunk("stop", build_counts())] * 3, id="repeated"),
        pytest.param([build_chunk("stop", build_counts()), build_chunk(usage=build_counts(0, 0))], id="later zeros"),
        pytest.param([build_chunk(usage=build_counts(1000, 0)), build_chunk("stop", build_counts(0))], id="split"),
        pytest.param([build_chunk("stop", x_groq={"usage": build_counts()})], id="groq"),
        pytest.param([{"model": "m", "choices": [{"finish_reason": "stop", "usage": build_counts()}]}], id="moonshot"),
        pytest.param([{"model": "m", "response": "hi", "prompt_eval_count": 1000, "eval_count": 50}], id="ollama"),
    ],
)
def test_stream_usage_is_read_at_any_position(chunks):
    assert read(chunks) == [Metered("m", Usage(input=1000, output=50))]


@pytest.mark.parametrize("last_chunk", [build_chunk("stop"), build_chunk(usage=build_counts(1000, 9))])
def test_stream_without_final_output_count_is_incomplete(last_chunk):
    assert not read([build_chunk(usage=build_counts(1000, 0)), last_chunk])[0].complete


@pytest.mark.parametrize(
    ("start_usage", "delta_usage"),
    [
        ({"input_tokens": 300, "cache_read_input_tokens": 700}, {"input_tokens": 0, "cache_read_input_tokens": 0}),
        ({"input_tokens": 300, "cache_read_input_tokens": 700}, {"input_tokens": 0, "cache_read_input_tokens": 700}),
        ({"input_tokens": 0}, {"input_tokens": 300, "cache_read_input_tokens": 700}),
        ({"input_tokens": 1200}, {"input_tokens": 300, "cache_read_input_tokens": 700}),
        ({"input_tokens": 100, "cache_read_input_tokens": 700}, {"input_tokens": 300, "cache_read_input_tokens": None}),
        ({"input_tokens": 0}, {"prompt_tokens": 1000, "cached_tokens": 700}),
    ],
)
def test_message_delta_corrects_but_never_erases_counts(start_usage, delta_usage):
    events = build_message_stream(start_usage, delta_usage | {"output_tokens": 50}, {"output_tokens": 0})
    assert read(events) == [Metered("m", READ_ONLY_USAGE)]


def test_message_delta_with_more_input_keeps_omitted_cache_count():
    events = build_message_stream({"input_tokens": 1, "cache_read_input_tokens": 70}, {"input_tokens": 900})
    assert read(events)[0].usage == Usage(input=900, cache_read=70)


def test_first_chunk_with_only_prompt_usage_is_incomplete():
    assert not read([{"object": "chat.completion.chunk", "choices": [], "usage": build_counts(1000, 0)}])[0].complete


def test_message_delta_can_move_all_input_to_cache():
    delta_usage = {"input_tokens": 0, "cache_read_input_tokens": 900, "output_tokens": 5}
    assert read(build_message_stream({"input_tokens": 900}, delta_usage))[0].usage == Usage(cache_read=900, output=5)


@pytest.mark.parametrize(
    ("cost_fields", "expected_usd"),
    [
        ({"cost": 0.0123, "is_byok": False}, "0.0123"),
        ({"cost": 0, "is_byok": False}, "0"),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, "0.021"),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost": {"total_cost": 0.006}}, "0.006"),
        ({"cost_in_usd_ticks": 37_756_000}, "0.0037756"),
        ({"estimated_cost": 4e-05}, "0.00004"),
        *(({"cost": value}, None) for value in (0, -1, "n/a", float("nan"), float("inf"), True)),
    ],
)
def test_reported_cost_is_trusted_only_if_valid(cost_fields, expected_usd):
    [request] = read(build_completion(build_counts(**cost_fields)))
    assert (request.reported_usd, request.trust_reported) == (
        expected_usd and Decimal(expected_usd),
        bool(expected_usd),
    )


def test_litellm_cache_hit_is_free_and_its_cost_is_untrusted():
    def build_response(**hidden_parameters):
        return SimpleNamespace(**build_completion(build_counts()), _hidden_params=hidden_parameters)

    assert read(build_response(cache_hit=True)) == [Metered("m", Usage())]
    expected = Metered("m", Usage(input=1000, output=50), reported_usd=Decimal("0.5"))
    assert read(build_response(response_cost=0.5)) == [expected]


def test_converse_response_and_stream_have_equal_usage():
    usage = {"inputTokens": 100, "outputTokens": 50, "cacheReadInputTokens": 700, "cacheWriteInputTokens": 200}
    usage["cacheDetails"] = [{"ttl": "1h", "inputTokens": 150}, {"ttl": "5m", "inputTokens": 50}]
    body = {"usage": usage, "serviceTier": {"type": "flex"}}
    expected = [Metered("m", Usage(input=100, output=50, cache_read=700, cache_write=50, cache_write_1h=150), "flex")]
    assert read(body, "m") == read([{"messageStop": {}}, {"metadata": body}], "m") == expected


def test_invocation_metrics_apply_only_without_native_usage():
    counts = {"inputTokenCount": 300, "outputTokenCount": 50, "cacheReadInputTokenCount": 700}
    metrics = {"amazon-bedrock-invocationMetrics": counts}
    assert read([{"generation": "hi"}, metrics], "m") == [Metered("m", READ_ONLY_USAGE)]
    native_events = build_message_stream({"input_tokens": 7}, {"output_tokens": 2})
    assert read([*native_events, {"type": "message_stop", **metrics}]) == [Metered("m", Usage(input=7, output=2))]


FIELD_NAMES = st.sampled_from(
    [
        *("type", "usage", "usageMetadata", "choices", "message", "response", "output", "content", "delta", "model"),
        *("iterations", "input_tokens", "output_tokens", "prompt_tokens", "inputTokens", "promptTokenCount", "cost"),
        *("total_tokens", "cached_tokens", "audio_tokens", "metadata", "prompt_tokens_details", "candidates"),
        *("cache_read_input_tokens", "tool_usage", "image_gen", "service_tier"),
    ]
)
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["message", "message_delta", "compaction", "7", "²"]),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(FIELD_NAMES, children, max_size=4),
    max_leaves=12,
)


@given(st.lists(st.dictionaries(FIELD_NAMES, JSON_VALUES, max_size=4), max_size=3))
def test_arbitrary_events_raise_only_config_error(events):
    with contextlib.suppress(ConfigError):
        requests = read(events, "gpt-5")
        assert any(request.usage.total or request.reported_usd is not None for request in requests) or requests[1:]
