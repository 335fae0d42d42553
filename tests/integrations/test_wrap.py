import asyncio
import base64
import gc
import time
import zlib
from decimal import Decimal

import pytest

from agentobs import Budget, BudgetExceeded, ConfigError, UnpricedModel, Usage, meters
from agentobs.guard.clients import token_estimates
from agentobs.testing import MemoryGuard

anthropic, openai, _ = map(pytest.importorskip, ("anthropic", "openai", "google.genai"))

import httpx2  # noqa: E402

from support.providers import CACHED_USAGE, CALL_USAGE, MODELS_BY_API, MockProvider, send_prompt  # noqa: E402

parametrize_api = pytest.mark.parametrize("api", MODELS_BY_API)
parametrize_stream = pytest.mark.parametrize("stream", [False, True])
HELLO_REQUEST = {"model": "claude-sonnet-4-5", "max_tokens": 1_000, "messages": [{"role": "user", "content": "Hello"}]}


def create_capped_guard(usd=1, **options):
    return MemoryGuard(budgets=[Budget(usd=usd, period="monthly")], **options)


def wait_for_model_calls(guard):
    deadline = time.monotonic() + 10
    while not guard.model_calls and time.monotonic() < deadline:
        time.sleep(0.01)
    return guard.model_calls


def complete_request(client, api, stream=False, is_async=False, **options):
    async def send_async():
        reply = await send_prompt(client, api, stream=stream, is_async=True, **options)
        return [event async for event in reply] if stream else reply

    if is_async:
        return asyncio.run(send_async())
    reply = send_prompt(client, api, stream=stream, **options)
    return list(reply) if stream else reply


@parametrize_api
@parametrize_stream
@pytest.mark.parametrize("is_async", [False, True])
def test_wrapped_call_is_recorded_once_and_matches_unwrapped_call(api, stream, is_async):
    guard, provider, baseline_provider = (
        create_capped_guard(),
        MockProvider(Usage(input=900, cache_read=4_000, output=71)),
        MockProvider(),
    )
    client = provider.create_client(api, is_async)
    assert guard.wrap(guard.wrap(client)) is client
    reply = complete_request(client, api, stream, is_async)
    baseline_reply = complete_request(baseline_provider.create_client(api, is_async), api, stream, is_async)
    assert [(call.usage, call.estimated) for call in guard.model_calls] == [(provider.usage, False)]
    assert guard.spent == provider.billed_usd
    assert len(reply) == len(baseline_reply) if stream else type(reply) is type(baseline_reply)
    if (api, stream) != ("chat", True):
        assert provider.request_bodies == baseline_provider.request_bodies
        assert meters.read(reply)[0].usage == provider.usage


@parametrize_api
@pytest.mark.parametrize("is_async", [False, True])
def test_refusals_propagate_without_wrapping_or_retry(api, is_async):
    guard, provider = create_capped_guard("0.0001"), MockProvider()
    client = guard.wrap(provider.create_client(api, is_async))
    with pytest.raises(BudgetExceeded) as exc_info:
        complete_request(client, api, is_async=is_async)
    with pytest.raises(UnpricedModel):
        complete_request(client, api, is_async=is_async, model="unheard-of")
    assert (exc_info.type, provider.request_bodies, len(guard.refusals)) == (BudgetExceeded, [], 1)


@parametrize_stream
def test_cached_call_is_priced_by_token_class(stream):
    guard = create_capped_guard()
    complete_request(guard.wrap(MockProvider(CACHED_USAGE).create_client("anthropic")), "anthropic", stream)
    assert guard.spent == Decimal("0.099")


def test_wrap_guards_later_copies_and_helpers_but_not_earlier_copies():
    guard, provider = create_capped_guard(5), MockProvider()
    client = provider.create_client("anthropic")
    earlier_copy = client.with_options()
    guard.wrap(client)
    earlier_copy.messages.create(**HELLO_REQUEST)
    assert guard.model_calls == []
    client.with_options(timeout=5).copy(http_client=provider.create_http_client()).beta.messages.create(**HELLO_REQUEST)
    client.with_middleware(lambda request, call_next: call_next(request)).messages.parse(**HELLO_REQUEST)
    client.messages.with_raw_response.create(**HELLO_REQUEST)
    with client.messages.stream(**HELLO_REQUEST) as events:
        assert events.get_final_text() == "Done."
    client.messages.count_tokens(model=HELLO_REQUEST["model"], messages=HELLO_REQUEST["messages"])
    assert [call.usage for call in guard.model_calls] == [CALL_USAGE] * 4
    with pytest.raises(ConfigError, match="already wrapped"):
        create_capped_guard().wrap(client)


