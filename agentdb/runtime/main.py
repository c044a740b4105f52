"""The agent's process under `agentdb run`, `replay` and `fork`, from its start to its end."""

import atexit
import os
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Final

from agentdb.config import load_config
from agentdb.core.errors import AgentdbError
from agentdb.core.events import FORK, Event
from agentdb.runtime import capture, summary
from agentdb.runtime import scope as scopes
from agentdb.runtime.boundary import describe
from agentdb.runtime.importer import instrument_imports
from agentdb.runtime.instrument.compiler import Compiler
from agentdb.runtime.journal import say
from agentdb.runtime.plan import STOPPED, Plan, Verdict
from agentdb.runtime.program import execute, home_of
from agentdb.runtime.project import Project, hidden
from agentdb.runtime.recorder import Recorder
from agentdb.runtime.scope import Lane, Scope
from agentdb.store.runs import read_run, tag_events
from agentdb.store.store import Store

GRACE_SECONDS: Final = 3.0  # for a stopped program to unwind, before its process is ended


def main() -> None:
    try:
        process = _Process(Plan.take_from_environment())
    except AgentdbError as error:
        say(str(error))
        sys.exit(2)
    with hidden:
        process.run()


class _Process:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._exit_code = 0
        self._error: str | None = None
        self._store = Store(plan.store)
        config, program = load_config(), plan.program
        project = Project(config.root, config.exclude, also=[home_of(program)])
        self._compiler = Compiler(project, [*config.tools, *program.tools])
        self._recorder = recorder = Recorder(self._store, plan.run_id, config, project, plan)
        recorder.on_stop = self._see_that_it_ends

        recorder.begin(
            plan.mode, plan.name, command=program.command, program=asdict(program), store=plan.store
        )
        if plan.mode == "fork":
            data = {"position": plan.position, "strategy": plan.strategy}
            recorder.record(Event(FORK, step=plan.at, name=plan.parent, data=data))
            recorder.editor.announce()
        recorder.record(*tag_events(plan.tags, recorder.redactor))

        capture.install()
        instrument_imports(project, self._compiler.load)
        # Registered first, so it runs last: after the program's threads and its own handlers.
        atexit.register(self._finish)
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, self._on_signal)

    def run(self) -> None:
        scope = Scope(self._recorder, Lane())
        scopes.of_process.append(scope)
        scopes.active.set(scope)
        try:
            execute(self._plan.program, self._compiler)
        except BaseException as error:
            if self._recorder.stopped and not self._recorder.finished:
                raise SystemExit(STOPPED) from None
            self._exit_code, self._error = _outcome(error)
            raise

    def _finish(self) -> None:
        recorder, plan = self._recorder, self._plan
        if recorder.finished:
            return
        with suppress(Exception):  # so that our remarks come after the program's output
            sys.stdout.flush()
        if plan.mode != "replay" and not recorder.in_prefix and not recorder.stopped:
            summary.warn_about_replay(recorder)
            for tool in sorted(self._compiler.unused_tools.intersection(plan.program.tools)):
                recorder.warn(f"--tool {tool} names no function in the project files that ran.")
        stored = recorder.finish(self._exit_code, self._error)
        if plan.verdict_file:
            error = self._error and recorder.redactor.text(self._error)
            served = recorder.tape.served if recorder.tape else 0
            Verdict(self._exit_code, error, recorder.stopped, served, recorder.warnings).write(
                plan.verdict_file
            )
        with suppress(AgentdbError):
            if stored and plan.mode == "run" and not plan.quiet:
                summary.announce(read_run(self._store, plan.run_id))
            self._store.close()

    def _on_signal(self, number: int, _: Any) -> None:
        self._exit_code, self._error = -number, f"Ended by {signal.Signals(number).name}"
        try:
            self._finish()
        finally:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _see_that_it_ends(self) -> None:
        """A stopped program may swallow the exception, or wait for a thread that it killed."""

        def end() -> None:
            try:
                self._finish()
            finally:
                os._exit(STOPPED)

        threading.excepthook = lambda _: None
        timer = threading.Timer(GRACE_SECONDS, end)
        timer.daemon = True
        timer.start()


def _outcome(error: BaseException) -> tuple[int, str | None]:
    """The exit code that Python gives an uncaught exception, and what to record as the error."""
    if isinstance(error, KeyboardInterrupt):
        return -signal.SIGINT, describe(error)
    if not isinstance(error, SystemExit):
        return 1, describe(error)
    if error.code is None or isinstance(error.code, int):
        return (error.code or 0) & 0xFF, None
    return 1, describe(error)
