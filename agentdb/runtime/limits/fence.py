"""Noting the effects that a run has, and stopping those that a replay would repeat.

This guards against accidents. It is no sandbox: `hooks/effects/` says what it can see.
"""

import time
from collections.abc import Iterable
from typing import Final

from agentdb.core.effects import allow_flag, allowing, describe_effect, is_allowed
from agentdb.core.events import EFFECT, Event
from agentdb.core.remedies import Allow, Rerun
from agentdb.core.wording import advice, offer
from agentdb.protocol.plan import Plan, Stop
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.limits.placeholders import Placeholders
from agentdb.runtime.scope.scopes import Scope
from agentdb.runtime.tape.prefix import Prefix

# Of each kind of effect. A loop over a million hosts need not be noted a million times.
TARGETS_PER_LINE: Final = 20


class Fence:
    def __init__(
        self,
        journal: Journal,
        prefix: Prefix,
        placeholders: Placeholders,
        configured: Iterable[str],
        plan: Plan | None,
    ) -> None:
        self._journal = journal
        self._prefix = prefix
        self._placeholders = placeholders
        self._configured = tuple(configured)
        self._allowed = plan.allow if plan else []
        self._rerun = set(plan.rerun if plan else ())
        self._noted: dict[tuple[object, ...], tuple[int | None, set[str]]] = {}
        # Effects that no step accounts for.
        self.outside: list[Event] = []
        # Where a step first started a Python process.
        self.child: Event | None = None
        # When the latest log record of the prefix was made.
        self.last_logged = 0.0
        self.has_lookout = False  # for the connections of compiled code

    def lets_through(self, kind: str, step: int | None) -> bool:
        """Whether the user has asked for that kind of thing to happen again, or for that step."""
        return kind in self._allowed or kind in self._configured or step in self._rerun

    def note_child(self, scope: Scope) -> None:
        """A step is about to start a Python process."""
        self.child = self.child or self._journal.event(EFFECT, scope)

    def note_connection(self, body: int | None, peer: str) -> None:
        """Compiled code has connected, at some time since the last step's start or end."""
        journal = self._journal
        effect = Event(EFFECT, time.time(), journal.latest, body, "network", peer)
        effect.data["how"] = "compiled"
        if not is_allowed(effect, self._configured):
            journal.record(effect)
            if body is None:
                self.outside.append(effect)

    def notice(self, scope: Scope, kind: str, target: str, **detail: str | None) -> None:
        """An effect is about to happen. `detail` may say `how`, and give a host's `address`."""
        journal = self._journal
        effect = journal.event(EFFECT, scope, type=kind, name=journal.redactor.text(target))
        effect.data = {key: journal.redactor.text(text) for key, text in detail.items() if text}
        if scope.step is None and (place := next(scope.stack(), None)):
            effect.data["function"] = place.function
        if detail.get("how") == "python" and scope.step is not None:
            self.note_child(scope)
        wanted = scope.step in self._rerun or is_allowed(effect, self._allowed)
        if self._prefix.tape and (wanted or not self._prefix.is_serving):
            self._placeholders.check_effect(describe_effect(effect))
        if is_allowed(effect, self._configured):
            return
        journal.raise_if_stopped()
        if self._prefix.tape and not self._prefix.is_serving and journal.store:
            self._prefix.keep_fork()  # it is about to act
        if self._prefix.is_serving and not wanted:
            message = f"Stopped before an effect: {describe_effect(effect)}."
            hint = f"No recorded step accounts for it. To let it happen: {allow_flag(effect)}"
            if allowing(effect) != Allow(kind):
                hint = advice(hint, offer("If the target differs each time", Allow(kind)))
            if (
                scope.step
                and self._prefix.tape
                and (body := self._prefix.tape.recording.steps.get(scope.step))
            ):
                hint = offer(f"The body of {body} is running again. To let it", Rerun(body.name))
            journal.stop(Stop("effect", message, hint, journal.latest, effect.file, effect.line))
        # An event loop's own callbacks have no line. They carry on what a line began.
        began = (each for each in self.outside if each.name == effect.name)
        if effect.file is None and scope.step is None and any(began):
            return
        source = (effect.file, effect.line, kind, detail.get("how"))
        step, targets = self._noted.get(source, (0, set()))
        if step != scope.step:
            targets = set()
            self._noted[source] = (scope.step, targets)
        if target not in targets and len(targets) < TARGETS_PER_LINE:
            targets.add(target)
            journal.record(effect)
            if scope.step is None and len(self.outside) < 1000:
                self.outside.append(effect)
