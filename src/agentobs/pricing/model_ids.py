"""Parsing and normalization of model ids: the provider that an id implies, and which ids denote the same model."""

import re
from collections.abc import Container, Mapping
from typing import NamedTuple

MAX_MODEL_ID_LENGTH = 512
LOCAL_PROVIDER = "local"

# The id prefixes of each vendor's own models. An id without a provider prefix is priced at its vendor's rates.
VENDOR_PREFIXES = {
    "anthropic": ("claude",),
    "openai": ("gpt-", "chatgpt-", "o1", "o3", "o4", "codex-", "computer-use", "text-", "ft:", "chat-latest"),
    "google": ("gemini",),
    "x-ai": ("grok",),
    "deepseek": ("deepseek",),
    "mistral": ("mistral", "mixtral", "codestral", "devstral", "magistral", "ministral", "pixtral", "open-mi"),
    "moonshotai": ("kimi", "moonshot"),
    "zai": ("glm",),
    "minimax": ("minimax",),
    "cohere": ("command",),
    "meta": ("muse-",),
    "cursor": ("composer",),
    "voyageai": ("voyage",),
}
# The id prefixes that are unique to one reseller.
_RESELLER_PREFIXES = {"fireworks": ("accounts/fireworks/",), "cloudflare": ("@cf/",), "databricks": ("databricks-",)}

# The names that gateways and SDKs use for a provider, where they differ from its id in the price table.
_PROVIDER_ALIASES = {
    alias: provider
    for provider, aliases in {
        LOCAL_PROVIDER: (
            "local ollama ollama-chat lmstudio lm-studio llamacpp llama-cpp llama.cpp llamafile vllm hosted-vllm"
        ),
        "aws": "bedrock amazon-bedrock bedrock-converse",
        "azure": "azure-ai azure-openai",
        "fireworks": "fireworks-ai",
        "github-copilot": "copilot",
        "google": "gemini google-gla google-genai vertex vertex-ai google-vertex google-vertex-anthropic",
        "mistral": "mistralai",
        "moonshotai": "moonshot",
        "openai": "openai-codex openai-chat openai-responses",
        "together": "together-ai togetherai",
        "x-ai": "xai",
        "zai": "z-ai",
    }.items()
    for alias in aliases.split()
}

# `re` compiles these when first used.
_YEAR_REGEX, _MONTH_REGEX, _DAY_REGEX = r"20\d\d", "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_DATE_SUFFIX_REGEX = rf"[-@]({_YEAR_REGEX})-?({_MONTH_REGEX})-?({_DAY_REGEX})$"
_VERSION_DOT_REGEX = r"(?<=\d)\.(?=\d)"
_SNAPSHOT_SUFFIX_REGEX = rf"(-{_YEAR_REGEX}{_MONTH_REGEX}{_DAY_REGEX}|-latest)$"
_GEMINI_SNAPSHOT_SUFFIX_REGEX = rf"(-{_MONTH_REGEX}-({_DAY_REGEX}|{_YEAR_REGEX})|-00\d|-customtools)$"
_RESOURCE_PREFIX_REGEX = (
    r"^(arn:aws[\w-]*:bedrock:[^/]*/|((projects/[^/]+/locations/[^/]+/)?publishers/[^/]+/)?models/)"
)
_BEDROCK_VENDOR_REGEX = (
    "anthropic|openai|amazon|meta|mistral|deepseek|qwen|moonshot|moonshotai|minimax|zai|xai|cohere|google|nvidia|writer"
)
_BEDROCK_ID_REGEX = rf"(?:(global|regional|us|us-gov|eu|apac|au|jp|in|ca)\.)?((?:{_BEDROCK_VENDOR_REGEX})\..+)"


class ModelName(NamedTuple):
    """A `provider` and a normalized `model` id."""

    provider: str  # empty if the id implies no provider
    model: str


