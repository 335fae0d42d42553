"""Tests of `Guard.instrument`, and of Bedrock clients, against a mock server."""

import asyncio
import contextlib
import json
import subprocess
import sys
from decimal import Decimal

import pytest

from agentobs import Budget, BudgetExceeded, ConfigError, Guard, Usage
from agentobs.guard.clients import routes
from agentobs.testing import MemoryGuard

httpx2, openai, botocore_exceptions = map(pytest.importorskip, ("httpx2", "openai", "botocore.exceptions"))

from support import model_clients  # noqa: E402
from support.provider_server import use_maximum_output  # noqa: E402
from support.providers import CALL_USAGE, MockProvider, send_prompt  # noqa: E402

CHAT_BODY = {"model": "gpt-4o", "max_tokens": 10, "messages": [{"role": "user", "content": "Hello"}]}


def create_capped_guard(usd=1):
    return MemoryGuard(budgets=[Budget(usd=usd, period="monthly")])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", model_clients.CLIENT_CALLS)
def test_client_call_is_charged_once_and_refused_when_over_budget(name, stream, serve, instrument):
    provider = MockProvider(Usage(input=900, cache_read=4_000, output=71))
    url, guard = serve(provider), instrument(create_capped_guard())
    model_clients.CLIENT_CALLS[name](guard, url, "Hello", stream)
    assert [(call.usage, call.estimated) for call in guard.model_calls] == [(provider.usage, False)]
    assert guard.spent == provider.billed_usd > 0
    guard.record("gpt-4o", Usage(output=100_000))
    with pytest.raises(BudgetExceeded):
        model_clients.CLIENT_CALLS[name](guard, url, "Hello", stream)
    assert (len(provider.request_bodies), len(guard.refusals)) == (1, 1)


def test_uninstrument_stops_metering_and_allows_another_guard(instrument):
    client = MockProvider().create_client("chat")
    first_guard, second_guard = instrument(instrument(MemoryGuard())), MemoryGuard()
    send_prompt(client, "chat")
    with pytest.raises(ConfigError, match="already instruments"):
        second_guard.instrument()
    first_guard.uninstrument()
    send_prompt(client, "chat")
    instrument(second_guard)
    send_prompt(client, "chat")
    assert (len(first_guard.model_calls), len(second_guard.model_calls)) == (1, 1)


def test_libraries_are_patched_on_import_and_restored():
    program = """
import sys
from agentobs.testing import MemoryGuard
(guard := MemoryGuard()).instrument()
assert not {"httpx2", "botocore"} & sys.modules.keys()
import httpx2
original_send = httpx2.Client.send.__wrapped__
guard.uninstrument()
assert httpx2.Client.send is original_send
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_child_process_does_not_wait_for_lock_of_parent_thread():
    program = """
import os, signal, threading, httpx2
from agentobs import Guard
from agentobs.guard.clients import interceptor
(guard := Guard("bot")).instrument()
client = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json={})))
def send_request():
    client.post("http://mock.invalid/v1/chat/completions", json={"model": "gpt-4o", "messages": []})
send_request()
(thread := threading.Thread(target=interceptor._size_caches[guard]._lock.acquire)).start()
thread.join()
if not os.fork():
    signal.alarm(30)
    send_request()
    os._exit(0)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_wrapped_client_reservation_and_decorator_are_not_counted_twice(instrument):
    process_guard, client_guard, provider = instrument(create_capped_guard()), MemoryGuard(), MockProvider()
    send_prompt(client_guard.wrap(provider.create_client("chat")), "chat")
    assert (len(client_guard.model_calls), process_guard.model_calls) == (1, [])
    client = provider.create_client("chat")
    with process_guard.reserve("gpt-4o", CALL_USAGE) as hold:
        send_prompt(client, "chat")
        client.images.generate(prompt="a cat")
        hold.settle(CALL_USAGE)
    process_guard.model(send_prompt)(client, "chat")
    assert [call.usage for call in process_guard.model_calls] == [CALL_USAGE] * 2


def test_other_services_are_not_intercepted(instrument):
    guard = instrument(create_capped_guard())
    client = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json={})))
    for path, body in (
        ("/v1/messages", {"text": "Hi"}),
        ("/v1/messages", {"model": "res.partner", "content": "Hi"}),
        ("/surveys/1/responses", {"model": "T", "content": "A good car"}),
        ("/courses/completions", {"model": "Course", "query": "done"}),
        ("/log", CHAT_BODY),
    ):
        client.post(f"http://shop.invalid{path}", json=body)
    assert guard.model_calls == []
    MockProvider().create_http_client().post("http://mock.invalid/v1/chat/completions", json=CHAT_BODY)
    assert guard.usage == CALL_USAGE


@pytest.mark.parametrize(
    ("resource_name", "is_model_session"),
    [
        ("/v1/realtime?model=gpt-realtime", True),
        ("/openai/realtime?api-version=1&deployment=voice", True),
        ("/v1/live/sessions", True),
        ("/v1/responses", True),
        ("/v1/realtime?project=shop&channels[]=orders", False),
        ("/v1/live/scores", False),
    ],
)
def test_only_model_websockets_are_intercepted(resource_name, is_model_session):
    assert routes.is_provider_socket("shop.invalid", resource_name) is is_model_session


def test_metering_resumes_after_async_reservation(database_backend, instrument):
    guard = instrument(Guard("bot", budgets=[Budget(usd=100, period="monthly")]))

    async def reserve_then_send():
        async with guard.run() as run:
            async with guard.reserve("gpt-4o", Usage()) as hold:
                hold.settle(Usage())
            await asyncio.to_thread(send_prompt, provider.create_client("chat"), "chat")
        return run

    provider = MockProvider()
    assert asyncio.run(reserve_then_send()).spent == provider.billed_usd > 0


