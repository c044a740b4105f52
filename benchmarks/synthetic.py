"""Runs written straight into a store, in the events that a recorded tool loop leaves."""

import json
import random
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from agentdb.core import events as kinds
from agentdb.core.events import Event, new_run_id
from agentdb.store.store import INLINE, Store
from benchmarks.prose import passages

STEPS = 50  # of one run of the support agent
BAD_ONE_IN = 14
_TOOLS = ("search", "get_customer", "get_order", "read_policy", "refund")
_RUNS_AT_ONCE = 1000
_EPOCH = 1_750_000_000.0


class ToolUse(NamedTuple):
    name: str
    args: dict[str, Any]
    result: dict[str, Any]


def write_runs(path: Path, runs: Iterable[list[Event]]) -> None:
    remaining = iter(runs)
    with Store(path, create=True) as store:
        store.rows("PRAGMA cache_size = -200000")
        while batch := list(islice(remaining, _RUNS_AT_ONCE)):
            with store.transaction():
                for events in batch:
                    store.append(new_run_id(events[0].name), events)


def support_runs(numbers: range) -> Iterator[list[Event]]:
    """Runs named run-N. In a bad one, an order is in yen and the program exits with 1."""
    notes = list(islice(passages(120), 5000))
    for number in numbers:
        chance, bad = random.Random(number), number % BAD_ONE_IN == 1
        calls = []
        for name in ["get_order", *chance.choices(_TOOLS, k=STEPS // 2 - 1)]:
            result = {"total": chance.randrange(10**5) / 100, "note": chance.choice(notes)}
            if name == "get_order":
                result["cur"] = "jpy" if bad else chance.choice(("usd", "eur"))
            calls.append(ToolUse(name, {"id": f"{chance.getrandbits(32):08x}"}, result))
        task = chance.choice(notes)
        tag = Event(kinds.TAG, _EPOCH, name="task_id", data={"value": str(number // 4)})
        yield run(f"run-{number}", [tag, *tool_loop(task, calls)], exit_code=int(bad))


def run(name: str, events: Iterable[Event], exit_code: int = 0) -> list[Event]:
    start = Event(kinds.RUN_STARTED, _EPOCH, type="run", name=name, data={"command": "agent.py"})
    status = "error" if exit_code else "ok"
    end = Event(kinds.RUN_ENDED, _EPOCH + 60, status=status, number=exit_code, duration_ms=6e4)
    return [start, *events, end]


def tool_loop(task: str, calls: Iterable[ToolUse]) -> Iterator[Event]:
    """For each call, a model step that is sent the whole conversation, and then the tool step."""
    chance = random.Random(task)
    role, said, about = "user", json.dumps(task), dict[str, Any]()
    for index, call in enumerate(calls):
        step, at = 2 * index + 1, _EPOCH + 2 * index + 1
        use = {"type": "tool_call", "id": f"c{index}", "name": call.name, "args": call.args}
        reply, result = json.dumps([use]), json.dumps(call.result)
        model: dict[str, Any] = {"at": at, "step": step, "type": "model", "name": "gpt-4o-mini"}
        request = {"provider": "openai", "conversation": 1, "context": [[step, step]]}
        yield _message(step, step, role, said, about)
        yield Event(kinds.STEP_STARTED, **model, value='{"settings":{}}', data=request)
        yield _message(step + 1, step, "assistant", reply, {}, status="reply")
        yield Event(
            kinds.STEP_ENDED,
            **model,
            status="ok",
            duration_ms=chance.uniform(300, 3000),
            input_tokens=100 * step,
            output_tokens=chance.randrange(20, 60),
            cost_usd=step * 1.5e-5,
            value=reply,
            data={"finish_reason": "tool_calls"},
        )
        yield from _tool_step(step + 1, call, chance.uniform(1, 200), {"requested_by": step})
        role, about = "tool", {"extra": json.dumps({"call_id": use["id"]})}
        if len(result) > INLINE:  # the message then shares the result's content
            said, about["quoted"] = result, 1
        else:
            said = json.dumps(result)


def tool_steps(calls: Iterable[ToolUse]) -> Iterator[Event]:
    """The calls alone, with no model."""
    for step, call in enumerate(calls, 1):
        yield from _tool_step(step, call, 1.0, {})


def _tool_step(
    step: int, call: ToolUse, duration_ms: float, data: dict[str, Any]
) -> Iterator[Event]:
    tool: dict[str, Any] = {"at": _EPOCH + step, "step": step, "type": "tool", "name": call.name}
    yield Event(kinds.STEP_STARTED, **tool, value=json.dumps(call.args), data=data)
    result = json.dumps(call.result)
    yield Event(kinds.STEP_ENDED, **tool, status="ok", duration_ms=duration_ms, value=result)


def _message(
    number: int, step: int, role: str, value: str, more: dict[str, Any], status: str | None = None
) -> Event:
    data = {"conversation": 1, "position": number, **more}
    if number > 1:
        data["after"] = number - 1
    return Event(
        kinds.MESSAGE, step=step, name=role, status=status, number=number, value=value, data=data
    )
