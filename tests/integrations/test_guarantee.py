"""Tests that no route, failure or prompt lets a wrapped client's bill exceed a blocking budget."""

import asyncio
import json
import random
import string
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import Budget, BudgetExceeded, ConfigError, Usage, price, pricing
from agentobs.budget.service import BudgetService
from agentobs.errors import LedgerBusy
from agentobs.guard.clients.event_streams import AwsEvents, ServerSentEvents
from agentobs.testing import MemoryGuard

httpx2, openai = map(pytest.importorskip, ("httpx2", "openai"))

from support.provider_server import encode_aws_event  # noqa: E402
from support.providers import CALL_USAGE, ChunkedStream, MockProvider, encode_sse, send_prompt  # noqa: E402


def create_capped_guard(usd=1):
    return MemoryGuard(budgets=[Budget(usd=usd, period="monthly")])


def wrap_handler(guard, handle_request, base_url="http://mock.invalid/v1"):
    http_client = httpx2.Client(transport=httpx2.MockTransport(handle_request))
    return guard.wrap(openai.OpenAI(api_key="dummy", base_url=base_url, http_client=http_client, max_retries=0))


@pytest.mark.parametrize("base_path", ["/organizations/acme/v1", "/v1/files/gateway", "/v1/conversations"])
def test_base_url_does_not_make_a_route_free(base_path):
    guard = create_capped_guard()
    client = wrap_handler(guard, MockProvider().handle_request, f"http://mock.invalid{base_path}")
    send_prompt(client, "chat")
    client.vector_stores.create(name="free")
    with pytest.raises(ConfigError, match="cannot be metered"):
        client.images.generate(prompt="a cat")
    assert guard.usage == CALL_USAGE


@pytest.mark.parametrize("failure", [httpx2.ReadTimeout("slow"), httpx2.RemoteProtocolError("closed"), 504, 524])
def test_call_that_provider_may_finish_is_charged_as_held(failure):
    guard = create_capped_guard()
    with pytest.raises(openai.APIError):
        send_prompt(wrap_handler(guard, MockProvider(script=[failure]).handle_request), "chat", max_tokens=16_000)
    assert [(call.usage.output, call.estimated) for call in guard.model_calls] == [(16_000, True)]


@pytest.mark.parametrize("usage", [None, {"units": 9}, {"prompt_tokens": 0, "completion_tokens": 0}])
@pytest.mark.parametrize("stream", [False, True])
def test_reply_without_readable_usage_is_charged_as_held(usage, stream):
    body = {"id": "1", "model": "gpt-4o", "choices": [], "usage": usage}
    content = encode_sse([body, "[DONE]"]) if stream else json.dumps(body)
    guard = create_capped_guard()
    client = wrap_handler(guard, lambda request: httpx2.Response(200, content=content))
    list(send_prompt(client, "chat", max_tokens=16_000, stream=stream))
    assert [(call.usage.output, call.estimated) for call in guard.model_calls] == [(16_000, True)]


@pytest.mark.parametrize(
    ("host", "options", "is_charged_as_held"),
    [("api.openai.com", {}, False), ("api.openai.com", {"background": True}, True), ("gateway.invalid", {}, True)],
)
def test_closed_stream_is_charged_as_held_unless_provider_stops(host, options, is_charged_as_held):
    guard = create_capped_guard()
    client = wrap_handler(guard, MockProvider().handle_request, f"https://{host}/v1")
    with send_prompt(client, "responses", max_tokens=16_000, stream=True, **options) as stream:
        next(stream)
    guard.close()
    assert (guard.usage.output == 16_000) is is_charged_as_held


