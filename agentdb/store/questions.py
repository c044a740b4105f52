"""What runs have asked a person, and the answers. The first answer is the one that counts.

Any process may answer, so questions and answers pass through the store. The latest of a step's
events says where it stands, and a question that is asked again is open again.
"""

import time
from dataclasses import dataclass
from typing import Final

from agentdb.core.errors import Refused
from agentdb.core.events import ANSWER, QUESTION, RUN_ENDED, STEP_ENDED, Event
from agentdb.core.records.steps import Answer, QuestionAsked
from agentdb.core.values import JsonObject
from agentdb.core.wording import command
from agentdb.store.reading import records_of
from agentdb.store.recording import Recording, Step
from agentdb.store.store import Store

ASK: Final = "ask"  # the name of such a step
PROGRAM: Final = "the program"  # who withdraws a question by cancelling it


@dataclass(frozen=True)
class Question:
    run_id: str
    step: int
    text: str

    def to_json(self) -> JsonObject:
        """As a session shows it."""
        return {"kind": "ask", "text": self.text, "step": self.step}

    def command(self, verb: str) -> str:
        """It names the step, as the run may have asked more by the time that it is typed."""
        return command(verb, self.run_id, "--step", self.step)

    def commands(self, between: str = " | ") -> str:
        return between.join(map(self.command, ("approve", "deny")))


def _latest(store: Store, run_id: str) -> dict[int, Event]:
    return {event.step or 0: event for event in store.events(run_id, QUESTION, ANSWER)}


def open_questions(store: Store, run_id: str) -> list[Question]:
    """Return the questions of a run that have no answer yet."""
    latest = _latest(store, run_id).values()
    unanswered = (QuestionAsked.from_event(event) for event in latest if event.kind == QUESTION)
    return [Question(run_id, asked.step, asked.text) for asked in unanswered]


def state_of(recording: Recording, step: Step) -> str:
    """A step's status for people to read, which says why one has not ended."""
    if step.end:
        return step.status
    if recording.run.status == "suspended":
        asking = {each.step for each in open_questions(recording.store, recording.run_id)}
        if any(each.number in asking for each in (step, *step.descendants())):
            return "waiting for an answer"
        # A run stays suspended after its process is gone.
        return "unfinished" if recording.events(RUN_ENDED) else step.status
    return step.status if recording.run.status == "running" else "unfinished"


def answer_to(store: Store, run_id: str, step: int) -> Event | None:
    event = _latest(store, run_id).get(step)
    return event if event and event.kind == ANSWER else None


def answer_event(step: int, approves: bool | None, value: str | None, by: str) -> Event:
    """Return the event that answers a step's question. With no verdict, it withdraws it."""
    status = {True: "approved", False: "denied", None: "withdrawn"}[approves]
    answer = Answer(at=time.time(), step=step, inside=step, status=status, value=value, by=by)
    return answer.to_event()


def give_answer(store: Store, question: Question, answer: Event) -> None:
    """Store an answer, or raise Refused if someone else has answered first."""
    with store.transaction():
        if earlier := answer_to(store, question.run_id, question.step):
            given = Answer.from_event(earlier)
            raise Refused(f"{question.text!r} was already {given.status} by {given.by}.")
        store.append(question.run_id, [answer])


def ask_again(store: Store, question: Question) -> None:
    """Open a question again, because its answer could not be acted on."""
    step = question.step
    again = QuestionAsked(at=time.time(), step=step, inside=step, text=question.text)
    store.append(question.run_id, [again.to_event()])


def was_read(store: Store, run_id: str, step: int) -> bool:
    """An answer reaches the program only once its step's end is committed."""
    sql = "SELECT 1 FROM events WHERE kind = ? AND run_id = ? AND step = ? AND status = 'ok'"
    return bool(store.rows(sql, (STEP_ENDED, run_id, step)))


def reopen_unread(store: Store, run_id: str) -> None:
    """For a run whose process is gone: ask again what was answered too late for it."""
    with store.transaction():
        texts = {asked.step: asked.text for asked in records_of(store, run_id, QuestionAsked)}
        for step, event in _latest(store, run_id).items():
            if Answer.from_event(event).for_process and not was_read(store, run_id, step):
                ask_again(store, Question(run_id, step, texts[step]))
