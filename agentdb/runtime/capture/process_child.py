"""One process of the program's, divided into steps.

A process that is given all its input at once is one step, from its start to its exit. One that the
program writes to over time, such as a shell, has a step for each *exchange*: what was written, and
what came back. An exchange has no end of its own. It ends when the program writes again after an
answer, begins another step, or leaves the tool that wrote.

Behind the program's pipes is either a real process (`process_real.py`) or a stand-in that plays
the recording (`process_stand_in.py`). A fork may change from the second to the first.
"""

import errno
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from agentdb.core.events import PROCESS_WENT_ON, Event
from agentdb.runtime import scope as scopes
from agentdb.runtime.boundary import Crossing, cross
from agentdb.runtime.call import Call
from agentdb.runtime.capture import process_ids
from agentdb.runtime.capture.process_command import (
    Values,
    name_of,
    note_if_python,
    real_folder,
    values_of,
)
from agentdb.runtime.capture.process_exchange import Exchange, ProcessCall, edited_result
from agentdb.runtime.capture.process_launch import Launch
from agentdb.runtime.capture.process_pipes import Ends, Inlet, Outlet
from agentdb.runtime.capture.process_real import RealProcess
from agentdb.runtime.capture.process_resuming import saved_shell_for
from agentdb.runtime.capture.process_stand_in import StandIn
from agentdb.runtime.capture.process_transcript import (
    OUTPUTS,
    Happening,
    Transcript,
    as_bytes,
    happenings_of,
    readable,
)
from agentdb.runtime.capture.shell_watch import ShellWatch, is_plain_shell
from agentdb.runtime.editor import exception_for
from agentdb.runtime.project import hidden
from agentdb.runtime.scope import Lane, Scope, descends
from agentdb.runtime.served import Served
from agentdb.runtime.waiting import drive

MOST_POLLS: Final = 1000  # taped for one function and lane, between two steps
_FATAL: Final = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


