"""A POSITION, as the point at which to stop reading a run's events."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

from agentdb.analysis.annotations.files import executions
from agentdb.analysis.annotations.source import Source, read_source_file
from agentdb.core.errors import BadInput
from agentdb.core.positions import counted, place_in, step_number
from agentdb.core.records.base import Record
from agentdb.core.records.looking import Checkpoint
from agentdb.core.records.steps import StepStarted
from agentdb.core.wording import command
from agentdb.store.reading import record_of_step, records_of
from agentdb.store.store import Store

END: Final = 2**62


@dataclass(frozen=True)
class Cutoff:
    run_id: str
    label: str
    file: str | None
    line: int | None
    seq: int  # events from this one on have not happened yet


def cutoff_at(store: Store, run_id: str, position: str, folder: Path) -> Cutoff:
    """A relative FILE is looked for from `folder` upward."""
    number = step_number(position)
    if number is not None:
        if found := _before_step(store, run_id, number):
            return found
        raise BadInput(f"There is no step {position}.", f"`{command('show', run_id)}` lists them.")
    name, nth = counted(position)
    labels = labels_in(store, run_id)
    # A label may itself end in something like `#2`.
    for label, index in ((position, 0), (name, nth - 1)):
        passes = [each for each in labels if each.label == label]
        if index < len(passes):
            return _cutoff_before(passes[index], run_id, f"at {position}")
    if place := place_in(name):
        files = (each / place.file for each in (folder, *folder.parents))
        file = next((each for each in files if each.is_file()), folder / place.file)
        return _after_line(store, run_id, position, file, place.line, nth)
    raise BadInput(
        f"{position!r} is no position in run {run_id}.",
        "Give a step number, a checkpoint's label or FILE:LINE#HIT.",
    )


def labels_in(store: Store, run_id: str) -> list[Checkpoint]:
    """Return each pass of a run through an `agentdb.checkpoint(label)`."""
    checkpoints = records_of(store, run_id, Checkpoint)
    return [each for each in checkpoints if each.kind == "label" and each.label]


def _cutoff_before(record: Record, run_id: str, label: str) -> Cutoff:
    return Cutoff(run_id, label, record.file, record.line, record.seq)


def _before_step(store: Store, run_id: str, number: int) -> Cutoff | None:
    start = record_of_step(store, run_id, StepStarted, number)
    return _cutoff_before(start, run_id, f"before step {number}") if start else None


def _after_line(
    store: Store, run_id: str, position: str, file: Path, line: int, nth: int
) -> Cutoff:
    """The order of different lines' values is known only from step to step, so go on to one."""
    execution, text = next(executions(store, file, run_id=run_id), None), read_source_file(file)
    if execution is None or text is None:
        raise BadInput(f"Run {run_id} did not execute {file}.")
    moved = Source.read(store, execution).lines_in(text)
    then = next((old for old, new in moved.items() if new == line), None)
    found = store.rows(
        "SELECT step FROM line_values WHERE run_id = ? AND file = ? AND line = ? AND hit >= ? "
        "ORDER BY hit LIMIT 1",
        (run_id, execution.name, then, nth),
    )
    if not found:
        raise BadInput(
            f"Run {run_id} has no value at {position}.",
            f"`{command('eval', run_id, '--at', position, 'EXPR')}` replays to any line that ran.",
        )
    cutoff = _before_step(store, run_id, (found[0][0] or 0) + 1)
    cutoff = cutoff or Cutoff(run_id, "at the end", None, None, END)
    return replace(cutoff, label=f"after {position}, {cutoff.label}")
