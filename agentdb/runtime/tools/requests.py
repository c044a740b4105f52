"""The tool calls that a model has asked for and the program has not yet made.

A reply puts its calls *on offer*, and a function that turns out to be one of them *takes* it. A
call that nothing took, but whose result the program sends back, is recorded as *observed*.
"""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from agentdb.core.edits import Edit
from agentdb.core.messages import Message, ToolRequest, text_of
from agentdb.core.records.steps import StepEnded, StepStarted
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.run.recorder import Recorder
from agentdb.runtime.scope.host import Run, expecting
from agentdb.runtime.scope.scopes import Lane, Scope
from agentdb.runtime.tools.signature import Signature
from agentdb.store.conversations import REMEMBERED

if TYPE_CHECKING:
    from agentdb.runtime.tape.tape import Tape

MOST_MENTIONS: Final = 200  # that are kept, of replies that no request has followed


class Evidence(IntEnum):
    """Why a function may be the tool of some name, from the weakest reason to the strongest."""

    EXECUTOR = 1  # it is a method such as `execute`, of an installed agent's own
    NAME = 2  # it has the name
    TABLE = 3  # it is listed under the name
    TOOL = 4  # it belongs to an object with the name and a description


# A name, the function that is registered under it, and how.
Registration = tuple[str, FunctionType, Evidence]


class Found(NamedTuple):
    code: CodeType
    signature: Signature
    evidence: Evidence


@dataclass(slots=True)
class Memory:
    """What a run has learnt about its tools, by name. It decides which searches are needed."""

    # A call was answered by a project function that no search had found.
    guessed: set[str] = field(default_factory=set)
    # The latest call was answered by no function at all.
    missed: set[str] = field(default_factory=set)
    # A reply has called it in its text, and in code.
    mentioned: set[str] = field(default_factory=set)
    called_from_code: set[str] = field(default_factory=set)
    # What a search of the whole process gave.
    far_away: dict[str, list[Registration]] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Pending:
    name: str
    args: dict[str, Any]
    id: str | None
    # The model step that asked, its parent, and the call's place in the reply.
    step: int
    parent: int | None
    index: int
    conversation: int | None
    lane: str
    # Whether a step has been made of it already. One that failed may be tried again.
    seen: bool = False
    # The function that was only guessed to be the tool, and the edit of its step.
    guess: tuple[str, Edit | None] | None = None
    # The functions that are registered under the name, by the id of their code.
    found: dict[int, Found] = field(default_factory=dict)
    # Whether the model had to ask for it, which is how programs get structured output.
    is_forced: bool = False
    # Whether a framework's adapter has the call in hand.
    is_adapted: bool = False
    # For a call that is only mentioned in a reply's text: that text, and whether it is code.
    text: str | None = None
    is_code: bool = False


def requests_of(run: Run) -> "ToolRequests":
    if ToolRequests not in run.parts:
        recorder = run.part(Recorder)
        run.parts.setdefault(ToolRequests, ToolRequests(recorder.journal, recorder.tape))
    return run.part(ToolRequests)


