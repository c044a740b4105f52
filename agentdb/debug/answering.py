"""Answering what a run has asked with `agentdb.ask()`, even if its process is gone."""

import os
import time
from dataclasses import dataclass
from typing import IO, Any, Final

from agentdb.config import load_config
from agentdb.core.errors import BadInput, Refused
from agentdb.core.events import STEP_ENDED
from agentdb.core.redaction import Redactor
from agentdb.debug.carrying_on import carrying_on
from agentdb.debug.fork import Fork
from agentdb.debug.preflight import Options
from agentdb.store.liveness import is_alive
from agentdb.store.questions import Question, answer_event, ask_again, give_answer, open_questions
from agentdb.store.recording import Recording

TAKING_SECONDS: Final = 2.0  # that a live program gets to take an answer, before it is left to it


@dataclass(frozen=True)
class Answered:
    question: Question
    # The run that carried on, if the process was gone.
    fork: Fork | None = None


def answer_question(
    recording: Recording,
    approves: bool,
    value: Any,
    by: str,
    step: int | None = None,
    options: Options | None = None,
    stdout: IO[bytes] | int | None = None,
    *,
    wait: bool = True,
) -> Answered:
    """Without `wait`, a process that is gone is not carried on."""
    store, question = recording.store, _find(recording, step)
    text = Redactor(os.environ, load_config().secrets).dump(value)
    answer = answer_event(question.step, approves, text, by)
    store.check_writable()
    if is_alive(store.path, recording.run_id) or not wait:
        give_answer(store, question, answer)
        if not wait or _is_taken(recording, question):
            return Answered(question)
        ask_again(store, question)

    parent = Recording(store, recording.run_id)
    others = [each for each in open_questions(store, parent.run_id) if each != question]
    forker = carrying_on(parent, question, value, options or Options())
    # The fork puts the others again. Answered here as well, they would make a second one.
    with store.transaction():
        give_answer(store, question, answer)
        for other in others:
            give_answer(store, other, answer_event(other.step, None, None, "a fork of its run"))
    made = None
    try:
        made = forker.fork(stdout)
    finally:
        for each in (question, *others) if made is None or made.run is None else ():
            ask_again(store, each)
    return Answered(question, made)


def _find(recording: Recording, step: int | None) -> Question:
    label, questions = recording.run.label, open_questions(recording.store, recording.run_id)
    meant = [each for each in questions if step in (None, each.step)]
    if not questions:
        raise Refused(
            f"{label} is not waiting for an answer.", "`agentdb ls` shows which runs are."
        )
    if len(meant) != 1:
        listed = "\n".join(f"  --step {each.step}  {each.text}" for each in questions)
        raise BadInput(f"Say which question of {label} you mean:\n{listed}")
    return meant[0]


def _is_taken(recording: Recording, question: Question) -> bool:
    """False if the process died before it had read the answer."""
    store, deadline = recording.store, time.monotonic() + TAKING_SECONDS
    sql = "SELECT 1 FROM events WHERE kind = ? AND run_id = ? AND step = ? AND status = 'ok'"
    while time.monotonic() < deadline:
        alive = is_alive(store.path, recording.run_id)
        if store.rows(sql, (STEP_ENDED, recording.run_id, question.step)):
            return True
        if not alive:
            return False
        time.sleep(0.02)
    return True
