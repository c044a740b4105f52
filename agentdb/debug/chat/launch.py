"""The plans that a chat's process can be started with."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace

from agentdb.config import load_config
from agentdb.core.errors import BadInput
from agentdb.debug.chat.transcript import latest_turn
from agentdb.debug.commands import program_from
from agentdb.debug.fork import Forker
from agentdb.debug.preflight import Options
from agentdb.runtime.boot import new_hash_seed
from agentdb.runtime.plan import Plan, Program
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


def plan_to_carry_on(parent: Recording, at: str | None, options: Options) -> Plan:
    """A fork that is live from `at`, or else from the last time that the run waited for a turn."""
    position = at or latest_turn(parent.store, parent.run_id)
    if position is None:
        raise BadInput(
            f"{parent.run.label} never waited for a turn.", "Say where to go on from, with --at."
        )
    plan = Forker(parent, position, [], options).new_plan()
    plan.program.chat = True  # a run of a script that reads input() was a chat all along
    return plan
