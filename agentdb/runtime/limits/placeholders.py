"""Keeping placeholders out of everything that a replay or fork really does.

A served step gives the program a placeholder where the recording held a secret. The redactor
looks for the real value first. A label that stays `missing` must then reach nothing live:
the three checks stop the program before it does.
"""

import base64
import os
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import lru_cache, partial
from typing import Final, NoReturn

from agentdb.core import secret_labels as labels
from agentdb.core.edits import Edit
from agentdb.core.events import FILES_READ, SOURCE
from agentdb.core.records.steps import StepStarted
from agentdb.core.remedies import Allow
from agentdb.core.secret_labels import PLACEHOLDER
from agentdb.core.wording import advice, offer
from agentdb.protocol.plan import Halt, Plan
from agentdb.runtime.journal import late_secrets
from agentdb.runtime.journal.call import Call
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.scope import scopes
from agentdb.runtime.tape.prefix import Prefix
from agentdb.store.reading import texts_of
from agentdb.store.recording import Recording, Step

# What `--allow` takes to let a placeholder through.
PLACEHOLDERS: Final = "placeholders"

_FIRST_CAPTURE_WITH_KEYS: Final = 3
_MOST_SEARCHED: Final = 2**20  # bytes of files
_NOT_PERFORMED: Final = ("set-result", "set-error", "set-branch-result")


class Placeholders:
    def __init__(self, journal: Journal, prefix: Prefix, plan: Plan | None) -> None:
        self._journal = journal
        self._prefix = prefix
        self._begin(plan)

    def _begin(self, plan: Plan | None) -> None:
        redactor, tape = self._journal.redactor, self._prefix.tape
        aloud = plan is not None and not plan.quiet
        self._journal.loose_ends.add(partial(late_secrets.note, self._journal, aloud=aloud))
        if plan is None:
            return
        if tape:
            redactor.seek = _Search(tape.recording, str(self._journal.run.project.root)).find
            redactor.may_be_missing = PLACEHOLDERS in plan.allow
            if tape.capture < _FIRST_CAPTURE_WITH_KEYS:
                redactor.plain_labels = _plain_labels(tape.recording)
            plan.program.args = [redactor.restore(word) for word in plan.program.args]
            plan.program.target = redactor.restore(plan.program.target)
        # A password on the command line may be short, and may be passed on under any name.
        for word in redactor.among([plan.program.target, *plan.program.args]):
            for found in PLACEHOLDER.finditer(word):
                if (secret := redactor.filled(found[0])) != found[0]:
                    redactor.learn_hidden(secret)

    def check_step(
        self, call: Call, start: StepStarted, edit: Edit | None, recorded: Step | None
    ) -> None:
        """A step is about to be performed. `start` has its input as edited.

        `recorded` is given for a step of the prefix that runs again. A tool's body then acts only
        through steps, effects and files, which are checked in their turn.
        """
        tape = self._prefix.tape
        if (
            tape is None
            or self._journal.redactor.may_be_missing
            or (edit and edit.op in _NOT_PERFORMED)
        ):
            return
        if (recorded and call.kind == "tool") or (tape.is_playback and call.kind == "model"):
            return
        what = f"step {start.step} ({call.kind} {start.name})"
        if call.kind == "process":  # it also has the environment, the files, and later input
            self.check_effect(f"{what} starts a process")
            return
        texts, missing = [start.value or ""], self._journal.redactor.missing
        if request := getattr(call, "request", None):
            headers = "\n".join(value for _, value in request.headers)
            # A cookie is missing only if it comes back here, as most responses set one.
            missing = missing | {found[1] for found in PLACEHOLDER.finditer(headers)}
            texts = [request.url, headers, request.body.decode("latin-1")] if missing else []
        if label := _first_among(missing, texts):
            self._refuse(f"{what} would be given", label)

    def check_effect(self, deed: str) -> None:
        """Something is about to happen whose contents agentdb cannot see, so it might hold any."""
        redactor = self._journal.redactor
        if redactor.missing and not redactor.may_be_missing:
            self._refuse(f"{deed}, and might pass on", min(redactor.missing))

    def check_file(self, name: str, earlier: bytes | None, later: bytes | None) -> None:
        """A fork has written to a file of its view. Call before a log's lines are passed on."""
        redactor = self._journal.redactor
        if not redactor.missing or redactor.may_be_missing or self._prefix.inheritance is None:
            return
        before, after = ((side or b"").decode("latin-1") for side in (earlier, later))
        if not after.startswith(before) and _first_among(redactor.missing, [before]):
            added = [each for each in redactor.missing if after.count(each) > before.count(each)]
        else:
            added, after = list(redactor.missing), after.removeprefix(before)
        if label := _first_among(added, [after]):
            self._refuse(f"the file {name} would hold", label)

    def _refuse(self, what: str, label: str) -> NoReturn:
        supply = f"To supply it, set the variable {labels.variable_for(label)} to its value."
        message = f"Stopped: {what} [secret:{label}] in place of a secret, which was not stored."
        hint = advice(
            None if label.startswith("path:") else supply,
            self._where_it_came_from(label),
            offer("If the placeholder will do", Allow(PLACEHOLDERS)),
        )
        self._journal.halt(Halt("value", message, hint, self._journal.latest))

    def _where_it_came_from(self, label: str) -> str | None:
        assert self._prefix.tape is not None
        recording = self._prefix.tape.recording
        for step in recording.steps.values():
            if step.end and label in (recording.store.text(step.end) or ""):
                return f"It first came from {step}. A fork at that step gets a new one."
        return None


