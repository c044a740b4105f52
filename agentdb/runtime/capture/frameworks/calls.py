"""A call that a framework makes of one of its tools, as a step."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from agentdb.runtime import scope as scopes
from agentdb.runtime.capture.detection import Binding, Signature, known_names
from agentdb.runtime.capture.tools import ToolCall, result_of
from agentdb.runtime.project import hidden
from agentdb.runtime.requests import Pending
from agentdb.runtime.waiting import drive

Arguments = dict[str, Any]


def require(function: Any, *parameters: str) -> None:
    """Raises if a function that is about to be patched is not the one that the adapter knows."""
    if missing := set(parameters) - set(inspect.signature(function).parameters):
        raise TypeError(f"{function.__qualname__} takes no {', '.join(sorted(missing))}")


def declare(name: str) -> None:
    """The framework has a tool of this name, so no hook or check on the way is guessed to be it."""
    known_names.add(name)


@dataclass(slots=True)
class FrameworkCall:
    name: str
    # What the model supplied, without injected context.
    args: Arguments
    call_id: str | None = None
    # The function behind the tool, and what it is given besides `args`. They are watched for
    # changes to the program's state.
    function: Any = None
    context: Arguments = field(default_factory=dict)
    kind: str = "tool"

    def run(self, perform: Callable[[Arguments], Any]) -> Any:
        """`perform` gets `args` itself, or another dictionary if an edit has changed them."""
        with hidden:
            if (call := self._step()) is None:
                return perform(self.args)
            drive(call.begin(False))
            if call.replaced:
                return result_of(drive(call.outcome()))
            with call:
                return call.returning(perform(self._arguments(call)))

    async def run_async(self, perform: Callable[[Arguments], Awaitable[Any]]) -> Any:
        with hidden:
            if (call := self._step()) is None:
                return await perform(self.args)
            await call.begin(True)
            if call.replaced:
                return result_of(await call.outcome())
            with call:
                return call.returning(await perform(self._arguments(call)))

    def _arguments(self, call: ToolCall) -> Arguments:
        return self.args if call.changed is None else call.changed["*"]

    def _step(self) -> ToolCall | None:
        scope = scopes.current()
        if scope is None or scope.in_transport:
            return None
        signature = Signature(self.name, ("*",), frozenset(), "*", context=tuple(self.context))
        taken = scope.recorder.requests.take(scope.step, self._is_exactly)
        taken = taken or scope.recorder.requests.take(scope.step, self._has_the_name)
        values = {**self.context, "*": self.args}
        return ToolCall(scope, signature, values, taken, self.kind, self.function)

    def _is_exactly(self, request: Pending) -> Binding | None:
        same = request.args == self.args and self.call_id in (None, request.id)
        return self._has_the_name(request) if same else None

    def _has_the_name(self, request: Pending) -> Binding | None:
        return Binding(fits=False) if request.name == self.name else None
