"""An httpx2 mock transport for the Anthropic, OpenAI and Google APIs that tracks the amount billed."""

import asyncio
import gzip
import json
import time

import httpx2
lazy from google import genai

from agentobs import Usage, price

CALL_USAGE = Usage(input=20_000, output=1_000)
CACHED_USAGE = Usage(input=1_000, cache_read=90_000, cache_write_1h=9_000, output=1_000)
MODELS_BY_API = {
    "anthropic": "claude-sonnet-4-5",
    "chat": "gpt-4o",
    "responses": "gpt-4o",
    "google": "gemini-2.5-flash",
}


class MockProvider:
    """A scripted model provider.

    Each item of `script` is one turn: a `(tool, arguments)` call or an error status. After the last one the model
    replies
    "Done." `usage` may be a function of the request body. `on_bill` is called with the cost of each accepted request.
    """

    def __init__(self, usage=CALL_USAGE, script=(), delay_seconds=0.0, on_bill=None):
        self.usage, self.script, self.delay_seconds, self.on_bill = usage, list(script), delay_seconds, on_bill
        self.request_bodies, self.charges = [], []

    @property
    def billed_usd(self):
        return sum(self.charges)

    def create_http_client(self, is_async=False):
        def handle_sync(request):
            response = self.handle_request(request)
            time.sleep(self.delay_seconds)
            return response

        async def handle_async(request):
            response = self.handle_request(request)
            await asyncio.sleep(self.delay_seconds)
            return response

        client_class = httpx2.AsyncClient if is_async else httpx2.Client
        return client_class(transport=httpx2.MockTransport(handle_async if is_async else handle_sync))

    def create_client(self, api, is_async=False, **options):
        if api == "google":
            http_options = {
                "httpx_client": self.create_http_client(),
                "httpx_async_client": self.create_http_client(True),
                "base_url": "http://mock.invalid",
            }
            return genai.Client(api_key="dummy", http_options=http_options)
        package, class_name = ("anthropic", "Anthropic") if api == "anthropic" else ("openai", "OpenAI")
        client_class = getattr(__import__(package), "Async" * is_async + class_name)
        return client_class(
            api_key="dummy", base_url="http://mock.invalid", http_client=self.create_http_client(is_async), **options
        )

    def bill_request(self, model, body):
        """Add the cost of the request `body` to `charges`, and return its usage."""
        usage = self.usage(body) if callable(self.usage) else self.usage
        self.charges.append(cost.usd if (cost := price(model, usage)) else 0)
        if self.on_bill:
            self.on_bill(self.charges[-1])
        return usage

    def handle_request(self, request):
        path, body = request.url.path, json.loads(request.content or "{}")
        self.request_bodies.append(body)
        build_response = next(
            (build_response for path_suffix, build_response in RESPONSE_BUILDERS.items() if path.endswith(path_suffix)),
            None,
        )
        if build_response is None:
            return httpx2.Response(200, json={"input_tokens": 7, "data": []})
        step = self.script.pop(0) if self.script else None
        if isinstance(step, Exception):
            raise step
        if isinstance(step, int):
            return httpx2.Response(step, json={"error": {"message": "no"}}, headers={"retry-after-ms": "1"})
        model = body.get("model") or path.rpartition("/")[2].partition(":")[0]
        usage = self.bill_request(model, body)
        response_body, events = build_response(body, model, usage, step, f"{len(self.request_bodies):022}")
        if not (body.get("stream") or ":stream" in path):
            headers = {"content-type": "application/json", "content-encoding": "gzip"}
            return httpx2.Response(
                200, headers=headers, stream=ChunkedStream(gzip.compress(json.dumps(response_body).encode()))
            )
        return httpx2.Response(
            200, headers={"content-type": "text/event-stream"}, stream=ChunkedStream(encode_sse(events))
        )


