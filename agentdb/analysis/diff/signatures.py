"""One run's steps and messages, boiled down to keys on which it can be aligned with another.

Two long runs are mostly alike. A key is therefore computed once for each distinct stored value, and
a long value that both runs hold is known by its hash without being loaded.
"""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from agentdb.analysis.diff.align import Item, Keys
from agentdb.analysis.diff.chains import Chains, Said, length_of
from agentdb.analysis.diff.comparable import Comparable, content_key, is_call, key_of
from agentdb.analysis.diff.order import parallel_to_previous
from agentdb.core.events import Event
from agentdb.core.messages import Message
from agentdb.core.records.steps import StepInput
from agentdb.store.recording import Recording, Step


def _stored(event: Event | None) -> str | None:
    """Equal for equal values, without loading them: a short value, or a long one's hash."""
    return (event.content or event.value) if event else None


class ContextKey(NamedTuple):
    """A context's messages, where the results at its end are summed so that order is lost."""

    before: int = 0
    last: int = 0
    results: int = 0


class Signatures:
    def __init__(
        self, recording: Recording, chains: Chains, comparable: Comparable, shared: set[str]
    ) -> None:
        """`shared` are the hashes of content that both runs hold, which need not be loaded."""
        self.recording = recording
        self.chains = chains
        self._comparable = comparable
        self._shared = set() if comparable.ignoring else shared
        # By what a value is to its step, and then by how it is stored.
        self._values: dict[str, dict[str | None, Hashable]] = defaultdict(dict)
        self._messages: dict[Hashable, tuple[int | None, int | None]] = {}
        self._calls: dict[str, int] = {}
        self.contexts = dict(self._context_keys())

    def message(self, index: int, said: Said) -> Message | None:
        return self._comparable.message(self.chains.read(said), index)

    def settings(self, step: Step) -> Any:
        """None if the run does not say."""
        value = self.recording.store.value(step.start)
        found = value.get("settings") if isinstance(value, dict) else None
        return None if found is None else self._comparable.settings(found)

    def args(self, step: Step) -> Any:
        return self._comparable.value(self.recording.store.value(step.start), "args")

    def result(self, step: Step) -> Any:
        value = self.recording.result(step)
        if step.kind == "model":
            return self._comparable.reply(value)
        return self._comparable.value(value, "result")

    def input_key(self, step: Step) -> Hashable:
        """Of the arguments, or of a model step's settings."""
        known, stored = self._values[step.kind], _stored(step.start)
        if stored not in known:
            if step.kind == "model":
                known[stored] = key_of(self.settings(step))
            else:
                address = step.start.content
                known[stored] = address if address in self._shared else key_of(self.args(step))
        return known[stored]

    def result_key(self, step: Step) -> Hashable:
        known = self._values["reply" if step.kind == "model" else "result"]
        if (stored := _stored(step.end)) not in known:
            address = step.end and step.end.content
            unique = address not in self._shared
            known[stored] = content_key(self.result(step)) if unique else address
        return known[stored]

    def step_items(self, siblings: Sequence[Step]) -> Iterator[Item]:
        return map(Item, map(self._step_keys, siblings), parallel_to_previous(siblings))

    def _step_keys(self, step: Step) -> Keys:
        if step.kind == "model":
            context = self.contexts[step.number]
            # Once a system prompt differs, the latest message is what still identifies a call.
            about: Hashable = context.results or context.last
            request = hash((context, step.name, self.input_key(step)))
            name: Hashable = step.kind
        else:
            about = name = sys.intern(f"{step.kind} {step.name}")
            request = hash((name, self.input_key(step)))
        return hash((request, step.status, self.result_key(step))), request, about, name, step.kind

    def message_items(self, messages: Iterable[tuple[int, Said]]) -> Iterator[Item]:
        previous = None
        for index, said in messages:
            key, answers = self._message_keys(index, said)
            keys = (key, key, (said.role, answers), said.role)
            yield Item(keys, previous == said.role == "tool")
            previous = said.role

    def _message_keys(self, index: int, said: Said) -> tuple[int | None, int | None]:
        """Of the message, unless it is ignored, and of the call that it answers, if any."""
        cached = (said.number, index) if self._comparable.ignoring else said.number
        if cached not in self._messages:
            self._messages[cached] = self._read_message_keys(index, said)
        return self._messages[cached]

    def _read_message_keys(self, index: int, said: Said) -> tuple[int | None, int | None]:
        unread = said.content in self._shared and said.role != "assistant"
        whole = said.holding(said.content) if unread else self.chains.read(said)
        if said.role == "assistant" and isinstance(whole["content"], list):
            for call in filter(is_call, whole["content"]):
                if "id" in call:
                    args = self._comparable.value(call.get("args"), "args")
                    self._calls[str(call["id"])] = key_of([call.get("name"), args])
        answers = self._calls.get(str(whole.get("call_id")))
        if (message := self._comparable.message(whole, index)) is None:
            return None, answers
        # Hashed as text because keys get summed: tuples' hashes are so nearly linear that two
        # results given to each other's calls would often add up to the same.
        return key_of([content_key(message.pop("content", None)), message, answers]), answers

    def _context_keys(self) -> Iterable[tuple[int, ContextKey]]:
        # By conversation: its latest request, how many messages that had, and their key.
        latest: dict[Any, tuple[StepInput | None, int, ContextKey]] = {}
        for step in self.recording.steps.values():
            if step.kind != "model":
                continue
            request = step.started
            conversation = request.conversation
            earlier, kept, context = latest.get(conversation) or (None, 0, ContextKey())
            new = self.chains.new_in(request, earlier)
            length = length_of(request)
            if length != kept + len(new) or (new and new[0][0] != kept):
                new, context = self.chains.new_in(request, None), ContextKey()
            before, last, results = context
            for index, said in new:
                if (key := self._message_keys(index, said)[0]) is None:
                    continue
                if said.role == "tool":
                    results += key
                else:
                    before, last, results = hash((before, last, results)), key, 0
            context = ContextKey(before, last, results)
            latest[conversation] = request, length, context
            yield step.number, context
