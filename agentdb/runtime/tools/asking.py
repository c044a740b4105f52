"""`agentdb.ask()`: a step that a person answers from elsewhere, or a rule answers at once."""

import json
import sys
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, Final

from agentdb.config import Policy, load_config
from agentdb.core.errors import Refused, StoreError
from agentdb.core.rebuild import rebuild
from agentdb.core.records.steps import QuestionAsked
from agentdb.core.text import storable
from agentdb.runtime.run.recorder import Recorder, recorder_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.waiting import drive, is_shutting_down, pause
from agentdb.runtime.tools.tool_call import ToolCall, Values, plain_call
from agentdb.store.questions import ASK, PROGRAM, Question, answer_event, answer_to
from agentdb.system.remarks import say

POLL_SECONDS: Final = 0.05


class OpenQuestions(dict[int, dict[str, Any]]):
    """What one run is waiting to be told, by step, as a debugger shows it."""


def put_question(text: str) -> Any:
    """Block until the question is answered, and return the answer."""
    call = _step_for(text)
    if call is None:
        return _ask_here(text, load_config().policy)
    return call.run(lambda changed: drive(_await_answer(_as_edited(text, changed), False)))


async def put_question_async(text: str) -> Any:
    call = _step_for(text)
    if call is None:
        return _ask_here(text, load_config().policy)
    return await call.run_async(lambda changed: _await_answer(_as_edited(text, changed), True))


def _step_for(text: str) -> ToolCall | None:
    scope = scopes.current()
    if scope is None or scope.in_transport or scope.run.only_guards:
        return None
    return plain_call(scope, "input", ASK, {"question": text})


def _as_edited(text: str, changed: Values | None) -> str:
    return str(changed["question"]) if changed else text


def _policies(recorder: Recorder) -> list[Policy]:
    """The rules of the command line come before those of the settings."""
    if recorder.plan is None:
        return [recorder.config.policy]
    program = recorder.plan.program
    return [Policy(tuple(program.approve), tuple(program.reject)), recorder.config.policy]


def _by_rule(question: str, *policies: Policy) -> bool | None:
    """The first policy with a rule for it decides. Within one, a rejection wins."""
    for policy in policies:
        for verdict, rules in ((False, policy.reject), (True, policy.approve)):
            if any(fnmatchcase(question.lower(), rule.lower()) for rule in rules):
                return verdict
    return None


def _ask_here(question: str, policy: Policy) -> bool:
    """With no run, there is nothing for `agentdb approve` to answer."""
    if (verdict := _by_rule(question, policy)) is not None:
        return verdict
    if not (sys.stdin and sys.stdin.isatty()):
        raise Refused(
            f"Nobody can answer {question!r}: the program is not recorded, and has no terminal.",
            "Start it with `agentdb run`, or add a rule under [tool.agentdb.policy].",
        )
    return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")


async def _await_answer(question: str, asynchronous: bool) -> Any:
    """The body of the step. The answer comes through the store, from any other process."""
    scope = scopes.current()
    assert scope is not None
    recorder, step = recorder_of(scope), scope.step or 0
    journal, store = recorder.journal, recorder.journal.store
    if store is None:
        return _ask_here(question, recorder.config.policy)

    shown = storable(journal.redactor.text(question))
    asked = QuestionAsked(at=time.time(), step=step, inside=step, text=shown)
    verdict = _by_rule(question, *_policies(recorder))
    if verdict is not None:
        journal.record(asked, answer_event(step, verdict, json.dumps(verdict), "a rule"))
        return verdict

    journal.record(asked)
    waiting = Question(scope.run.id, step, shown)
    open_questions = scope.run.part(OpenQuestions)
    open_questions[step] = waiting.to_json()
    approve, deny = map(waiting.command, ("approve", "deny"))
    say(f"suspended: {shown}\n  Answer with `{approve}`\n  or `{deny}`.")
    try:
        while True:
            journal.record()  # the question itself may be waiting for the store
            with suppress(StoreError):
                if answer := answer_to(store, scope.run.id, step):
                    return rebuild(store.value(answer), journal.redactor.restore)
            await pause(POLL_SECONDS, asynchronous)
    except BaseException as error:
        # When the program is being ended, the question stays open for a fork to carry on from.
        if not _ends_the_program(error):
            journal.record(answer_event(step, None, None, PROGRAM))
        raise
    finally:
        del open_questions[step]


def _ends_the_program(error: BaseException) -> bool:
    endings = (KeyboardInterrupt, SystemExit)
    is_ending = isinstance(error, endings) or isinstance(error.__context__, endings)
    return is_ending or is_shutting_down()
