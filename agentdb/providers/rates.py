"""What a model charges, and the arithmetic that turns token counts into dollars."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from agentdb.core.messages import Usage


class Rate(NamedTuple):
    """The price of one billed unit."""

    unit: str
    usd: float
    # (threshold, usd), ascending. A prompt longer than a threshold pays that price throughout.
    tiers: tuple[tuple[int, float], ...] = ()
    # Units that are counted within this one but have rates of their own. They come earlier.
    includes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class PriceList:
    """One model's rates by service tier, the standard ones under "". Empty if it is unknown."""

    rates: dict[str, list[Rate]]
    expires: float = float("inf")

    @classmethod
    def from_json(cls, entry: Any) -> Self:
        rates = {
            tier: [
                Rate(
                    str(unit),
                    float(usd),
                    tuple((int(start), float(price)) for start, price in tiers),
                    tuple(map(str, includes)),
                )
                for unit, usd, tiers, includes in rows
            ]
            for tier, rows in entry["rates"].items()
        }
        return cls(rates, float(entry["expires"] or "inf"))

    @classmethod
    def from_config(cls, per_million: Mapping[str, float]) -> Self:
        usd = {name: rate / 1e6 for name, rate in per_million.items()}
        cache = [
            Rate("cache_read_tokens", usd.get("cached", usd["input"])),
            Rate("cache_write_tokens", usd.get("cache_write", usd["input"])),
        ]
        prompt = Rate("input_tokens", usd["input"], includes=tuple(rate.unit for rate in cache))
        return cls({"": [*cache, prompt, Rate("output_tokens", usd["output"])]})

    @property
    def known(self) -> bool:
        return "" in self.rates

    def cost(self, usage: Usage, service_tier: str | None) -> float:
        prompt = usage.input_tokens or 0
        counts = {
            **usage.details,
            "input_tokens": prompt,
            "output_tokens": usage.output_tokens or 0,
            "cache_read_tokens": usage.cached_tokens or 0,
            "requests": 1,
        }
        dollars = 0.0
        for unit, usd, tiers, includes in self.rates.get(service_tier or "") or self.rates[""]:
            count = counts.get(unit, 0)
            if not count:
                continue
            for part in includes:
                count -= counts.get(part, 0)
            counts[unit] = count = max(count, 0)
            for threshold, higher in tiers:
                if prompt > threshold:
                    usd = higher
            dollars += count * usd
        return round(dollars, 12)  # sheds the noise of binary fractions