def parse_model_id(model: str, providers: Container[str]) -> ModelName:
    """Split the id `model` into its provider and the normalized id that the price table uses.

    A prefix that is neither in `providers` nor a known provider alias remains part of the id.
    """
    text = model.strip().lower().removesuffix("[1m]")
    prefix, *remainder = re.split("[/:]", text, maxsplit=1)
    prefix = prefix if prefix in providers else prefix.replace("_", "-")
    if remainder and (provider := _PROVIDER_ALIASES.get(prefix, prefix if prefix in providers else "")):
        text = remainder[0]
    else:
        provider = _infer_provider(text)
    if provider == LOCAL_PROVIDER and text.endswith((":cloud", "-cloud")):
        provider = "ollama-cloud"  # these models run on Ollama's paid servers
    return ModelName(provider, normalize_model_id(provider, text))


def normalize_model_id(provider: str, model: str) -> str:
    """Return the canonical form of `model`, shared by all the ids that `provider` uses for that snapshot."""
    model = re.sub(_RESOURCE_PREFIX_REGEX, "", model.lower())
    if provider == "aws":
        model = re.sub(r"(-v\d)?(:0)?$" if is_claude(model) else ":0$", "", model)
        if match := re.fullmatch(_BEDROCK_ID_REGEX, model):
            model = f"global.{match[2]}" if match[1] == "global" else match[2]
    if "claude" in model:
        model = re.sub(_VERSION_DOT_REGEX, "-", re.sub(r"-v\d(?=@)|@(default|latest)$", "", model))
    return re.sub(_DATE_SUFFIX_REGEX, r"-\1\2\3", model)


def to_vendor_model_id(model: str) -> str:
    """Convert Copilot's form of `model`, such as `claude-sonnet-4.6`, to the vendor's, `claude-sonnet-4-6`.

    An id with a provider prefix is returned unchanged.
    """
    return re.sub(_VERSION_DOT_REGEX, "-", model) if "." in model and model.startswith("claude-") else model


def strip_snapshot(name: ModelName) -> ModelName:
    """Return `name` without its snapshot suffix."""
    model = re.sub(_SNAPSHOT_SUFFIX_REGEX, "", name.model)
    return ModelName(
        name.provider, re.sub(_GEMINI_SNAPSHOT_SUFFIX_REGEX, "", model) if model.startswith("gemini") else model
    )


def strip_reseller(name: ModelName) -> ModelName:
    """Return `name` as the model's vendor lists it, without the reseller's prefix."""
    model = re.sub(r"^(global\.)?(anthropic|openai)\.", "", name.model.rpartition("/")[2])
    return ModelName(_find_provider_by_prefix(model, VENDOR_PREFIXES), model)


def guess_vendor(model: str) -> str:
    """Return the vendor that any word of `model` suggests, or an empty string.

    The result is too imprecise for looking up a price.
    """
    text = model[:MAX_MODEL_ID_LENGTH].lower()
    if re.search(r"\b(opus|sonnet|haiku)\b", text):
        return "anthropic"
    vendors = (
        _find_provider_by_prefix(text[word.start() :], VENDOR_PREFIXES) for word in re.finditer("[a-z0-9]+", text)
    )
    return next(filter(None, vendors), "")


def is_claude(model: str) -> bool:
    return "claude" in model.lower()


def _infer_provider(text: str) -> str:
    model = re.sub(_RESOURCE_PREFIX_REGEX, "", text)
    if re.fullmatch(_BEDROCK_ID_REGEX, model):
        return "aws"
    if model.startswith("claude") and ("@" in model or "publishers/" in text):
        return "google"
    return _find_provider_by_prefix(model, _RESELLER_PREFIXES) or _find_provider_by_prefix(model, VENDOR_PREFIXES)


def _find_provider_by_prefix(model: str, prefixes_by_provider: Mapping[str, tuple[str, ...]]) -> str:
    return next((provider for provider, prefixes in prefixes_by_provider.items() if model.startswith(prefixes)), "")