class ToolRequests:
    def __init__(self, journal: Journal, tape: "Tape | None") -> None:
        self._journal = journal
        self._tape = tape
        self.offered_tools: set[str] = set()  # the names that any request has shown a model
        self._pending: list[Pending] = []
        self._offered: dict[int, int] = {}
        # Each conversation's calls that were made, until their results are sent.
        self._taken: dict[int | None, list[Pending]] = {}
        # Replies still being streamed, each with a way to offer what it holds so far.
        self._streams: set[Callable[[], None]] = set()
        # Calls in the text of replies, newest first. Their arguments are not known yet.
        self._mentions: list[Pending] = []
        self.memory = Memory()
        # Each conversation's tools that the tape has as observed. They are missed as they were.
        self._skipped: dict[int | None, set[str]] = {}
        self.observed: dict[str, None] = {}
        self.on_request: Callable[[str], None] = lambda name: None

    def offer(
        self, requests: list[ToolRequest], step: int, scope: Scope, conversation: int | None
    ) -> list[Pending]:
        """A reply asks for these. A stream offers more of the same list as it grows.

        Returns those that are new.
        """
        new = []
        with self._journal.lock:
            skipped = self._recorded_as_observed(step)
            for index in range(self._offered.get(step, 0), len(requests)):
                request = requests[index]
                args = request.args if isinstance(request.args, dict) else {"input": request.args}
                if index in skipped:
                    self._skipped.setdefault(conversation, set()).add(request.name)
                else:
                    self.on_request(request.name)
                    place = (step, scope.step, index, conversation, scope.lane.name)
                    new.append(Pending(request.name, args, request.id, *place))
            self._pending += new
            if self._streams:
                self._offered[step] = max(len(requests), self._offered.get(step, 0))
            self._changed()
        return new

    def mention(self, mention: Pending) -> None:
        """A reply's text calls a tool. It stays on offer until its conversation goes on."""
        with self._journal.lock:
            place = (mention.name, mention.parent, mention.lane)
            others = [
                each for each in self._mentions if (each.name, each.parent, each.lane) != place
            ]
            self._mentions = [mention, *others][:MOST_MENTIONS]
            self._changed()

    def take_mention(
        self, scope: Scope, fits: Callable[[Pending], Any]
    ) -> tuple[Pending, Any] | None:
        """Like `take`, but the mention stays, as code may call a tool any number of times."""
        offered = [each for each in self._mentions if each.parent == scope.step]
        fitting = [(each, fit) for each in offered if (fit := fits(each)) is not None]
        return max(fitting, key=lambda pair: scope.lane.kinship(pair[0].lane), default=None)

    def _recorded_as_observed(self, step: int) -> set[int]:
        """What was not intercepted in the prefix is not on the tape, and must not be now."""
        tape = self._tape
        return tape.observed.get(step, set()) if tape else set()

    def watch(self, stream: Callable[[], None]) -> None:
        with self._journal.lock:
            self._streams.add(stream)
            self._changed()

    def unwatch(self, stream: Callable[[], None], step: int) -> None:
        with self._journal.lock:
            self._streams.discard(stream)
            self._offered.pop(step, None)
            self._changed()

    def take(self, scope: Scope, fits: Callable[[Pending], Any]) -> tuple[Pending, Any] | None:
        """Remove a request made under this step that `fits`, and return what that said.

        Two agents may be asked for the same call, so the nearest lane's comes first.
        """
        with self._journal.lock:
            for catch_up in list(self._streams):
                catch_up()
            offered = [pending for pending in self._pending if pending.parent == scope.step]
            if any(pending.lane != offered[0].lane for pending in offered):
                offered.sort(key=lambda pending: -scope.lane.kinship(pending.lane))
            for pending in offered:
                if (fit := fits(pending)) is not None:
                    self._pending.remove(pending)
                    self._taken.setdefault(pending.conversation, []).append(pending)
                    if len(self._taken) > REMEMBERED:
                        del self._taken[next(iter(self._taken))]
                    self._changed()
                    return pending, fit
        return None

    def holders(self) -> dict[int | None, str]:
        """The conversations with calls to make, or results to send, and the lane of each."""
        made = (calls[-1] for calls in self._taken.values())
        return {pending.conversation: pending.lane for pending in (*made, *self._pending)}

    def put_back(self, pending: Pending) -> None:
        with self._journal.lock:
            pending.seen = True
            self._pending.append(pending)
            self._changed()

    def settle(
        self, conversation: int | None, lane: Lane, results: Sequence[Message], *, record: bool
    ) -> None:
        """A call that a new request answers, but that no step was made of, is observed."""
        with self._journal.lock:
            made = {pending.id for pending in self._taken.pop(conversation, []) if pending.id}
            self.memory.missed |= self._skipped.pop(conversation, set())
            for result in results:
                pending = self._answered_by(result, conversation, result.get("call_id") in made)
                if pending is not None:
                    self._pending.remove(pending)
                    if not pending.seen:
                        self.memory.missed.add(pending.name)
                    if record and not pending.seen:
                        self._observe(pending, result)
            # With no results, it may be another agent that has opened with the same words.
            self._pending = [
                p
                for p in self._pending
                if p.conversation != conversation or not (results or p.lane == lane.name)
            ]
            self._mentions = [each for each in self._mentions if each.conversation != conversation]
            self._changed()

    def _answered_by(
        self, result: Message, conversation: int | None, was_made: bool
    ) -> Pending | None:
        own_first = sorted(self._pending, key=lambda pending: pending.conversation != conversation)
        for pending in own_first:
            if was_made and pending.conversation != conversation:
                break  # its calls may have the same ids
            if pending.id and result.get("call_id"):
                if pending.id == result["call_id"]:
                    return pending
            elif pending.conversation == conversation and pending.name == result.get("name"):
                return pending
        return None

    def _observe(self, pending: Pending, result: Message) -> None:
        journal = self._journal
        number, content = journal.number_step(), result.get("content")
        start = StepStarted(at=time.time(), step=number, parent_step=pending.parent, observed=True)
        start.kind, start.name = "tool", pending.name
        start.value = journal.redactor.dump(pending.args)
        start.requested_by, start.request_index = pending.step, pending.index

        end = StepEnded(at=start.at, step=number, status="ok")
        end.value = journal.redactor.dump(_parsed(content))
        if result.get("is_error"):
            end.status, end.failure.error = "error", text_of(content)
        journal.record(start, end)
        self.observed[pending.name] = None

    def _changed(self) -> None:
        is_waiting = self._pending or self._mentions or self._streams
        if is_waiting and not self._journal.run.finished:
            expecting.add(self._journal.run)
        else:
            expecting.discard(self._journal.run)


def _parsed(content: Any) -> Any:
    """Programs send a tool's result as JSON in a string. The result was the JSON."""
    if isinstance(content, str):
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            pass
    return content
