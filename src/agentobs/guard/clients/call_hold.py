"""The hold for an intercepted model call, whose size depends on how much of each budget remains."""

import functools
import random
import time
from collections.abc import Sequence

import attrs

from agentobs import pricing
from agentobs._util import clock
from agentobs.budget.balances import BudgetBalance
from agentobs.budget.counting import compute_amount
from agentobs.errors import LedgerBusy, LedgerError
from agentobs.guard.clients import stream_finalizer
from agentobs.guard.clients.requests import ProviderRequest
from agentobs.guard.clients.token_estimates import PromptSize, PromptSizeCache
from agentobs.guard.holds import Hold
from agentobs.meters import Metered
from agentobs.pricing import tiers
from agentobs.store.mapping import build_request_rows
from agentobs.store.rows import Spend
from agentobs.usage import Usage
lazy from agentobs.guard.content import record_exchange
lazy from agentobs.guard.core import Guard

# Until a model's first response, it is unknown how much a gateway or the provider adds to the prompt.
_FIRST_PROMPT_TOKENS, _WORST_CASE_PROMPT_TOKENS = 32_000, 200_000
_FIRST_RESPONSE_TIMEOUT_SECONDS = 5.0
_ATTEMPT_INTERVAL_SECONDS = 2.0
_NEAR_LIMIT_CALL_COUNT = 8  # a limit is near if it has room for fewer calls of the current size


