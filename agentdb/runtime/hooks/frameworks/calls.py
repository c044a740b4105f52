"""A call that a framework makes of one of its tools, as a step.

An adapter patches the one place where its framework runs a tool, and describes each call there as
a `FrameworkCall`. From then on the call is a `ToolCall` like any other, so no adapter has to know
how steps are served, edited or judged. The step's arguments are what the model supplied. Whatever
the framework injects is watched for changes, but is not among them.
"""

import inspect
import json
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from agentdb.core.records.runs import Note
from agentdb.core.text import storable
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.scopes import Scope, within
from agentdb.runtime.tools.binding import Binding
from agentdb.runtime.tools.detection import adapted_names, known_names
from agentdb.runtime.tools.requests import Pending, requests_of
from agentdb.runtime.tools.signature import Signature
from agentdb.runtime.tools.tool_call import ToolCall, Values
from agentdb.source.project import hidden

T = TypeVar("T")
Arguments = dict[str, Any]
# The step's one parameter, which holds all that the model supplied. No argument can have this name.
_SUPPLIED = "*"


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
    scope = scopes.current()
    if scope is None:
        return

    def is_this_call(request: Pending) -> bool | None:
        is_same = request.name == name and request.id in (None, call_id)
        return True if is_same and not request.seen else None

    requests = requests_of(scope.run)
    taken = requests.take(scope, is_this_call)
    if taken:
        request, _ = taken
        request.is_adapted = True
        requests.put_back(request)


def note_handoff(source: str, target: str) -> None:
    if scope := scopes.current():
        recorder = recorder_of(scope)
        source, target = (storable(recorder.redactor.text(name)) for name in (source, target))
        note = Note(text=f"{source} hands off to {target}", handoff={"from": source, "to": target})
        recorder.journal.record(recorder.journal.placed(note, scope))


@dataclass(slots=True)
class FrameworkCall:
    """What an adapter knows of a call. It describes the call, then hands the body to `run`."""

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
            step = self._step()
            if step is None:
                return perform(self.args)
            return step.run(lambda changed: perform(self._arguments(changed)))

    async def run_async(self, perform: Callable[[Arguments], Awaitable[Any]]) -> Any:
        with hidden:
            step = self._step()
            if step is None:
                return await perform(self.args)
            return await step.run_async(lambda changed: perform(self._arguments(changed)))

    def _arguments(self, changed: Values | None) -> Arguments:
        return self.args if changed is None else changed[_SUPPLIED]

    def _step(self) -> "_Step | None":
        scope = scopes.current()
        if scope is None or scope.in_transport:
            return None
        requests = requests_of(scope.run)
        taken = requests.take(scope, self._is_exactly) or requests.take(scope, self._has_the_name)
        if taken is None and self._was_only_observed(scope):
            return None
        return _Step(self, scope, taken)

    def _was_only_observed(self, scope: Scope) -> bool:
        """A recording made without the adapter may have no step to serve."""
        tape = recorder_of(scope).tape
        if tape is None or tape.live or not tape.observed:
            return False
        steps = [step for step in tape.recording.steps.values() if step.name == self.name]
        return all(step.observed for step in steps) and any(map(tape.in_prefix, steps))

    def _is_exactly(self, request: Pending) -> Binding | None:
        same = request.args == self.args and self.call_id in (None, request.id)
        return self._has_the_name(request) if same else None

    def _has_the_name(self, request: Pending) -> Binding | None:
        return Binding(fits=False) if request.name == self.name else None


class _Step(ToolCall):
    """A framework's call as a step. While its body runs, `running_call` finds it."""

    def __init__(
        self, source: FrameworkCall, outside: Scope, taken: tuple[Pending, Binding] | None
    ) -> None:
        self.source = source
        self.outside = outside
        context = source.context
        signature = Signature(
            source.name, (_SUPPLIED,), frozenset(), _SUPPLIED, context=tuple(context)
        )
        values = {**context, _SUPPLIED: source.args}
        super().__init__(
            outside, signature, values, taken, kind=source.kind, function=source.function
        )

    def __enter__(self) -> None:
        super().__enter__()
        self._around = _innermost.get()
        _innermost.set(self)

    def returning(self, value: T) -> T:
        if self.source.reenter:
            self.end_to_reenter(self.source.shown(value), None)
        return super().returning(value)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        _innermost.set(self._around)
        if self.source.reenter and isinstance(error, Exception):
            self.end_to_reenter(None, error)
        return super().__exit__(_, error, __)

    def is_current(self) -> bool:
        scope = scopes.current()
        return not self._has_ended and scope is not None and scope.step == self._step.number


_innermost: ContextVar[_Step | None] = ContextVar("agentdb_framework_call", default=None)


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
