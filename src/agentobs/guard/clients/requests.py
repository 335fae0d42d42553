"""Parsers for each provider's model requests, which can also lower a request's output limit."""

import functools
import re
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlsplit

from agentobs.guard.clients.model_limits import get_output_limit
from agentobs.meters.fields import get_count, get_field, to_camel_case
from agentobs.pricing.tiers import normalize_tier

MIN_REPLY_TOKENS = 256
_MIN_THINKING_TOKENS = 1_024
_MAX_SEARCHES, _DEFAULT_SEARCHES = 10, 5

_UNKNOWN_MODEL_MAX_OUTPUT, _UNKNOWN_MODEL_SAFE_OUTPUT = 128_000, 8_192


class RequestUrl(NamedTuple):
    """The parts of a URL that identify a route; `text` omits the query and the user name, which may hold a key."""

    text: str
    host: str
    path: str


@functools.lru_cache(maxsize=256)
def parse_url(url: str) -> RequestUrl:
    parts = urlsplit(url)
    return RequestUrl(f"{parts.scheme}://{parts.hostname}{parts.path}", parts.hostname or "", parts.path)


class ProviderRequest:
    """One model request, whose JSON `body` is modified by `limit_output` and `enable_stream_usage`."""

    prompt_fields: ClassVar[tuple[str, ...]] = ()
    stored_input_fields: ClassVar[tuple[str, ...]] = ()  # references to input stored by the provider
    hosted_tool_fields: ClassVar[tuple[str, ...]] = ()  # options that let the provider run more steps
    output_limit_field: ClassVar[str] = ""
    has_output: ClassVar[bool] = True

    def __init__(self, body: dict[str, Any], model: str, url: RequestUrl, body_size_bytes: int) -> None:
        self.body = body
        self.model = model
        self.url = url
        self.body_size_bytes = body_size_bytes
        self.is_streamed = body.get("stream") is True or ":stream" in url.path or url.path.endswith("-stream")
        self.tools = [tool for tool in _to_list(body.get("tools")) if isinstance(tool, dict)]

    def get_prompt_parts(self) -> list[object]:
        """Return the parts of the prompt, in the order in which a conversation extends it."""
        return [part for name in self.prompt_fields for part in _to_list(get_field(self.body, name))]

    def has_stored_input(self) -> bool:
        """Return whether a field in `stored_input_fields` refers to input that only the provider has."""
        return any(get_field(self.body, name) for name in self.stored_input_fields)

    def get_previous_response_id(self) -> object:
        """Return the ID of the response whose stored context this request continues, or `None`."""
        return self.body.get("previous_response_id")

    def stores_context(self) -> bool:
        """Return whether a later request can continue this one by its response's ID."""
        return False

    def count_hosted_steps(self) -> int:
        """Return the number of features, other than web search, with which the provider adds input during the call."""
        return sum(bool(self.body.get(name)) for name in self.hosted_tool_fields) + self.has_hosted_tools()

    def count_added_tokens(self) -> int:
        """Return the number of tokens that the provider adds to the prompt as instructions."""
        return 0

    def count_file_searches(self) -> int:
        return 0

    def build_count_request(self) -> tuple[str, dict[str, Any]] | None:
        """Return the path and body with which the provider counts this prompt free of charge, if it can."""
        return None

    def has_hosted_tools(self) -> bool:
        return False

    def count_searches(self) -> int:
        return 0

    def get_prompt_token_class(self, cache_ttls: set[object]) -> str:
        """Return the most expensive token class for a prompt whose cache breakpoints have `cache_ttls`."""
        if cache_ttls:
            return "cache_write_1h" if "1h" in cache_ttls else "cache_write"
        return "input"

    def get_tier(self) -> str:
        return normalize_tier(get_field(self.body, "service_tier"))

    def count_choices(self) -> int:
        return 1

    def describe_unmetered_feature(self) -> str:
        """Return the name of a feature whose cost the response does not report, or an empty string."""
        return ""

    def get_explicit_output_limit(self) -> int | None:
        return _parse_count(self.body.get(self.output_limit_field))

    def get_max_output(self) -> int:
        """Return the maximum number of output tokens for one choice."""
        if not self.has_output:
            return 0
        explicit_limit = self.get_explicit_output_limit()
        return (get_output_limit(self.model) or _UNKNOWN_MODEL_MAX_OUTPUT) if explicit_limit is None else explicit_limit

    def get_min_output(self) -> int:
        return MIN_REPLY_TOKENS + _MIN_THINKING_TOKENS * self.is_thinking_enabled()

    def is_thinking_enabled(self) -> bool:
        return bool(re.search(r"\bo[134]\b|gpt-[5-9]", self.model)) and self.get_reasoning_effort() != "none"

    def get_reasoning_effort(self) -> object:
        return self.body.get("reasoning_effort") or get_field(self.body, "reasoning", "effort")

    def limit_output(self, max_tokens: int) -> int:
        """Limit each choice's output to at most `max_tokens` and return the limit that was set."""
        if self.get_explicit_output_limit() is None and not get_output_limit(self.model):
            max_tokens = min(max_tokens, _UNKNOWN_MODEL_SAFE_OUTPUT)
        self._set_output_limit(max_tokens)
        return max_tokens

    def enable_stream_usage(self) -> bool:
        """Make a stream report its usage, and return whether that changed `body`."""
        return False

    def _set_output_limit(self, max_tokens: int) -> None:
        self.body[self.output_limit_field] = max_tokens


