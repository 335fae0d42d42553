"""Classification of an HTTP request as a metered model call, an unmetered one, or a request that costs nothing."""

import functools
import re
from typing import Any
from urllib.parse import unquote

from agentobs.guard.clients import requests
from agentobs.guard.clients.event_streams import decode_json
from agentobs.guard.clients.requests import ProviderRequest, RequestUrl

# Each pattern is anchored at the end of the path, so that no segment of a base URL affects it.
_REQUEST_TYPES_BY_PATH_PATTERN: dict[str, type[ProviderRequest]] = {
    r"/v1/messages$|/models/(?!count-tokens:)(?P<model>[^/]+):(streamR|r)awPredict$": requests.MessagesRequest,
    r"/model/(?P<model>.+)/converse(-stream)?$": requests.BedrockRequest,
    r"/model/(?P<model>.+)/invoke(-with-response-stream)?$": requests.NativeBedrockRequest,
    r"/responses$": requests.ResponsesRequest,
    r"/responses/compact$": requests.CompactionRequest,
    r"/completions$": requests.ChatRequest,
    r"/embeddings$|/(?P<model>[^/]+):(batchEmbedContents|embedContent)$": requests.EmbeddingRequest,
    r"/(?P<model>[^/]*embedding[^/]*):predict$": requests.EmbeddingRequest,
    r"/(?P<model>[^/]+):(streamG|g)enerateContent$": requests.GenerateContentRequest,
}
_FREE_SUFFIX_PATTERN = re.compile(
    r"(?:count[_-]tokens(?::rawPredict)?|:countTokens|:computeTokens|/input_tokens|/moderations|/token|[/:]cancel"
    r"|/archive|/pause|/hangup|/reject|:fetchPredictOperation|/chat/completions/[^/]+|/traces/ingest|/files)$"
)
_BILLED_SUFFIX_PATTERN = re.compile(r"/(?:(?:images|audio|realtime)/\w+|videos|batches|interactions|cachedContents)$")
_FREE_RESOURCE_PATTERN = re.compile(
    r"/(?:(?:openai|v\d\w*)/)*(?:files|uploads?|conversations|vector_stores|skills|memory_stores|vaults|organizations?"
    r"|webhook_endpoints|webhooks|assistants|user_profiles)(?:[/:]|$)"
)
_SDK_USER_AGENT_PATTERN = re.compile(r"(Async)?(\w*OpenAI|Anthropic\w*|Groq|Cerebras)/|Agents/|.*google-genai-sdk/")
_PROVIDER_HOST_PATTERN = re.compile(
    r"(.*\.)?(api\.openai\.com|openai\.azure\.com|api\.anthropic\.com|generativelanguage\.googleapis\.com)$"
    r"|bedrock-runtime[.-]"
)
_MODEL_ONLY_PATH_PATTERN = re.compile(r"(/chat/completions|:(streamG|g)enerateContent)/?$")
# Other services have `/v1/realtime` too, with parameters of their own.
_MODEL_SOCKET_PATTERN = re.compile(
    r"/(v1|openai)/(responses\b|live/sessions\b|realtime\b[^?]*($|\?.*\b(model|deployment|intent|call_id)=))"
    r"|BidiGenerate"
)
_PROMPT_FIELD_NAMES = frozenset(
    {"messages", "input", "prompt", "contents", "content", "query", "texts", "requests", "instances", "inputText"}
    | {"conversation", "previous_response_id"}
)


def parse_request(url: RequestUrl, content: bytes) -> ProviderRequest | None:
    """Parse the POST of `content` to `url`, or return `None` if its route or body cannot be metered."""
    request_type, model_in_path = _match_route(url.path)
    if request_type is None or (body := _decode_object(content)) is None:
        return None
    if request_type is requests.NativeBedrockRequest:
        if "anthropic_version" in body:
            request_type = requests.MessagesRequest
        elif "inferenceConfig" in body or ("nova" in model_in_path and "messages" in body):
            request_type = requests.BedrockRequest
    deployment_name = url.path.partition("/deployments/")[2].partition("/")[0]  # Azure needs no model in the body
    return request_type(body, model_in_path or str(body.get("model") or deployment_name), url, len(content))


def is_free_route(path: str, base_path: str | None) -> bool:
    """Return whether a POST to `path`, which is not a metered route, is known to call no model.

    `base_path` is the path of the client's base URL. If it is `None`, the base is taken to end with the API version.
    """
    if _FREE_SUFFIX_PATTERN.search(path):
        return True
    if _BILLED_SUFFIX_PATTERN.search(path):
        return False
    if base_path is None or not path.startswith(base_path := base_path.rstrip("/")):
        base_path = match[0] if (match := re.match(r".*/(v\d\w*|openai)(?=/)", path)) else ""
    return bool(_FREE_RESOURCE_PATTERN.match(path, len(base_path)))


def is_provider_request(url: RequestUrl, user_agent: str, content: object) -> bool:
    """Return whether a request from any HTTP client in the process is addressed to a model provider."""
    if _SDK_USER_AGENT_PATTERN.match(user_agent) or _PROVIDER_HOST_PATTERN.match(url.host):
        return True
    if _MODEL_ONLY_PATH_PATTERN.search(url.path):  # even if the body is streamed or compressed
        return True
    request_type, model_in_path = _match_route(url.path)
    is_litellm = user_agent.startswith("litellm/")
    # Other services have routes such as `/messages` too, and LiteLLM also posts to logging services.
    if not ((request_type or is_litellm) and (body := _decode_object(content))):
        return False
    field_names = _PROMPT_FIELD_NAMES.intersection(body)
    if request_type and not (model_in_path or is_litellm):
        field_names &= {*request_type.prompt_fields, *request_type.stored_input_fields, "previous_response_id"}
    return bool(field_names) and (bool(model_in_path) or isinstance(body.get("model"), str))


def is_provider_socket(host: str, resource_name: str) -> bool:
    """Return whether a WebSocket connection to `resource_name` (a path and query) on `host` opens a model session."""
    return bool(_MODEL_SOCKET_PATTERN.search(resource_name) or _PROVIDER_HOST_PATTERN.match(host))


@functools.lru_cache(maxsize=256)
def _match_route(path: str) -> tuple[type[ProviderRequest] | None, str]:
    """Return the request type for `path`, and the model ID in `path` or an empty string."""
    for pattern, request_type in _REQUEST_TYPES_BY_PATH_PATTERN.items():
        if match := re.search(pattern, path.removesuffix("/")):
            return request_type, unquote(match.groupdict().get("model") or "")
    return None, ""


def _decode_object(content: object) -> dict[str, Any] | None:
    body = decode_json(content) if isinstance(content, bytes | str) else content
    return body if isinstance(body, dict) else None
