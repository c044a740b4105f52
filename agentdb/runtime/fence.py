"""Noting the effects that a run has, and stopping those that a replay would repeat.

This guards against accidents. It is no sandbox: `capture/effects.py` says what it can see.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Final

from agentdb.core.events import EFFECT, Event
from agentdb.runtime.plan import Plan, Stop
from agentdb.runtime.scope import Scope

if TYPE_CHECKING:
    from agentdb.runtime.recorder import Recorder

KINDS: Final = ("file", "network", "process", "database")
TARGETS_PER_LINE: Final = 20  # a loop over a million files need not be noted a million times

_VERBS = {
    "file": "changes the file",
    "network": "connects to",
    "process": "starts the process",
    "database": "writes to the table",
}


def is_allowed(effect: Event, allow: Iterable[str]) -> bool:
    """`allow` holds kinds, and globs on the target."""
    target = effect.name or ""
    return any(rule in (effect.type, target) or fnmatchcase(target, rule) for rule in allow)


def describe_effect(effect: Event) -> str:
    where = f"{effect.file}:{effect.line}" if effect.file else "the program"
    return f"{where} {_VERBS.get(effect.type or '', effect.type)} {effect.name}"


def allow_flag(effect: Event) -> str:
    target = effect.name or ""
    plain = effect.type != "process" and target.isprintable() and "'" not in target
    return f"--allow '{target}'" if plain else f"--allow {effect.type}"


class Fence:
    def __init__(self, recorder: "Recorder", configured: Iterable[str], plan: Plan | None) -> None:
        self._recorder = recorder
        self._configured = tuple(configured)
        self._allowed = plan.allow if plan else []
        self._rerun = set(plan.rerun if plan else ())
        self._noted: dict[tuple[str | None, int | None], tuple[int | None, set[str]]] = {}
        # Effects that no step accounts for.
        self.outside: list[Event] = []

    def notice(self, scope: Scope, kind: str, target: str) -> None:
        """An effect is about to happen."""
        recorder = self._recorder
        effect = recorder.event(EFFECT, scope, type=kind, name=recorder.redactor.text(target))
        if is_allowed(effect, self._configured):
            return
        recorder.raise_if_stopped()
        wanted = scope.step in self._rerun or is_allowed(effect, self._allowed)
        if recorder.in_prefix and not wanted:
            message = f"Stopped before an effect: {describe_effect(effect)}."
            hint = f"No recorded step accounts for it. To let it happen: {allow_flag(effect)}"
            if (
                scope.step
                and recorder.tape
                and (body := recorder.tape.recording.steps.get(scope.step))
            ):
                hint = f"The body of {body} is running again. To let it: --rerun {body.name}"
            recorder.stop(Stop("effect", message, hint, recorder.latest, effect.file, effect.line))
        step, targets = self._noted.get((effect.file, effect.line), (0, set()))
        if step != scope.step:
            targets = set()
            self._noted[effect.file, effect.line] = (scope.step, targets)
        if target not in targets and len(targets) < TARGETS_PER_LINE:
            targets.add(target)
            recorder.record(effect)
            if scope.step is None and len(self.outside) < 1000:
                self.outside.append(effect)
