"""What can be known, before starting a replay or fork, about whether it is safe and can work."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agentdb.config import Config, load_config
from agentdb.core.errors import BadInput, Refused
from agentdb.core.events import EFFECT, Event
from agentdb.debug.process import check_program, new_hash_seed
from agentdb.runtime.fence import allow_flag, describe_effect, is_allowed
from agentdb.runtime.plan import Plan, Program, host_name
from agentdb.store.recording import Recording, Step


@dataclass(frozen=True)
class Options:
    """How a recorded run is to be executed again."""

    # Tools whose bodies run instead of being served.
    rerun: Sequence[str] = ()
    # Effects to let through: kinds, or globs on the target.
    allow: Sequence[str] = ()
    # Paths of fields that matching leaves out.
    ignore: Sequence[str] = ()
    # MODULE:FUNC to call, for a run that has no command.
    entry: str | None = None
    # Execute a run that was recorded elsewhere.
    trust: bool = False


def prepare(recording: Recording, plan: Plan, options: Options) -> Plan:
    """Complete a plan that has its mode, program, position and edits. Raises Refused."""
    config = load_config(Path(plan.program.cwd))
    plan.parent = recording.run_id
    plan.allow = list(options.allow)
    plan.ignore = [*config.ignore, *options.ignore]
    until = plan.at or max(recording.steps, default=0) + 1
    prefix = [step for step in recording.steps.values() if step.number < until]

    tools = {step.name for step in recording.steps.values() if step.kind == "tool"}
    if unknown := sorted(set(options.rerun) - tools):
        raise BadInput(
            f"--rerun {unknown[0]}: {recording.run.label} never called such a tool.",
            f"Its tools are: {', '.join(sorted(tools))}." if tools else None,
        )
    rerun = [s for s in prefix if s.kind == "tool" and s.name in options.rerun and not s.observed]
    handed_on = [step for step in prefix if step.end and step.end.data.get("reenter")]
    decided = [
        recording.step(e.step)
        for e in plan.edits
        if e.op == "set-branch-result" and e.applied is None
    ]
    within = [*rerun, *handed_on, *decided, *([recording.step(plan.at)] if plan.at else [])]
    entered = [*rerun, *handed_on, *(parent for s in within for parent in recording.ancestors(s))]
    plan.rerun = [step.number for step in rerun]
    plan.entered = sorted({step.number for step in entered})

    _check_effects(recording, plan, config)
    if plan.at is not None:
        skipped = {each.number for step in decided for each in (step, *step.descendants())}
        _check_finished(recording, plan, [step for step in prefix if step.number not in skipped])
    return plan


def program_of(recording: Recording, options: Options) -> Program:
    data, run = recording.started.data, recording.run
    if options.entry:
        if not re.fullmatch(r"[\w./-]+:[\w.]+", options.entry):
            raise BadInput(
                f"--entry {options.entry} is not MODULE:FUNC.", "For example: app.agent:main"
            )
        return Program("entry", options.entry, [], os.getcwd(), new_hash_seed())
    if "program" not in data:
        raise Refused(
            f"{run.label} has no command to execute again: it was not made by `agentdb run`.",
            "Name a function that does what the run did, with --entry MODULE:FUNC.",
        )
    program = Program(**data["program"])
    # A project that was moved or copied, with its store inside it, is executed where it is now.
    then, now = Path(data.get("store", "")).parent, recording.store.path.parent
    if then.name == now.name == ".agentdb" and Path(program.cwd).is_relative_to(then.parent):
        program.cwd = str(now.parent / Path(program.cwd).relative_to(then.parent))
    if data.get("host") != host_name() and not options.trust:
        raise Refused(
            f"{run.label} was recorded elsewhere. It would execute this, in {program.cwd}:\n"
            f"  python {program.command}",
            "If you trust that, add --trust.",
        )
    check_program(program)
    return program


def _check_effects(recording: Recording, plan: Plan, config: Config) -> None:
    def would_repeat(effect: Event) -> bool:
        if plan.at is not None and (effect.step or 0) >= plan.at:
            return False
        reached = (
            effect.parent_step in (None, *plan.entered) and effect.parent_step not in plan.rerun
        )
        return reached and not is_allowed(effect, [*config.allow, *plan.allow])

    for effect in filter(would_repeat, recording.events(EFFECT)):
        what = f"{describe_effect(effect)}"
        if effect.parent_step is not None:
            step = recording.step(effect.parent_step)
            raise Refused(
                f"That means running the body of {step} again, and there {what}.",
                f"To repeat it: --rerun {step.name}",
            )
        when = f"after step {effect.step}" if effect.step else "before step 1"
        raise Refused(
            f"An effect would happen again: {what}, {when}, outside any step.",
            f"To let it: {allow_flag(effect)}\n"
            "To have it served, move it into a function marked @agentdb.tool and record again.",
        )


def _check_finished(recording: Recording, plan: Plan, prefix: list[Step]) -> None:
    for step in prefix:
        if step.end is None and step.number not in plan.rerun:
            remedy = f", or --rerun {step.name}" if step.kind == "tool" else ""
            raise Refused(
                f"The run ended before {step} did, so what it had done by then is not known.",
                f"To perform it again: agentdb fork {recording.run_id} --at {step.number}{remedy}",
            )
