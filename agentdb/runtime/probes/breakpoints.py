"""Breakpoints and logpoints in a running program. Nothing that goes wrong in one reaches it."""

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any, Final

from agentdb.core.errors import describe
from agentdb.core.records.looking import Checkpoint, Log
from agentdb.core.text import storable
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.probes.checkpoints import take_checkpoint
from agentdb.runtime.probes.statements import Action, SourceFile, Statement, Statements
from agentdb.runtime.scope.frames import evaluate, fill
from agentdb.runtime.scope.scopes import Scope, within
from agentdb.source.naming import is_meant
from agentdb.store.breakpoints import Breakpoint, hit_test
from agentdb.system.remarks import say

MAX_RECORDED: Final = 1000  # hits of one breakpoint in one run

_evaluating = threading.local()


class Trap:
    """One breakpoint, with its count of hits."""

    def __init__(self, wanted: Breakpoint, *, prints: bool = False) -> None:
        """One that `prints` is a print statement added to a replay."""
        self._wanted = wanted
        self._prints = prints
        self._counts = hit_test(wanted.hits)
        self._failed = False
        self._recorded = 0
        self._attached: list[tuple[Statement, Action]] = []
        self.hits = 0
        # The function that it names, until a file that has it is loaded.
        self.unfound = wanted.function and wanted.place

    def attach(self, source: SourceFile) -> None:
        wanted = self._wanted
        if wanted.function:
            for statement in source.statements:
                if statement.function and is_meant(wanted.place, source.name, statement.function):
                    self._attach_to(statement)
                    self.unfound = None
        elif wanted.file == source.name and (found := source.at(wanted.line_in(source.text) or 0)):
            self._attach_to(found)

    def _attach_to(self, statement: Statement) -> None:
        statement.actions.insert(0, action := partial(self.reached, statement=statement))
        self._attached.append((statement, action))

    def detach(self) -> None:
        while self._attached:
            statement, action = self._attached.pop()
            statement.actions.remove(action)

    def reached(
        self,
        scope: Scope,
        frame: FrameType,
        when: Callable[[], Any] | None = None,
        statement: Statement | None = None,
    ) -> None:
        # A condition, or an expression at a stop, may call the code that this is on.
        if getattr(_evaluating, "now", False) or scope.in_transport:
            return
        _evaluating.now = True
        try:
            # What a stored breakpoint's expression does is no step of the run.
            with within(scope._replace(in_transport=not self._prints)):
                is_hit = self._holds(scope.run.part(Journal), frame, when) and self._hit(
                    scope, frame
                )
        finally:
            _evaluating.now = False
        tell_debugger = scope.run.part(Statements).at_breakpoint
        if is_hit and self._wanted.log is None and tell_debugger:
            tell_debugger(statement, scope, frame)

    def _holds(self, journal: Journal, frame: FrameType, when: Callable[[], Any] | None) -> bool:
        try:
            if when is not None:
                return bool(when())
            return not self._wanted.condition or bool(evaluate(self._wanted.condition, [frame]))
        except (Exception, SystemExit) as error:
            if not self._failed:
                self._failed = True
                journal.warn(
                    f"The condition of the breakpoint at {self._wanted.place} raised "
                    f"{describe(error)}. Each time that it does counts as no hit."
                )
            return False

    def _hit(self, scope: Scope, frame: FrameType) -> bool:
        journal, wanted = scope.run.part(Journal), self._wanted
        self.hits += 1
        if not self._counts(self.hits):
            return False
        self._recorded += not self._prints
        if self._recorded > MAX_RECORDED:
            if self._recorded == MAX_RECORDED + 1:
                journal.warn(
                    f"Only {MAX_RECORDED:,} hits of the breakpoint at {wanted.place} are kept."
                )
        elif wanted.log is None:
            label = wanted.place if wanted.id else "breakpoint"
            checkpoint = Checkpoint(kind="breakpoint", label=label, hit=self.hits)
            checkpoint.breakpoint = wanted.id or None
            take_checkpoint(scope, frame, checkpoint)
        else:
            self._log(scope, storable(journal.redactor.text(fill(wanted.log, [frame]))))
        return True

    def _log(self, scope: Scope, text: str) -> None:
        journal = scope.run.part(Journal)
        log = Log(text=text, hit=self.hits, breakpoint=self._wanted.id or None)
        journal.record(journal.placed(log, scope))
        if not self._prints:
            say(f"{log.file}:{log.line}: {text}")
        elif sys.__stdout__:
            with suppress(OSError, ValueError):
                print(text, file=sys.__stdout__)
