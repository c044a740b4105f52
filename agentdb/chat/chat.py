"""One named chat, as the commands of any shell see it.

Each command is a process of its own, so nothing about a chat is kept in memory. A turn goes to the
agent through the pipe in its `Folder`. What the agent did comes back through the store, where a
chat is an ordinary run.
"""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, Final, Self

from agentdb.chat.folder import Folder, State, chat_names
from agentdb.chat.launch import with_secrets, without_secrets
from agentdb.chat.log import interleaved, read_log
from agentdb.chat.transcript import Item, Transcript, failure_of, waiting_at
from agentdb.chat.turn import Turn
from agentdb.core.errors import AgentdbError, BadInput
from agentdb.core.events import new_run_id
from agentdb.core.text import duration
from agentdb.core.wording import command
from agentdb.launch.process import start_detached, stop_in
from agentdb.launch.starting import check_program
from agentdb.protocol.chat import ENDING_SECONDS, SIGNAL_SECONDS, TURN_SECONDS
from agentdb.protocol.plan import Plan, Program
from agentdb.store.connection import locate
from agentdb.store.questions import open_questions
from agentdb.store.reading import start_of
from agentdb.store.store import Store

DEFAULT_NAME: Final = "chat"
POLL_SECONDS: Final = 0.02
# By when a process that was told to stop has ended itself, unless it is stuck in compiled code.
_STOP_SECONDS: Final = TURN_SECONDS + ENDING_SECONDS + SIGNAL_SECONDS + 2


