"""Scripted model server on loopback that implements the Anthropic Messages, OpenAI Responses and Gemini APIs.

`python model_server.py SCRIPT LOG COMMAND...` serves requests while COMMAND runs. SCRIPT is a JSON list of each
response's tool calls, as `[name, input]` pairs; after the last, the model replies with text. LOG receives one line per
request.
"""

import json
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 8787  # each run has a separate network namespace
BASE_URL = f"http://127.0.0.1:{PORT}"
FINAL_REPLY = "That is all."
OUTPUT_TOKENS = 10_000
REASONING_TOKENS = 70


def generate_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def build_anthropic_response(model, calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens):
    usage = {
        "input_tokens": input_tokens,
        "cache_read_input_tokens": cache_read_tokens,
        "cache_creation_input_tokens": cache_write_tokens,
    }
    blocks = [
        {"type": "tool_use", "id": generate_id("toolu"), "name": name, "input": tool_input}
        for name, tool_input in calls
    ]
    blocks = blocks or [{"type": "text", "text": FINAL_REPLY}]
    message = {"id": generate_id("msg"), "type": "message", "role": "assistant", "model": model, "stop_sequence": None}
    stop_fields = {"stop_reason": "tool_use" if calls else "end_turn"}
    initial_message = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    stream_events = [{"type": "message_start", "message": initial_message}]
    for index, block in enumerate(blocks):
        if calls:
            empty_fields, delta = (
                {"input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(block["input"])},
            )
        else:
            empty_fields, delta = {"text": ""}, {"type": "text_delta", "text": FINAL_REPLY}
        stream_events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty_fields},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    usage["output_tokens"] = output_tokens
    stream_events += [{"type": "message_delta", "delta": stop_fields, "usage": usage}, {"type": "message_stop"}]
    return message | stop_fields | {"content": blocks, "usage": usage}, stream_events


def build_openai_response(model, calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens):
    items = [
        {"id": generate_id("fc"), "call_id": generate_id("call"), "name": name}
        | (
            {"type": "custom_tool_call", "input": tool_input}
            if isinstance(tool_input, str)
            else {"type": "function_call", "arguments": json.dumps(tool_input)}
        )
        for name, tool_input in calls
    ]
    text = {"type": "output_text", "text": FINAL_REPLY, "annotations": []}
    items = items or [{"id": generate_id("msg"), "type": "message", "role": "assistant", "content": [text]}]
    items = [item | {"status": "completed"} for item in items]
    usage = {
        "input_tokens": input_tokens + cache_read_tokens + cache_write_tokens,
        "input_tokens_details": {"cached_tokens": cache_read_tokens, "cache_write_tokens": cache_write_tokens},
        "output_tokens": output_tokens,
        "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
        "total_tokens": input_tokens + cache_read_tokens + cache_write_tokens + output_tokens,
    }
    common_fields = {"id": generate_id("resp"), "object": "response", "created_at": 1, "model": model}
    response = common_fields | {"status": "completed", "output": items, "usage": usage}
    stream_events = [{"type": "response.created", "response": common_fields | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        stream_events += [
            {"type": f"response.output_item.{phase}", "output_index": index, "item": item}
            for phase in ("added", "done")
        ]
    return response, [*stream_events, {"type": "response.completed", "response": response}]


def build_gemini_response(model, calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens):
    parts = [{"functionCall": {"name": name, "args": tool_input}} for name, tool_input in calls] or [
        {"text": FINAL_REPLY}
    ]
    usage = {
        "promptTokenCount": input_tokens + cache_read_tokens,
        "cachedContentTokenCount": cache_read_tokens,
        "candidatesTokenCount": output_tokens - REASONING_TOKENS,
        "thoughtsTokenCount": REASONING_TOKENS,
        "totalTokenCount": input_tokens + cache_read_tokens + output_tokens,
    }
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}
    response = {
        "candidates": [candidate],
        "usageMetadata": usage,
        "modelVersion": model,
        "responseId": generate_id("r"),
    }
    return response, [response]


RESPONSE_BUILDERS_BY_PATH = {
    "/messages": build_anthropic_response,
    "/responses": build_openai_response,
    ":generateContent": build_gemini_response,
    ":streamGenerateContent": build_gemini_response,
}


class ModelServer(ThreadingHTTPServer):
    def __init__(self, script, log_path):
        super().__init__(("127.0.0.1", PORT), ModelRequestHandler)
        self.script, self.log_path, self.request_count, self.lock = script, log_path, 0, threading.Lock()

    def generate_response(self, build_response, model, body):
        """Return the next scripted response. An auxiliary request (one without tools) does not advance the script."""
        with self.lock:
            self.request_count += 1
            is_auxiliary = not body.get("tools") and '"additional_tools"' not in json.dumps(body)
            calls = self.script.pop(0) if self.script and not is_auxiliary else []
            # Input, output, cache read and cache write tokens. The counts differ by class and by request.
            request_number = self.request_count
            token_counts = [
                100 + request_number,
                100 if is_auxiliary else OUTPUT_TOKENS,
                2000 + 3 * request_number,
                0 if build_response is build_gemini_response else 300 + 7 * request_number,
            ]
            with self.log_path.open("a") as file:
                print(json.dumps({"is_auxiliary": is_auxiliary, "usage": token_counts, "body": body}), file=file)
        return build_response(model, calls, *token_counts)


class ModelRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        path = self.path.partition("?")[0]
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        if not (
            build_response := next(
                (
                    build_response
                    for suffix, build_response in RESPONSE_BUILDERS_BY_PATH.items()
                    if path.endswith(suffix)
                ),
                None,
            )
        ):
            return self.send_error(404)
        body = json.loads(data)
        response, stream_events = self.server.generate_response(
            build_response, body.get("model") or path.rpartition("/")[2].partition(":")[0], body
        )
        if body.get("stream") or path.endswith(":streamGenerateContent"):
            lines = (f"event: {event['type']}\n" if "type" in event else "" for event in stream_events)
            text = "".join(
                f"{line}data: {json.dumps(event)}\n\n" for line, event in zip(lines, stream_events, strict=True)
            )
            return self.send_text("text/event-stream", text)
        return self.send_text("application/json", json.dumps(response))

    def do_GET(self):
        self.send_error(404)

    def send_text(self, content_type, text):
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(text)))
        self.send_header("request-id", generate_id("req"))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    script, log, *command = sys.argv[1:]
    with ModelServer(json.loads(script), Path(log)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sys.exit(subprocess.call(command))