def test_tool_runners_record_every_request_and_forward_refusals():
    guard = create_capped_guard()

    @guard.tool(on_refusal="return")
    def shell(command: str) -> str:
        """Run a command."""
        return "ran"

    script = [("shell", {"command": "rm -rf /"})]
    anthropic_provider, google_provider = MockProvider(script=script), MockProvider(script=script)
    client = guard.wrap(anthropic_provider.create_client("anthropic"))
    client.beta.messages.tool_runner(**HELLO_REQUEST, tools=[anthropic.beta_tool(shell)]).until_done()
    chat = (google_client := guard.wrap(google_provider.create_client("google"))).chats.create(
        model=MODELS_BY_API["google"], config={"tools": [shell]}
    )
    chat.send_message("Go")
    google_client.close()
    assert len(guard.model_calls) == 4
    assert all(
        "Blocked by agentobs" in str(provider.request_bodies[-1]) for provider in (anthropic_provider, google_provider)
    )


@pytest.mark.parametrize("api", ["anthropic", "chat"])
def test_errors_and_failed_connections_are_not_charged(api):
    guard = create_capped_guard()
    complete_request(guard.wrap(MockProvider(script=[529, httpx2.ConnectError("down")]).create_client(api)), api)
    with pytest.raises((anthropic.BadRequestError, openai.BadRequestError)):
        complete_request(guard.wrap(MockProvider(script=[400]).create_client(api)), api, stream=True)
    assert ([call.usage for call in guard.model_calls], guard.budgets()[0].held) == ([CALL_USAGE], 0)


def test_gateway_error_is_not_recorded_as_reply():
    guard, transport = (
        create_capped_guard(),
        httpx2.MockTransport(lambda request: httpx2.Response(403, json={"message": "No."})),
    )
    client = MockProvider().create_client("chat").copy(http_client=httpx2.Client(transport=transport))
    with pytest.raises(openai.PermissionDeniedError):
        send_prompt(guard.wrap(client), "chat")
    assert guard.model_calls == []


def test_stream_collected_during_ledger_write_is_charged():
    guard = create_capped_guard()
    next(stream := send_prompt(guard.wrap(MockProvider().create_client("anthropic")), "anthropic", stream=True))
    with guard._get_enforcer().ledger.begin_write():
        del stream
        gc.collect()
    assert [call.usd for call in wait_for_model_calls(guard)] == [Decimal("0.075")]


@parametrize_api
def test_abandoned_stream_is_charged_to_originating_run(api):
    guard = MemoryGuard(budgets=[Budget(usd=1, period="monthly", per="customer")])
    client = guard.wrap(MockProvider().create_client(api))
    with guard.run(customer="acme"):
        next(stream := send_prompt(client, api, stream=True))
    del stream
    gc.collect()
    [call], [status] = guard.model_calls, guard.budgets()
    assert (call.estimated, call.usage.output, status.group, status.held) == (True, 1_000, "acme", 0)


@parametrize_api
def test_async_stream_open_at_loop_shutdown_is_charged_without_warning(api, caplog):
    guard = create_capped_guard()

    async def run_scenario():
        async for _ in await send_prompt(
            guard.wrap(MockProvider().create_client(api, True)), api, stream=True, is_async=True
        ):
            break

    asyncio.run(run_scenario())
    gc.collect()
    assert ([call.estimated for call in wait_for_model_calls(guard)], caplog.text) == ([True], "")


def test_closed_stream_without_output_limit_is_charged_below_hold():
    guard = create_capped_guard()
    with send_prompt(
        guard.wrap(MockProvider().create_client("chat")), "chat", model="gpt-5", max_tokens=None, stream=True
    ) as stream:
        next(stream)
    assert 0 < guard.spent < Decimal("0.1")


def test_canceled_call_is_charged_as_estimate():
    guard, provider = create_capped_guard(), MockProvider(delay_seconds=30)

    async def run_scenario():
        task = asyncio.create_task(send_prompt(guard.wrap(provider.create_client("anthropic", True)), "anthropic"))
        while not provider.charges:
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(run_scenario())
    assert ([call.estimated for call in guard.model_calls], guard.budgets()[0].held) == ([True], 0)


def test_requested_usage_chunk_is_forwarded():
    client = create_capped_guard().wrap(MockProvider().create_client("chat"))
    assert (
        complete_request(client, "chat", True, stream_options={"include_usage": True})[-1].usage.total_tokens == 21_000
    )


