"""Runs written straight into a store, for the shapes and timings that are hard to record."""

import itertools
import json
from contextlib import contextmanager

from agentdb.core import events as kinds
from agentdb.core.events import Event, new_run_id
from agentdb.core.redaction import Redactor
from agentdb.store.conversations import Conversations
from agentdb.store.recording import Recording

_ids = itertools.count()


def asks(name, /, **args):
    """A tool call in a reply. As in real runs, no two have the same id."""
    return {"type": "tool_call", "id": f"call_{next(_ids)}", "name": name, "args": args}


def says(role, content, **more):
    return {"role": role, "content": content, **more}


class WrittenRun:
    def __init__(self, store, name=None, **data):
        self.store, self.run_id = store, new_run_id()
        self.events = [Event(kinds.RUN_STARTED, type="run", name=name, data=data)]
        self._redactor = Redactor()
        self._conversations = Conversations(self._redactor)
        self._numbers = itertools.count(1)
        self._parent = None

    def add(self, kind, **fields):
        self.events.append(Event(kind, **fields))

    def start(self, name, args, kind="tool", **data):
        step = next(self._numbers)
        fields = {"type": kind, "name": name, "parent_step": self._parent, "data": data}
        self.add(kinds.STEP_STARTED, step=step, value=self._redactor.dump(args), **fields)
        return step

    def finish(self, step, result=None, error=None, data=None, **fields):
        value = None if error else self._redactor.dump(result)
        data = {"error": error} if error else data or {}
        status = "error" if error else "ok"
        self.add(kinds.STEP_ENDED, step=step, status=status, value=value, data=data, **fields)

    def tool(self, name, args=None, result=None, error=None, **data):
        step = self.start(name, args or {}, **data)
        self.finish(step, result, error)
        return step

    @contextmanager
    def inside(self, name, result=None):
        outer, step = self._parent, self.start(name, {})
        self._parent = step
        yield
        self._parent = outer
        self.finish(step, result)

    def start_model(self, messages, model="m", **settings):
        talks = self._conversations
        reading = talks.read(list(messages), lambda message: [message])
        conversation = talks.continued_by(reading)
        step = self.start(model, {"settings": settings}, "model", conversation=conversation.number)
        started = self.events[-1]
        started.data["context"], events = talks.request(conversation, reading.drafts, step)
        self.events += events

        def answer(reply):
            draft = talks.draft(says("assistant", reply))
            self.events.append(talks.reply(conversation, draft, step))
            self.finish(step, reply, input_tokens=100, output_tokens=10, cost_usd=0.01)
            return step

        return answer

    def model(self, messages, reply, **settings):
        return self.start_model(messages, **settings)(reply)

    def turn(self, messages, *calls):
        """The model asks for each (name, args, result), and `messages` grows as an agent's does."""
        reply = [asks(name, **args) for name, args, _ in calls]
        step = self.model(messages, reply)
        messages.append(says("assistant", reply))
        for part, (name, args, result) in zip(reply, calls, strict=True):
            self.tool(name, args, result, requested_by=step)
            messages.append(says("tool", json.dumps(result), call_id=part["id"]))

    def flush(self):
        self.store.append(self.run_id, self.events)
        self.events = []

    def end(self, status="ok", exit_code=0, **data):
        self.add(kinds.RUN_ENDED, status=status, number=exit_code, data=data)
        self.flush()
        return Recording(self.store, self.run_id)
