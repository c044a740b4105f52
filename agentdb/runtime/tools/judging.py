"""Noting what a tool's body did besides returning, by which a replay serves it or runs it again.

A served tool's body does not run. That is safe only if the body changed none of the program's
state, which `runtime/state/` finds out by comparing all that it can reach, before and after.
"""

from collections.abc import Mapping
from typing import Any

from agentdb.core.records.steps import StateChange
from agentdb.runtime.limits.connections import unknown_connections
from agentdb.runtime.run.boundary import Crossing
from agentdb.runtime.state.watch import Watch
from agentdb.runtime.tools.overlap import Change, Changes
from agentdb.runtime.tools.redoing import check_rewritten, note_functions
from agentdb.runtime.tools.ties import note_shared_parts


class Judge:
    """Watches one body, which is about to run."""

    def __init__(
        self, step: Crossing, tool: str, function: Any, arguments: Mapping[str, Any]
    ) -> None:
        journal = step.recorder.journal
        self._step = step
        self._watch = watch = Watch(journal.run.project, function, arguments)
        note_functions(journal, tool, watch.reach)
        if step.is_redone:
            check_rewritten(step, watch.reach)
        self._change = Change(journal, step.number, watch) if watch.reach.may_write else None
        self._found: StateChange | None = None

    @property
    def saw_change(self) -> bool:
        return bool(self._found and self._found.changed)

    def look(self) -> None:
        """Compare the state with what it was. Call this as soon as the body has ended."""
        if self._change:
            self._found = self._change.finish(self._step)

    def write_to(self, state: StateChange, result: Any, *, was_cut_short: bool) -> None:
        """Give the verdict. A body `was_cut_short` if a debugger ended it early."""
        found, reach = self._found, self._watch.reach
        if found and was_cut_short:  # running it again would not repeat what it did
            found = StateChange(cut_short=found.changed) if found.changed else None

        will_run_again = bool(found and found.changed)
        if not will_run_again:
            note_shared_parts(state, result, reach)
        if found:
            state.update(found)
            state.is_minor = found.is_minor

        if reach.survey.unseen:
            state.unseen = reach.survey.unseen
        elif reach.survey.has_compiled_object and unknown_connections():
            state.unseen = "a connection that compiled code holds"

    def close(self) -> None:
        """The step has ended, so no tool that begins from now on overlaps with it."""
        self._step.inside.run.part(Changes).pop(self._step.number, None)
