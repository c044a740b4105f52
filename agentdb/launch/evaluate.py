"""Evaluating an expression at a position of a run that is over, by replaying up to it."""

import ast
import json
import subprocess
from dataclasses import dataclass
from typing import Any

from agentdb.core.errors import UNPARSABLE, BadInput, Refused
from agentdb.launch.preflight import Preflight
from agentdb.launch.process import execute
from agentdb.launch.request import Options
from agentdb.store.recording import Recording


@dataclass(frozen=True)
class Evaluation:
    # As it would be stored: plain JSON, or tagged.
    value: Any
    # Its repr.
    shown: str
    warnings: list[str]


def evaluate(
    recording: Recording, at: int | str, expression: str, options: Options, frame: int = 0
) -> Evaluation:
    """Raises Refused if the replay does not get there. `frame` counts outward from 0."""
    try:
        ast.parse(expression := expression.strip(), mode="eval")
    except UNPARSABLE as error:
        raise BadInput(f"{expression!r} is not a Python expression: {error}") from None
    preflight = Preflight(recording, "replay", options, at)
    if (step := recording.steps.get(preflight.plan.at or 0)) and step.observed:
        raise BadInput(f"The moment before {step} is not known, as it was only observed.")
    preflight.plan.expression, preflight.plan.frame = expression, frame
    verdict = execute(preflight.checked(), subprocess.DEVNULL, subprocess.DEVNULL)
    answer, stop = verdict.answer, verdict.stop
    if stop and stop.reason == "position":
        raise BadInput(stop.message + (f" It ended with {verdict.error}" if verdict.error else ""))
    if stop and stop.reason != "answered":
        raise Refused(stop.message, stop.hint)
    if answer is None:
        raise Refused(f"The replay did not come to {at}. {verdict.error}")
    if answer.error:
        raise BadInput(f"At {at}, the expression raised {answer.error}")
    return Evaluation(json.loads(answer.json), answer.shown, verdict.warnings)