def _plain_labels(recording: Recording) -> frozenset[str]:
    texts = texts_of(recording.store, recording.run_id, containing="[secret:")
    found = (match[1] for text in texts for match in PLACEHOLDER.finditer(text))
    return frozenset(filter(labels.is_plain, found))


class _Search:
    """Looks for a secret where the run may have got it: in the environment, and in its files."""

    def __init__(self, recording: Recording, root: str) -> None:
        from agentdb.workspace.reads import reads_in

        sources = (event.file for event in recording.events(SOURCE) if event.file)
        names = (".env", *reads_in(recording.events(FILES_READ)), *sources)
        self._paths = [os.path.join(root, name) for name in dict.fromkeys(names)]
        self._by_label: dict[str, str] | None = None

    def find(self, label: str) -> str | None:
        if ":" in label or labels.is_foreign(label):
            return None
        if self._by_label is None:
            from agentdb.core.secret_search import candidates

            pieces = {piece for text in self._texts() for piece in candidates(text)}
            self._by_label = {labels.label_of(piece): piece for piece in pieces}
        return self._by_label.get(labels.current(label))

    def _texts(self) -> list[str]:
        from agentdb.workspace import descriptors

        texts, room, scope = list(os.environ.values()), _MOST_SEARCHED, scopes.current()
        # These reads are not the program's.
        with scopes.within(scope._replace(in_transport=True)) if scope else nullcontext():
            for path in self._paths:
                with suppress(OSError, ValueError):
                    if os.path.isfile(path) and os.path.getsize(path) <= room:
                        data = descriptors.read(os.path.realpath(path))
                        room -= len(data)
                        texts.append(data.decode())
        return texts


def _first_among(missing: Iterable[str], texts: list[str]) -> str | None:
    for label in sorted(missing):
        if any(form in text for form in _forms(label) for text in texts):
            return label
    return None


@lru_cache(maxsize=1024)
def _forms(label: str) -> tuple[str, ...]:
    """What is left of a placeholder after the usual encodings: JSON, a URL's, and base64."""
    if ":" not in label:
        return (label, label.upper(), *_in_base64(f"secret:{label}"))
    whole = f"secret:{label}"
    return (whole, whole.replace(":", "%3A"), *_in_base64(whole))


def _in_base64(text: str) -> Iterator[str]:
    """Base64 spells a text in three ways, by where it starts among each three bytes."""
    for skipped in range(3):
        rest = text[skipped:].encode()
        yield base64.b64encode(rest[: len(rest) // 3 * 3]).decode()
