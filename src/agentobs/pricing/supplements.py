"""Published rates that the genai-prices data lacks. A rate that it does list always takes precedence."""

# USD per million tokens or per thousand searches, by model id, from https://developers.openai.com/api/docs/pricing.
RATES_BY_PROVIDER: dict[str, dict[str, dict[str, str]]] = {
    "openai": {
        "ft:gpt-4.1": {"input": "3", "cache_read": "0.75", "output": "12"},
        "ft:gpt-4.1-mini": {"input": "0.8", "cache_read": "0.2", "output": "3.2"},
        "ft:gpt-4.1-nano": {"input": "0.2", "cache_read": "0.05", "output": "0.8"},
        "ft:gpt-4o": {"input": "3.75", "cache_read": "1.875", "output": "15"},
        "ft:gpt-4o-mini": {"input": "0.3", "cache_read": "0.15", "output": "1.2"},
        "ft:o4-mini": {"input": "4", "cache_read": "1", "output": "16"},
        "ft:davinci-002": {"input": "12", "output": "12"},
        "ft:babbage-002": {"input": "1.6", "output": "1.6"},
        "gpt-4o-audio-preview": {"input_audio": "40", "output_audio": "80"},
        "gpt-4o-mini-audio-preview": {"input_audio": "10", "output_audio": "20"},
        "gpt-4o-search-preview": {"web_searches": "25"},
        "gpt-5-search-api": {"web_searches": "10"},
    }
}
# genai-prices omits withdrawn tiers, but recorded requests still use them.
WITHDRAWN_FAST_MULTIPLIERS = {"claude-opus-4-6": 6, "claude-opus-4-7": 6}
