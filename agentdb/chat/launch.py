"""The plans that a chat's process can be started with."""

import os
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from agentdb.chat.transcript import latest_turn
from agentdb.config import load_config
from agentdb.core.errors import BadInput
from agentdb.core.redaction import Redactor
from agentdb.core.secret_labels import variable_for
from agentdb.launch.commands.reading import program_from
from agentdb.launch.fork import Forker
from agentdb.launch.request import ForkRequest, Options
from agentdb.protocol.boot import new_hash_seed
from agentdb.protocol.plan import Plan, Program
from agentdb.store.recording import Recording


def program_for(target: str, args: Sequence[str], tools: Sequence[str]) -> Program:
    if re.fullmatch(r"[\w./-]+:[\w.]+", target) and not os.path.exists(target):
        entry = target.removeprefix("./")
        program = Program("entry", entry, list(args), os.getcwd(), new_hash_seed())
    else:
        hint = "Name a file, such as agent.py, a command, or a handler, such as agent:reply."
        program = program_from([target, *args], if_missing=hint)
    load_config()
    return replace(program, tools=list(tools), chat=True)


def without_secrets(program: Program) -> dict[str, Any]:
    """The program as a chat's state keeps it."""
    return {
        **asdict(program),
        "args": Redactor(os.environ, load_config().secrets).tree(program.args),
    }


def with_secrets(kept: dict[str, Any]) -> Program:
    redactor = Redactor(os.environ, load_config().secrets)
    for value in os.environ.values():
        redactor.remember(value)
    program = Program(**{**kept, "args": [redactor.restore(word) for word in kept["args"]]})
    if redactor.missing:
        raise BadInput(
            "The chat's command line held a secret, which was not stored.",
            f"Set the variable {variable_for(min(redactor.missing))} to its value, or start anew.",
        )
    return program


def plan_to_carry_on(parent: Recording, at: str | None, options: Options) -> Plan:
    """A fork that is live from `at`, or else from the last time that the run waited for a turn."""
    position = at or latest_turn(parent.store, parent.run_id)
    if position is None:
        raise BadInput(
            f"{parent.run.label} never waited for a turn.", "Say where to go on from, with --at."
        )
    plan = Forker(parent, ForkRequest(position, options=options)).new_plan()
    plan.program.chat = True  # a run of a script that reads input() was a chat all along
    return plan