class MessagesRequest(ProviderRequest):
    prompt_fields = "tools", "output_config", "system", "messages"

    hosted_tool_fields = "mcp_servers", "fallbacks"
    output_limit_field = "max_tokens"

    def has_stored_input(self) -> bool:
        return bool(get_field(self.body, "resumption", "token"))

    def get_previous_response_id(self) -> object:
        return get_field(self.body, "thread", "previous_message_id")

    def stores_context(self) -> bool:
        return "thread" in self.body

    def count_added_tokens(self) -> int:
        # The API adds a system prompt for tool use and the definitions of its built-in tools.
        builtin_tool_count = sum(tool.get("type") not in (None, "custom") for tool in self.tools)
        return 600 * bool(self.tools) + 1_500 * builtin_tool_count

    def has_hosted_tools(self) -> bool:
        hosted_tool_types = "web_fetch", "code_execution", "advisor", "tool_search"
        return any(str(tool.get("type")).startswith(hosted_tool_types) for tool in self.tools)

    def count_searches(self) -> int:
        search_tools = (tool for tool in self.tools if str(tool.get("type")).startswith("web_search"))
        return sum(_clamp_search_count(tool.get("max_uses")) for tool in search_tools)

    def build_count_request(self) -> tuple[str, dict[str, Any]] | None:
        if self.url.host != "api.anthropic.com" or self.get_previous_response_id():  # threads cannot be counted
            return None
        names = *self.prompt_fields, "model", "thinking", "tool_choice", "resumption", "context_management"
        return f"{self.url.path}/count_tokens", {name: self.body[name] for name in names if name in self.body}

    def get_tier(self) -> str:
        return "fast" if self.body.get("speed") == "fast" else "standard"

    def is_thinking_enabled(self) -> bool:
        return get_field(self.body, "thinking", "type") not in (None, "disabled")

    def _set_output_limit(self, max_tokens: int) -> None:
        self.body["max_tokens"] = max_tokens
        _lower_thinking_budget(self.body, max_tokens)


