"""What runs have asked a person, and the answers. The first answer is the one that counts."""

import time
from dataclasses import dataclass
from typing import Final

from agentdb.core.errors import Refused
from agentdb.core.events import ANSWER, QUESTION, RUN_ENDED, Event
from agentdb.store.recording import Recording, Step
from agentdb.store.store import Store

ASK: Final = "ask"  # the name of such a step


@dataclass(frozen=True)
class Question:
    run_id: str
    step: int
    text: str

    def command(self, verb: str) -> str:
        """It names the step, as the run may have asked more by the time that it is typed."""
        return f"agentdb {verb} {self.run_id} --step {self.step}"

    def commands(self, between: str = " | ") -> str:
        return between.join(map(self.command, ("approve", "deny")))


def _latest(store: Store, run_id: str) -> dict[int, Event]:
    return {event.step or 0: event for event in store.events(run_id, QUESTION, ANSWER)}


def open_questions(store: Store, run_id: str) -> list[Question]:
    latest = _latest(store, run_id).items()
    return [Question(run_id, n, str(e.data.get("text"))) for n, e in latest if e.kind == QUESTION]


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
    """With no verdict, the question is withdrawn."""
    status = {True: "approved", False: "denied", None: "withdrawn"}[approves]
    return Event(ANSWER, time.time(), step, step, status=status, value=value, data={"by": by})


def give_answer(store: Store, question: Question, answer: Event) -> None:
    with store.transaction():
        if earlier := answer_to(store, question.run_id, question.step):
            raise Refused(
                f"{question.text!r} was already {earlier.status} by {earlier.data['by']}."
            )
        store.append(question.run_id, [answer])


def ask_again(store: Store, question: Question) -> None:
    """Its answer could not be acted on."""
    step = question.step
    again = Event(QUESTION, time.time(), step, step, data={"text": question.text})
    store.append(question.run_id, [again])