@pytest.mark.parametrize("text", ["Hello", "The ship left the harbour before dawn, heavy with salt. " * 1_430])
def test_64_concurrent_streams_stay_under_limit(text):
    guard, provider = create_capped_guard(), MockProvider(delay_seconds=0.01)
    client = guard.wrap(provider.create_client("anthropic", True))

    async def stream_until_refused():
        while True:
            async for _ in await send_prompt(client, "anthropic", text, stream=True):
                pass

    async def run_scenario():
        return await asyncio.gather(*(stream_until_refused() for _ in range(64)), return_exceptions=True)

    assert {type(error) for error in asyncio.run(run_scenario())} == {BudgetExceeded}
    assert guard.spent == provider.billed_usd == Decimal("0.975")


@parametrize_api
def test_output_limit_is_lowered_with_warning(api, caplog):
    def compute_max_usage(body):
        output_limits = body | body.get("generationConfig", {})
        return Usage(input=5, output=next(value for key, value in output_limits.items() if key.startswith("max")))

    guard, provider = create_capped_guard("0.05"), MockProvider(compute_max_usage)
    complete_request(guard.wrap(provider.create_client(api)), api, max_tokens=20_000 if api == "anthropic" else None)
    assert Decimal("0.049") < provider.billed_usd <= Decimal("0.05")
    assert "to fit the budget" in caplog.text


def test_lowered_limit_reserves_reply_tokens_and_divides_among_choices():
    provider = MockProvider()
    thinking_config = {"type": "enabled", "budget_tokens": 16_000}
    complete_request(
        create_capped_guard("0.06").wrap(provider.create_client("anthropic")),
        "anthropic",
        max_tokens=20_000,
        thinking=thinking_config,
    )
    client = create_capped_guard("0.06").wrap(provider.create_client("chat"))
    reply = client.chat.completions.with_raw_response.create(model="gpt-4o", messages=HELLO_REQUEST["messages"], n=3)
    thinking_body, choices_body = provider.request_bodies
    assert 1_024 <= thinking_body["thinking"]["budget_tokens"] < thinking_body["max_tokens"] - 256 < 4_000
    assert 1_900 < choices_body["max_completion_tokens"] == int(reply.headers["agentobs-max-tokens"]) < 2_000


def test_hold_includes_stored_conversation():
    guard = create_capped_guard("0.5")
    client = guard.wrap(MockProvider(Usage(input=150_000, output=10)).create_client("responses"))
    with pytest.raises(BudgetExceeded):
        complete_request(client, "responses", previous_response_id=complete_request(client, "responses").id)


def test_unmetered_call_is_refused_under_blocking_budget(caplog):
    provider = MockProvider()
    client, google_client = (
        create_capped_guard().wrap(provider.create_client("chat")),
        create_capped_guard().wrap(provider.create_client("google")),
    )
    for send_unmetered in (
        lambda: client.images.generate(prompt="a cat"),
        lambda: client.realtime.connect(model="gpt-realtime"),
        lambda: client.with_options().responses.connect(),
        lambda: send_prompt(client, "responses", background=True),
        lambda: create_capped_guard().wrap(provider.create_client("anthropic")).messages.batches.create(requests=[]),
        lambda: google_client.aio.live.connect(model="gemini-live"),
        lambda: google_client.caches.create(model="gemini-2.5-flash"),
    ):
        with pytest.raises(ConfigError, match="cannot be metered"):
            send_unmetered()
    assert provider.request_bodies == []
    MemoryGuard().wrap(provider.create_client("chat")).images.generate(prompt="a cat")
    assert "excluded from reports" in caplog.text


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_model_decorator_records_call_once(is_wrapped):
    guard, client = create_capped_guard(), MockProvider().create_client("anthropic")
    guard.model(send_prompt)(guard.wrap(client) if is_wrapped else client, "anthropic")
    assert guard.spent == Decimal("0.075")


def test_attachment_tokens_are_estimated_by_media_type():
    def estimate_tokens(media_type, data):
        part = {"inlineData": {"mimeType": media_type, "data": base64.b64encode(data).decode()}}
        return token_estimates.PromptContent(part).estimate_tokens()

    compressed_pdf = b"%PDF-1.7\n<</Type/ObjStm/N 3>>stream\n" + zlib.compress(
        b"<</Type /Page>>" * 40 + b"<</Type/Pages>>"
    )
    assert estimate_tokens("application/pdf", compressed_pdf) // token_estimates.PDF_PAGE_TOKENS == 40
    assert estimate_tokens("image/png", bytes(3_000_000)) // token_estimates.IMAGE_TOKENS == 1
    assert token_estimates.estimate_text_tokens("港の船は夜明け前に出た" * 100) > 1_500
