"""A run as a Mermaid sequence diagram."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Final, TextIO

from agentdb.core.text import count, printable, shorten
from agentdb.formats.writers import wording
from agentdb.formats.writers.images import without_images
from agentdb.store.questions import state_of
from agentdb.store.recording import Recording, Step

# Mermaid refuses to draw more than 50,000 characters.
ROOM: Final = 45_000
_LABEL: Final = 60
_NOT_PLAIN: Final = re.compile(r"""[^\w .,()\[\]{}=/'"?!…+-]""")


def write(recordings: Sequence[Recording], out: TextIO) -> None:
    [recording] = recordings
    run = recording.run
    # The ids are ours, so that no name can be taken for a keyword such as `end`.
    ids: dict[tuple[str, str], str] = {}
    head, body = [f"participant agent as {_label(run.name or 'agent')}"], []
    used, left_out = 0, set()
    for step, is_end in _moments(recording):
        if used > ROOM:
            left_out.add(step.number)
            continue
        if (step.kind, step.name) not in ids:
            ids[step.kind, step.name] = f"p{len(ids) + 1}"
            head.append(f"participant p{len(ids)} as {_label(step.name)}")
            used += len(head[-1]) + 5
        parent = recording.steps.get(step.start.parent_step or 0)
        caller = ids.get((parent.kind, parent.name), "agent") if parent else "agent"
        draw = _answer if is_end else _call
        body.append(draw(recording, step, caller, ids[step.kind, step.name]))
        used += len(body[-1]) + 5
    if left_out:
        body.append(f"Note over agent: {count(len(left_out), 'more step')} not drawn")
    outcome = wording.totals(run)["outcome"] + (f" - {run.error}" if run.error else "")
    body.append(f"Note over agent: {_label(outcome)}")
    out.write("sequenceDiagram\n")
    out.writelines(f"    {line}\n" for line in head + body)


def _label(text: str) -> str:
    """One short line, in which all that Mermaid might act on is an entity code."""
    line = printable(shorten(text, _LABEL)) or "(empty)"
    return _NOT_PLAIN.sub(lambda match: f"#{ord(match[0])};", line)


def _brief(value: Any) -> str:
    return wording.brief(without_images(value))


def _moments(recording: Recording) -> Iterator[tuple[Step, bool]]:
    """Each start and end in order, so that parallel calls overlap."""
    steps = recording.steps.values()
    moments = [(event.seq, s, event is s.end) for s in steps for event in (s.start, s.end) if event]
    return ((step, is_end) for _, step, is_end in sorted(moments, key=lambda moment: moment[0]))


def _call(recording: Recording, step: Step, caller: str, callee: str) -> str:
    if step.kind != "model":
        text = _brief(recording.store.value(step.start))
    elif segments := step.started.context:
        latest = recording.messages[segments[-1][0]]
        is_result = latest.name == "tool"
        text = "tool results" if is_result else _brief(recording.store.value(latest))
    else:
        text = "request"
    return f"{caller}->>{callee}: {_label(f'{step.number}. {text}')}"


def _answer(recording: Recording, step: Step, caller: str, callee: str) -> str:
    arrow = "-->>" if step.status == "ok" else "--x"
    why = step.error or state_of(recording, step)
    text = _brief(recording.result(step)) if step.status == "ok" else why
    return f"{callee}{arrow}{caller}: {_label(f'{step.number}. {text}')}"
