"""An HTTP request that is a model call: its messages, its edits, its reply and its cost."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final
from urllib.parse import urlsplit

from agentdb.core.edits import OF_REQUESTS, Edit
from agentdb.core.events import Event
from agentdb.core.messages import Reply, assistant_message, text_of, tool_requests
from agentdb.core.records.base import Record
from agentdb.core.records.steps import StepEnded, StepStarted
from agentdb.protocol.plan import Stop
from agentdb.providers.dialect import Body, Dialect
from agentdb.providers.registry import dialect_for, provider_of
from agentdb.runtime.hooks.http.exchange import (
    JSON_HEADERS,
    Arrival,
    Exchange,
    Request,
    learn_secrets,
    parse_body,
    whole_response,
)
from agentdb.runtime.journal.call import Opening
from agentdb.runtime.run.boundary import Crossing
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.run.served import Served
from agentdb.runtime.scope.scopes import Scope
from agentdb.runtime.tools.requests import Pending, requests_of
from agentdb.runtime.tools.seeking import seek_mentioned, seek_requested
from agentdb.runtime.tools.tool_call import ToolCall
from agentdb.store.conversations import Conversation, Reading, key_of
from agentdb.store.recording import Recording
from agentdb.store.wire import Wire

# What a stream may say once a tool call is whole: that the reply or a part of it has ended, or the
# name of a call. That is the next call, or one that comes in one piece.
_CALL_MAY_BE_WHOLE: Final = rb'"(finish_reason|name)": ?"[^"]|content_block_stop|\.done"'


def exchange_for(scope: Scope, request: Request) -> Exchange:
    learn_secrets(recorder_of(scope).redactor, request)
    body = parse_body(request.body) if request.method == "POST" else None
    try:
        dialect = dialect_for(urlsplit(request.url).path, body)
        if isinstance(body, dict) and dialect:
            return ModelCall(scope, request, dialect, body)
    except Exception as error:
        recorder_of(scope).journal.warn(
            f"Recorded a model call as plain HTTP, as reading it failed: {error!r}"
        )
    return Exchange(scope, request)


class ModelCall(Exchange):
    def __init__(self, scope: Scope, request: Request, dialect: Dialect, body: Body) -> None:
        self._dialect = dialect
        self._body = body
        self._scope = scope
        self._asked = dialect.read_request(request.url, body)
        with recorder_of(scope).journal.lock:
            self._reading = recorder_of(scope).conversations.read(
                self._asked.entries, dialect.read_entry
            )
        self._model = self._asked.model
        requests_of(scope.run).offered_tools.update(self._asked.tool_names)
        for number in recorder_of(scope).journal.bodies_around(scope.step):
            around = recorder_of(scope).journal.open_steps.get(number or 0)
            if around and isinstance(around.call, ToolCall):
                around.call.has_asked_model = True
        self._played_back = False
        self._chunks: list[bytes] = []
        self._read_up_to = 0
        self._is_watched = False
        self._open_line = bytearray()
        super().__init__(scope, request)
        self.started.provider = self._provider = provider_of(request.url, dialect)

    def describe(self, request: Request) -> tuple[str, str, str]:
        return "model", self._asked.model, self._settings(request.url, self._asked.settings)

    def _settings(self, url: str, settings: Body) -> str:
        value = {"api": self._dialect.name, "url": url, "settings": settings}
        return self.recorder.redactor.dump(value)

    def is_exactly(self, recording: Recording, recorded: Event) -> bool:
        if recorded.name != self.name or not super().is_exactly(recording, recorded):
            return False
        context = recording.context(recorded, held=False)
        return list(map(key_of, context)) == [draft.key for draft in self._reading.drafts]

    def input(self) -> dict[str, Any]:
        messages = [draft.message() for draft in self._reading.drafts]
        return {"model": self.name, "messages": messages, **json.loads(self.value)["settings"]}

    # The request

    def before_numbering(self) -> None:
        self._find_conversation()
        self._settle(self._conversation.number, record=True)

    def _find_conversation(self) -> None:
        recorder, lane = self.recorder, self._scope.lane
        with recorder.journal.lock:
            holders = requests_of(recorder.run).holders()
            in_use = {number for number, holder in holders.items() if holder != lane.name}
            for other in recorder.journal.open_steps.values():
                if isinstance(other.call, ModelCall) and other.scope.lane is not lane:
                    in_use.add(other.call._conversation.number)
        nearest_first = sorted(holders, key=lambda number: -lane.kinship(holders[number]))
        self._conversation: Conversation = recorder.conversations.continued_by(
            self._reading, self._asked.follows, in_use, nearest_first
        )

    def _settle(self, conversation: int | None, *, record: bool) -> None:
        results = []
        for draft in reversed(self._reading.drafts):
            if draft.role == "assistant":
                break
            if draft.role == "tool":
                results.append(draft.message())
        requests_of(self.recorder.run).settle(
            conversation, self._scope.lane, results[::-1], record=record
        )

    def start_events(self, crossing: Opening, start: StepStarted) -> list[Record | Event]:
        conversations, step = self.recorder.conversations, crossing.number
        if crossing.recorded:  # in the prefix, so it has not been through before_numbering
            self._find_conversation()
        conversation = self._conversation
        start.conversation = conversation.number
        url, body = self._edited(crossing, conversation)
        asked, drafts = None, self._reading.drafts
        if body is not self._body or url != self.request.url:
            asked = self.asked(start)
            self.request = self.request.with_json(url, body)
            sent = self._dialect.read_request(url, body)
            drafts = conversations.read(sent.entries, self._dialect.read_entry).drafts
            start.name = self._model = sent.model
            start.value = self._settings(url, sent.settings)
        if self._asked.follows and self._asked.follows == conversation.kept_as:
            drafts, start.held = conversation.with_held(drafts)
        start.context, messages = conversations.request(conversation, drafts, step)
        if asked:
            asked.context, unsent = conversations.request(
                conversation, self._reading.drafts, step, sent=False
            )
            messages += unsent
        self.recorder.costs.prices.prefetch(self._provider, self._model)
        return [asked, *messages] if asked else [*messages]

    def _edited(self, crossing: Opening, conversation: Conversation) -> tuple[str, Body]:
        editor, dialect, step = self.recorder.editor, self._dialect, crossing.number
        url, body = self.request.url, self._body
        edits = editor.due(step, *OF_REQUESTS)
        # Messages go in first, and from the back, so that their places stay where they were.
        appended = [edit for edit in edits if edit.op == "append-message"]
        places = [(self._place_of(edit, step, conversation), n) for n, edit in enumerate(appended)]
        for index, n in sorted(((i, n) for i, n in places if i is not None), reverse=True):
            body = dialect.with_user_message(body, appended[n].detail["text"], index)
        for edit in edits:
            if edit.op == "set-system":
                body = dialect.with_system(body, edit.detail["text"])
            elif edit.op == "set-model":
                url, body = dialect.with_model(url, body, edit.detail["model"])
            elif edit.op == "remove-tool" and edit.detail["tool"] in self._asked.tool_names:
                body = dialect.without_tool(body, edit.detail["tool"])
            else:
                continue
            editor.mark(edit, step)
        if crossing.edit and crossing.edit.op == "set-args":
            body = {**body, **crossing.edit.detail["args"]}
        return url, body

    def _place_of(self, edit: Edit, step: int, conversation: Conversation) -> int | None:
        """The turn before which an appended message goes, or None if it is not for this request."""
        ends = _last_keys(self._reading)
        if (
            edit.applied is None
            and edit.detail.get("thread", conversation.number) == conversation.number
        ):
            after = ends[-1] if ends else None
            self.recorder.editor.mark(
                edit, step, thread=conversation.number, after=after, turn=len(ends)
            )
        applied = edit.applied
        if applied is None or applied["thread"] != conversation.number:
            return None
        if self._asked.follows and applied["step"] != step:  # the provider has it by now
            return None
        # The turn that it follows may have moved up, or gone, if the program trims its history.
        turns = range(min(applied["turn"], len(ends)), 0, -1)
        prompts = sum(turn[0].role == "system" for turn in self._reading.by_entry[:1] if turn)
        return next((index for index in turns if ends[index - 1] == applied["after"]), prompts)

    # The response

    def canned(self, crossing: Crossing) -> Wire | None:
        wire, tape = super().canned(crossing), self.recorder.tape
        if tape is None or not tape.is_playback or crossing.recorded:
            return wire
        step = tape.replies.popleft() if tape.replies else None
        if wire is not None:
            return wire
        if step is None or (recorded := tape.recording.wire(step)) is None:
            message = f"Playback has no recorded model reply left for step {crossing.number}."
            hint = "To ask the model: --strategy live"
            self.recorder.journal.stop(Stop("unfinished", message, hint, crossing.number))
        self._played_back = True
        return self.restored(recorded)

    def edited_response(self, edit: Edit) -> Wire:
        body = self._dialect.write_reply(assistant_message(edit.detail["value"]), self._model)
        if self._asked.stream:
            headers = [("content-type", self._dialect.stream_type)]
            return whole_response(200, headers, self._dialect.write_stream(body))
        return whole_response(200, JSON_HEADERS, json.dumps(body).encode())

    def error_body(self, text: str, status: int) -> Any:
        return self._dialect.write_error(text, status)

    def _assembled(self, data: bytes) -> tuple[Body, bool]:
        """The reply's body, and whether it came as a stream."""
        parsed = parse_body(data)
        if isinstance(parsed, dict):
            return parsed, False
        return (self._dialect.assemble(data), True) if self._asked.stream else ({}, False)

    def responding(self, step: Crossing | Served, chunks: list[bytes]) -> None:
        self._step, self._chunks = step, chunks
        if isinstance(step, Served):
            self._settle(self._thread, record=False)
        if self._asked.stream and (self._asked.tool_names or self._asked.follows):
            requests_of(self.recorder.run).watch(self._offer_so_far)
            self._is_watched = self._seeks_tools

    def grown(self) -> None:
        """Offer a call as soon as it is whole, as the program may make it before the stream ends.

        A project's function asks for that itself as it starts. A library's must be found first.
        """
        if not self._is_watched:
            return
        lines, newline, rest = self._chunks[-1].rpartition(b"\n")
        if newline:
            lines = bytes(self._open_line) + lines
            self._open_line.clear()
        self._open_line += rest
        if re.search(_CALL_MAY_BE_WHOLE, lines):
            with self._seeking():
                self._offer_assembled()

    @property
    def _thread(self) -> int | None:
        if isinstance(self._step, Served):
            return self._step.step.started.conversation
        return self._conversation.number

    def _offer_so_far(self) -> None:
        """A program may call a tool as soon as the stream has given its arguments."""
        if len(self._chunks) == self._read_up_to:
            return
        fresh = b"".join(self._chunks[max(self._read_up_to - 1, 0) :])
        self._read_up_to = len(self._chunks)
        if any(
            word in fresh for word in (b"tool_", b"function", b"input_json", b"content_block_stop")
        ):
            self._offer_assembled()

    def _offer_assembled(self) -> None:
        reply = self._dialect.read_reply(self._assembled(b"".join(self._chunks))[0])
        self._offer(reply, last_may_grow=reply.finish_reason is None)

    def _offer(self, reply: Reply, *, last_may_grow: bool = False) -> None:
        requests = tool_requests(reply.message["content"]) if reply.message else []
        if (
            last_may_grow
            and requests
            and not (isinstance(requests[-1].args, dict) and requests[-1].args)
        ):
            requests.pop()
        recorder = self.recorder
        new = requests_of(recorder.run).offer(
            requests, self._step.number, self._scope, self._thread
        )
        if new and self._seeks_tools:
            for request in new:
                request.is_forced = self._forces(request.name)
            with self._seeking():
                seek_requested(recorder, new)

    @property
    def _seeks_tools(self) -> bool:
        return self.recorder.run.looks_further and not self.recorder.run.finished

    @contextmanager
    def _seeking(self) -> Iterator[None]:
        """A search looks into the program's objects, and must not fail the call if one is odd."""
        try:
            with self.recorder.journal.lock:
                yield
        except Exception as error:
            self.recorder.journal.warn(f"The search for a tool's function failed: {error!r}")

    def _forces(self, tool: str) -> bool:
        """Whether the request left the model no choice but to ask for this tool."""
        settings = self._asked.settings
        choice = settings.get("tool_choice") or settings.get("toolConfig")
        written = json.dumps(choice)
        must_call = any(word in written for word in ('"required"', '"any"', '"ANY"'))
        return json.dumps(tool) in written or (must_call and self._asked.tool_names == [tool])

    def _offer_mentions(self, text: str) -> None:
        """A request with no `tools` may have offered them in its prompt."""
        scope = self._scope
        place = (self._step.number, scope.step, 0, self._thread, scope.lane.name)
        with self._seeking():
            for name, is_code, found in seek_mentioned(self.recorder, text, self._prompt):
                mention = Pending(name, {}, None, *place, found=found, text=text, is_code=is_code)
                requests_of(self.recorder.run).mention(mention)

    def _prompt(self) -> str:
        drafts = self._reading.drafts
        return " ".join(draft.content for draft in drafts if draft.role in ("system", "user"))

    def _received(self, reply: Reply) -> None:
        self._offer(reply)
        if reply.message and not self._asked.tool_names and self._seeks_tools:
            self._offer_mentions(text_of(reply.message["content"]))
        requests_of(self.recorder.run).unwatch(self._offer_so_far, self._step.number)

    def served(self, served: Served, wire: Wire | None) -> None:
        if wire is not None:
            self._received(self._dialect.read_reply(self._assembled(wire.body)[0]))

    def read_response(self, end: StepEnded, wire: Wire, arrival: Arrival) -> list[Event]:
        recorder = self.recorder
        self._reply_body, self._streamed = self._assembled(wire.body)
        reply = self._dialect.read_reply(self._reply_body)
        self._received(reply)
        usage = reply.usage
        end.usage.input_tokens, end.usage.output_tokens = usage.input_tokens, usage.output_tokens
        end.usage.cached_tokens = usage.cached_tokens
        if reply.finish_reason:
            end.finish_reason = reply.finish_reason
        if self._streamed and (offset := self._dialect.first_token_end(wire.body)) is not None:
            end.ttft_ms = _time_of(offset, wire, arrival.times_ms)
        if reply.error and arrival.error is None:
            end.status, end.failure.error = "error", reply.error
        elif not (arrival.whole or reply.finish_reason or arrival.error):
            end.status = "cancelled"
        if self._played_back:
            end.served = "playback"
        with recorder.journal.lock:
            if end.served == "edit":
                end.usage.cost_usd = 0.0
            else:
                wait = any("cost" in guard.budget for guard in self._scope.guards)
                recorder.costs.price(end, self._provider, self._model, reply, wait=wait)
            if wire.status < 400:
                recorder.guards.charge(self._scope, self._model, end, end.usage.cost_usd)
            if reply.message is None or wire.status >= 400:
                return []
            if self._asked.kept and isinstance(kept_as := self._reply_body.get("id"), str):
                self._conversation.kept_as = end.kept_as = kept_as
            draft = recorder.conversations.draft(reply.message)
            end.value = draft.content
            return [recorder.conversations.reply(self._conversation, draft, self._step.number)]

    def redacted_body(self, wire: Wire) -> bytes:
        # A secret in a stream is cut into pieces that no search would find.
        if self._streamed:
            cleaned = self.recorder.redactor.tree(self._reply_body)
            if cleaned != self._reply_body:
                return self._dialect.write_stream(cleaned)
        return super().redacted_body(wire)


def _last_keys(reading: Reading) -> list[str | None]:
    return [turn[-1].key if turn else None for turn in reading.by_entry]


def _time_of(offset: int, wire: Wire, times_ms: list[float]) -> float | None:
    """When the byte before `offset` arrived."""
    for chunk, time_ms in zip(wire.chunks(), times_ms, strict=False):
        if (offset := offset - len(chunk)) <= 0:
            return time_ms
    return None
