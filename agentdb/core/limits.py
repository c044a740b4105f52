"""The things that a guard can limit, and how people write amounts of them."""

import math
import re
import sys
from datetime import timedelta
from typing import Final

from agentdb.core import text
from agentdb.core.errors import BadInput

ROOT: Final = "root"  # the label of a run's own budget

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_EXAMPLES = {"cost": "0.50 or $0.50", "tokens": "20000", "steps": "10", "time": "30s, 2m or 1h30m"}


def read_amount(given: str) -> tuple[str | None, float] | None:
    """The dimension, if the text shows it, and the amount. None if it is no amount."""
    given = re.sub(r"\s|_|,(?=\d{3}(?!\d))", "", given.lower()) if given[:2] != "0," else given
    if found := re.fullmatch(rf"(\$?)({_NUMBER})|({_NUMBER})(token|step|usd)s?", given, re.ASCII):
        unit = "cost" if found[1] or found[4] == "usd" else found[4] and f"{found[4]}s"
        return unit, float(found[2] or found[3])
    part = rf"({_NUMBER})(ms|sec|min|[smh])"
    if re.fullmatch(rf"(?:{part})+", given, re.ASCII):
        return "time", sum(float(n) * _SECONDS[unit] for n, unit in re.findall(part, given))
    return None


def limit_of(dimension: str, given: object) -> float:
    """A limit as a number: dollars, tokens, steps or seconds."""
    if isinstance(given, timedelta):
        given = f"{given.total_seconds():f}s"
    if isinstance(given, int | float) and not isinstance(given, bool):
        unit, amount = None, float(given) if abs(given) <= sys.float_info.max else math.inf
    else:
        unit, amount = read_amount(str(given)) or (None, -1)
    if unit not in (None, dimension) or not 0 <= amount < math.inf:
        raise BadInput(
            f"{given!r} is not a limit on {dimension}.", f"For example: {_EXAMPLES[dimension]}"
        )
    return amount


def budget_of(max_cost: object = None, max_time: object = None) -> dict[str, float]:
    """Return a run's own budget by dimension. A limit that is None is left out."""
    given = {"cost": max_cost, "time": max_time}
    return {name: limit_of(name, limit) for name, limit in given.items() if limit is not None}


def guard_limit(label: str, dimensions: list[str], given: object) -> dict[str, object]:
    """The detail of a `set-guard-limit` edit, for a guard that limits these."""
    unit = (read_amount(str(given)) or (None,))[0]
    dimension = unit or ("cost" if "cost" in dimensions else dimensions[0])
    if unit is None and dimension != "cost" and len(dimensions) > 1:
        raise BadInput(
            f"{label!r} limits {' and '.join(dimensions)}, and {given} could be either.",
            "Give a unit: 5000tokens, 10steps, 30s.",
        )
    return {"guard": label, "dimension": dimension, "amount": limit_of(dimension, given)}


def describe_amount(dimension: str, amount: float | None) -> str:
    if dimension == "cost" or amount is None:
        return text.dollars(amount)
    if dimension == "time":
        return text.duration(amount * 1000)
    return text.count(round(amount), dimension.removesuffix("s"))
