"""A script that asks genai-prices for some models' rates, caches them, and prints them.

The library takes about a second to import, so this runs in a process of its own. It writes the
cache itself, so that the work is kept even when a short agent has already exited.

    python -I price_lookup.py FOLDER_HOLDING_GENAI_PRICES '[[provider, model, cache file], ...]'
"""

import contextlib
import json
import os
import sys
from datetime import UTC, datetime, time, timedelta
from typing import Any


def look_up(provider_id: str, name: str, now: datetime) -> dict[str, Any]:
    """A model's entry, as PriceList.from_json reads it."""
    found = _find(provider_id, name)
    if found is None:
        return {"rates": {}, "expires": None}
    provider, model = found
    rates = {"": _rows(model.get_prices(now))}
    # A provider that resells another's model does not share that one's service tiers.
    if any(model is own for own in provider.models):
        for variant in model.price_variants or ():
            for key in variant.when.keys() & {"service_tier", "speed"}:
                tier = variant.when[key]
                rates[tier] = _rows(model.get_prices(now, {key: tier}))
    return {"rates": rates, "expires": _next_change(model, now)}


def _find(provider_id: str, name: str) -> tuple[Any, Any] | None:
    from genai_prices.data_snapshot import get_snapshot

    if provider_id == "ollama":  # it does not charge what others ask for the same model
        return None
    # Behind a proxy the provider is only a guess, and names gain prefixes: anthropic/claude-...
    for model in (name, name.rpartition("/")[2]):
        for provider in (provider_id, None):
            with contextlib.suppress(LookupError):
                return get_snapshot().find_provider_model(model, None, provider, None)
    return None


def _rows(prices: Any) -> list[Any]:
    from genai_prices.data_units import unit_data

    units = {
        name: unit
        for name, unit in unit_data.items()
        if vars(prices).get(unit.get("price_key", name)) is not None
    }
    rows = []
    for name in sorted(units, key=lambda name: -len(units[name]["dimensions"])):
        unit = units[name]
        price, per = vars(prices)[unit.get("price_key", name)], unit["per"]
        tiers = [(tier.start, float(tier.price / per)) for tier in getattr(price, "tiers", ())]
        within = unit["dimensions"].items()
        includes = [other for other in units if within < units[other]["dimensions"].items()]
        rows.append([name, float(getattr(price, "base", price) / per), tiers, includes])
    return rows


def _next_change(model: Any, now: datetime) -> float | None:
    """When a dated or off-peak price next starts or ends."""
    conditional = model.prices if isinstance(model.prices, list) else []
    moments = []
    for price in (*conditional, *(model.price_variants or ())):
        if hasattr(price.constraint, "start_date"):
            moments.append(datetime.combine(price.constraint.start_date, time(), UTC))
        elif price.constraint is not None:
            moments += [
                datetime.combine(now.date() + timedelta(days), edge, edge.tzinfo or UTC)
                for edge in (price.constraint.start_time, price.constraint.end_time)
                for days in (-1, 0, 1, 2)
            ]
    return min((moment.timestamp() for moment in moments if moment > now), default=None)


def _save(path: str, entry: dict[str, Any]) -> None:
    draft = f"{path}.{os.getpid()}"
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(draft, "w", encoding="utf-8") as file:
            json.dump(entry, file)
        os.replace(draft, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.remove(draft)


def main(library_folder: str, wanted: str) -> None:
    if library_folder not in sys.path:  # -I hides PYTHONPATH and the user's site-packages
        sys.path.append(library_folder)
    entries = []
    for provider, model, path in json.loads(wanted):
        entries.append(look_up(provider, model, datetime.now(UTC)))
        if path:
            _save(path, entries[-1])
    print(json.dumps(entries))


if __name__ == "__main__":
    main(*sys.argv[1:])
