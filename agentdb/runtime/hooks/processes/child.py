"""One process of the program's, divided into steps.

A process that is given all its input at once is one step, from its start to its exit. One that the
program writes to over time, such as a shell, has a step for each *exchange*: what was written, and
what came back. An exchange has no end of its own. It ends when the program writes again after an
answer, begins another step, or leaves the tool that wrote.

Behind the program's pipes is either a real process (`real.py`) or a stand-in that plays
the recording (`stand_in.py`). A fork may change from the second to the first.
"""

import errno
import os
import signal
from collections.abc import Callable
from typing import Any, Final

from agentdb.runtime.hooks.processes import ids as process_ids
from agentdb.runtime.hooks.processes.command import (
    Values,
    name_of,
    note_if_python,
    real_folder,
    values_of,
)
from agentdb.runtime.hooks.processes.exchange import Exchange, ProcessCall, edited_result
from agentdb.runtime.hooks.processes.launch import Startable
from agentdb.runtime.hooks.processes.log import Log
from agentdb.runtime.hooks.processes.pipes import Ends, Inlet, Outlet
from agentdb.runtime.hooks.processes.real import RealProcess
from agentdb.runtime.hooks.processes.resuming import saved_shell_for
from agentdb.runtime.hooks.processes.shell_watch import ShellWatch
from agentdb.runtime.hooks.processes.stand_in import StandIn
from agentdb.runtime.journal.call import Call
from agentdb.runtime.run.boundary import Crossing, cross
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.run.served import Served
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.scopes import Lane, Scope, descends
from agentdb.runtime.scope.waiting import drive
from agentdb.runtime.tape.editor import exception_for
from agentdb.runtime.tape.generated import unused_pid
from agentdb.source.project import hidden
from agentdb.store.processes import OUTPUTS, as_bytes, happenings_of, readable

_FATAL: Final = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


def _are_kin(lane: str, other: str) -> bool:
    """Return whether one lane was started from the other. All descend from the unnamed one."""
    return not lane or not other or descends(lane, other) or descends(other, lane)