class ResponsesRequest(ProviderRequest):
    prompt_fields = "tools", "text", "instructions", "input"
    stored_input_fields = "conversation", "prompt"
    output_limit_field = "max_output_tokens"

    def has_hosted_tools(self) -> bool:
        return any(tool.get("type") in ("file_search", "code_interpreter", "mcp") for tool in self.tools)

    def count_searches(self) -> int:
        has_search_tool = any(str(tool.get("type")).startswith("web_search") for tool in self.tools)
        return _clamp_search_count(self.body.get("max_tool_calls")) if has_search_tool else 0

    def stores_context(self) -> bool:
        return True

    def count_file_searches(self) -> int:
        has_search_tool = any(tool.get("type") == "file_search" for tool in self.tools)
        return _clamp_search_count(self.body.get("max_tool_calls")) if has_search_tool else 0

    def build_count_request(self) -> tuple[str, dict[str, Any]] | None:
        # The counting endpoint does not accept a stored prompt template.
        if not self.url.host.endswith("api.openai.com") or "prompt" in self.body:
            return None
        names = *self.prompt_fields, "model", "conversation", "previous_response_id", "reasoning", "truncation"
        return "/v1/responses/input_tokens", {name: self.body[name] for name in names if name in self.body}

    def get_prompt_token_class(self, cache_ttls: set[object]) -> str:
        return "cache_write_1h" if get_field(self.body, "prompt_cache_options", "ttl") == "12h" else "cache_write"

    def describe_unmetered_feature(self) -> str:
        if any(tool.get("type") == "image_generation" for tool in self.tools):
            return "the image generation tool"
        return "a background response" if self.body.get("background") and not self.is_streamed else ""


class CompactionRequest(ResponsesRequest):
    """A request to the compaction endpoint, which accepts no output limit, so its hold cannot be lowered."""

    def get_max_output(self) -> int:
        return 16_384

    def get_min_output(self) -> int:
        return self.get_max_output()


class ChatRequest(ProviderRequest):
    prompt_fields = "tools", "functions", "response_format", "prediction", "prompt", "messages"

    def count_searches(self) -> int:
        return int("web_search_options" in self.body or "-search-" in self.model)

    def get_prompt_token_class(self, cache_ttls: set[object]) -> str:
        return "cache_write_1h" if "1h" in cache_ttls else "cache_write"

    def count_choices(self) -> int:
        prompts = self.body.get("prompt")
        prompt_count = len(prompts) if isinstance(prompts, list) and prompts and not isinstance(prompts[0], int) else 1
        return max(get_count(self.body, "n"), get_count(self.body, "best_of"), 1) * prompt_count

    def get_explicit_output_limit(self) -> int | None:
        # A server may ignore either field, and may read 0 as no limit.
        limits = [_parse_count(self.body.get(name)) for name in ("max_completion_tokens", "max_tokens")]
        return max(filter(None, limits), default=None)

    def enable_stream_usage(self) -> bool:
        if not self.is_streamed or get_field(self.body, "stream_options", "include_usage"):
            return False
        self.body["stream_options"] = {**(self.body.get("stream_options") or {}), "include_usage": True}
        return True

    def _set_output_limit(self, max_tokens: int) -> None:
        # OpenAI's reasoning models reject `max_tokens`, and other servers ignore `max_completion_tokens`.
        is_openai = self.url.host.endswith((".openai.com", ".azure.com")) or re.match(r"gpt-[3-9]|o\d", self.model)
        default_field = "max_completion_tokens" if is_openai and "messages" in self.body else "max_tokens"
        explicit_fields = [name for name in ("max_completion_tokens", "max_tokens") if self.body.get(name)]
        for name in explicit_fields or [default_field]:
            self.body[name] = max_tokens


class EmbeddingRequest(ProviderRequest):
    prompt_fields = "input", "content", "requests", "instances"
    has_output = False


