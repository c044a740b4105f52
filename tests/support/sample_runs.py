"""Runs made of events, for tests that need a store but no agent."""

from agentdb.core import events as kinds
from agentdb.core.events import Event
from agentdb.core.values import encode, to_json

NOON = 1_750_000_000.125


def started(name="agent", at=NOON):
    data = {"command": "agent.py", "program": {}}
    return Event(kinds.RUN_STARTED, at, type="run", name=name, data=data)


def ended(status="ok"):
    return Event(kinds.RUN_ENDED, NOON + 9, status=status, number=0, duration_ms=9000.0)


def tag(key, value):
    return Event(kinds.TAG, NOON, name=key, data={"value": value})


def tool_step(step, result, name="get_order", at=NOON, inherited=0):
    common = {"step": step, "inherited": inherited}
    args = to_json({"order_id": f"A{step}", "amount": step * 50.25})
    return [
        Event(kinds.STEP_STARTED, at, type="tool", name=name, value=args, line=7, **common),
        Event(kinds.STEP_ENDED, at, status="ok", value=to_json(encode(result)), **common),
    ]


def model_step(step, text="Done.", cost=0.25):
    reply = to_json(text)
    place = {"conversation": 1, "position": step}
    usage = {"input_tokens": 100, "output_tokens": 10, "cost_usd": cost, "duration_ms": 0.1 + 0.2}
    return [
        Event(kinds.STEP_STARTED, NOON, step, type="model", name="gpt", data={"conversation": 1}),
        Event(kinds.MESSAGE, NOON, step, name="assistant", number=step, value=reply, data=place),
        Event(kinds.STEP_ENDED, NOON, step, status="ok", value=reply, packed=b"\0\xff\\", **usage),
    ]


def whole_run(currency="usd", tools=1, cost=0.25):
    """A model step and then some tool steps."""
    steps = [event for n in range(tools) for event in tool_step(n + 2, {"cur": currency})]
    return [started(), *model_step(1, cost=cost), *steps, ended()]
