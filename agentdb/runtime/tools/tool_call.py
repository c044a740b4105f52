"""A tool call as a step, however the function was found to be a tool."""

import inspect
import json
from collections.abc import Callable, Generator, Iterable
from types import AsyncGeneratorType, CodeType, CoroutineType, FrameType, GeneratorType
from typing import Any, TypeVar

from agentdb.core.edits import Edit
from agentdb.core.errors import describe
from agentdb.core.events import Event
from agentdb.core.likeness import typed_like
from agentdb.core.notes import Notes
from agentdb.core.raising import raise_as_recorded
from agentdb.core.rebuild import rebuild
from agentdb.core.records.base import Record
from agentdb.core.records.steps import StepEnded, StepStarted
from agentdb.core.remedies import Tool
from agentdb.core.values import CLASS, TAG, encode, opaque_parts
from agentdb.core.wording import word
from agentdb.protocol.plan import Stopped
from agentdb.runtime.journal.call import Call, Opening
from agentdb.runtime.limits.connections import unknown_connections
from agentdb.runtime.run.boundary import Crossing, cross
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.run.served import Served
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.scopes import Owner, Scope
from agentdb.runtime.state.kinds import is_own
from agentdb.runtime.state.reach import Reach
from agentdb.runtime.state.watch import Watch
from agentdb.runtime.tape.editor import exception_for
from agentdb.runtime.tools.detection import Binding, declared
from agentdb.runtime.tools.overlap import Change, Changes, let_leaders_change
from agentdb.runtime.tools.redoing import check_redone, check_rewritten, note_functions
from agentdb.runtime.tools.requests import Pending, requests_of
from agentdb.runtime.tools.signature import Signature
from agentdb.runtime.tools.ties import has_ties, tie_again, ties_of
from agentdb.source.project import hidden

T = TypeVar("T")
# A value to return, or an exception to raise. Coroutines cannot raise every exception themselves.
Outcome = tuple[Any, BaseException | None]
_UNFINISHED = (CoroutineType, GeneratorType, AsyncGeneratorType)


