"""Usage of logs without per-request records: replies report output tokens, and a clean shutdown reports the totals."""

from collections.abc import Iterator
from typing import Any

from agentobs.adapters.copilot import database
from agentobs.adapters.copilot.records import NANO_AIU_PER_USD, ModelMetrics, Payload, RequestTotals
from agentobs.adapters.fields import build_usage, parse_cost_usd
from agentobs.adapters.transcripts import EventFields
from agentobs.events import Quality, Request

# Each list of counters is [prompt, output, cache read, cache write, requests, nano-AIU].
type CountersByModel = dict[str, list[int]]
_OUTPUT_INDEX, _REQUESTS_INDEX = 1, 4
_ZERO_COUNTERS = (0,) * 6


class UsageAccumulator:
    """Accumulator of one usage sum per run and model.

    A sum is a lower bound during the run, and the total reported at shutdown replaces it.
    """

    def __init__(self, database_path: str, state: dict[str, Any]) -> None:
        self.database_path = database_path
        self.state = state

    def start_run(self, start_seconds: float) -> None:
        unfinished_counters = self.state.get("run", {}).get("replies", {})
        for model, counters in unfinished_counters.items():
            crashed_output = self.state.setdefault("lost", {})
            crashed_output[model] = crashed_output.get(model, 0) + counters[_OUTPUT_INDEX]
        self.state["run"] = {"start": start_seconds}

    def mark_itemized(self) -> None:
        self.state["itemised"] = True
        self.state["coverage"] = self.state.setdefault("run", {})["coverage"] = "all"

    def add_reply(self, payload: Payload, key: str, location: EventFields) -> Iterator[Request]:
        if payload.output_tokens is None and self.state.get("itemised"):
            return
        run_state = self.state.setdefault("run", {})
        if "coverage" not in run_state:
            self.state["coverage"] = run_state["coverage"] = self._get_coverage(
                run_state, location, payload.output_tokens
            )
        if run_state["coverage"] == "all":
            return
        counters = run_state.setdefault("replies", {}).setdefault(payload.model or "", list(_ZERO_COUNTERS))
        counters[_OUTPUT_INDEX] += payload.output_tokens or 0
        counters[_REQUESTS_INDEX] += 1
        key = f"{run_state.setdefault('key', key)}/{payload.model or ''}"
        model = payload.model or self.state.get("model", "")
        yield self._build_sum_request(
            location, key, model, counters, "floor" if counters[_OUTPUT_INDEX] else "unrecorded"
        )

    def finish_run(self, payload: Payload, key: str, location: EventFields) -> Iterator[Request]:
        run_state, crashed_output = self.state.pop("run", {}), self.state.pop("lost", {})
        reply_counters: CountersByModel = run_state.get("replies", {})
        session_totals = {
            model: _extract_counters(metrics)
            for model, metrics in (payload.model_metrics or {}).items()
            if metrics.usage
        }
        previous_totals, self.state["totals"] = self.state.get("totals", {}), session_totals
        if session_totals and "coverage" not in self.state:
            self.state["coverage"] = self._get_coverage(run_state, location, None)
        if self.state.get("coverage") == "all":
            return
        run_usage = _compute_run_usage(previous_totals, session_totals, reply_counters, sum(crashed_output.values()))
        # Replies in early versions have no model. The largest total with no matching reply replaces their lower bound.
        unmatched_models = [reply_model for reply_model in reply_counters if reply_model not in run_usage]
        for model, counters in sorted(run_usage.items(), key=lambda item: item[1], reverse=True):
            reply_model = unmatched_models.pop(0) if unmatched_models and model not in reply_counters else model
            is_comparable = reply_model == model or len(run_usage) == 1
            reply_output = reply_counters.get(reply_model, _ZERO_COUNTERS)[_OUTPUT_INDEX] if is_comparable else 0
            if counters[_OUTPUT_INDEX] >= reply_output + crashed_output.get(reply_model, 0):
                # The total includes a crashed run, whose output was already counted.
                counters[_OUTPUT_INDEX] -= crashed_output.get(reply_model, 0)
            # A total below the output of the replies was reset by a compaction.
            quality: Quality = "exact" if counters[_OUTPUT_INDEX] >= reply_output else "floor"
            counters[_OUTPUT_INDEX] = max(counters[_OUTPUT_INDEX], reply_output)
            yield self._build_sum_request(
                location, f"{run_state.get('key', key)}/{reply_model}", model, counters, quality
            )

    def _get_coverage(
        self, run_state: dict[str, Any], location: EventFields, output_tokens: int | None
    ) -> database.Coverage:
        timestamp_seconds = location["at"].timestamp() if location["at"] else 0
        if timestamp_seconds >= self.state.get("opened", 0):
            return database.get_coverage(
                self.database_path, location["session"], run_state.get("start", 0), timestamp_seconds, output_tokens
            )
        return database.get_coverage(self.database_path, None, timestamp_seconds - 60, timestamp_seconds, output_tokens)

    def _build_sum_request(
        self, location: EventFields, key: str, model: str, counters: list[int], quality: Quality
    ) -> Request:
        if self.state["coverage"] == "input":
            counters, quality = [0, counters[_OUTPUT_INDEX], 0, 0, 0, 0], "exact"
        return Request(
            **location | {"thread": ""},
            key=key,
            model=model,
            usage=build_usage(*counters[:4]),
            quality=quality,
            is_sum=True,
            count=counters[_REQUESTS_INDEX],
            reported_usd=parse_cost_usd(counters[-1] / NANO_AIU_PER_USD),
        )


def _extract_counters(metrics: ModelMetrics) -> list[int]:
    request_count = metrics.requests.count if isinstance(metrics.requests, RequestTotals) else metrics.requests
    return [
        *(metrics.usage.to_counts() if metrics.usage else _ZERO_COUNTERS[:4]),
        request_count or 0,
        int(metrics.total_nano_aiu or 0),
    ]


def _compute_run_usage(
    previous_totals: CountersByModel,
    session_totals: CountersByModel,
    reply_counters: CountersByModel,
    crashed_output: int,
) -> CountersByModel:
    """Return the usage of one run, given the `session_totals` at its shutdown and the `previous_totals`.

    Some versions report totals per run and others per session, and a resume does not record the version. A decrease
    therefore starts a new count. Otherwise the interpretation that is closer to `reply_counters` is used.
    """
    run_deltas = {
        model: [
            current_value - previous_value
            for current_value, previous_value in zip(
                session_totals.get(model, _ZERO_COUNTERS), previous_totals.get(model, _ZERO_COUNTERS), strict=True
            )
        ]
        for model in session_totals | previous_totals
    }
    counter_index = (
        _OUTPUT_INDEX if any(counters[_OUTPUT_INDEX] for counters in reply_counters.values()) else _REQUESTS_INDEX
    )
    reply_total = sum(counters[counter_index] for counters in reply_counters.values())

    def compute_distance(candidate_counters: CountersByModel) -> int:
        excess_count = sum(counters[counter_index] for counters in candidate_counters.values()) - reply_total
        return (
            min(abs(excess_count), abs(excess_count - crashed_output))
            if counter_index == _OUTPUT_INDEX
            else abs(excess_count)
        )

    has_decreased = any(min(counters[:-1]) < 0 for counters in run_deltas.values())
    candidate_counters = (
        session_totals
        if has_decreased or compute_distance(session_totals) < compute_distance(run_deltas)
        else run_deltas
    )
    return {model: list(counters) for model, counters in candidate_counters.items() if any(counters[:4])}