class CallHold(Hold):
    """A hold that is sized from `provider_request` and the prompt sizes in `size_cache`.

    The prompt is held at its upper bound. If the remaining budget cannot cover that bound, the call waits until no
    other call is in flight and then holds an estimate, so that at most one call at a time can exceed its hold.
    """

    def __init__(
        self, guard: Guard, provider_request: ProviderRequest, size_cache: PromptSizeCache, *, can_lower_output: bool
    ) -> None:
        self.prompt = PromptSize(provider_request, size_cache)
        self.is_first_call = not (self.prompt.has_unknown_size or size_cache.has_samples(self.prompt))
        self._provider_request = provider_request
        self._size_cache = size_cache
        self._start_time = time.monotonic()
        self._next_attempt_time = self._start_time + _ATTEMPT_INTERVAL_SECONDS
        self._needs_balances = self.is_first_call
        model = _qualify_model(provider_request.url.host, provider_request.model)
        if model != provider_request.model and pricing.table().is_user_priced(provider_request.model):
            model = provider_request.model  # the user's own price applies at every reseller
        tier = provider_request.get_tier()
        if tier in ("standard", "flex"):  # flex is not guaranteed, and a project's default tier can cost more
            tier = size_cache.tiers_by_model.get(model, "standard")
        is_regional = provider_request.body.get("inference_geo") == "us"
        tier = tiers.add_region(tier, is_regional or tiers.is_regional_endpoint(provider_request.url.text))
        choice_count = provider_request.count_choices()
        output_tokens = provider_request.get_max_output() * choice_count
        self._lowest_output = output_tokens
        if can_lower_output:
            self._lowest_output = min(provider_request.get_min_output() * choice_count, output_tokens)
        enforcer, context = guard._get_enforcer(), guard._get_context()
        super().__init__(enforcer, context, model, Usage(output=output_tokens), tier, None, guard._hold_timeout_seconds)
        self._prompt_class, self._output_class = _get_token_classes(
            model,
            provider_request.get_prompt_token_class(self.prompt.content.cache_ttls),
            self.prompt.content.has_media or self.prompt.has_unknown_size,
            clock.now_ms() // clock.MINUTE_MS,
        )

    @property
    def has_blocking_budget(self) -> bool:
        return bool(_filter_blocking(self._balances))

    @property
    def lowered(self) -> bool:
        return self.usage.completion < self._requested_output

    def is_near_limit(self) -> bool:
        """Return whether a blocking budget had room for only a few holds of this size when it was acquired."""
        return any(
            _NEAR_LIMIT_CALL_COUNT * balance.requested_amount > _get_available_amount(balance) - balance.held_amount
            for balance in _filter_blocking(self._balances)
        )

    def needs_token_count(self) -> bool:
        """Return whether the prompt's size is unknown and its upper bound is a large part of a blocking budget."""
        if not self.prompt.has_unknown_size:
            return False
        max_usage = self.build_usage(self.prompt.max_tokens, 0)
        return not self._fits_budgets(self._read_balances(), max_usage, _NEAR_LIMIT_CALL_COUNT)

    def build_usage(self, prompt_tokens: int, output_tokens: int) -> Usage:
        """Return the most expensive usage of this call with `prompt_tokens` and `output_tokens`."""
        return Usage(
            **{self._prompt_class: prompt_tokens, self._output_class: output_tokens},
            web_searches=self._provider_request.count_searches(),
            file_searches=self._provider_request.count_file_searches(),
        )

    def build_output(self, output_tokens: int) -> Usage:
        """Return a usage of only `output_tokens`, in the model's most expensive output class."""
        return Usage(**{self._output_class: output_tokens})

    def charge_requests(self, metered_requests: Sequence[Metered]) -> None:
        """Settle with `metered_requests` (the reply, then its side requests) in one write, or release if empty."""
        if metered_requests:
            session = self._context.session
            located_events = [
                (
                    metered.to_event(
                        f"{self._key}/{index}" if index else self._key, "exact" if metered.complete else "estimated"
                    ),
                    session.key,
                    self._acquired_at_ms,
                )
                for index, metered in enumerate(metered_requests)
            ]
            self._close_hold(*build_request_rows(f"{session.agent}:", located_events))
        else:
            self.release()
        self.__exit__(None, None, None)

    def record_content(self, request_body: object, response: object) -> None:
        record_exchange(self._enforcer, self._context, request_body, response, self._acquired_at_ms)

    def _can_retry_smaller(self) -> bool:
        was_unplanned, self._needs_balances = not self._needs_balances, True
        return was_unplanned

    def _acquire_usage(self, deadline: float) -> float:
        try:
            delay_seconds = super()._try_acquire(deadline)
        except LedgerError as error:
            # Many CPU-bound threads can delay the one that has the write lock for longer than the ledger's timeout.
            if isinstance(error.__cause__, LedgerBusy) and time.monotonic() < deadline:
                return random.uniform(0.02, 0.1)
            raise
        if self._output_class != "output":  # `Hold` reports the output that fits as text
            self.usage = self.build_usage(self.usage.prompt, self.usage.output or self.usage.completion)
        return delay_seconds

    def _try_acquire(self, deadline: float) -> float:
        # Read this before sizing the prompt, because the first sample can arrive in between.
        is_first_call = self.is_first_call and not self._size_cache.has_samples(self.prompt)
        self.usage = self.build_usage(self._size_cache.get_max_tokens(self.prompt), self._requested_output)
        if not self._needs_balances:  # a budget that is far from its limit needs no additional query
            return self._acquire_usage(deadline)
        can_wait = time.monotonic() < deadline
        self._min_output = self._lowest_output
        balances = self._read_balances()
        if is_estimated := self._needs_estimate(balances, can_wait):
            self.usage = self.build_usage(self._size_cache.estimate_tokens(self.prompt), self._requested_output)
        if is_first_call and balances and self._requested_output:
            padded_usage = self.build_usage(max(self.usage.prompt, _FIRST_PROMPT_TOKENS), self._requested_output)
            self.usage = padded_usage if self._fits_budgets(balances, padded_usage, 2) else self.usage

        def must_wait(balances: Sequence[BudgetBalance]) -> bool:
            if not (can_wait and any(balance.held_amount for balance in balances)):
                return False
            if is_estimated:
                return self._fits_budgets(balances, self.build_usage(self.usage.prompt, self._lowest_output))
            if any(
                self._compute_cost(balance, self.usage) > _get_available_amount(balance) - balance.held_amount
                for balance in balances
                if balance.held_amount
            ):
                return True
            awaits_first_response = time.monotonic() < self._start_time + _FIRST_RESPONSE_TIMEOUT_SECONDS
            return is_first_call and awaits_first_response and self._could_exceed_limit(balances)

        # Waiting takes no write lock, but only an attempt to acquire settles the holds of processes that have died.
        if not must_wait(balances) or time.monotonic() > self._next_attempt_time:
            self._next_attempt_time = time.monotonic() + _ATTEMPT_INTERVAL_SECONDS
            if delay_seconds := self._acquire_usage(deadline):
                stream_finalizer.collect_dropped_streams(waited_seconds=time.monotonic() - self._start_time)
                return delay_seconds
            # Meanwhile, the first response may have revealed the prompt's size, or another call may have a hold.
            is_size_stale = is_first_call and self.has_blocking_budget and self._size_cache.has_samples(self.prompt)
            if not (is_size_stale or must_wait(_filter_blocking(self._balances))):
                return 0
            self.release()
        stream_finalizer.collect_dropped_streams(waited_seconds=time.monotonic() - self._start_time)
        return random.uniform(0.02, 0.1)

    def _needs_estimate(self, balances: Sequence[BudgetBalance], can_wait: bool) -> bool:
        """Return whether holding the upper bound in `usage` would refuse the call, or needlessly lower its output."""
        if not can_wait:  # the holds of calls in flight will not be released in time
            balances = [attrs.evolve(balance, limit=balance.limit - balance.held_amount) for balance in balances]
        if self._fits_budgets(balances, self.usage):
            return False
        estimated_usage = self.build_usage(self._size_cache.estimate_tokens(self.prompt), self._requested_output)
        bound_is_small = self._fits_budgets(balances, self.build_usage(self.usage.prompt, self._lowest_output), 2)
        return not bound_is_small or self._fits_budgets(balances, estimated_usage)

    def _read_balances(self) -> list[BudgetBalance]:
        enforcer = self._enforcer
        try:
            balances = enforcer.budget_service.get_balances(
                enforcer.budgets, self._context, include_holds=True, timeout_seconds=enforcer.timeout_seconds
            )
        except LedgerError:  # acquiring the hold reports the error
            return []
        return _filter_blocking(balances)

    def _fits_budgets(self, balances: Sequence[BudgetBalance], usage: Usage, call_count: int = 1) -> bool:
        """Return whether `call_count` calls with `usage` fit in each of `balances` once no call is in flight."""
        return all(
            call_count * self._compute_cost(balance, usage) <= _get_available_amount(balance) for balance in balances
        )

    def _could_exceed_limit(self, balances: Sequence[BudgetBalance]) -> bool:
        """Return whether this call and those in flight could exceed a limit if all had worst-case prompts."""
        worst_case_usage = self.build_usage(max(self.usage.prompt, _WORST_CASE_PROMPT_TOKENS), self.usage.completion)
        for balance in balances:
            call_count = balance.held_amount // max(self._compute_cost(balance, self.usage), 1) + 1
            if balance.held_amount and not self._fits_budgets([balance], worst_case_usage, call_count):
                return True
        return False

    def _compute_cost(self, balance: BudgetBalance, usage: Usage) -> int:
        request = self._build_request_row(usage, self.model, self.tier, "estimated")._replace(at=clock.now_ms())
        return compute_amount(balance.budget, Spend.from_request(request, self._context.session), pricing.table())[0]


