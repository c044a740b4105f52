"""Noting the effects that a run has, and stopping those that a replay would repeat.

This guards against accidents. It is no sandbox: `hooks/effects/` says what it can see.
"""

import os
import shlex
import time
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Final

from agentdb.core.events import EFFECT, Event
from agentdb.core.remedies import Allow, Command, Rerun
from agentdb.core.wording import advice, offer, word
from agentdb.protocol.plan import Plan, Program, Stop
from agentdb.runtime.limits import placeholders
from agentdb.runtime.scope.scopes import Scope
from agentdb.store.recording import Recording

if TYPE_CHECKING:
    from agentdb.runtime.run.recorder import Recorder

# Of each kind of effect. A loop over a million hosts need not be noted a million times.
TARGETS_PER_LINE: Final = 20
_TARGETS_NAMED: Final = 2  # in a remedy

_VERBS = {
    "file": "changes the file",  # in recordings from before files were private
    "network": "connects to",
    "process": "starts the process",
    "database": "writes to",
}
# By an effect's `how`: its verb, and what else there is to know.
_WAYS = {
    "send": ("sends to", ""),
    "websocket": ("opens a websocket to", ", which cannot be replayed"),
    "compiled": ("connects to", " from compiled code"),
    "python": (
        "starts the Python process",
        ", whose calls are not recorded and would really be made again",
    ),
}


def is_allowed(effect: Event, allow: Iterable[str]) -> bool:
    """`allow` holds kinds, and globs on the target or on the address behind a host's name."""
    names = (effect.name or "", effect.data.get("address") or effect.name or "")
    return any(
        rule in (effect.type, name) or fnmatchcase(name, rule) for rule in allow for name in names
    )


def place_of(effect: Event) -> str:
    return f"{effect.file}:{effect.line}" if effect.file else "the program"


def describe_effect(effect: Event) -> str:
    deed = describe_deed(effect.type or "", effect.name or "", effect.data.get("how", ""))
    return f"{place_of(effect)} {deed}"


def describe_deed(kind: str, target: str, how: str) -> str:
    verb, caveat = _WAYS.get(how, (_VERBS.get(kind, kind), ""))
    return f"{verb} {target}{caveat}"


def _allowing(effect: Event) -> Allow:
    """Name the target if it can be typed. A command line is too long, and seldom the same twice."""
    target = effect.name or ""
    is_plain = effect.type != "process" and target.isprintable()
    return Allow(target if is_plain else effect.type or "")


def allow_flag(effect: Event) -> str:
    return word(_allowing(effect))


def allow_flags(effects: Iterable[Event]) -> str:
    """What lets all of them happen. Many targets of one kind are covered by the kind."""
    by_kind: dict[Allow, dict[Allow, None]] = {}
    for effect in effects:
        by_kind.setdefault(Allow(effect.type or ""), {})[_allowing(effect)] = None
    chosen: list[Allow] = []
    for kind, targets in by_kind.items():
        if kind in targets or len(targets) > _TARGETS_NAMED:
            chosen.append(kind)
        else:
            chosen += targets
    return word(*chosen) if chosen else ""


def recording_as_steps(
    outside: list[Event], effects: list[Event], recording: Recording, program: Program
) -> str | None:
    """Advice that repeats none of the effects `outside` any step. `effects` are all of the run's.

    It is to make a step of each function that has one. That would not work, so there is no such
    advice, if the function takes steps itself or others use its connection.
    """
    places = {(effect.file, effect.data.get("function")) for effect in outside}
    stacks = (step.start.data.get("stack", ()) for step in recording.steps.values())
    with_steps = {
        (frame.partition(":")[0], frame.rpartition(" ")[2]) for s in stacks for frame in s
    }
    users: dict[str | None, set[tuple[Any, Any]]] = {}
    for effect in effects:
        users.setdefault(effect.name, set()).add((effect.file, effect.data.get("function")))
    is_shared = any(len(users[effect.name]) > 1 for effect in outside)
    is_nameable = all(file and name and not name.endswith(">") for file, name in places)
    # What goes over a websocket is usually the agent's own conversation.
    has_steps = not places.isdisjoint(with_steps) or any(
        effect.data.get("how") == "websocket" for effect in outside
    )
    if is_nameable and not (is_shared or has_steps or program.kind == "entry"):
        tools = [*program.tools, *sorted(f"{file}:{name}" for file, name in places)]
        flags = [each for tool in tools for each in ("--tool", tool)]
        again = Command(["run", *flags, *shlex.split(program.command)])
        return offer("To have it served, record it as a step", again)
    return None


class Fence:
    def __init__(self, recorder: "Recorder", configured: Iterable[str], plan: Plan | None) -> None:
        self._recorder = recorder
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
        self.child = self.child or self._recorder.event(EFFECT, scope)

    def note_connection(self, body: int | None, peer: str) -> None:
        """Compiled code has connected, at some time since the last step's start or end."""
        recorder = self._recorder
        effect = Event(EFFECT, time.time(), recorder.latest, body, "network", peer)
        effect.data["how"] = "compiled"
        if not is_allowed(effect, self._configured):
            recorder.record(effect)
            if body is None:
                self.outside.append(effect)

    def notice(self, scope: Scope, kind: str, target: str, **detail: str | None) -> None:
        """An effect is about to happen. `detail` may say `how`, and give a host's `address`."""
        recorder = self._recorder
        effect = recorder.event(EFFECT, scope, type=kind, name=recorder.redactor.text(target))
        effect.data = {key: recorder.redactor.text(text) for key, text in detail.items() if text}
        if scope.step is None and (place := next(recorder.project.stack(scope.lane), None)):
            effect.data["function"] = place.function
        if detail.get("how") == "python" and scope.step is not None:
            self.note_child(scope)
        wanted = scope.step in self._rerun or is_allowed(effect, self._allowed)
        if recorder.tape and (wanted or not recorder.in_prefix):
            placeholders.check_effect(recorder, describe_effect(effect))
        if is_allowed(effect, self._configured):
            return
        recorder.raise_if_stopped()
        if recorder.tape and not recorder.in_prefix and recorder.journal.store:
            recorder.keep_fork()  # it is about to act
        if recorder.in_prefix and not wanted:
            message = f"Stopped before an effect: {describe_effect(effect)}."
            hint = f"No recorded step accounts for it. To let it happen: {allow_flag(effect)}"
            if _allowing(effect) != Allow(kind):
                hint = advice(hint, offer("If the target differs each time", Allow(kind)))
            if (
                scope.step
                and recorder.tape
                and (body := recorder.tape.recording.steps.get(scope.step))
            ):
                hint = offer(f"The body of {body} is running again. To let it", Rerun(body.name))
            recorder.stop(Stop("effect", message, hint, recorder.latest, effect.file, effect.line))
        if detail.get("how") == "python":  # multiprocessing may start one with no audit event
            recorder.files.will_start_process(scope, os.getcwd(), "")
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
            recorder.record(effect)
            if scope.step is None and len(self.outside) < 1000:
                self.outside.append(effect)
