"""The fork that carries a suspended run on from where its process stopped.

Other branches went on while the question waited, so that may be long after the question's step.
"""

import math
from typing import Any, Final

from agentdb.core.edits import Edit
from agentdb.core.errors import Refused
from agentdb.debug.fork import Forker
from agentdb.debug.preflight import Options, unfinished
from agentdb.runtime.scope import descends
from agentdb.store.questions import Question, open_questions
from agentdb.store.recording import Recording, Step

_UNWINDING_SECONDS: Final = 1.0  # within which one Ctrl-C has cancelled every task


def carrying_on(recording: Recording, question: Question, value: Any, options: Options) -> Forker:
    """Raises Refused if a step would be repeated, or may be."""
    asking = [recording.step(q.step) for q in open_questions(recording.store, recording.run_id)]
    waiting = {each.number: each for step in asking for each in (step, *recording.ancestors(step))}
    # An open question has an end only if the program was interrupted.
    ends = [step.end for step in asking if step.end]
    stopped_seq = min((end.seq for end in ends), default=math.inf)
    stopped_at = min((end.at or 0 for end in ends), default=math.inf)

    def is_cut_short(step: Step) -> bool:
        is_late = step.end and (step.end.at or 0) > stopped_at - _UNWINDING_SECONDS
        return step.end is None or (step.status == "cancelled" and bool(is_late))

    steps = [step for step in recording.steps.values() if not step.observed]
    later = [step for step in steps if step.start.seq > stopped_seq]
    _check_winding_up(recording, later, list(waiting.values()), question)
    at = later[0].number if later else len(recording.steps) + 1
    others = [s for s in steps if s.number < at and s.number not in waiting and is_cut_short(s)]
    for step in others:
        _check_harmless(recording, step, options)

    if at == question.step + 1:
        at, edit = question.step, Edit("set-result", {"value": value})
    else:
        edit = Edit("set-branch-result", {"branch": question.step, "value": value})
    again = [step for step in (*waiting.values(), *others) if step.number < at]
    return Forker(recording, at, [edit], options, name=recording.run.name, again=again)


def _check_winding_up(
    recording: Recording, later: list[Step], waiting: list[Step], question: Question
) -> None:
    """Steps after an interruption are left out. That is right only for the program's clean-up."""

    def lane_of(step: Step) -> str:
        outermost = (step, *recording.ancestors(step))[-1]
        return str(outermost.start.data.get("lane", ""))

    for step in later:
        lane = lane_of(step)  # which is empty for the program's own
        if lane and not any(descends(lane_of(each), lane) for each in waiting):
            raise Refused(
                f"Another branch went on to {step} after the question was interrupted, "
                "and carrying on would repeat that.",
                f"To do so all the same: agentdb fork {recording.run_id} --at {question.step} "
                "--result JSON",
            )


def _check_harmless(recording: Recording, step: Step, options: Options) -> None:
    if step.kind not in ("model", "input") and step.name not in options.rerun:
        command = f"agentdb fork {recording.run_id} --at {step.number}"
        raise unfinished(step, f"--rerun {step.name}" if step.kind == "tool" else command)
