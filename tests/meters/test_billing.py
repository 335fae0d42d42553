"""The billed cost of a response: media tokens, tool fees, declined attempts, regions and the answering model."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

from agentobs import Budget, Guard, Usage, price, pricing
from agentobs.meters import Reading, read

TIMESTAMP = datetime(2026, 11, 20, tzinfo=UTC)


def compute_bill(requests):
    return sum(
        request.reported_usd
        if request.trust_reported
        else price(request.model, request.usage, TIMESTAMP, tier=request.tier).usd
        for request in requests
    )


def list_modalities(**tokens_by_modality):
    return [{"modality": name.upper(), "tokenCount": count} for name, count in tokens_by_modality.items()]


def test_gemini_cached_audio_is_counted_once():
    usage = {
        "promptTokenCount": 10_000,
        "cachedContentTokenCount": 4000,
        "candidatesTokenCount": 100,
        "promptTokensDetails": list_modalities(text=2000, audio=7000, video=1000),
        "cacheTokensDetails": list_modalities(text=1000, audio=3000),
    }
    [request] = requests = read({"modelVersion": "gemini-2.5-flash", "usageMetadata": usage})
    assert request.usage == Usage(
        input=1000, input_audio=4000, input_video=1000, cache_read=1000, cache_read_audio=3000, output=100
    )
    assert compute_bill(requests) == Decimal("0.00518")  # 2,000 x 0.30 + 4,000 x 1 + 1,000 x 0.03 + 3,000 x 0.10 + 250


def test_gemini_image_output_excludes_thoughts():
    usage = {"promptTokenCount": 500, "candidatesTokenCount": 1120, "thoughtsTokenCount": 250}
    usage["candidatesTokensDetails"] = list_modalities(image=1120)
    assert compute_bill(read({"modelVersion": "gemini-3-pro-image", "usageMetadata": usage})) == Decimal("0.1384")


def test_gemini_interaction_is_read():
    usage = {"total_input_tokens": 90, "total_output_tokens": 10, "total_thought_tokens": 5, "total_cached_tokens": 20}
    usage["input_tokens_by_modality"] = [{"modality": "audio", "tokens": 30}]
    [request] = read([{"interaction": {"model": "m", "status": "completed", "usage": usage}}])
    assert (request.usage, request.complete) == (Usage(input=40, input_audio=30, cache_read=20, output=15), True)


def test_realtime_response_prices_audio_and_cached_audio():
    input_details = {"audio_tokens": 3000, "cached_tokens": 2500, "cached_tokens_details": {"audio_tokens": 2000}}
    usage = {"input_tokens": 4000, "output_tokens": 600, "input_token_details": input_details}
    usage["output_token_details"] = {"audio_tokens": 500}
    requests = read({"type": "response.done", "response": {"usage": usage}}, "gpt-realtime")
    assert compute_bill(requests) == Decimal("0.0686")  # 500 x 4 + 1,000 x 32 + 2,500 x 0.4 + 100 x 16 + 500 x 64


def test_image_endpoint_output_is_image_tokens():
    response = {"data": [{"b64_json": "AA=="}], "usage": {"input_tokens": 100, "output_tokens": 1000}}
    assert compute_bill(read(response, "gpt-image-1.5")) == Decimal("0.0325")


def test_hosted_tools_are_billed_with_response():
    output = [{"type": "file_search_call"}] * 2 + [{"type": "file_search_call", "status": "failed"}]
    response = {
        "model": "gpt-5",
        "usage": {"input_tokens": 800, "output_tokens": 100},
        "output": output + [{"type": "web_search_call"}] * 3,
        "tools": [{"type": "image_generation", "model": "gpt-image-1.5"}],
        "tool_usage": {"web_search": {"num_requests": 1}, "image_gen": {"input_tokens": 200, "output_tokens": 1000}},
    }
    assert [compute_bill([request]) for request in read(response, "gpt-5")] == [Decimal("0.017"), Decimal("0.033")]


def test_chat_search_model_is_billed_for_one_search():
    response = {"model": "gpt-5-search-api", "usage": {"prompt_tokens": 800, "completion_tokens": 100}}
    assert compute_bill(read(response)) == Decimal("0.012")


@pytest.mark.parametrize(
    ("category", "declined_output_tokens", "expected_usd"),
    [(None, 0, "0.075"), ("cyber", 0, "0.075"), ("bio", 0, "0.175"), ("new", 0, "0.175"), ("cyber", 100, "0.18")],
)
def test_declined_attempt_is_billed_by_category_and_output(category, declined_output_tokens, expected_usd):
    reply_usage = {"input_tokens": 10_000, "output_tokens": 1000}
    iterations = [
        {"type": "message", "model": "claude-fable-5", "input_tokens": 10_000, "output_tokens": declined_output_tokens},
        {"type": "fallback_message", "model": "claude-opus-4-8", **reply_usage},
    ]
    block = {"type": "fallback", "to": {"model": "claude-opus-4-8"}, "trigger": {"category": category}}
    usage = reply_usage | {"iterations": iterations}
    events = [
        {"type": "message_start", "message": {"model": "claude-fable-5", "usage": {"cache_read_input_tokens": 12_000}}},
        {"type": "content_block_start", "content_block": block},
        {"type": "message_delta", "usage": usage},
    ]
    response = {"type": "message", "model": "claude-opus-4-8", "content": [block], "usage": usage}
    assert compute_bill(read(response)) == compute_bill(read(events, "claude-fable-5")) == Decimal(expected_usd)


@pytest.mark.parametrize(
    ("stop_details", "expected_usd"), [({"category": "cyber"}, "0"), ({"category": "bio"}, "0.1"), (None, "0.1")]
)
def test_refusal_before_output_is_billed_by_category(stop_details, expected_usd):
    response = {"type": "message", "model": "claude-fable-5", "stop_reason": "refusal", "stop_details": stop_details}
    assert compute_bill(read(response | {"usage": {"input_tokens": 10_000}})) == Decimal(expected_usd)


@pytest.mark.parametrize(
    ("url", "usage_fields", "expected_tier"),
    [
        ("https://api.anthropic.com/v1/messages", {"inference_geo": "global"}, "standard"),
        ("https://api.anthropic.com/v1/messages", {"inference_geo": "us", "speed": "fast"}, "fast-regional"),
        ("https://eu.api.openai.com/v1/responses", {"service_tier": "flex"}, "flex-regional"),
        ("https://us-east5-aiplatform.googleapis.com/v1/projects/p", {}, "regional"),
        ("https://aiplatform.eu.rep.googleapis.com/v1", {}, "regional"),
        ("https://aiplatform.googleapis.com/v1", {}, "standard"),
        ("", {"service_tier": "key\0 123"}, "unknown"),
        ("https://gateway.example/eu.api.openai.com/v1", {"service_tier": "defaultdefault"}, "standard"),
    ],
)
def test_region_comes_from_url_or_usage(url, usage_fields, expected_tier):
    (reading := Reading(url=url)).add({"type": "message", "usage": {"input_tokens": 1, **usage_fields}})
    assert reading.metered()[0].tier == expected_tier


@pytest.mark.parametrize(
    ("requested_model", "reported_model", "expected_model"),
    [
        ("gpt-5", "gpt-5-2025-08-07", "gpt-5-2025-08-07"),
        ("gpt-5", "", "gpt-5"),
        ("gpt-5", "deployment-7", "gpt-5"),
        ("gpt-5", "gpt-5-mini", "gpt-5-mini"),
        ("gpt-5-mini", "gpt-5", "gpt-5"),
        ("gpt-5-mini", "anthropic/claude-sonnet-4.6", "anthropic/claude-sonnet-4.6"),
        ("gpt-5-mini", "acme/huge-model", "acme/huge-model"),
        ("router", "claude-sonnet-4-6", "claude-sonnet-4-6"),
        ("ollama/llama3", "gpt-3.5-turbo", "ollama/llama3"),
        ("openrouter/qwen/qwen3-coder:free", "qwen/qwen3-coder", "openrouter/qwen/qwen3-coder:free"),
        ("openrouter/auto", "anthropic/claude-sonnet-4.6", "openrouter/anthropic/claude-sonnet-4.6"),
        ("groq/openai/gpt-oss-20b", "openai/gpt-oss-120b", "groq/openai/gpt-oss-120b"),
        ("us.anthropic.claude-sonnet-4-6", "claude-sonnet-4-6", "us.anthropic.claude-sonnet-4-6"),
        ("us.anthropic.claude-fable-5", "claude-opus-4-8", "anthropic.claude-opus-4-8"),
        ("global.anthropic.claude-fable-5", "claude-opus-4-8", "global.anthropic.claude-opus-4-8"),
        ("claude-opus-4-5@20251101", "claude-opus-4-5-20251101", "claude-opus-4-5@20251101"),
        ("claude-opus-4-8-fast", "claude-opus-4-8", "claude-opus-4-8-fast"),
        ("negotiated", "gpt-5-2025-08-07", "negotiated"),
        ("shop-default", "claude-haiku-4-5-20251001", "claude-haiku-4-5-20251001"),
        ("shop-default", "gpt-5", "gpt-5"),
    ],
)
def test_billed_model_is_the_answering_model_at_the_requested_seller(requested_model, reported_model, expected_model):
    pricing.set_price("negotiated", input=1, output=2)
    pricing.set_alias("shop-default", "claude-haiku-4-5")
    response = {"model": reported_model, "usage": {"prompt_tokens": 1, "completion_tokens": 1}}
    assert read(response, requested_model)[0].model == expected_model


def test_model_decorator_charges_billed_cost_and_requested_model():
    guard = Guard("bot", budgets=[Budget(usd=100, period="run")])

    @guard.model
    def call_model(model, usage):
        return {"usage": usage}

    with guard.run() as run:
        call_model("acme/unlisted", {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.25, "is_byok": False})
        call_model("us.anthropic.claude-sonnet-4-6", {"inputTokens": 10**6, "outputTokens": 0})
        guard.record("claude-sonnet-4-6", Usage(input=10**6), tier="batch-regional")
        assert run.spent == Decimal("0.25") + Decimal("3.3") + Decimal("1.65")
