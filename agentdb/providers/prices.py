"""The cost of a model call, without making the agent wait for the price list."""

import contextlib
import os
import threading
import time
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from agentdb.core.messages import Usage
from agentdb.providers.price_source import Key, PriceSource
from agentdb.providers.rates import PriceList

_UNKNOWN = PriceList({})


class Prices:
    """The user's own prices, and after them those of genai-prices. Safe across threads and forks.

    `models` are the names that a call goes by, in the order in which to try them.
    """

    def __init__(self, custom: Mapping[str, Mapping[str, float]]) -> None:
        self._custom = {name: PriceList.from_config(rates) for name, rates in custom.items()}
        self._source = PriceSource()
        self._found: dict[Key, PriceList] = {}
        self._queues: dict[int, _Queue] = {}

    def prefetch(self, provider: str, model: str) -> None:
        """Starts looking a price up while the model is still answering. Never blocks."""
        self.ready(provider, (model,))

    def ready(self, provider: str, models: Sequence[str], service_tier: str | None = None) -> bool:
        """Whether `cost` would return at once. If not, starts the lookup. Never blocks.

        One lookup brings every service tier, so the answer is the same for all of them.
        """
        if self._at_hand(provider, models) is not None:
            return True
        queue = self._queue()
        if queue.add(self._missing(provider, models)):
            worker = threading.Thread(
                target=self._drain, args=(queue,), name="agentdb-prices", daemon=True
            )
            # No thread can start while Python shuts down. `cost` then does the work itself.
            with contextlib.suppress(RuntimeError):
                worker.start()
        return False

    def cost(
        self, provider: str, models: Sequence[str], usage: Usage, service_tier: str | None = None
    ) -> float | None:
        """USD, or None if the price or the token counts are unknown. Waits for a lookup."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        prices = self._at_hand(provider, models)
        if prices is None:
            queue = self._queue()
            queue.add(self._missing(provider, models))
            self._drain(queue)
            # A price that expired during its own lookup is still the best there is.
            found = (self._found.get((provider, model), _UNKNOWN) for model in models)
            prices = next((each for each in found if each.known), _UNKNOWN)
        return prices.cost(usage, service_tier) if prices.known else None

    def _at_hand(self, provider: str, models: Sequence[str]) -> PriceList | None:
        if self._custom and (own := self._own(models)):
            return own
        for model in filter(None, models):
            prices = self._fresh((provider, model))
            if prices is None or prices.known:
                return prices
        return _UNKNOWN

    def _own(self, models: Sequence[str]) -> PriceList | None:
        names = [model for model in models if model]
        exact = (self._custom[name] for name in names if name in self._custom)
        globbed = (
            prices
            for name in names
            for pattern, prices in self._custom.items()
            if fnmatchcase(name, pattern)
        )
        return next(exact, None) or next(globbed, None)

    def _fresh(self, key: Key) -> PriceList | None:
        prices = self._found.get(key)
        if prices is None or prices.expires <= time.time():
            prices = self._source.cached(key)
            if prices is not None:
                self._found[key] = prices
        return prices

    def _missing(self, provider: str, models: Sequence[str]) -> set[Key]:
        keys = {(provider, model) for model in models if model}
        return {key for key in keys if self._fresh(key) is None}

    def _queue(self) -> "_Queue":
        # A forked child inherits its parent's held locks, but not the thread that frees them.
        return self._queues.setdefault(os.getpid(), _Queue())

    def _drain(self, queue: "_Queue") -> None:
        with queue.working:
            taken = queue.waiting()
            if keys := [key for key in taken if self._fresh(key) is None]:
                self._found.update(self._source.look_up(keys))
            queue.remove(taken)


class _Queue:
    """The models that wait for a lookup. One subprocess runs at a time and takes them all."""

    def __init__(self) -> None:
        self.working = threading.Lock()
        self._lock = threading.Lock()
        self._keys: set[Key] = set()

    def add(self, keys: set[Key]) -> bool:
        """Whether any of them is new."""
        with self._lock:
            new = keys - self._keys
            self._keys |= new
        return bool(new)

    def waiting(self) -> list[Key]:
        with self._lock:
            return sorted(self._keys)

    def remove(self, keys: list[Key]) -> None:
        with self._lock:
            self._keys.difference_update(keys)
