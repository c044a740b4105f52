"""A call that a framework makes of one of its tools, as a step."""

import inspect
import json
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from agentdb.core.records.runs import Note
from agentdb.core.text import storable
from agentdb.runtime.run.boundary import Crossing
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.scopes import Scope, within
from agentdb.runtime.scope.waiting import drive
from agentdb.runtime.tools.detection import Binding, adapted_names, known_names
from agentdb.runtime.tools.requests import Pending, requests_of
from agentdb.runtime.tools.signature import Signature
from agentdb.runtime.tools.tool_call import ToolCall, result_of
from agentdb.source.project import hidden

Arguments = dict[str, Any]


def require(function: Any, *parameters: str) -> None:
    """Raises if a function that is about to be patched is not the one that the adapter knows."""
    if missing := set(parameters) - set(inspect.signature(function).parameters):
        raise TypeError(f"{function.__qualname__} takes no {', '.join(sorted(missing))}")


def replace_function(original: Any, replacement: Any) -> None:
    """In every module of its package that has imported it by name."""
    package, name = original.__module__.partition(".")[0], original.__name__
    for path, module in list(sys.modules.items()):
        if path.partition(".")[0] == package and module and vars(module).get(name) is original:
            setattr(module, name, replacement)


def parse_arguments(given: Any) -> Arguments:
    """A model's arguments as its request has them, even if they are not a JSON object."""
    try:
        parsed = json.loads(given or "{}") if isinstance(given, str | None) else given
    except (ValueError, RecursionError):
        parsed = given
    return parsed if isinstance(parsed, dict) else {"input": parsed}


def declare(name: str) -> None:
    """The framework has a tool of this name, so no hook or check on the way is guessed to be it."""
    known_names.add(name)
    adapted_names.add(name)


def acknowledge(name: str, call_id: str | None) -> None:
    """The framework has this call in hand. If it runs no tool for it, there is none to observe."""
    if scope := scopes.current():
        requests = requests_of(scope.run)
        if taken := requests.take(
            scope,
            lambda each: (
                (each.name == name and each.id in (None, call_id) and not each.seen) or None
            ),
        ):
            taken[0].is_adapted = True
            requests.put_back(taken[0])


def note_handoff(source: str, target: str) -> None:
    if scope := scopes.current():
        recorder = recorder_of(scope)
        source, target = (storable(recorder.redactor.text(name)) for name in (source, target))
        note = Note(text=f"{source} hands off to {target}", handoff={"from": source, "to": target})
        recorder.journal.record(recorder.journal.placed(note, scope))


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
    # Set, at the latest while the body runs, if its work cannot be served: a replay runs it again.
    reenter: bool = False
    # What to store of the result of such a body.
    shown: Callable[[Any], Any] = lambda result: result

    def run(self, perform: Callable[[Arguments], Any]) -> Any:
        """`perform` gets `args` itself, or another dictionary if an edit has changed them."""
        with hidden:
            if (call := self._step()) is None:
                return perform(self.args)
            drive(call.begin(False))
            if call.replaced:
                return result_of(drive(call.outcome()))
            with call, _running(call):
                return call.finishing(perform(self._arguments(call)))
            return call.result

    async def run_async(self, perform: Callable[[Arguments], Awaitable[Any]]) -> Any:
        with hidden:
            if (call := self._step()) is None:
                return await perform(self.args)
            await call.begin(True)
            if call.replaced:
                return result_of(await call.outcome())
            with call, _running(call):
                return call.finishing(await perform(self._arguments(call)))
            return call.result

    def _arguments(self, call: ToolCall) -> Arguments:
        return self.args if call.changed is None else call.changed["*"]

    def _step(self) -> "_Step | None":
        scope = scopes.current()
        if scope is None or scope.in_transport:
            return None
        signature = Signature(self.name, ("*",), frozenset(), "*", context=tuple(self.context))
        taken = requests_of(scope.run).take(scope, self._is_exactly)
        taken = taken or requests_of(scope.run).take(scope, self._has_the_name)
        if taken is None and self._was_only_observed(scope):
            return None
        values = {**self.context, "*": self.args}
        step = _Step(scope, signature, values, taken, self.kind, self.function)
        step.source, step.outside = self, scope
        return step

    def _was_only_observed(self, scope: Scope) -> bool:
        """A recording made without the adapter may have no step to serve."""
        tape = recorder_of(scope).tape
        if tape is None or tape.live or not (tape.observed or tape.capture < 2):
            return False
        steps = [step for step in tape.recording.steps.values() if step.name == self.name]
        was_unseen = tape.capture < 2 and bool(tape.unasked or tape.until is None)
        return all(s.observed for s in steps) and (was_unseen or any(map(tape.in_prefix, steps)))

    def _is_exactly(self, request: Pending) -> Binding | None:
        same = request.args == self.args and self.call_id in (None, request.id)
        return self._has_the_name(request) if same else None

    def _has_the_name(self, request: Pending) -> Binding | None:
        return Binding(fits=False) if request.name == self.name else None


class _Step(ToolCall):
    source: FrameworkCall
    outside: Scope

    def finishing(self, result: Any) -> Any:
        if self.source.reenter:
            self._end_to_reenter(self._recorder.redactor.dump(self.source.shown(result)), None)
        return self.returning(result)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if self.source.reenter and isinstance(error, Exception):
            self._end_to_reenter(None, error)
            self._offer_again(error)
        return super().__exit__(_, error, __)

    def _end_to_reenter(self, text: str | None, error: BaseException | None) -> None:
        if not self._ended and isinstance(step := self._step, Crossing):
            self._suspend()
            self._ended = True
            end = step.ending(text, error)
            end.reenter = True
            step.end(end)

    def is_current(self) -> bool:
        scope = scopes.current()
        return not self._ended and scope is not None and scope.step == self._step.number


_innermost: ContextVar[_Step | None] = ContextVar("agentdb_framework_call", default=None)


@contextmanager
def _running(step: _Step) -> Iterator[None]:
    outer = _innermost.get()
    _innermost.set(step)
    try:
        with hidden:
            yield
    finally:
        _innermost.set(outer)


def running_call() -> FrameworkCall | None:
    """The call whose own body is executing."""
    step = _innermost.get()
    return step.source if step and step.is_current() else None


@contextmanager
def steering() -> Iterator[None]:
    """A tool that steers its framework cannot be served, and what it sets off is no part of it."""
    step = _innermost.get()
    with hidden:
        if step is None or not step.is_current():
            yield
            return
        step.source.reenter = True
        with within(step.outside):
            yield
