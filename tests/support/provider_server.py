"""A loopback server for `MockProvider` that also speaks Bedrock's protocols, for clients with their own transport."""

import base64
import contextlib
import http.server
import json
import re
import struct
import threading
import time
import zlib
from urllib.parse import unquote

import httpx2

from agentobs import Usage

from support.providers import build_anthropic_response

BEDROCK_MODEL = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
# Dummy credentials, and no metadata look-ups, remote price maps or telemetry.
OFFLINE_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


def use_maximum_output(prompt_tokens):
    """Return a `usage` function for `MockProvider` that bills `prompt_tokens` and the request's whole output limit."""

    def compute_usage(body):
        options = body | body.get("generationConfig", {}) | body.get("inferenceConfig", {})
        return Usage(input=prompt_tokens, output=next(value for key, value in options.items() if key.startswith("max")))

    return compute_usage


@contextlib.contextmanager
def serve_provider(provider):
    """Serve `provider` on the loopback interface and yield its base URL."""
    provider_lock = threading.Lock()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            content = self.rfile.read(int(self.headers["content-length"]))
            with provider_lock:
                if match := re.fullmatch(r"/model/(.+)/([\w-]+)", self.path):
                    response = handle_bedrock_request(provider, unquote(match[1]), match[2], json.loads(content))
                else:
                    response = provider.handle_request(
                        httpx2.Request("POST", f"http://mock{self.path}", content=content)
                    )
            time.sleep(provider.delay_seconds)
            payload = response.read()
            with contextlib.suppress(OSError):
                self.send_response(response.status_code)
                for name, value in response.headers.items():
                    if name not in ("content-encoding", "content-length"):
                        self.send_header(name, value)
                self.send_header("content-length", str(len(payload)))
                self.end_headers()
                self.wfile.write(payload)

        def log_message(self, *arguments):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def handle_bedrock_request(provider, model, operation, body):
    provider.request_bodies.append(body)
    step = provider.script.pop(0) if provider.script else None
    if isinstance(step, int):
        return httpx2.Response(step, json={"message": "no"})
    usage, response_id = provider.bill_request(model, body), f"{len(provider.request_bodies):022}"
    if operation.startswith("converse"):
        response_body, events = build_converse_response(usage, step, response_id)
    elif "anthropic_version" in body:
        response_body, chunks = build_anthropic_response(body, model, usage, step, response_id)
        events = [("chunk", {"bytes": base64.b64encode(json.dumps(chunk).encode()).decode()}) for chunk in chunks]
    else:  # other vendors' bodies have no usage that agentobs reads
        token_counts = {"input": usage.input, "output": usage.output}
        headers = {f"x-amzn-bedrock-{name}-token-count": str(count) for name, count in token_counts.items()}
        return httpx2.Response(200, json={"generation": "Done."}, headers=headers)
    if not operation.endswith("-stream"):
        return httpx2.Response(200, json=response_body)
    content = b"".join(encode_aws_event(*event) for event in events)
    return httpx2.Response(200, content=content, headers={"content-type": "application/vnd.amazon.eventstream"})


def build_converse_response(usage, tool_call, response_id):
    usage_fields = {"inputTokens": usage.input, "outputTokens": usage.output, "totalTokens": usage.total}
    usage_fields |= {"cacheReadInputTokens": usage.cache_read, "cacheWriteInputTokens": usage.cache_write}
    metadata = {"usage": usage_fields, "metrics": {"latencyMs": 1}}
    block = delta = {"text": "Done."}
    start_events, stop_fields = [], {"stopReason": "tool_use" if tool_call else "end_turn"}
    if tool_call:
        tool_use = {"toolUseId": response_id, "name": tool_call[0]}
        block, delta = {"toolUse": tool_use | {"input": tool_call[1]}}, {"toolUse": {"input": json.dumps(tool_call[1])}}
        start_events = [("contentBlockStart", {"contentBlockIndex": 0, "start": {"toolUse": tool_use}})]
    return {"output": {"message": {"role": "assistant", "content": [block]}}} | stop_fields | metadata, [
        ("messageStart", {"role": "assistant"}),
        *start_events,
        ("contentBlockDelta", {"contentBlockIndex": 0, "delta": delta}),
        ("contentBlockStop", {"contentBlockIndex": 0}),
        ("messageStop", stop_fields),
        ("metadata", metadata),
    ]


def encode_aws_event(event_type, payload):
    header_values = {":event-type": event_type, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in header_values.items()
    )
    content = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(content), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + content
    return frame + struct.pack(">I", zlib.crc32(frame))