class GenerateContentRequest(ProviderRequest):
    prompt_fields = "tools", "generation_config", "system_instruction", "contents"
    stored_input_fields = ("cached_content",)

    def get_prompt_parts(self) -> list[object]:
        config = get_field(self.body, "generation_config")
        schema = get_field(config, "response_schema") or get_field(config, "response_json_schema")
        return [schema if part is config else part for part in super().get_prompt_parts()]

    def has_hosted_tools(self) -> bool:
        return self._has_tool("url_context", "code_execution", "file_search", "retrieval", "google_maps")

    def count_searches(self) -> int:
        has_search_tool = self._has_tool("google_search", "google_search_retrieval", "enterprise_web_search")
        return _DEFAULT_SEARCHES * has_search_tool

    def count_choices(self) -> int:
        return max(get_count(self.body, "generation_config", "candidate_count"), 1)

    def get_explicit_output_limit(self) -> int | None:
        return _parse_count(get_field(self.body, "generation_config", "max_output_tokens"))

    def is_thinking_enabled(self) -> bool:
        thinking_budget = get_field(self.body, "generation_config", "thinking_config", "thinking_budget")
        return thinking_budget != 0 and not re.search(r"gemini-(1\.|2\.0)", self.model)

    def build_count_request(self) -> tuple[str, dict[str, Any]] | None:
        if self.url.host != "generativelanguage.googleapis.com":
            return None
        count_body = {"generateContentRequest": {**self.body, "model": f"models/{self.model}"}}
        return f"{self.url.path.rpartition(':')[0]}:countTokens", count_body

    def _has_tool(self, *names: str) -> bool:
        return any(get_field(tool, name) is not None for tool in self.tools for name in names)

    def _set_output_limit(self, max_tokens: int) -> None:
        config = get_field(self.body, "generation_config") or {}
        _set_field(self.body, "generation_config", config)
        _set_field(config, "max_output_tokens", max_tokens)
        if thinking_budget := get_count(thinking_config := get_field(config, "thinking_config"), "thinking_budget"):
            _set_field(thinking_config, "thinking_budget", _clamp_thinking_budget(thinking_budget, max_tokens))


class BedrockRequest(ProviderRequest):
    """A request to Bedrock's Converse API, or to InvokeModel with a Nova model, which takes the same body."""

    prompt_fields = "toolConfig", "outputConfig", "promptVariables", "system", "messages"

    def count_added_tokens(self) -> int:
        return 600 * ("toolConfig" in self.body)

    def get_tier(self) -> str:
        return normalize_tier(get_field(self.body, "service_tier", "type"))

    def get_explicit_output_limit(self) -> int | None:
        config = self.body.get("inferenceConfig")
        return _parse_count(get_field(config, "max_tokens") or get_field(config, "max_new_tokens"))

    def is_thinking_enabled(self) -> bool:
        return get_field(self.body, "additionalModelRequestFields", "thinking", "type") not in (None, "disabled")

    def _set_output_limit(self, max_tokens: int) -> None:
        config = self.body.setdefault("inferenceConfig", {})
        config["max_new_tokens" if "max_new_tokens" in config else "maxTokens"] = max_tokens
        _lower_thinking_budget(self.body.get("additionalModelRequestFields"), max_tokens)


class NativeBedrockRequest(ProviderRequest):
    """A request to InvokeModel in another vendor's format, whose output limit is read but never lowered."""

    def get_prompt_parts(self) -> list[object]:
        return [self.body]

    def get_explicit_output_limit(self) -> int | None:
        names = "max_tokens", "max_completion_tokens", "max_gen_len"
        limits = *map(self.body.get, names), get_field(self.body, "textGenerationConfig", "maxTokenCount")
        return 0 if "embed" in self.model else _parse_count(next(filter(None, limits), None))

    def get_min_output(self) -> int:
        return self.get_max_output()


def _to_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _parse_count(value: object) -> int | None:
    return min(value, 10**9) if isinstance(value, int) and value >= 0 else None


def _clamp_search_count(max_uses: object) -> int:
    return min(_parse_count(max_uses) or _DEFAULT_SEARCHES, _MAX_SEARCHES)


def _clamp_thinking_budget(thinking_budget: int, output_tokens: int) -> int:
    """Lower `thinking_budget` so that a quarter of `output_tokens` remains for the reply."""
    return min(thinking_budget, max(output_tokens - max(output_tokens // 4, MIN_REPLY_TOKENS), _MIN_THINKING_TOKENS))


def _lower_thinking_budget(claude_options: Any, max_tokens: int) -> None:
    if thinking_budget := get_count(claude_options, "thinking", "budget_tokens"):
        claude_options["thinking"]["budget_tokens"] = _clamp_thinking_budget(thinking_budget, max_tokens)


def _set_field(json_object: dict[str, Any], name: str, value: object) -> None:
    json_object[name if name in json_object else to_camel_case(name)] = value