class Child:
    def __init__(self, scope: Scope, launch: Launch) -> None:
        """Take the first step, which starts the process or serves it."""
        self._recorder = recorder = scope.recorder
        self._launch = launch
        self._lock = threading.RLock()
        self._values = values_of(recorder, launch.command, launch.cwd)
        self._name = name_of(self._values["command"])
        self._real: RealProcess | None = None
        self._stand_in: StandIn | None = None
        self._shell: ShellWatch | None = None
        self._limits: list[Callable[[int], Any]] = []
        self._is_communicating = self._is_reaped = self._ignores_input = False
        self._edited_input: bytes | None = None
        self._strays: list[bytes] = []

        # Of its latest step: the number, the scope that asked for it, and how far it has got.
        self._first = self._latest = 0
        self._scope = scope
        self._exchange: Exchange | None = None
        self._is_open = self._is_written = self._is_interrupted = False

        streams = launch.take_streams()
        self.ends = Ends({name: Outlet(streams[name]) for name in OUTPUTS if name in streams})
        self._takes_input = "stdin" in streams
        self._is_shell = self._takes_input and is_plain_shell(launch)
        if self._takes_input:
            inlet = Inlet(streams["stdin"], self.write, self._take_stray, self.close_input)
            launch.replace_stdin(inlet.take_over)
        launch.let_go_of_popen()
        try:
            with hidden:
                self._start(scope, list(streams))
        except BaseException:
            self._takes_input = False
            self.ends.end(list(OUTPUTS), 1)
            launch.close()
            if "stdin" in streams:
                inlet.watch(self.ends.open_exit_notice())
            raise
        self.pid = self._real.pid if self._real else process_ids.unused_pid()
        process_ids.children[self.pid] = self
        if "stdin" in streams:
            inlet.watch(self.ends.open_exit_notice())

    # Beginning a step

    def _start(self, scope: Scope, streams: list[str]) -> None:
        data: Values = {"streams": streams}
        if self._is_shell:
            data["shell"] = True
        editable = ["command", "cwd", "input"] if self._takes_input else ["command", "cwd"]
        call = ProcessCall(self._recorder, self._name, self._values, editable, data)
        with hidden:
            step = self._cross(scope, call)
            self._first = step.number
            if isinstance(step, Served):
                self._launch.put_off()
                self._stand_in = StandIn(step, self.ends, self._launch)
                return self._serve(step, self._values)
            if step.edit and step.edit.op != "set-args":
                self._launch.put_off()
                return self._give_edit(step)

            changes = call.changes
            if "command" in changes:
                self._launch.change(command=changes["command"])
                self._is_shell = self._takes_input and is_plain_shell(self._launch)
            if "cwd" in changes:
                self._launch.change(cwd=real_folder(self._recorder.project.root, changes["cwd"]))
            if "input" in changes:
                self._edited_input = as_bytes(changes["input"])
            note_if_python(scope, self._launch.command)
            self._perform(step)

    def _continue(self, scope: Scope, data: bytes | None) -> None:
        """Begin an exchange with a write, or with the end of the input if `data` is None."""
        self._settle()
        previous = self._latest
        values = {"command": self._values["command"], "started_at_step": self._first}
        values["input"] = None if data is None else readable(data)
        call = ProcessCall(self._recorder, self._name, values, ["input"], {"process": self._first})
        with hidden:
            step = self._cross(scope, call)
            self._is_written = True
            if isinstance(step, Served):
                return self._serve(step, values)
            if step.edit and step.edit.op != "set-args":
                return self._give_edit(step)
            self._perform(step)
        assert self._real is not None
        if self._shell:
            self._shell.ask_for_state(previous, is_last=data is None)
        if "input" in call.changes:
            self._send(as_bytes(call.changes["input"]))
        elif data is not None:
            self._send(data)

    def _cross(self, scope: Scope, call: ProcessCall) -> Crossing | Served:
        with hidden:
            step = drive(cross(scope, call, False))
        with self._lock:
            self._scope, self._is_open, self._is_interrupted = scope, True, False
        self._recorder.at_boundary.add(self._at_boundary)
        self._recorder.loose_ends.add(self._wind_up)
        if isinstance(step, Served) or (step.edit and step.edit.op != "set-args"):
            self._latest = step.number
        return step

    def _serve(self, served: Served, values: Values) -> None:
        end = served.step.end
        assert end is not None
        if self._stand_in is None or "exception" in end.data:
            error = drive(served.conclude())
            with hidden:
                if error is not None:
                    raise error
            served.refuse("mismatch", "belongs to a process that is really running this time")
        self._ignores_input = end.data.get("served") == "edit"
        self._stand_in.serve(served, values)

    def _give_edit(self, crossing: Crossing) -> None:
        """Answer with an edit's result. The process is neither started nor told."""
        assert crossing.edit is not None
        self._is_open = False
        if crossing.edit.op == "set-error":
            error = exception_for(crossing.edit.detail["text"])
            crossing.end(crossing.ending(None, error))
            with hidden:
                raise error
        tape = self._recorder.tape
        recorded = tape.recording.steps.get(crossing.number) if tape else None
        was = tape.recording.result(recorded) if tape and recorded else None
        stays_running = isinstance(was, dict) and was.get("returncode") is None
        result = edited_result(crossing, stays_running and self._takes_input)
        crossing.end(crossing.ending(self._recorder.redactor.dump(result)))
        self._ignores_input = True
        for what, *detail in happenings_of(result):
            if what == "end":
                self.ends.end(*detail)
            else:
                self.ends.send(what, as_bytes(result[what]))

    def _perform(self, crossing: Crossing) -> None:
        """Open a step for the real process, which is started if it is not yet running."""
        with self._lock:
            self._exchange = Exchange(crossing, list(self.ends.outlets))
            self._latest, self._ignores_input = crossing.number, False
        if self._real:
            return
        try:
            with hidden, scopes.within(crossing.inside):
                saved = None
                if self._stand_in:
                    self._stand_in.dismiss()
                    saved = saved_shell_for(self._recorder, self._stand_in.history)
                self._real, self._stand_in = self._launch.start(), None
        except BaseException as error:
            self._exchange, self._is_open = None, False
            crossing.end(crossing.ending(None, error))
            with hidden:
                raise
        for set_limit in self._limits:
            set_limit(self._real.pid)
        if self._is_shell:
            self._shell = ShellWatch(crossing.inside, self._real, saved)
        self._real.follow(self.ends, self._on_output, self._on_end)

    # Ending a step

    def _at_boundary(self, scope: Scope, call: Call | None) -> None:
        """End the open step, if the program has moved on. `call` is None at a tool's end."""
        own = self._scope
        if not self._is_open or (call is None and scope.step != own.step):
            return
        lanes = (scope.lane.name, own.lane.name)
        is_in_same_body = scope.step == own.step
        is_same_lane = call is None or (is_in_same_body and lanes[0] == lanes[1])

        if self.ends.returncode is not None:  # only something that it started holds its pipes
            is_over = is_same_lane
        elif not self._takes_input:  # it has had all its input, so its step lasts until it exits
            is_over = False
        elif self._is_written:
            is_over = is_same_lane or self._has_answered()
        else:
            # Several processes may be started before any is given its input.
            is_kin = not all(lanes) or descends(*lanes) or descends(*lanes[::-1])
            if call is None or (is_in_same_body and is_kin and call.kind != "process"):
                self._is_interrupted = True
            # Any other program may be at work without input.
            is_over = self._is_interrupted and self._is_shell
        if is_over:
            self._settle()

    def _has_answered(self) -> bool:
        exchange = self._exchange
        if exchange is None or not exchange.is_answered or exchange.owes_a_write():
            return False
        return self._shell is None or self._shell.is_idle()

    def _settle(self) -> None:
        """End the open step, though the process goes on."""
        is_busy = self._exchange and self._shell and not self._shell.wait_until_idle()
        with self._lock:
            was_open, self._is_open = self._is_open, False
            exchange, self._exchange = self._exchange, None
            if exchange:
                exchange.end(**({"busy": True} if is_busy else {}))
        if self._shell:
            self._shell.collect()
        if was_open and self._stand_in:
            with hidden:
                self._stand_in.settle()

    def _wind_up(self) -> None:
        if self._stand_in:
            self._stand_in.wind_up()
            return
        self._settle()
        if self._shell:
            self._shell.save_last_state(self._latest)
            self._shell.close()

    # What the real process does

    def _on_output(self, stream: str, data: bytes) -> None:
        with self._lock:
            exchange = self._note([stream, len(data)], data)
            if exchange:
                exchange.take_turn()
            self.ends.send(stream, data)
            if exchange:
                exchange.take_turn()

    def _on_end(self, closed: list[str], returncode: int | None) -> None:
        is_over = self.ends.would_be_over(closed, returncode)
        with self._lock:
            try:
                exchange = self._note(["end", closed, returncode])
                if exchange:
                    exchange.take_turn()
                if exchange and is_over:
                    self._exchange, self._is_open = None, False
                    exchange.end()
                elif exchange:
                    exchange.take_turn()
                if self._shell and is_over:
                    self._shell.close()
            finally:
                self.ends.end(closed, returncode)
        self._forget_if_over()

    def _note(self, happening: Happening, data: bytes = b"") -> Exchange | None:
        """Record something in the open step, which is returned, or else in an event of its own."""
        recorder = self._recorder
        with self._lock:
            if self._exchange:
                self._exchange.add(happening, data)
                return self._exchange
            if not recorder.finished:
                alone = Transcript(list(self.ends.outlets))
                alone.add(happening, data)
                body = self._scope.step if self._scope.step in recorder.open_steps else None
                event = Event(PROCESS_WENT_ON, time.time(), recorder.latest, body)
                event.value = recorder.redactor.dump(alone.value())
                event.data = {"after": self._latest, "happened": [happening]}
                recorder.record(event)
        return None

    def _forget_if_over(self) -> None:
        if self.ends.is_over and self._is_reaped:
            if process_ids.children.get(self.pid) is self:
                del process_ids.children[self.pid]
            self._recorder.at_boundary.discard(self._at_boundary)
            self._recorder.loose_ends.discard(self._wind_up)

    # What the program does

    def _current_scope(self) -> Scope | None:
        """Return the scope that is acting. None if the run that started the process is over."""
        if self._recorder.finished:
            return None
        scope = scopes.current()
        if scope and scope.recorder is self._recorder and not scope.in_transport:
            return scope
        return self._scope._replace(lane=Lane())

    def _is_gone(self) -> bool:
        if self.ends.returncode is not None:
            return True
        return self._stand_in is not None and self._stand_in.is_about_to_exit()

    def write(self, data: bytes) -> None:
        scope = self._current_scope()
        with hidden:
            if scope and self._stand_in and self._stand_in.take_write(data):
                self._is_written = True
                return
            with self._lock:
                if self._is_gone():
                    if self._ignores_input:
                        return
                    raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
                if scope is None:
                    self._send(data)
                    return
                if self._exchange and self._belongs_to(self._exchange, scope):
                    self._exchange.add(["write", scope.step], data)
                    self._is_written = True
                    edited, self._edited_input = self._edited_input, None
                    self._send(data if edited is None else edited)
                    return
            self._continue(scope, data)

    def _belongs_to(self, exchange: Exchange, scope: Scope) -> bool:
        """Whether a write is part of the open step, rather than the start of the next."""
        owed = exchange.owes_a_write()
        if owed is not None:
            return owed
        if scope.step != self._scope.step:
            return False
        return not (exchange.is_answered if self._is_written else self._is_interrupted)

    def _send(self, data: bytes) -> None:
        if self._shell:
            # A script that is given whole is never resumed.
            data = self._shell.prepared(data, is_whole=self._is_communicating)
        if self._real:
            self._real.send(data)

    def _take_stray(self, data: bytes) -> None:
        """Pass on input that came by no hooked way. It is recorded, as one write, at its end."""
        self._strays.append(data)
        if self._shell:
            self._shell.close()
        if self._real:
            self._real.send(data)

    def close_input(self) -> None:
        scope, took_input = self._current_scope(), self._takes_input
        strays, self._strays = b"".join(self._strays), []
        try:
            if scope is None or not took_input or self._recorder.stopped:
                return
            with hidden:
                if self._stand_in and strays:
                    self._stand_in.take_write(strays)
                if self._stand_in and self._stand_in.take_close():
                    return
                with self._lock:
                    if self._is_gone():
                        return
                    is_own = scope.step == self._scope.step and not self._is_interrupted
                    if self._exchange and is_own:
                        if strays:
                            self._exchange.add(["write", scope.step], strays)
                        self._exchange.add(["close", scope.step])
                        if self._edited_input is not None:
                            self._send(self._edited_input)
                        return
                self._continue(scope, None)
        finally:
            self._takes_input = False
            if self._real:
                self._real.close_input()

    def signal(self, number: int, to_group: bool) -> None:
        is_fatal, scope = number in _FATAL, self._current_scope()
        if self._real:
            if self._shell and is_fatal and self._exchange is None:
                self._shell.save_last_state(self._latest)
            with self._lock:
                if number and not self.ends.is_over:
                    self._note(["signal", scope.step if scope else None])
            # The program has a served id, so it could not tell whether that leads a group.
            has_own_id = self.pid == self._real.pid
            leads_group = self._real.group == self._real.pid
            with hidden:
                self._real.signal(number, to_group and (has_own_id or leads_group))
        elif number and self._stand_in and self._stand_in.heeds_a_signal():
            self._stand_in.prompt("signal")
        elif is_fatal and not self.ends.is_over:
            if self._stand_in:
                self._stand_in.dismiss()
            self._note(["signal", scope.step if scope else None])
            self._on_end(list(self.ends.outlets), -number)

    def group(self) -> int:
        return self._real.group if self._real and self._real.pid == self.pid else self.pid

    def set_limit(self, prlimit: Callable[..., Any], resource: int, *limits: Any) -> Any:
        if self._real:
            return prlimit(self._real.pid, resource, *limits)
        self._limits.append(lambda pid: prlimit(pid, resource, *limits))
        return prlimit(0, resource)  # what it would have inherited

    def reap(self) -> int | None:
        returncode = self.ends.returncode
        if returncode is not None:
            self._is_reaped = True
            self._forget_if_over()
        return returncode

    def poll(self) -> bool:
        """Return whether it has exited. That is a race, so the answer is taped."""
        scope, recorder = scopes.current(), self._recorder
        has_exited = self.ends.returncode is not None
        if scope is None or scope.recorder is not recorder or scope.in_transport:
            return has_exited
        place = next(recorder.project.stack(scope.lane), None)
        function, source = place.function if place else "", f"poll {self._first}"
        if not recorder.ambient.admit(scope, function, source, MOST_POLLS):
            return has_exited
        taped = recorder.ambient.taped(scope, function, source)
        if taped and self._stand_in:
            has_exited = taped.value and not self._stand_in.times_out(
                0, lambda: self.ends.returncode is not None
            )
        recorder.ambient.note(scope, function, source, has_exited, taped)
        return has_exited

    def wait(self, timeout: float | None) -> bool:
        """Return whether it has exited in time."""
        if timeout is None or self._is_communicating:
            has_exited = self.ends.wait_for_exit(timeout)
        else:
            has_exited = self.ends.wait_for_exit(self.time_left(timeout, for_output=False))
            if not has_exited:
                self.note_time_out()
        if self._stand_in:
            self._recorder.raise_if_stopped()
        return has_exited

    def time_left(self, timeout: float, for_output: bool) -> float | None:
        """Return how long really to wait for the exit, and perhaps for the end of the output."""
        if self._stand_in is None:
            return timeout

        def is_done() -> bool:
            return self.ends.is_over if for_output else self.ends.returncode is not None

        return 0 if self._stand_in.times_out(timeout, is_done) else None

    def note_time_out(self) -> None:
        scope = self._current_scope()
        if self._stand_in:
            self._stand_in.prompt("timeout")
        elif scope:
            self._note(["timeout", scope.step])

    @contextmanager
    def communicating(self) -> Iterator[None]:
        """Inside `communicate`, which writes all the input and sees to its own time-out."""
        self._is_communicating = True
        try:
            with hidden:
                yield
        finally:
            self._is_communicating = False
