"""Pricing model calls without making the agent wait for the price list.

The list takes most of a second to load. A call that ends before it is there gets its cost in a
later event. Only a guard on cost waits, since it must know the price to stop in time.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from agentdb.core.messages import Reply
from agentdb.core.records.steps import StepEnded, StepPriced
from agentdb.providers.prices import Prices


@dataclass(frozen=True, slots=True)
class _Bill:
    """A model call that is waiting for its price."""

    step: int
    provider: str
    models: list[str]
    reply: Reply


class Costs:
    def __init__(
        self, custom: Mapping[str, Mapping[str, float]], record: Callable[[StepPriced], None]
    ) -> None:
        self.prices = Prices(custom)
        self._record = record
        self._late: list[_Bill] = []

    def price(self, end: StepEnded, provider: str, model: str, reply: Reply, *, wait: bool) -> None:
        """Put the cost on a step's end, or record it later if the price is not yet known."""
        self.settle(wait=False)
        if reply.usage.input_tokens is None:
            return
        bill = _Bill(end.step, provider, list(dict.fromkeys([reply.model or model, model])), reply)
        if wait or self._is_ready(bill):
            end.usage.cost_usd = self._cost(bill)
        else:
            self._late.append(bill)

    def settle(self, *, wait: bool) -> None:
        while self._late and (wait or self._is_ready(self._late[0])):
            bill = self._late.pop(0)
            if (cost := self._cost(bill)) is not None:
                self._record(StepPriced(step=bill.step, cost_usd=cost))

    def _is_ready(self, bill: _Bill) -> bool:
        return self.prices.ready(bill.provider, bill.models, bill.reply.service_tier)

    def _cost(self, bill: _Bill) -> float | None:
        return self.prices.cost(
            bill.provider, bill.models, bill.reply.usage, bill.reply.service_tier
        )
