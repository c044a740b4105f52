"""LangGraph: each node is a span, and a served tool still takes its part in interrupts."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from importlib import import_module
from typing import Any

from agentdb.runtime.hooks.frameworks.calls import FrameworkCall, require, running_call
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.spans import span
from agentdb.source.project import hidden


class _AnswersNeeded(dict[tuple[str, str, str], int]):
    """For each served call of a run that was interrupted, how many answers get it further."""


def patch(package: Any) -> None:
    runner: Any = import_module(f"{package.__name__}._runner")
    run, arun = runner.run_with_retry, runner.arun_with_retry
    require(run, "task")
    require(arun, "task")
    bubbling = import_module("langgraph.errors").GraphBubbleUp

    @contextmanager
    def node(task: Any) -> Iterator[None]:
        try:
            with hidden, span(task.name):
                yield
        except bubbling:  # a paused subgraph's checkpoint is needed to resume it
            _cannot_be_served()
            raise

    @wraps(run)
    def run_node(task: Any, *args: Any, **options: Any) -> Any:
        with hidden, node(task):
            return run(task, *args, **options)

    @wraps(arun)
    async def arun_node(task: Any, *args: Any, **options: Any) -> Any:
        with hidden, node(task):
            return await arun(task, *args, **options)

    runner.run_with_retry, runner.arun_with_retry = run_node, arun_node


def patch_store(module: Any) -> None:
    """Make a replay run again any tool that writes to an `InMemoryStore`.

    The state watch has only a minor doubt about such a tool, as it has about a library's caches.
    That would let one be served without its write, if it could not safely run again.
    """
    original = module.InMemoryStore._apply_put_ops
    require(original, "put_ops")

    @wraps(original)
    def apply_put_ops(store: Any, put_ops: Any) -> None:
        if put_ops:
            _cannot_be_served()
        with hidden:
            original(store, put_ops)

    module.InMemoryStore._apply_put_ops = apply_put_ops


def _cannot_be_served() -> None:
    """The running tool has left something in LangGraph's memory, so a replay runs it again."""
    if call := running_call():
        call.reenter = True


class Interrupts:
    """Around a tool call: if its body does not run, makes the body's calls of `interrupt()`.

    A resumed node starts again, and its nth `interrupt()` gets the nth answer. A tool that left its
    answers lying would hand them to the next to ask. An interrupt's id is also new in each
    execution, so the recorded one could not be answered.
    """

    def __init__(self, call: FrameworkCall) -> None:
        self._call = call
        self._live = False

    def are_live(self) -> None:
        self._live = True

    def __enter__(self) -> "Interrupts":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        errors, scope = sys.modules.get("langgraph.errors"), scopes.current()
        if self._live or errors is None or scope is None:
            return
        needed = scope.run.part(_AnswersNeeded)
        asked: Any = error.args[0] if error and isinstance(error, errors.GraphInterrupt) else ()
        key = self._key() if asked or needed else None
        if key is None:
            return
        interrupt = import_module("langgraph.types").interrupt
        if len(asked) == 1:  # several come from a subgraph, which has answers of its own
            schema = getattr(asked[0], "response_schema", None)
            options = {} if schema is None else {"response_schema": schema}
            needed[key] = 0
            while True:  # until the answers run out, which is when the body was interrupted
                needed[key] += 1
                interrupt(asked[0].value, **options)
        with suppress(errors.GraphInterrupt):
            for _ in range(needed.get(key, 0)):
                interrupt(None)

    def _key(self) -> tuple[str, str, str] | None:
        """What is the same each time that a node makes this call. None outside a graph."""
        try:
            task = import_module("langgraph.config").get_config()["configurable"]["checkpoint_ns"]
        except (RuntimeError, KeyError):
            return None
        call = self._call
        return task, call.name, call.call_id or json.dumps(call.args, default=lambda _: None)