def post_to_gateway(path, content, response_chunks):
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, content=iter(response_chunks)))
    httpx2.Client(transport=transport).post(f"http://gateway.invalid{path}", content=content)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "request_fields", "response_fields"),
    [
        ("/v1/chat/completions/", {}, {}),
        ("/openai/deployments/gpt-4o/chat/completions", {"model": None}, {}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "half an emoji \ud83d"}]}, {}),
        ("/v1/chat/completions", {}, {"logprob": float("-inf"), "token": "\ud83d"}),
        ("/v1/chat/completions", {}, {"metrics": None}),
    ],
)
def test_gateway_variants_are_charged_exactly(path, request_fields, response_fields, stream, instrument):
    guard = instrument(create_capped_guard())
    first_event = {"object": "chat.completion", "model": "gpt-4o", "choices": []} | response_fields
    last_event = first_event | {"usage": {"prompt_tokens": 9, "completion_tokens": 7}}
    chunks = [f"data: {json.dumps(event)}\n\n" for event in (first_event, last_event)]
    content = json.dumps(CHAT_BODY | {"stream": stream} | request_fields)
    post_to_gateway(path, content, map(str.encode, chunks if stream else [json.dumps(last_event)]))
    assert [(call.usage, call.estimated) for call in guard.model_calls] == [(Usage(input=9, output=7), False)]


def test_streamed_request_body_is_refused_under_blocking_budget(instrument):
    instrument(create_capped_guard())
    with pytest.raises(ConfigError, match="cannot be metered"):
        post_to_gateway("/v1/chat/completions", iter([json.dumps(CHAT_BODY).encode()]), [])


def test_request_that_cannot_be_prepared_is_not_charged(instrument):
    guard = instrument(create_capped_guard())
    with pytest.raises(TypeError):
        post_to_gateway("/v1/chat/completions", json.dumps(CHAT_BODY | {"stream": True, "stream_options": "x"}), [])
    assert (guard.model_calls, guard.budgets()[0].held) == ([], 0)


def test_larger_of_two_output_limits_is_held(instrument):
    guard = instrument(create_capped_guard())
    post_to_gateway("/v1/chat/completions", json.dumps(CHAT_BODY | {"max_completion_tokens": 1}), [b"{}"])
    assert guard.usage.output == CHAT_BODY["max_tokens"]


def test_call_after_settlement_is_metered_inside_reservation(instrument):
    guard = instrument(create_capped_guard())
    with guard.reserve(CHAT_BODY["model"], Usage(output=5)) as hold:
        hold.settle(Usage(output=5))
        post_to_gateway("/v1/chat/completions", json.dumps(CHAT_BODY), [b"{}"])
    assert guard.usage.output == 5 + CHAT_BODY["max_tokens"]


def test_zero_output_limit_is_held_as_no_limit(instrument):
    guard = instrument(create_capped_guard())
    post_to_gateway("/v1/chat/completions", json.dumps(CHAT_BODY | {"max_tokens": 0}), [b"{}"])
    assert guard.usage.output > CHAT_BODY["max_tokens"]


def test_unmetered_transports_are_refused_under_blocking_budget(serve, instrument):
    requests, websockets_client = map(pytest.importorskip, ("requests", "websockets.sync.client"))
    url = serve(provider := MockProvider())
    instrument(create_capped_guard())
    for send_unmetered in (
        lambda: requests.post(f"{url}/v1/chat/completions", json=CHAT_BODY),
        lambda: websockets_client.connect(f"{url.replace('http', 'ws')}/v1/realtime").__enter__(),
        lambda: provider.create_client("chat").images.generate(prompt="a cat"),
    ):
        with pytest.raises(ConfigError, match="cannot be metered"):
            send_unmetered()
    assert provider.request_bodies == []


def test_wrapped_bedrock_client_lowers_output_limit_and_signs_again(serve):
    guard, provider, signed_bodies = create_capped_guard("0.05"), MockProvider(use_maximum_output(5)), []
    with contextlib.closing(guard.wrap(model_clients.create_bedrock_client(serve(provider)))) as client:
        client.meta.events.register(
            "before-sign.*.*", lambda request, **_: signed_bodies.append(json.loads(request.body))
        )
        model_clients.send_converse(client, "Hello", False, max_tokens=None)
    assert Decimal("0.049") < provider.billed_usd == guard.spent <= Decimal("0.05")
    assert signed_bodies[-1:] == provider.request_bodies


@pytest.mark.parametrize(("status_code", "charge_count"), [(400, 0), (429, 0), (408, 1), (504, 1)])
def test_bedrock_error_is_charged_only_after_timeout(status_code, charge_count, serve):
    guard, url = create_capped_guard(), serve(MockProvider(script=[status_code]))
    client = guard.wrap(model_clients.create_bedrock_client(url, retries={"total_max_attempts": 1}))
    with contextlib.closing(client), pytest.raises(botocore_exceptions.ClientError):
        model_clients.send_converse(client, "Hello", True)
    assert ([call.usage.output for call in guard.model_calls], guard.budgets()[0].held) == ([1_000] * charge_count, 0)


def test_bedrock_usage_is_read_from_headers_for_other_vendors(serve):
    guard = MemoryGuard()
    with contextlib.closing(guard.wrap(model_clients.create_bedrock_client(serve(MockProvider())))) as client:
        body = json.dumps({"prompt": "Hello", "max_gen_len": 1_000})
        response = client.invoke_model(modelId="meta.llama3-70b-instruct-v1:0", body=body)
        assert json.load(response["body"]) == {"generation": "Done."}
    assert [(call.usage, call.estimated) for call in guard.model_calls] == [(CALL_USAGE, False)]