def test_json_reply_to_streaming_request_is_metered():
    guard, body = create_capped_guard(), {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
    list(send_prompt(wrap_handler(guard, lambda _: httpx2.Response(200, json=body)), "chat", stream=True))
    assert guard.usage == Usage(input=9, output=2)


def test_call_waits_for_busy_ledger(monkeypatch):
    guard, errors = create_capped_guard(), [LedgerBusy("the ledger is locked")] * 2
    acquire_hold = BudgetService.acquire_hold

    def acquire_unless_busy(*args, **kwargs):
        if errors:
            raise errors.pop()
        return acquire_hold(*args, **kwargs)

    monkeypatch.setattr(BudgetService, "acquire_hold", acquire_unless_busy)
    send_prompt(wrap_handler(guard, MockProvider().handle_request), "chat")
    assert (errors, guard.usage) == ([], CALL_USAGE)


def test_truncated_stream_is_charged_as_held():
    content = encode_sse([{"id": "1", "choices": [{"index": 0, "delta": {"content": "So"}}]}])
    guard = create_capped_guard()
    client = wrap_handler(
        guard, lambda _: httpx2.Response(200, stream=ChunkedStream(content)), "https://api.openai.com"
    )
    list(send_prompt(client, "chat", max_tokens=16_000, stream=True))
    assert guard.usage.output == 16_000


@pytest.mark.parametrize("alphabet", [string.digits + " " * 10, string.ascii_lowercase, string.punctuation, "ACGT"])
def test_concurrent_prompts_of_one_token_per_byte_stay_under_limit(alphabet):
    provider = MockProvider(
        lambda body: Usage(input=len(body["messages"][0]["content"]), output=10), delay_seconds=0.01
    )
    guard, generator = create_capped_guard("0.5"), random.Random(1)
    client = guard.wrap(provider.create_client("chat", True))

    async def send_prompts():
        await send_prompt(client, "chat", max_tokens=10)
        prompts = ("".join(generator.choices(alphabet, k=30_000)) for _ in range(16))
        calls = (send_prompt(client, "chat", prompt, max_tokens=10) for prompt in prompts)
        await asyncio.gather(*calls, return_exceptions=True)

    asyncio.run(send_prompts())
    assert Decimal("0.4") < provider.billed_usd == guard.spent <= Decimal("0.5")


def test_lowered_output_leaves_room_for_upper_bound_of_prompt():
    def compute_usage(body):
        return Usage(input=len(body["messages"][0]["content"]), output=body["max_completion_tokens"])

    guard, provider = create_capped_guard("0.1"), MockProvider(compute_usage)
    send_prompt(wrap_handler(guard, provider.handle_request), "chat", "e t a " * 1_000, max_tokens=None)
    assert Decimal("0.09") < provider.billed_usd <= Decimal("0.1")


@pytest.mark.parametrize("options", [{"conversation": "conv_1"}, {"previous_response_id": "resp_unknown"}])
def test_stored_context_is_held_at_context_size(options):
    provider = MockProvider()
    send_prompt(wrap_handler(create_capped_guard(5), provider.handle_request), "responses", model="gpt-4.1", **options)
    with pytest.raises(BudgetExceeded):
        send_prompt(
            wrap_handler(create_capped_guard(), provider.handle_request), "responses", model="gpt-4.1", **options
        )
    assert len(provider.request_bodies) == 1


@pytest.mark.parametrize(
    ("limit_usd", "stored_tokens", "expected_routes"),
    [(100, 600_000, ["responses"]), (1, 20_000, ["input_tokens", "responses"]), (1, 600_000, ["input_tokens"])],
)
def test_provider_counts_stored_context_only_under_tight_budget(limit_usd, stored_tokens, expected_routes):
    routes = []

    def handle_request(request):
        routes.append(request.url.path.rpartition("/")[2])
        assert json.loads(request.content)["conversation"] == "conv_1"
        if routes[-1] == "input_tokens":
            return httpx2.Response(200, json={"object": "response.input_tokens", "input_tokens": stored_tokens})
        return MockProvider().handle_request(request)

    guard = create_capped_guard(limit_usd)
    try:
        client = wrap_handler(guard, handle_request, "https://api.openai.com/v1")
        send_prompt(client, "responses", model="gpt-4.1", conversation="conv_1")
    except BudgetExceeded:
        assert guard.model_calls == []
    assert routes == expected_routes


@given(chunk_size=st.integers(1, 400), line_ending=st.sampled_from([b"\n", b"\r\n"]), is_binary=st.booleans())
def test_stream_is_forwarded_whole_and_only_usage_is_decoded(chunk_size, line_ending, is_binary):
    events = [{"id": "first", "usage": {}}, *[{"delta": "word", "index": 0}] * 5, {"usage": {"output_tokens": 5}}]
    if is_binary:
        content = b"".join(encode_aws_event("metadata", event) for event in events)
    else:
        content = encode_sse(events).replace(b"\n", line_ending)
    decoded_events = []
    reader = (AwsEvents if is_binary else ServerSentEvents)(lambda event: decoded_events.append(event) or True)
    chunks = [content[offset : offset + chunk_size] for offset in range(0, len(content), chunk_size)]
    assert b"".join(map(reader.read_chunk, [*chunks, b""])) == content
    assert (decoded_events, reader.decode_all_events()) == ([events[0], events[-1]], events)


@pytest.mark.parametrize("has_own_price", [False, True])
def test_model_is_priced_at_its_reseller_unless_user_set_a_price(has_own_price):
    if has_own_price:
        pricing.set_price("openai/gpt-oss-120b", input=1, output=1)
    guard = create_capped_guard()
    client = wrap_handler(guard, MockProvider().handle_request, "https://api.groq.com/openai/v1")
    send_prompt(client, "chat", model="openai/gpt-oss-120b")
    assert guard.spent == (Decimal("0.021") if has_own_price else price("groq/openai/gpt-oss-120b", CALL_USAGE).usd)


def test_image_output_is_lowered_and_held_at_image_rate():
    guard, provider = create_capped_guard("0.3"), MockProvider(script=[httpx2.ReadTimeout("slow")])
    with pytest.raises(httpx2.ReadTimeout):
        send_prompt(
            guard.wrap(provider.create_client("google")), "google", model="gemini-2.5-flash-image", max_tokens=None
        )
    max_tokens = provider.request_bodies[0]["generationConfig"]["maxOutputTokens"]
    assert 9_000 < max_tokens == guard.usage.output_image == guard.usage.completion < 10_000
