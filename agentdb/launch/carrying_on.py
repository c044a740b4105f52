"""The fork that carries a suspended run on from where its process stopped.

Other branches went on while the question waited, so that may be long after the question's step.
"""

import json
import math
from typing import Any, Final

from agentdb.core.edits import Edit
from agentdb.core.errors import Refused
from agentdb.core.remedies import ForkAt, Rerun
from agentdb.core.wording import offer
from agentdb.launch.fork import Forker
from agentdb.launch.preflight import unfinished
from agentdb.launch.request import ForkRequest, Options
from agentdb.store.questions import Question, open_questions
from agentdb.store.recording import Recording, Step

_UNWINDING_SECONDS: Final = 1.0  # within which one Ctrl-C has cancelled every task


def carrying_on(recording: Recording, question: Question, value: Any, options: Options) -> Forker:
    """Raises Refused if a step would be repeated, or may be."""
    began = recording.step(question.step).start.seq
    asking = [recording.step(q.step) for q in open_questions(recording.store, recording.run_id)]
    # An open question has an end only if it was interrupted. The program got past an earlier one.
    asking = [step for step in asking if step.end is None or step.end.seq > began]
    waiting = {each.number: each for step in asking for each in (step, *recording.ancestors(step))}
    ends = [step.end for step in asking if step.end]
    stopped_seq = min((end.seq for end in ends), default=math.inf)
    stopped_at = min((end.at or 0 for end in ends), default=math.inf)

    def is_cut_short(step: Step) -> bool:
        is_late = step.end and (step.end.at or 0) > stopped_at - _UNWINDING_SECONDS
        return step.end is None or (step.status == "cancelled" and bool(is_late))

    steps = [step for step in recording.steps.values() if not step.observed]
    later = {step.number: step for step in steps if step.start.seq > stopped_seq}
    at = min(later, default=len(recording.steps) + 1)
    others = [s for s in steps if s.number < at and s.number not in waiting and is_cut_short(s)]
    given = options.given
    for step in others:
        if not _may_repeat(step, options):
            fork = ForkAt(recording.run_id, step.number, given)
            raise unfinished(step, None if step.kind == "tool" else fork)
    for step in later.values():
        if step.start.parent_step not in later and not _may_repeat(step, options):
            fork = ForkAt(recording.run_id, question.step, given, ("--result", json.dumps(value)))
            raise Refused(
                f"The program went on to {step} after the question was interrupted, "
                "and carrying on may repeat that.",
                offer("To let it", _remedy(step, fork)),
            )

    # The question is part of the prefix, so the answer goes to no question that reads otherwise.
    edit = Edit("set-branch-result", {"branch": question.step, "value": value})
    again = [*waiting.values(), *others, *later.values()]
    request = ForkRequest(at, [edit], options, name=recording.run.name, in_place=True)
    return Forker(recording, request, again=again)


def _may_repeat(step: Step, options: Options) -> bool:
    return step.kind in ("model", "input") or step.name in options.rerun


def _remedy(step: Step, fork: ForkAt) -> Rerun | ForkAt:
    return Rerun(step.name) if step.kind == "tool" else fork