class Chat:
    def __init__(
        self, name: str = DEFAULT_NAME, db: str | None = None, *, touch: bool = True
    ) -> None:
        self.name, self._db = name, locate(db)
        self.folder = Folder(self._db, name)
        if touch:
            self.folder.touch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if "store" in vars(self):
            self.store.close()

    @cached_property
    def store(self) -> Store:
        return Store(self._db)

    def command(self, verb: str) -> str:
        naming = () if self.name == DEFAULT_NAME else ("--name", self.name)
        return f"`{command('chat', *verb.split(), *naming)}`"

    def state(self) -> State:
        if state := self.folder.read():
            return state
        others = ", ".join(chat_names(self._db))
        raise BadInput(
            f"There is no chat named {self.name!r} beside {self._db}.",
            f"Start one with {self.command('start SCRIPT')}."
            + (f" Or choose with --name: {others}." if others else ""),
        )

    def transcript(self, after: int = 0) -> Transcript:
        run_id = self.state().run_id
        if not self.folder.is_alive():
            self.store.mark_crashed()
        return Transcript(self.store, run_id, after)

    def _wait(self, done: Callable[[], object], deadline: float) -> bool:
        while not done():
            if time.monotonic() > deadline:
                return False
            self.folder.touch()
            time.sleep(POLL_SECONDS)
        return True

    def _wait_for_turn(self, state: State, deadline: float) -> bool:
        """Until it wants a turn that it has not been sent, or ends. A question cuts that short."""

        def is_ready() -> bool:
            step = waiting_at(self.store, state.run_id)
            return (step or 0) > state.sent or not self.folder.is_alive()

        self._wait(lambda: is_ready() or self._asks(state), deadline)
        return is_ready()

    def _asks(self, state: State) -> str:
        """What the agent is waiting for a person to answer, and how."""
        questions = open_questions(self.store, state.run_id)
        return "\n".join(f"{each.text}\n{each.commands()}" for each in questions)

    def _why_not(self, state: State, otherwise: str) -> str:
        asks = self._asks(state)
        return f"The agent is waiting for an answer: {asks}" if asks else otherwise

    def start(self, what: Program | Plan, idle: float, timeout: float, logs: bool = False) -> Turn:
        """Returns the greeting. An `idle` time-out of 0 is none."""
        began, folder = time.monotonic(), self.folder
        plan = what if isinstance(what, Plan) else Plan("run", str(self._db), what, new_run_id())
        plan.name, plan.quiet, plan.verdict_file = self.name, True, str(folder.verdict)
        plan.chat_folder, plan.chat_idle = str(folder.path), idle
        with Store(self._db, create=True) as store:
            store.check_writable()
        folder.make()
        with folder.lock() as lock:
            self._wait(lambda: lock.take() or folder.is_alive(), began + timeout)
            if folder.is_alive() or not lock.take():
                raise BadInput(
                    f"A chat named {self.name!r} is already running.",
                    f"Replace it with {self.command('restart')}, or start another with --name.",
                )
            state = State(plan.run_id, without_secrets(plan.program), idle)
            folder.write(state)
            with folder.renew() as pipe:
                self._process = start_detached(plan, folder.log, pipe)
            state.pid = self._process.pid
            folder.write(state)
            turn = Turn(None)
            if not self._wait_for_turn(state, began + timeout):
                starting = f"The agent is still starting after {duration(timeout * 1000)}."
                turn.timed_out = self._why_not(state, starting)
            elif not folder.is_alive():
                raise self._failure_to_start()
            return self._report(turn, state, began, logs)

    def _failure_to_start(self) -> AgentdbError:
        self._process.wait()
        if stop := stop_in(self.folder.verdict):
            return AgentdbError(stop.message, stop.hint)
        end, lines = self.transcript().ended, self.log(20)
        shown = "".join(f"\n  {line}" for line in lines)
        if end and end.status == "ok":
            return AgentdbError(
                f"The program ended without waiting for a turn.{shown}",
                "A chat needs a script that calls input(), a MODULE:FUNC, or a LiveKit worker.",
            )
        return AgentdbError(
            f"The agent failed to start.{shown or f' {failure_of(end)}' if end else shown}",
            f"Once that is mended: {self.command('restart')}",
        )

    def restart(self, timeout: float, logs: bool = False) -> Turn:
        """The same program as it is today, in a new conversation."""
        state = self.state()
        check_program(program := with_secrets(state.program))
        self.stop()
        return self.start(program, state.idle_timeout, timeout, logs)

    def say(self, text: str, timeout: float, logs: bool = False) -> Turn:
        """Turns are taken one after another, and the wait for that counts towards `timeout`."""
        began, turn, limit = time.monotonic(), Turn(text), duration(timeout * 1000)
        unsent = f"The agent was still busy after {limit}, so this was not sent."
        self._require_running()
        with self.folder.lock() as lock:
            if not self._wait(lock.take, began + timeout):
                return Turn(text, duration_ms=round(timeout * 1000), timed_out=unsent)
            state = self.state()
            if not self._wait_for_turn(state, began + timeout):
                why = self._why_not(state, "")
                turn.timed_out = f"This was not sent. {why}" if why else unsent
                return self._report(turn, state, began, logs)
            self._require_running()
            turn.step = state.sent = waiting_at(self.store, state.run_id) or 0
            sent = time.monotonic()
            self.folder.send(text)
            self.folder.write(state)
            if not self._wait_for_turn(state, began + timeout):
                at_work = f"No reply within {limit}. The agent is still at work."
                turn.timed_out = self._why_not(state, at_work)
            return self._report(turn, state, sent, logs)

    def _require_running(self) -> None:
        self.state()
        if not self.folder.is_alive():
            raise BadInput(
                f"The chat {self.name!r} {self.status()['ended'].rstrip('.')}.",
                f"{self.command('restart')} begins again, and "
                f"{self.command(f'start --fork {self.state().run_id}')} carries on.",
            )

    def _report(self, turn: Turn, state: State, began: float, logs: bool) -> Turn:
        """Fill in all that has not been reported yet."""
        turn.duration_ms = round((time.monotonic() - began) * 1000)
        transcript = self.transcript(state.seq)
        lines, state.offset = read_log(self.folder, state.offset)
        items = interleaved(transcript.items, lines if logs else [])
        turn.ended = transcript.ended is not None
        turn.take(items)
        if transcript.state == "listening":
            turn.prompt, turn.prompt_is_new = transcript.prompt, transcript.prompt != state.prompt
            state.prompt = transcript.prompt
        state.seq = transcript.seq
        self.folder.write(state)
        return turn

    def stop(self) -> bool:
        """Returns whether it was running."""
        state, folder = self.state(), self.folder
        was_running, deadline = folder.is_alive(), time.monotonic() + _STOP_SECONDS
        while folder.is_alive() and time.monotonic() < deadline:
            folder.send(None)
            self._wait(lambda: not folder.is_alive(), time.monotonic() + 1)
        # The pipe still has its reader, so the id is still that process's own.
        if folder.is_alive() and state.pid and self.state().run_id == state.run_id:
            with suppress(OSError):
                os.killpg(state.pid, signal.SIGKILL)
        if not self._wait(lambda: not folder.is_alive(), time.monotonic() + 5):
            raise AgentdbError(f"The chat's process, {state.pid}, will not end.")
        return was_running

    def status(self) -> dict[str, Any]:
        if (state := self.folder.read()) is None:
            return {"name": self.name, "running": False}
        running, transcript = self.folder.is_alive(), self.transcript()
        end, program = transcript.ended, Program(**state.program)
        if end and not transcript.reason:
            why = "has ended" if end.status == "ok" else f"has ended: {failure_of(end)}"
        else:
            why = transcript.reason or "failed to start"
        began = start_of(self.store, state.run_id)
        until = end.at if end and end.at else time.time()
        return {
            "name": self.name,
            "running": running,
            "state": transcript.state if running else "ended",
            "ended": None if running else why,
            "asks": (running and self._asks(state)) or None,
            "run_id": state.run_id if began or running else None,
            "project": program.cwd,
            "entrypoint": program.target,
            "pid": state.pid if running else None,
            **transcript.agent(),
            "turns": transcript.turns,
            "duration_ms": round((until - began.at) * 1000) if began and began.at else None,
            "idle_timeout": state.idle_timeout,
            "log": str(self.folder.log),
        }

    def history(self) -> list[Item]:
        return [item for item in self.transcript().items if item.type != "state"]

    def log(self, last: int = 0) -> list[str]:
        return [line.fields["text"] for line in read_log(self.folder, replies=True)[0][-last:]]


def statuses(db: str | None = None) -> list[dict[str, Any]]:
    found = []
    for name in chat_names(locate(db)):
        with Chat(name, db, touch=False) as chat:
            found.append(chat.status())
    return found
