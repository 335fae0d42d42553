"""Other spellings of listed model ids, as gateways, agents and fine-tuning produce them.

They are tried only for an id that has no price as written, so they never replace a listed price or the user's.
"""

import re
from collections.abc import Iterator

_MAX_SPELLING_COUNT = 64
_CLAUDE_FAMILY_REGEX = "opus|sonnet|haiku|fable|mythos"
# Gateways and agents that charge the vendor's list price, and SDKs' prefixes for any compatible server.
_GATEWAY_REGEX = (
    r"litellm(?:-proxy)?|vercel(?:-ai-gateway)?|cloudflare-ai-gateway|gateway(?=/[\w-]+:)|helicone|portkey"
    "|opencode|cursor|chatgpt|(?:custom-|text-completion-)?openai|anthropic"
)
_EFFORT_REGEX = "(?:no-|non-)?thinking|none|minimal|low|medium|high|xhigh|extra-high|max|1m"
_REASONING_MODEL_REGEX = r"(.*\b(?:claude-|gpt-|gemini-|grok-|o[134]\b).*?)"

# Pairs of a pattern and its replacement. Each produces an id of the same model, at the same price.
_REWRITE_RULES = (
    (r"[\s_]+", "-"),
    (rf"^(?:@|(?:{_GATEWAY_REGEX})(?:[/:]|--))", ""),
    (
        r"^(bedrock|azure|openai)/(?:converse|converse-like|invoke|responses|global(?:-standard)?|[a-z]{2}-[a-z]+-\d)/",
        r"\1/",
    ),
    (r"^(?:vertex-ai-beta|anthropic-vertex|google-ai-studio|google-generative-ai)[/:]", "google/"),
    (r"^bedrock-mantle[/:]", "bedrock/"),
    (r"\bcomputer-use-preview\b", "computer-use"),
    (r"^gpt-reserve$", "gpt-5.6-luna"),  # Codex's id for Luna after the plan's quota is spent
    (r"^(ft:[^:]+?)(?:-\d{4}-\d\d-\d\d|-\d{4})?(?::.*)?$", r"\1"),
    (r"^(?:azure/)?(gpt-.+?)(?:-\d{4}-\d\d-\d\d|-\d{4})?\.ft-.*", r"ft:\1"),
    (rf"^(?=(?:{_CLAUDE_FAMILY_REGEX})-\d)", "claude-"),
    (rf"\bclaude-(\d(?:[.-]\d)?)-({_CLAUDE_FAMILY_REGEX})\b", r"claude-\2-\1"),
    (r"\bclaude-(sonnet|haiku|opus)-(3(?:[.-]\d)?)\b", r"claude-\2-\1"),
    (r"\b(gpt|gemini|grok)-(\d)-(\d)\b", r"\1-\2.\3"),
    (r"\bgpt-35-", "gpt-3.5-"),
    (r"\b(gemini-[\d.]+-(?:pro|flash))$", r"\1-preview"),
    (r"\[[^\]]*\bfast=true\b[^\]]*\]$", "-fast"),  # Cursor's parameters, such as `[effort=high,fast=true]`
    (r"\[(?![^\]]*\bfast=true\b)[^\]]*=[^\]]*\]$", ""),
    (rf"^{_REASONING_MODEL_REGEX}(?:[-:](?:{_EFFORT_REGEX})|-?\((?:{_EFFORT_REGEX})\))(-fast)?$", r"\1\2"),
)
# Models that change over time without a public record, and the most expensive model that each has been.
_UPPER_BOUND_MODELS = {"codex-auto-review": "gpt-5.5"}
# A suffix with one of these words denotes another model, which may cost much more.
_DISTINCT_MODEL_WORD_REGEX = r"\d{1,2}(\.\d+)?|v\d\.\d+|pro|ultra|heavy|fast|deep|image|audio|realtime|live|tts|cyber"


def iter_spellings(model: str) -> Iterator[str]:
    """Yield other ids that denote `model`, starting with those that differ least."""
    spellings = [model.strip().lower()]
    for spelling in spellings:  # a breadth-first search: the list grows during the loop
        for pattern, replacement in _REWRITE_RULES:
            candidate = re.sub(pattern, replacement, spelling)
            if candidate not in spellings and len(spellings) < _MAX_SPELLING_COUNT:
                spellings.append(candidate)
                yield candidate


def strip_fast_suffix(model: str) -> str | None:
    """Return the model that the id `model` selects in its fast tier, or `None` if `model` is not such an id."""
    match = re.fullmatch(r"((?:claude|gpt)-.+)-fast", model)
    return match and match[1]


def is_free_variant(model: str) -> bool:
    """Return whether `model` is a gateway's free variant of a model, such as `qwen/qwen3-coder:free`."""
    return "/" in model and model.endswith(":free")


def iter_contained_ids(model: str) -> Iterator[str]:
    """Yield the ids of which `model` may be an alias with an unknown prefix or suffix, longest first.

    The match is uncertain, so it can bound a cost for a budget but cannot price a request.
    """
    text = model.strip().lower()
    if "/" in text:
        yield f"openrouter/{text}"
    if re.search(r"\bft[:-]", text):  # a fine-tuned model costs more than its base model
        return
    words = list(re.finditer(r"[a-z0-9]+(?:\.\d+)?", text))[-12:]
    for last_word in reversed(words):
        for first_word in words:
            if first_word.start() <= last_word.start():
                contained_id = text[first_word.start() : last_word.end()]
                yield _UPPER_BOUND_MODELS.get(contained_id, contained_id)
        if re.fullmatch(_DISTINCT_MODEL_WORD_REGEX, last_word[0]):
            return


def find_claude_family(model: str) -> str:
    """Return the family, such as `haiku`, that `model` names without a version, or else an empty string."""
    match = re.fullmatch(rf"\D*\b({_CLAUDE_FAMILY_REGEX})\D*", model.lower().removesuffix("[1m]"))
    return match[1] if match else ""
