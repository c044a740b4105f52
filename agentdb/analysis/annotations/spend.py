"""How steps and budgets read in a few words."""

from collections import Counter
from collections.abc import Collection, Sequence

from agentdb.analysis.annotations.history import cut
from agentdb.analysis.annotations.trace import Call
from agentdb.core.events import Event
from agentdb.core.limits import describe_amount
from agentdb.core.text import count, dollars, duration

_NOUNS = {"model": "model call", "tool": "tool call", "http": "request"}
_STATES = {"error": "failed"}


def names_of(calls: Collection[Call]) -> str:
    """Each name with its count, or if that would be long, `12 tool calls`."""
    names = Counter(call.name for call in calls)
    text = ", ".join(cut(str(name), 32) + f" ×{n:,}" * (n > 1) for name, n in names.items())
    if len(text) <= 44:
        return text
    kinds = Counter(_NOUNS.get(call.kind, "step") for call in calls)
    return ", ".join(count(number, noun) for noun, number in kinds.items())


def totals_of(calls: Collection[Call], *, unfinished: str = "running") -> list[str]:
    """Tokens, cost and time, and how many did not end well."""
    ended = [call for call in calls if call.status != "running"]
    parts = []
    if models := _billable(ended):
        counted = [c for c in models if c.input_tokens is not None and c.output_tokens is not None]
        read = sum(call.input_tokens or 0 for call in counted)
        written = sum(call.output_tokens or 0 for call in counted)
        parts.append(_partly(f"{read:,} + {written:,} tokens", counted, models, "tokens"))
        parts.append(cost_of(models))
    if ended:
        timed = [call for call in ended if call.duration_ms is not None]
        parts.append(_partly(duration(_elapsed_ms(timed)), timed, ended, "time"))
    for status, number in Counter(c.status for c in calls if c.status != "ok").items():
        state = unfinished if status == "running" else _STATES.get(status, str(status))
        parts.append(state if len(calls) == 1 else f"{number:,} {state}")
    return parts


def cost_of(calls: Collection[Call]) -> str:
    models = _billable(calls)
    priced = [call for call in models if call.cost_usd is not None]
    return _partly(dollars(sum(call.cost_usd or 0 for call in priced)), priced, models, "cost")


def _billable(calls: Collection[Call]) -> list[Call]:
    """As in the `runs` view, a call that failed without usage adds nothing."""
    models = (call for call in calls if call.kind == "model" and call.status != "running")
    return [call for call in models if call.status != "error" or call.input_tokens]


def _partly(total: str, known: Sequence[Call], calls: Sequence[Call], what: str) -> str:
    if len(known) == len(calls):
        return total
    return f"at least {total}" if known else f"{what} unknown"


def _elapsed_ms(calls: Sequence[Call]) -> float:
    """Steps that overlap, or lie inside one another, count once."""
    total = sum(call.duration_ms or 0.0 for call in calls if call.at is None)
    reached = 0.0
    for start, ms in sorted((c.at * 1000, c.duration_ms or 0) for c in calls if c.at is not None):
        if start + ms > reached:
            total += min(ms, start + ms - reached)
            reached = start + ms
    return total


def budget_of(guard: Event, dimension: str) -> str:
    """`$0.42 of $0.50`, `3 of 10 steps`."""
    spent, budget = guard.data["spend"][dimension]
    amount = describe_amount(dimension, spent)
    if budget is None:
        return amount
    return f"{amount.partition(' ')[0]} of {describe_amount(dimension, budget)}"


def budgets_of(guard: Event) -> str:
    """The dimensions that are limited, or all of them for a guard that was disarmed."""
    spend = guard.data.get("spend", {})
    limited = [dimension for dimension, (_, budget) in spend.items() if budget is not None]
    parts = [budget_of(guard, dimension) for dimension in limited or spend]
    return " · ".join(parts + ["tripped"] * bool(guard.type))
