"""The conductor's model call, as a step.

Its request holds messages in agentdb's own form, so that a fork's steps compare with those of the
trace that it came from. They take OpenAI's form only as they are sent, after any edits.
"""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from agentdb.core.edits import Edit
from agentdb.core.errors import describe
from agentdb.core.messages import Message, Reply, Usage, assistant_message
from agentdb.core.text import shorten
from agentdb.providers.dialect import Body, ModelRequest
from agentdb.providers.loose import as_dict, without
from agentdb.providers.openai_chat import OpenAIChat
from agentdb.runtime.conductor import endpoint
from agentdb.runtime.conductor.toolbox import Toolbox
from agentdb.runtime.hooks.http.exchange import (
    JSON_HEADERS,
    Exchange,
    Request,
    parse_body,
    whole_response,
)
from agentdb.runtime.hooks.http.model import ModelCall
from agentdb.runtime.hooks.http.response import Tap
from agentdb.runtime.run.boundary import Crossing, cross
from agentdb.runtime.scope.scopes import Scope, within
from agentdb.runtime.scope.waiting import drive
from agentdb.store.script import with_calls
from agentdb.store.wire import Wire


class _OwnForm(OpenAIChat):
    """OpenAI's chat format, but with messages as agentdb stores them. Each serves one call."""

    def __init__(self, tool_names: Iterable[str]) -> None:
        self._tool_names = list(tool_names)
        # A reply that came from no endpoint. It may have parts that OpenAI's form would lose.
        self.given: Reply | None = None

    def read_request(self, url: str, body: Body) -> ModelRequest:
        return replace(super().read_request(url, body), stream=False, tool_names=self._tool_names)

    def read_entry(self, entry: Any) -> list[Message]:
        return [entry]

    def read_reply(self, body: Body) -> Reply:
        return self.given or super().read_reply(body)


class Asking(ModelCall):
    """A request that an edit answers, or else the recording, the file's MODEL or the endpoint."""

    def __init__(
        self, scope: Scope, body: Body, toolbox: Toolbox, recorded: Reply | None = None
    ) -> None:
        """`recorded` is the reply to play back."""
        self._toolbox = toolbox
        self._recorded = recorded
        self._form = _OwnForm(toolbox.tools)
        url = "" if recorded or toolbox.model else endpoint.url()
        request = Request("POST", url, [], json.dumps(body).encode())
        super().__init__(scope, request, self._form, body)

    def perform(self) -> Reply:
        """Take the step. If it fails, the reply has no message, and its error says why."""
        crossing = drive(cross(self._scope, self, False))
        assert isinstance(crossing, Crossing)  # the fork is live before the conductor begins
        tap = Tap(self, crossing)
        try:
            with within(tap.scope):
                wire = Exchange.canned(self, crossing) or self._answer(crossing.number)
        except BaseException as error:
            tap.close(error)
            if isinstance(error, Exception):
                return Reply(None, error=describe(error))
            raise
        tap.head(wire.status, wire.headers)
        tap.chunk(wire.body)
        tap.close(whole=True)

        reply = self._form.read_reply(as_dict(parse_body(wire.body)))
        if wire.status >= 400:
            detail = reply.error or wire.body.decode(errors="replace")
            return Reply(None, error=f"HTTP {wire.status}: {shorten(detail, 300)}")
        return reply

    def edited_response(self, edit: Edit) -> Wire:
        message, _ = with_calls(assistant_message(edit.detail["value"]), edit.step)
        return self._give(Reply(message, usage=Usage(0, 0)))

    def _answer(self, step: int) -> Wire:
        if self._recorded:
            self._played_back = True
            return self._give(self._recorded)
        body = json.loads(self.request.body)
        body["messages"] = [endpoint.in_openai_form(message) for message in body["messages"]]
        if self._toolbox.model is None:
            return endpoint.post(self.request.url, body)
        message, _ = with_calls(self._toolbox.ask(body["messages"]), step)
        return self._give(Reply(message))

    def _give(self, reply: Reply) -> Wire:
        assert reply.message is not None
        self._form.given = reply
        body = without(self._form.write_reply(reply.message, self.name), ("usage",))
        return whole_response(200, JSON_HEADERS, json.dumps(body).encode())