class ChunkedStream(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A byte stream that splits `data` without regard to line boundaries, as a network does."""

    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return (self.data[offset : offset + 97] for offset in range(0, len(self.data), 97))

    async def __aiter__(self):
        for chunk in self:
            yield chunk


def encode_sse(events):
    def format_event(event):
        event_line = f"event: {event['type']}\n" if "type" in event else ""
        return f"{event_line}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"

    return "".join(map(format_event, events)).encode()


def build_anthropic_response(body, model, usage, tool_call, response_id):
    usage_fields = {
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write + usage.cache_write_1h,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write,
            "ephemeral_1h_input_tokens": usage.cache_write_1h,
        },
    }
    if tool_call:
        block = {"type": "tool_use", "id": f"toolu_01{response_id}", "name": tool_call[0], "input": tool_call[1]}
        empty_fields, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(tool_call[1])}
    else:
        block, empty_fields, delta = (
            {"type": "text", "text": "Done."},
            {"text": ""},
            {"type": "text_delta", "text": "Done."},
        )
    stop_fields = {"stop_reason": "tool_use" if tool_call else "end_turn", "stop_sequence": None}
    common_fields = {"id": f"msg_01{response_id}", "type": "message", "role": "assistant", "model": model}
    return common_fields | stop_fields | {"content": [block], "usage": usage_fields}, [
        {
            "type": "message_start",
            "message": common_fields | {"content": [], "usage": usage_fields | {"output_tokens": 1}},
        },
        {"type": "content_block_start", "index": 0, "content_block": block | empty_fields},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop_fields, "usage": {"output_tokens": usage.output}},
        {"type": "message_stop"},
    ]


def build_chat_response(body, model, usage, tool_call, response_id):
    usage_fields = {"prompt_tokens": usage.prompt, "completion_tokens": usage.output, "total_tokens": usage.total}
    usage_fields["prompt_tokens_details"] = {"cached_tokens": usage.cache_read}
    message = {"role": "assistant", "content": "Done."}
    if tool_call:
        function = {"name": tool_call[0], "arguments": json.dumps(tool_call[1])}
        message |= {
            "content": None,
            "tool_calls": [{"index": 0, "id": response_id, "type": "function", "function": function}],
        }
    stop_fields = {"index": 0, "finish_reason": "tool_calls" if tool_call else "stop"}
    common_fields = {"id": f"chatcmpl-{response_id}", "model": model, "created": 1, "object": "chat.completion.chunk"}
    includes_usage = (body.get("stream_options") or {}).get("include_usage")
    return common_fields | {
        "object": "chat.completion",
        "choices": [stop_fields | {"message": message}],
        "usage": usage_fields,
    }, [
        common_fields | {"choices": [{"index": 0, "delta": message}]},
        common_fields | {"choices": [stop_fields | {"delta": {}}]},
        *([common_fields | {"choices": [], "usage": usage_fields}] if includes_usage else []),
        "[DONE]",
    ]


def build_responses_api_response(body, model, usage, tool_call, response_id):
    usage_fields = {"input_tokens": usage.prompt, "output_tokens": usage.output, "total_tokens": usage.total}
    usage_fields["input_tokens_details"] = {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write}
    usage_fields["output_tokens_details"] = {"reasoning_tokens": 0}
    item = {"id": f"item_{response_id}", "status": "completed"}
    if tool_call:
        item |= {
            "type": "function_call",
            "call_id": response_id,
            "name": tool_call[0],
            "arguments": json.dumps(tool_call[1]),
        }
    else:
        text = {"type": "output_text", "text": "Done.", "annotations": []}
        item |= {"type": "message", "role": "assistant", "content": [text]}
    common_fields = {"id": f"resp_{response_id}", "object": "response", "model": model, "created_at": 1, "tools": []}
    response_body = common_fields | {"status": "completed", "output": [item], "usage": usage_fields}
    return response_body, [
        {
            "type": "response.created",
            "sequence_number": 0,
            "response": common_fields | {"status": "in_progress", "output": []},
        },
        {"type": "response.output_item.added", "sequence_number": 1, "output_index": 0, "item": item},
        {"type": "response.completed", "sequence_number": 2, "response": response_body},
    ]


def build_google_response(body, model, usage, tool_call, response_id):
    prompt_usage = {"promptTokenCount": usage.prompt, "cachedContentTokenCount": usage.cache_read}
    output_usage = {"candidatesTokenCount": usage.output // 2, "thoughtsTokenCount": usage.output - usage.output // 2}
    part = {"functionCall": {"name": tool_call[0], "args": tool_call[1]}} if tool_call else {"text": "Done."}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    response_body = {"modelVersion": model, "candidates": [candidate], "usageMetadata": prompt_usage | output_usage}
    first_chunk = {
        "candidates": [{"content": {"role": "model", "parts": [{"text": "So"}]}}],
        "usageMetadata": prompt_usage,
    }
    return response_body, [response_body | first_chunk, response_body]


RESPONSE_BUILDERS = {
    "/messages": build_anthropic_response,
    "/chat/completions": build_chat_response,
    "/responses": build_responses_api_response,
    "enerateContent": build_google_response,
}


def send_prompt(client, api, text="Hello", *, max_tokens=1_000, stream=False, is_async=False, model=None, **options):
    """Send `text` as one model call through `client`, using any of the four APIs."""
    model, messages = model or MODELS_BY_API[api], [{"role": "user", "content": text}]
    if api == "google":
        models = client.aio.models if is_async else client.models
        method = models.generate_content_stream if stream else models.generate_content
        return method(model=model, contents=text, config={"max_output_tokens": max_tokens, **options})
    limit_field = "max_output_tokens" if api == "responses" else "max_tokens"
    options |= {"model": model, "stream": stream} | ({limit_field: max_tokens} if max_tokens else {})
    if api == "responses":
        return client.responses.create(input=text, **options)
    return (client.messages if api == "anthropic" else client.chat.completions).create(messages=messages, **options)
