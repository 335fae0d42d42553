"""The usage that Claude Code reports in a result but omits from its transcript, such as that of a web search."""

import contextlib
import json
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from agentobs import events, pricing
from agentobs.meters.fields import get_count
from agentobs.pricing import model_ids
from agentobs.usage import Usage

__all__ = ["UnloggedUsage"]

type _CountsByModel = defaultdict[str, Counter[str]]

_RESULT_FIELDS_BY_CLASS = {
    "input": "inputTokens",
    "output": "outputTokens",
    "cache_read": "cacheReadInputTokens",
    "cache_write": "cacheCreationInputTokens",
    "web_searches": "webSearchRequests",
}


class UnloggedUsage:
    """The difference between one client's cumulative `model_usage` and the requests recorded for that client.

    If `is_resumed`, the totals start from those that the session's earlier clients saved.
    """

    def __init__(self, *, is_resumed: bool) -> None:
        self._initial_usage: Mapping[str, Any] | None = None if is_resumed else {}
        self._requests_by_key: dict[str, events.Request] = {}

    def load_initial_usage(self, transcript_path: str) -> None:
        """Read the totals that a resumed session starts from; call this before its first request."""
        if self._initial_usage is None:
            with contextlib.suppress(OSError, ValueError), open(transcript_path, "rb") as transcript:
                for line in transcript:
                    if line.startswith(b'{"type":"cost-state"'):
                        self._initial_usage = json.loads(line).get("modelUsage")

    def add_logged_requests(self, requests: Iterable[events.Request]) -> None:
        self._requests_by_key.update((request.key, request) for request in requests)

    def build_requests(self, result: Any) -> list[events.Request]:
        """Return one request for each model whose usage in `result` exceeds what has been recorded."""
        if self._initial_usage is None:  # the earlier totals are unknown, so later results are compared with this one
            self._initial_usage, self._requests_by_key = result.model_usage or {}, {}
            return []
        reported_counts, recorded_counts = _count_tokens(result.model_usage or {}), _count_tokens(self._initial_usage)
        for request in self._requests_by_key.values():
            counts = recorded_counts[_normalize_model(request.model)]
            counts.update({name: getattr(request.usage, name) for name in _RESULT_FIELDS_BY_CLASS})
            counts["cache_write"] += request.usage.cache_write_1h
        # The overall difference limits each model's, in case the transcript and the result name a model differently.
        unlogged_counts = sum(reported_counts.values(), Counter[str]()) - sum(recorded_counts.values(), Counter[str]())
        requests = []
        for model, counts in reported_counts.items():
            if missing_counts := (counts - recorded_counts[model]) & unlogged_counts:
                unlogged_counts -= missing_counts
                requests.append(
                    events.Request(
                        session=result.session_id,
                        at=datetime.now(UTC),
                        key=f"unlogged-{uuid.uuid4().hex}",
                        model=model,
                        usage=Usage(**missing_counts),
                        is_sum=True,
                    )
                )
        self.add_logged_requests(requests)
        return requests


def _count_tokens(model_usage: Mapping[str, Any]) -> _CountsByModel:
    counts_by_model: _CountsByModel = defaultdict(Counter)
    for model, usage in model_usage.items():
        counts = {name: get_count(usage, field_name) for name, field_name in _RESULT_FIELDS_BY_CLASS.items()}
        counts_by_model[_normalize_model(model)].update(counts)
    return counts_by_model


def _normalize_model(model: str) -> str:
    """Return `model` without the suffix for its context size, and without its snapshot date if it has a price."""
    model = model.partition("[")[0]
    base_model = model_ids.strip_snapshot(pricing.builtin_table().name(model)).model
    return base_model if model.startswith(base_model) and pricing.price(base_model, Usage()) else model
