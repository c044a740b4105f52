"""What a replay or fork must do about processes that outlive a step, such as shells and servers."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

from agentdb.config import load_config
from agentdb.core.effects import allow_flags, describe_effect, is_allowed
from agentdb.core.errors import Refused
from agentdb.core.records.repeating import Effect
from agentdb.core.redaction import Redactor
from agentdb.core.remedies import Allow
from agentdb.core.shell_state import Lost
from agentdb.core.wording import advice, offer, word
from agentdb.launch.positions import Position
from agentdb.protocol.plan import STATE, Plan
from agentdb.store.processes import History, histories, is_exit
from agentdb.store.recording import Recording, Step
from agentdb.workspace.resuming import allowing, as_effect, refusal, saved_shell

_THIS_MACHINE = ("localhost:", "127.", "::1", "[::1]", "0.0.0.0:", "/")


def bodies_for_processes(recording: Recording, plan: Plan, position: Position | None) -> set[int]:
    """Return the steps that must run again for the sake of a process, and not be served.

    Raises Refused if a process would have to repeat its effects, and no flag lets it.
    """
    found = histories(recording).values()
    if not found:
        return set()
    seq = (position.seq or position.near) if position else None
    needs = _Needs(recording, plan, seq)
    return {step.number for history in found for step in needs.of(history)}


def _takes_input(history: History) -> bool:
    return "stdin" in (history.first.started.streams or ())


class _Needs:
    def __init__(self, recording: Recording, plan: Plan, seq: int | None) -> None:
        """`seq` is the event nearest to the position, for one that is not a step."""
        config = load_config(Path(plan.program.cwd))
        self._recording = recording
        self._plan = plan
        self._allow = [*config.allow, *plan.allow]
        self._redactor = Redactor(os.environ, config.secrets)
        self._root = config.root
        # The first step that is not served.
        self._until = max(recording.steps, default=0) + 1
        if plan.at is not None:
            self._until = plan.at
        elif seq is not None:
            later = (step.number for step in recording.steps.values() if step.start.seq > seq)
            self._until = min(later, default=self._until)
        target = recording.steps.get(self._until)
        self._seq = target.start.seq if target else math.inf

    def of(self, history: History) -> Iterator[Step]:
        served = [step for step in history.steps if step.number < self._until]
        if not served:
            return
        is_running = self._plan.mode == "fork" and self._is_running(history)
        if self._must_really_run(history, is_running):
            for step in served:
                yield from (step, *self._recording.ancestors(step))
            return

        # The program holds the process only if the tool that started it has run again.
        takes_input = _takes_input(history)
        is_used = (is_running and takes_input) or any(map(self._is_asked_for, served[1:]))
        if is_used and not self._is_waived(history):
            yield from self._recording.ancestors(history.first)
        # And it must learn of the exit, even if a tool caused that.
        last = history.exit()
        if last and last.step in served and (is_used or self._is_asked_for(history.first)):
            assert last.step is not None
            yield from self._recording.ancestors(last.step)

    def _is_asked_for(self, step: Step) -> bool:
        return step.start.parent_step in (None, *self._plan.entered)

    def _is_waived(self, history: History) -> bool:
        return is_allowed(Effect(kind=STATE, target=history.first.name), self._allow)

    def _is_running(self, history: History) -> bool:
        """Whether it is running at the fork point, and not merely on its way to its own end."""
        last = history.exit()
        if last is None or history.steps[-1].number >= self._until:
            return True
        assert last.event is not None
        return last.event.seq > self._seq and self._was_left_running(history)

    def _was_left_running(self, history: History) -> bool:
        """Whether it ran until the program ended it, as a server does, and not by a time-out."""
        for happening in (each for part in history.parts for each in part.happened):
            if happening[0] == "signal":
                return True
            if happening[0] == "timeout" or is_exit(happening):
                return False
        return history.exit() is None

    def _must_really_run(self, history: History, is_running: bool) -> bool:
        """Return whether it is to be started again. Raise Refused if that is needed, unasked."""
        is_let = is_allowed(as_effect(history), self._allow)
        takes_input = _takes_input(history)
        if is_running:
            try:
                saved_shell(history, self._until, self._redactor, self._root)
            except Lost as why:
                if is_let:
                    return True
                # If the run never wrote to it again, the fork is stopped only if it does.
                is_finished_with = len(history.steps) > 1 and history.steps[-1].number < self._until
                is_busy = any(step.ended and step.ended.is_busy for step in history.steps[-1:])
                if self._is_waived(history) or (is_finished_with and not is_busy):
                    return False
                message, hint = refusal(history, why, self._plan.fork_at)
                if history.steps[-1].number < self._until:
                    hint = advice(hint, offer("To go on without it", Allow(STATE)))
                raise Refused(message, hint) from None
        connections = self._connections(history)
        # A Jupyter kernel is a server too, though it has an input pipe and ends by itself.
        is_kernel = any(each.how == "zmq" for each in connections)
        is_kernel = is_kernel and not history.first.started.is_shell
        if not is_kernel and (takes_input or not self._was_left_running(history)):
            return False

        # A server: a connection that is no step would find nobody there.
        if connections and not (is_let or self._is_waived(history)):
            unallowed = [each for each in connections if not is_allowed(each, self._allow)]
            outside = [each for each in unallowed if each.inside is None]
            flags = f"{word(allowing(history))} {allow_flags(outside)}".strip()
            hint = f"To really start it again: {flags}"
            if not is_kernel:  # whose client would wait for ever
                hint = advice(hint, offer("To go on without it", Allow(STATE)))
            raise Refused(
                f"{history.first} started a process that may have to be running, since "
                f"{describe_effect(connections[0])}.",
                hint,
            )
        return is_let

    def _connections(self, history: History) -> list[Effect]:
        """Return those to this machine that will be made again while the process should be up."""
        last = history.exit()
        end = min(last.event.seq if last and last.event else math.inf, self._seq)
        return [
            effect
            for effect in self._recording.records(Effect)
            if effect.kind == "network"
            and effect.target.startswith(_THIS_MACHINE)
            and history.first.start.seq < effect.seq < end
            and effect.inside in (None, *self._plan.entered)
        ]
