"""A chat's turns as steps, and what the agent says as events.

Waiting for the person is a step whose result is what they said, so a replay serves it and a fork
can edit it like any other. What the agent prints is its reply, unless a logger printed it or the
agent has a way of its own to answer, as a handler and a LiveKit session do.
"""

import os
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from agentdb.core.errors import describe
from agentdb.core.records.steps import ChatEvent
from agentdb.core.secret_names import asks_for_a_secret
from agentdb.protocol.chat import MARKS, TURN
from agentdb.protocol.plan import Plan
from agentdb.runtime.chat.inbox import Inbox
from agentdb.runtime.hooks.frameworks.calls import Arguments, FrameworkCall
from agentdb.runtime.run.recorder import Recorder
from agentdb.runtime.scope import scopes
from agentdb.source.project import hidden, without_our_frames
from agentdb.system.piped import follow_encoding


class Conversation:
    """In a replay or a plain fork there is no inbox: it talks through the standard streams."""

    def __init__(self, plan: Plan, recorder: Recorder) -> None:
        self._recorder = recorder
        self.has_begun = self.is_over = self._is_echoed = self._has_read = False
        self.prints_replies = True
        self._printed = ""
        self._inbox: Inbox | None = None
        self._marks: int | None = None
        self._stdout = sys.stdout
        sys.stdout = _Watched(sys.stdout, self, speaks=True)
        if plan.chat_folder:
            folder = Path(plan.chat_folder)
            self._marks = os.open(folder / MARKS, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            sys.stderr = _Watched(sys.stderr, self, speaks=False)
            self._inbox = Inbox(folder, plan.chat_idle, lambda why: self.record("end", text=why))

    def next_turn(self, prompt: str = "") -> str | None:
        """What the person says next, or None when the chat is over."""

        def listen(args: Arguments) -> str | None:
            text = self._listen(args)
            if text and asks_for_a_secret(prompt):
                self._recorder.redactor.learn_hidden(text)
            return text

        with hidden:
            return self._heard(self._call(prompt).run(listen))

    async def next_turn_async(self) -> str | None:
        async def listen(args: Arguments) -> str | None:
            return await self._inbox.take_async() if self._inbox else self._listen(args)

        with hidden:
            return self._heard(await self._call("").run_async(listen))

    def _call(self, prompt: str) -> FrameworkCall:
        self.has_begun = True
        self.flush()
        self._mark(0, False)
        self._show(prompt or "> ")
        self._is_echoed = False
        return FrameworkCall(TURN, {"prompt": prompt}, kind=TURN)

    def _listen(self, _: Arguments) -> str | None:
        if self._inbox:
            return self._inbox.take()
        if not (self._has_read or sys.stdin.isatty()):
            follow_encoding(sys.stdin)
        self._has_read = True
        line = sys.stdin.readline()
        self._is_echoed = bool(line) and sys.stdin.isatty()
        return line.removesuffix("\n").removesuffix("\r") if line else None

    def _heard(self, result: object) -> str | None:
        self.is_over = result is None
        text = None if result is None else str(result)
        if not self._is_echoed:
            self._show(f"{text or ''}\n")
        return text

    def _show(self, text: str) -> None:
        if self._inbox is None:
            print(text, end="", file=self._stdout, flush=True)

    def record(self, what: str, inside: int | None = None, /, **fields: Any) -> None:
        journal = self._recorder.journal
        event = ChatEvent(at=time.time(), latest_step=journal.latest, inside=inside, what=what)
        event.value = journal.redactor.dump(fields)
        journal.record(event)

    def reply(self, text: str, **more: Any) -> None:
        if text:
            self.record("message", text=text, **more)
            self._show(f"{text}\n")

    def fail(self, error: BaseException) -> None:
        """An error of this turn, after which the chat goes on."""
        self.record("error", text=describe(error))
        traceback.print_exception(type(error), error, without_our_frames(error.__traceback__))

    def write(self, stream: TextIO, text: str, speaks: bool) -> int:
        speaks = speaks and self.prints_replies
        start, written = self._log_size(), stream.write(text)
        if "\n" in text:
            self._mark(start, speaks)
        if speaks:
            self._printed += text
            if "\n" in text:
                self.flush()
        return written

    def flush(self) -> None:
        """What a tool prints belongs to its step, so that a fork inherits it."""
        text, self._printed = self._printed, ""
        if text and (scope := scopes.current()):
            self.record("printed", None if scope.in_transport else scope.step, text=text)

    def _log_size(self) -> int:
        return 0 if self._marks is None else os.fstat(2).st_size

    def _mark(self, start: int, is_reply: bool) -> None:
        if self._marks is not None:
            with suppress(OSError):
                mark = f"{start} {self._log_size()} {time.time()} {is_reply:d}\n"
                os.write(self._marks, mark.encode())


class _Watched:
    """A standard stream that tells the conversation what is written to it."""

    def __init__(self, stream: TextIO, conversation: Conversation, *, speaks: bool) -> None:
        self._stream, self._conversation, self._speaks = stream, conversation, speaks

    def write(self, text: str) -> int:
        caller = sys._getframe().f_back  # none when Python itself prints, as it exits
        module = f"{caller and caller.f_globals.get('__name__')}."
        is_log = module.startswith(("logging.", "loguru."))
        with hidden:
            return self._conversation.write(self._stream, text, self._speaks and not is_log)

    def writelines(self, lines: Any) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