class Child:
    def __init__(self, scope: Scope, launch: Startable) -> None:
        """Take the first step, which starts the process or serves it."""
        self.recorder = recorder = recorder_of(scope)
        self._journal = recorder.journal
        self._launch = launch
        self._values = values_of(scope.run, launch.command, launch.cwd)
        self._name = name_of(self._values["command"])
        self._real: RealProcess | None = None
        self.stand_in: StandIn | None = None
        self._shell: ShellWatch | None = None
        self._limits: list[Callable[[int], Any]] = []
        self.is_communicating = self.is_reaped = self._ignores_input = False
        self._edited_input: bytes | None = None
        self._strays: list[bytes] = []

        self.first_step = 0

        # Of its latest step: the scope that asked for it, and how far it has got.
        self._scope = scope
        self._is_open = self._is_written = self._is_interrupted = False

        streams = launch.take_streams()
        self.ends = Ends({name: Outlet(streams[name]) for name in OUTPUTS if name in streams})
        self._output_files = frozenset(os.fstat(each).st_ino for each in launch.files())
        self.log = Log(self._journal, self.ends)
        self._takes_input = "stdin" in streams
        self._is_shell = self._takes_input and launch.is_plain_shell()
        if self._takes_input:
            close = self._hang_up if launch.is_terminal else self.close_input
            inlet = Inlet(streams["stdin"], self.write, self._take_stray, close)
            launch.hook_input(inlet)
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
        self.pid = self._real.pid if self._real else unused_pid()
        process_ids.children[self.pid] = self
        if "stdin" in streams:
            inlet.watch(self.ends.open_exit_notice())

    # Beginning a step

    def _start(self, scope: Scope, streams: list[str]) -> None:
        editable = ["command", "cwd", "input"] if self._takes_input else ["command", "cwd"]
        call = ProcessCall(self.recorder, self._name, self._values, editable)
        call.started.streams, call.started.is_shell = streams, self._is_shell
        with hidden:
            step = self._cross(scope, call)
            self.first_step = step.number
            if isinstance(step, Served):
                self._launch.put_off()
                self.stand_in = StandIn(step, self.ends, self._launch)
                return self._serve(step, self._values)
            if step.edit and step.edit.op != "set-args":
                self._launch.put_off()
                return self._give_edit(step)

            changes = call.changes
            if "command" in changes:
                self._launch.change(command=changes["command"])
                self._is_shell = self._takes_input and self._launch.is_plain_shell()
            if "cwd" in changes:
                self._launch.change(cwd=real_folder(self.recorder.run.project.root, changes["cwd"]))
            if "input" in changes:
                self._edited_input = as_bytes(changes["input"])
            note_if_python(scope, self._launch.command)
            self._perform(step)

    def _continue(self, scope: Scope, data: bytes | None) -> None:
        """Begin an exchange with a write, or with the end of the input if `data` is None."""
        self._settle()
        previous = self.log.latest
        values = {"command": self._values["command"], "started_at_step": self.first_step}
        values["input"] = None if data is None else readable(data)
        call = ProcessCall(self.recorder, self._name, values, ["input"])
        call.started.first_step = self.first_step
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
        call.output_files = self._output_files
        with hidden:
            step = drive(cross(scope, call, False))
        with self.log.lock:
            self._scope, self._is_open, self._is_interrupted = scope, True, False
            self.log.body = scope.step
        self._journal.at_boundary.add(self._at_boundary)
        self._journal.loose_ends.add(self._wind_up)
        if isinstance(step, Served) or (step.edit and step.edit.op != "set-args"):
            self.log.latest = step.number
        return step

    def _serve(self, served: Served, values: Values) -> None:
        end = served.step.ended
        assert end is not None
        if self.stand_in is None or end.failure.exception is not None:
            error = drive(served.conclude())
            with hidden:
                if error is not None:
                    raise error
            served.refuse("mismatch", "belongs to a process that is really running this time")
        self._ignores_input = end.served == "edit"
        self.stand_in.serve(served, values)

    def _give_edit(self, crossing: Crossing) -> None:
        """Answer with an edit's result. The process is neither started nor told."""
        assert crossing.edit is not None
        self._is_open = False
        if crossing.edit.op == "set-error":
            error = exception_for(crossing.edit.detail["text"])
            crossing.end(crossing.ending(None, error))
            with hidden:
                raise error
        tape = self.recorder.tape
        recorded = tape.recording.steps.get(crossing.number) if tape else None
        was = tape.recording.result(recorded) if tape and recorded else None
        stays_running = isinstance(was, dict) and was.get("returncode") is None
        result = edited_result(crossing, stays_running and self._takes_input)
        end = crossing.ending(self.recorder.redactor.dump(result))
        end.happened = happened = happenings_of(result)
        crossing.end(end)
        self._ignores_input = True
        for what, *detail in happened:
            if what == "end":
                self.ends.end(*detail)
            else:
                self.ends.send(what, as_bytes(result[what]))

    def _perform(self, crossing: Crossing) -> None:
        """Open a step for the real process, which is started if it is not yet running."""
        with self.log.lock:
            self.log.exchange = Exchange(crossing, list(self.ends.outlets))
            self.log.latest, self._ignores_input = crossing.number, False
        if self._real:
            return
        try:
            with hidden, scopes.within(crossing.inside):
                saved = None
                if self.stand_in:
                    self.stand_in.dismiss()
                    saved = saved_shell_for(self.recorder, self.stand_in.history)
                self._real, self.stand_in = self._launch.start(), None
        except BaseException as error:
            self.log.exchange, self._is_open = None, False
            crossing.end(crossing.ending(None, error))
            with hidden:
                raise
        for set_limit in self._limits:
            set_limit(self._real.pid)
        if self._is_shell:
            self._shell = ShellWatch(crossing.inside, self._real, saved)
        self._real.follow(self.ends, self._on_output, self._on_end)

    def _on_output(self, stream: str, data: bytes) -> None:
        if self._shell:
            self._shell.note_output(data)
        self.log.output(stream, data)

    # Ending a step

    def _at_boundary(self, scope: Scope, call: Call | None) -> None:
        """End the open step, if the program has moved on. `call` is None at a tool's end."""
        own = self._scope
        if not self._is_open or (call is None and scope.step != own.step):
            return
        lane, own_lane = scope.lane.name, own.lane.name
        is_in_same_body = scope.step == own.step
        is_same_lane = call is None or (is_in_same_body and lane == own_lane)

        if self.ends.returncode is not None:  # only something that it started holds its pipes
            is_over = is_same_lane
        elif not self._takes_input:  # it has had all its input, so its step lasts until it exits
            is_over = False
        elif self._is_written:
            is_over = is_same_lane or self._has_answered()
        else:
            # Several processes may be started before any is given its input.
            is_kin = _are_kin(lane, own_lane)
            if call is None or (is_in_same_body and is_kin and call.kind != "process"):
                self._is_interrupted = True
            # Any other program may be at work without input.
            is_over = self._is_interrupted and self._is_shell
        if is_over:
            self._settle()

    def _has_answered(self) -> bool:
        exchange = self.log.exchange
        if exchange is None or not exchange.is_answered or exchange.owes_a_write():
            return False
        return self._shell is None or self._shell.is_idle()

    def _settle(self) -> None:
        """End the open step, though the process goes on."""
        is_busy = self.log.exchange and self._shell and not self._shell.wait_until_idle()
        with self.log.lock:
            was_open, self._is_open = self._is_open, False
            self.log.end_step(busy=bool(is_busy))
        if self._shell:
            self._shell.collect()
        if was_open and self.stand_in:
            with hidden:
                self.stand_in.settle()

    def _wind_up(self) -> None:
        if self.stand_in:
            self.stand_in.wind_up()
            return
        self._settle()
        if self._shell:
            self._shell.save_last_state(self.log.latest)
            self._shell.close()

    def _on_end(self, closed: list[str], returncode: int | None) -> None:
        if self._shell and self.ends.would_be_over(closed, returncode):
            self._shell.close()
        self.log.end(closed, returncode)
        self._forget_if_over()

    def _forget_if_over(self) -> None:
        if not self.ends.is_over:
            return
        self._is_open = False
        self._launch.close()
        self._journal.at_boundary.discard(self._at_boundary)
        self._journal.loose_ends.discard(self._wind_up)
        if self.is_reaped and process_ids.children.get(self.pid) is self:
            del process_ids.children[self.pid]

    # What the program does

    def current_scope(self) -> Scope | None:
        """Return the scope that is acting. None if the run that started the process is over."""
        if self.recorder.run.finished:
            return None
        scope = scopes.current()
        if scope and recorder_of(scope) is self.recorder and not scope.in_transport:
            return scope
        return self._scope._replace(lane=Lane())

    def _is_gone(self) -> bool:
        # In this order, since the stand-in may exit between the two.
        if self.stand_in and self.stand_in.is_about_to_exit():
            return True
        return self.ends.has_exited()

    def write(self, data: bytes, blocks: bool) -> None:
        with hidden:
            self._write(data)
        # `communicate` goes on to read meanwhile.
        if blocks and self._real and self._real.stdin and not self.is_communicating:
            self._real.stdin.wait_until_flushed()

    def _write(self, data: bytes) -> None:
        scope = self.current_scope()
        with hidden:
            if scope and self.stand_in and self.stand_in.take_write(data):
                self._is_written = True
                return
            with self.log.lock:
                if self._is_gone():
                    if self._ignores_input:
                        return
                    raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
                if scope is None:
                    self._send(data)
                    return
                if self.log.exchange and self._belongs_to(self.log.exchange, scope):
                    self.log.exchange.add(["write", scope.step], data)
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
            data = self._shell.prepared(data, is_whole=self.is_communicating)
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
        scope, took_input = self.current_scope(), self._takes_input
        strays, self._strays = b"".join(self._strays), []
        try:
            if scope is None or not took_input or self._journal.halted:
                return
            with hidden:
                if self.stand_in and strays:
                    self.stand_in.take_write(strays)
                if self.stand_in and self.stand_in.take_close():
                    return
                with self.log.lock:
                    if self._is_gone():
                        return
                    is_own = scope.step == self._scope.step and not self._is_interrupted
                    if self.log.exchange and is_own:
                        if strays:
                            self.log.exchange.add(["write", scope.step], strays)
                        self.log.exchange.add(["close", scope.step])
                        if self._edited_input is not None:
                            self._send(self._edited_input)
                        return
                self._continue(scope, None)
        finally:
            self._takes_input = False
            if self._real:
                self._real.close_input()

    def signal(self, number: int, to_group: bool) -> None:
        is_fatal, scope = number in _FATAL, self.current_scope()
        if self._real:
            if self._shell and is_fatal and self.log.exchange is None:
                self._shell.save_last_state(self.log.latest)
            with self.log.lock:
                if number and not self.ends.is_over:
                    self.log.note(["signal", scope.step if scope else None])
            # The program has a served id, so it could not tell whether that leads a group.
            has_own_id = self.pid == self._real.pid
            leads_group = self._real.group == self._real.pid
            with hidden:
                self._real.signal(number, to_group and (has_own_id or leads_group))
        elif number and self.stand_in and self.stand_in.heeds_a_signal():
            self.stand_in.prompt("signal")
        elif is_fatal and not self.ends.is_over:
            if self.stand_in:
                self.stand_in.dismiss()
            self.log.note(["signal", scope.step if scope else None])
            self._on_end(list(self.ends.outlets), -number)

    def _hang_up(self) -> None:
        """The program has closed the terminal."""
        self.signal(signal.SIGHUP, to_group=False)

    def group(self) -> int:
        return self._real.group if self._real and self._real.pid == self.pid else self.pid

    def usage(self) -> Any:
        """Return what `os.wait4` says of it. A served process has used nothing."""
        import resource

        return (self._real and self._real.usage) or resource.struct_rusage((0,) * 16)

    def set_limit(self, prlimit: Callable[..., Any], resource: int, *limits: Any) -> Any:
        if self._real:
            return prlimit(self._real.pid, resource, *limits)
        self._limits.append(lambda pid: prlimit(pid, resource, *limits))
        return prlimit(0, resource)  # what it would have inherited

    def reap(self) -> int | None:
        returncode = self.ends.returncode
        if returncode is not None:
            self.is_reaped = True
            self._forget_if_over()
        return returncode
