"""`agentdb.ask()`: a step that a person answers from elsewhere, or a rule answers at once."""

import json
import sys
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, Final

from agentdb.config import Policy, load_config
from agentdb.core.errors import Refused, StoreError
from agentdb.core.events import QUESTION, Event
from agentdb.core.rebuild import rebuild
from agentdb.core.text import storable
from agentdb.runtime.run.recorder import Recorder, recorder_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.scopes import Scope
from agentdb.runtime.scope.waiting import is_shutting_down, pause
from agentdb.runtime.tools.signature import Signature
from agentdb.runtime.tools.tool_call import Outcome, ToolCall
from agentdb.store.questions import ASK, PROGRAM, Question, answer_event, answer_to
from agentdb.system.remarks import say

POLL_SECONDS: Final = 0.05
_SIGNATURE = Signature(ASK, ("question",), frozenset(("question",)))


class OpenQuestions(dict[int, dict[str, Any]]):
    """What one run is waiting to be told, by step, as a debugger shows it."""


async def put_question(question: object, asynchronous: bool) -> Outcome:
    text, scope = str(question), scopes.current()
    if scope is None or scope.in_transport or scope.run.only_guards:
        return _ask_here(text, load_config().policy), None
    call = ToolCall(scope, _SIGNATURE, {"question": text}, None, "input")
    await call.begin(asynchronous)
    if call.replaced:
        return await call.outcome()
    with call:
        inside = scopes.current()
        assert inside is not None
        asked = (call.changed or {}).get("question", text)
        return call.returning(await _await_answer(inside, str(asked), asynchronous)), None
    return call.result, None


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


async def _await_answer(scope: Scope, question: str, asynchronous: bool) -> Any:
    recorder, step = recorder_of(scope), scope.step or 0
    store, run = recorder.journal.store, recorder.run.id
    if store is None:
        return _ask_here(question, recorder.config.policy)
    shown = storable(recorder.redactor.text(question))
    asked = Event(QUESTION, time.time(), step, step, data={"text": shown})
    if (verdict := _by_rule(question, *_policies(recorder))) is not None:
        recorder.journal.record(asked, answer_event(step, verdict, json.dumps(verdict), "a rule"))
        return verdict
    recorder.journal.record(asked)
    waiting = Question(run, step, shown)
    recorder.run.part(OpenQuestions)[step] = waiting.to_json()
    approve, deny = map(waiting.command, ("approve", "deny"))
    say(f"suspended: {shown}\n  Answer with `{approve}`\n  or `{deny}`.")
    try:
        while True:
            recorder.journal.record()  # the question itself may be waiting for the store
            with suppress(StoreError):
                if answer := answer_to(store, run, step):
                    return rebuild(store.value(answer), recorder.redactor.restore)
            await pause(POLL_SECONDS, asynchronous)
    except BaseException as error:
        # When the program is being ended, the question stays open for a fork to carry on from.
        endings = (
            isinstance(e, KeyboardInterrupt | SystemExit) for e in (error, error.__context__)
        )
        if not (any(endings) or is_shutting_down()):
            recorder.journal.record(answer_event(step, None, None, PROGRAM))
        raise
    finally:
        del recorder.run.part(OpenQuestions)[step]