@functools.lru_cache(maxsize=256)
def _get_token_classes(model: str, cache_class: str, may_have_media: bool, minute_index: int) -> tuple[str, str]:
    """Return the `Usage` fields with the highest rates at which a prompt and an output of `model` can be billed.

    `cache_class` is the prompt's class if it is cached. `minute_index` expires the cached result.
    """
    if not (rates := pricing.table().rates(model, clock.now_ms())):
        return "input", "output"
    prompt_classes = "input", cache_class, rates.get_max_input_class() if may_have_media else "input"
    return max(prompt_classes, key=lambda name: getattr(rates, name) or 0), rates.get_max_output_class()


@functools.lru_cache(maxsize=256)
def _qualify_model(host: str, model: str) -> str:
    """Prefix `model` with the reseller that `host` belongs to, such as `groq`, if the reseller has its own price."""
    price_table = pricing.builtin_table()
    for label in host.split(".")[-3:-1]:
        qualified_model = f"{label}/{model}"
        is_reseller = price_table.name(qualified_model).provider == label != price_table.name(model).provider
        if is_reseller and price_table.rates(qualified_model, clock.now_ms()):
            return qualified_model
    return model


def _get_available_amount(balance: BudgetBalance) -> int:
    return balance.limit - balance.spent_amount


def _filter_blocking(balances: Sequence[BudgetBalance]) -> list[BudgetBalance]:
    return [balance for balance in balances if balance.budget.action == "block"]