class ToolCall(Call):
    """After `begin`, run the body in a `with` block, or if it is `replaced` ask for the outcome."""

    def __init__(
        self,
        scope: Scope,
        signature: Signature,
        values: dict[str, Any],
        taken: tuple[Pending, Binding] | None,
        kind: str = "tool",
        function: Any = None,
    ) -> None:
        """`values` are the function's parameters. `taken` is the model's request, if any.

        `function` is the callable behind the tool, or its frame.
        """
        self._function = function
        self._watch: Watch | None = None
        self._change: Change | None = None
        self._scope = scope
        self._recorder = recorder_of(scope)
        self._signature = signature
        self._values = values
        self._request = request = taken[0] if taken else None
        self._binding = taken[1] if taken else Binding()
        if self._binding.args is not None:
            self._args = self._binding.args
        elif request and self._binding.fits:
            self._args = request.args
        else:
            self._args = signature.supplied(values)
        # Whether nobody said that it is a tool, and it is not the project's to change.
        self._is_discovered = signature.is_diverted and signature not in declared
        self.has_asked_model = False
        # The function's parameters, if an edit has changed them.
        self.changed: dict[str, Any] | None = None
        self._given: Any = None
        self._items: list[Any] | None = None
        self._notes = Notes()
        self._left: list[Any] | None = None
        self.result: Any = None
        self._decision: Edit | None = None
        self._decided: Any = None
        self._has_own_result = False
        self._is_told = False
        self._cancelled: Any = None
        self._outer: Scope | None = None
        self._ended = False
        self._inside = False
        self._has_entered = False
        name = request.name if request else signature.name
        super().__init__(kind, name, recorder_of(scope).redactor.dump(self._args))
        if request:
            self.started.requested_by = request.step

    async def begin(self, asynchronous: bool, caller: FrameType | None = None) -> None:
        self._doubt_earlier_guess()
        self._step = step = await cross(self._scope, self, asynchronous, caller)
        self.replaced = isinstance(step, Served) or bool(step.edit and step.edit.op != "set-args")
        recorder, function = self._recorder, self._function
        if (
            function is None
            or isinstance(step, Served)
            or self.replaced
            or recorder.run.only_guards
        ):
            return
        if step.recorded:
            await let_leaders_change(step, asynchronous)
        self._watch = watch = Watch(recorder.run.project, function, self._arguments())
        note_functions(recorder, self.name, watch.reach)
        if step.is_redone:
            check_rewritten(step, watch.reach)
        if watch.reach.may_write:
            self._change = Change(recorder, step.number, watch)

    def is_call_of(self, code: CodeType) -> bool:
        """Whether the step was opened around that function. It is true only once."""
        function = self._function
        if function is None or type(function) is FrameType:
            return False
        inner = getattr(inspect.unwrap(function), "__code__", None)
        is_first = inner is code and not self._has_entered
        self._has_entered |= is_first
        return is_first

    def _arguments(self) -> dict[str, Any]:
        values = dict(self.changed or self._values)
        keywords = values.pop(self._signature.keywords or "", {})  # that dictionary is its own
        return {**values, **keywords}

    def start_events(self, crossing: Opening, start: StepStarted) -> list[Record | Event]:
        edit = crossing.edit
        if edit is None or edit.op == "set-error":
            return []
        try:
            if edit.op != "set-args":
                self._given = self._edited_value(edit.detail["value"], crossing.number)
                return []
            changes = self._edited_value(edit.detail["args"])
            self.changed = self._binding.changed(self._signature, self._values, changes)
        except KeyError as name:
            self._recorder.editor.reject(edit, f"{self.name} takes no argument {name}")
        except Exception as error:  # such as from a class that holds the arguments
            self._recorder.editor.reject(edit, describe(error))
        start.value = self._recorder.redactor.dump({**self._args, **changes})
        return [self.asked(start)]

    def _edited_value(self, given: Any, instead_of: int | None = None) -> Any:
        tape = self._recorder.tape
        recorded = tape.recording.steps.get(instead_of or 0) if tape else None
        like = tape.recording.result(recorded) if tape and recorded else None
        if instead_of and self._items is not None and not isinstance(given, list):
            given = [given]  # a generator's one item
        self._warn_of_lost_class(given, like)
        return rebuild(typed_like(given, like), self._recorder.redactor.restore)

    def _warn_of_lost_class(self, given: Any, like: Any) -> None:
        """An agent that wants an object may catch the error, and never tell the model the text."""
        if isinstance(given, list) and isinstance(like, list) and given and like:
            given, like = given[0], like[0]
        is_object = isinstance(like, dict) and like.get(TAG) in ("dataclass", "pydantic", "object")
        if is_object and isinstance(given, str):
            fields = ", ".join(name for name in like if not name.startswith("$"))
            self._recorder.journal.warn(
                f"{self.name} gave a {like[CLASS].rpartition(':')[2]}, and the edit gives text. To "
                f"keep the class, give --result a JSON object with any of its fields: {fields}."
            )

    # Running the body

    def __enter__(self) -> None:
        self.resume()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        """True if the call is to return `result` in spite of an error."""
        if self._ended:
            self._suspend()
            return False
        if error is None and self._has_own_result:  # decided too late, as it was returning
            self._decision = None
        is_decided = bool(self._decision) and not isinstance(error, KeyboardInterrupt | Stopped)
        if is_decided and self._decision and isinstance(step := self._step, Crossing):
            step.edit, self.result, error = self._decision, self._decided, None
            self._recorder.editor.mark(self._decision, step.number)
            if self._cancelled:
                self._cancelled.uncancel()
        self._end(None if error else self.result, error)
        return is_decided

    @property
    def can_be_decided(self) -> bool:  # type: ignore[override]
        return self.kind == "tool" and self._items is None

    def decide(self, edit: Edit, value: Any, owner: Owner) -> None:
        """A thread is interrupted at its next statement, and a task at once."""
        self._decided, self._decision = value, edit

        def cancel() -> None:
            if not (self._ended or self._is_told):
                self._is_told, self._cancelled = True, task
                task.cancel()

        if task := owner[1]:
            task.get_loop().call_soon_threadsafe(cancel)

    def interrupt(self, error: BaseException) -> None:
        if self._decision and not self._is_told:
            self._is_told = True
            raise error

    def resume(self) -> None:
        """The body is about to run, or to go on after a `yield`."""
        if not self._inside and not self.replaced and isinstance(self._step, Crossing):
            self._inside, self._outer = True, scopes.active.get()
            scopes.active.set(self._step.inside)

    def _suspend(self) -> None:
        if self._inside:
            self._inside = False
            scopes.active.set(self._outer)

    def returning(self, value: T) -> T:
        self._has_own_result = self._decision is None
        self.result = value if self._has_own_result else self._decided
        return self.result  # type: ignore[no-any-return]

    def is_generator(self) -> None:
        self._items = []

    def yielding(self, item: T) -> T:
        assert isinstance(self._step, Crossing) and self._items is not None
        self._suspend()
        self._notes.within = (len(self._items),)
        # It is stored now, as it may change later.
        self._items.append(self._recorder.redactor.dump(item, self._notes))
        self._step.deliver()
        return item

    def delegating(self, source: Iterable[Any]) -> Generator[Any, Any, Any]:
        """`yield from source`, with each item recorded."""

        def body() -> Generator[Any, Any, Any]:
            with hidden:
                return (yield from source)

        inner = body()
        advance: Callable[[Any], Any] = inner.send
        given: Any = None
        with hidden:
            while True:
                try:
                    item = advance(given)
                except StopIteration as done:
                    return done.value
                try:
                    advance, given = inner.send, (yield self.yielding(item))
                except BaseException as error:  # GeneratorExit too
                    advance, given = inner.throw, error
                self.resume()

    def _end(self, value: Any, error: BaseException | None) -> None:
        self._suspend()
        step, recorder = self._step, self._recorder
        if self._ended:
            return
        self._ended = True
        if isinstance(step, Served):
            self._function = None
            step.end()
            return
        # The function's frame holds this call, so both are let go of here.
        watch, change = self._watch, self._change
        self._function = self._watch = self._change = None
        changed = change.finish(step) if change else {}
        if self._items is not None:
            text: str | None = f"[{', '.join(self._items)}]"
        else:
            text = None if error else recorder.redactor.dump(value, self._notes)
        end = step.ending(text, None if isinstance(error, GeneratorExit) else error)
        if isinstance(error, GeneratorExit):
            end.status = "cancelled"
        elif self._items is not None and value is not None:
            end.returned = encode(value, recorder.redactor.text)
        end.notes = self._notes.placed or ()
        is_handed_on = isinstance(value, _UNFINISHED)  # so there is nothing to serve
        if is_handed_on or self._steers_framework(value, end, changed):
            end.reenter = True
        elif unstored := self._unstored_parts(text, end.returned):
            end.opaque = unstored
        end.to_event().data |= self._judgement(value, watch, changed)
        step.end(end)
        recorder.run.part(Changes).pop(step.number, None)
        if step.is_redone:
            check_redone(step, end)
        self._offer_again(error, handed_on=is_handed_on)

    def _unstored_parts(self, text: str | None, returned: Any) -> list[str]:
        """The classes of the result's parts that could not be served as they are."""
        tree = json.loads(text) if text and '"opaque"' in text else None
        return sorted({*opaque_parts([tree, returned]), *self._notes.unfaithful})

    def _judgement(
        self, value: Any, watch: Watch | None, changed: dict[str, Any]
    ) -> dict[str, Any]:
        """What a replay needs to know in order to serve this call, or to run it again."""
        if self._decision:  # its body was ended early, so running it again would not repeat it
            changed = {"cut_short": changed["state"]} if "state" in changed else {}
        reach = watch.reach if watch and "state" not in changed else None
        data = ties_of(value, reach, self.generators) | changed
        if changed and "minor" not in changed:
            data.pop("minor", None)
        if any(not is_over() for is_over in self.background):
            data["outlived"] = True
        if watch and (survey := watch.reach.survey).unseen:
            data["unseen"] = survey.unseen
        elif watch and survey.has_compiled_object and unknown_connections():
            data["unseen"] = "a connection that compiled code holds"
        return data

    def _steers_framework(self, value: Any, end: StepEnded, changed: dict[str, Any]) -> bool:
        """Whether a library's tool does more than a stored result could stand in for.

        Such a tool runs another agent, streams events as it changes its framework's state, or
        hands back live objects. Or it builds a structured output, which runs the program's own
        validators. A replay runs its body again, and serves the steps inside.
        """
        if not self._is_discovered or end.served:
            return False
        if is_own(self._recorder.run.project, type(value)):
            return True
        outcome = [json.loads(end.value or "null"), end.failure.exception]
        is_streaming = self._items is not None and "state" in changed
        return self.has_asked_model or is_streaming or bool(opaque_parts(outcome))

    def _offer_again(self, error: BaseException | None, handed_on: bool = False) -> None:
        """The real call may be still to come: a retry, or what a check or a wrapper leads to."""
        request, step = self._request, self._step
        if request is None or request.text is not None:  # a mention stays on offer anyway
            return
        memory = requests_of(self._recorder.run).memory
        memory.missed.discard(request.name)
        if self._binding.guessed and not self._signature.is_diverted:
            memory.guessed.add(request.name)
        if self._binding.guessed and error is None and not handed_on:
            request.guess = (
                self._signature.name,
                step.edit if isinstance(step, Crossing) else None,
            )
        elif error is None and not handed_on:
            return
        requests_of(self._recorder.run).put_back(request)

    def _doubt_earlier_guess(self) -> None:
        function, edit = (self._request and self._request.guess) or (self._signature.name, None)
        if function == self._signature.name:
            return
        doubt = (
            f"both {function}() and {self._signature.name}() were taken for the tool {self.name}. "
            f"Name the real one with {word(Tool('MODULE:FUNC'))}"
        )
        if edit:  # it was meant for the call that is about to be made for real
            self._recorder.editor.reject(edit, doubt)
        self._recorder.journal.warn(f"One call is listed twice: {doubt}.")

    # Standing in for the body

    async def outcome(self) -> Outcome:
        """For a generator, call this once `has_item` is false."""
        step = self._step
        if isinstance(step, Crossing):
            value, error = self._edited_outcome(step)
            self._end(value, error)
            return value, error
        error, end = await step.conclude(), step.step.end
        assert end is not None
        if self._items is not None:
            value = step.rebuilt(end.data.get("returned"))
        else:
            value = self._stored_value(step)
        function, self._function = self._function, None
        is_tied = function is not None and has_ties(end.data)
        reach = Reach(self._recorder.run.project, function, self._arguments()) if is_tied else None
        value = tie_again(value, end.data, reach, self._recorder.redactor.dump)
        self._offer_again(error)
        return value, error

    def _stored_value(self, step: Served) -> Any:
        text = step.recording.store.text(step.step.end) if step.step.end else None
        step.warn_of_placeholders(text)
        notes = step.step.end.data.get("notes", ()) if step.step.end else ()
        return step.rebuilt(json.loads(text or "null"), notes)

    def _edited_outcome(self, step: Crossing) -> Outcome:
        assert step.edit is not None
        if step.edit.op == "set-error":
            return None, exception_for(step.edit.detail["text"])
        return (None if self._items is not None else self._given), None

    async def has_item(self) -> bool:
        """Whether a replaced generator has more to yield. If so, it is in `item`."""
        step = self._step
        if self._left is None:
            if isinstance(step, Served):
                value = self._stored_value(step)
            else:
                fails = step.edit and step.edit.op == "set-error"
                value = [] if fails else self._given
            self._left = value[::-1] if isinstance(value, list) else [value]
        if not self._left:
            return False
        self.item = self._left.pop()
        if isinstance(step, Served):
            await step.deliver()
        else:
            self.yielding(self.item)
        return True


def is_step_already(scope: Scope, code: CodeType) -> bool:
    """Whether an adapter or a decorator has just made a step of this very call."""
    opened = recorder_of(scope).journal.open_steps.get(scope.step or 0)
    return opened is not None and isinstance(opened.call, ToolCall) and opened.call.is_call_of(code)


def result_of(outcome: Outcome) -> Any:
    value, error = outcome
    if error is not None:
        raise_as_recorded(error)
    return value
