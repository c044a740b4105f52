"""Which run is shown for a file, at which position, and against which other run."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Final, NamedTuple

from agentdb.analysis.annotations.files import executions
from agentdb.analysis.annotations.history import GAP, cut
from agentdb.analysis.annotations.position import Cutoff, labels_in
from agentdb.store.scanning import step_names
from agentdb.store.store import Store

_MOST_RUNS: Final = 50
_COMMAND_END: Final = 30


@dataclass(frozen=True)
class Selection:
    pinned: str | None = None
    # As it was given, to look for in the other run too, and where it lies in this one.
    position: str | None = None
    cutoff: Cutoff | None = None
    other: str | None = None

    @property
    def run_id(self) -> str | None:
        """None for the newest run that executed each file. A position holds on to its run."""
        return self.cutoff.run_id if self.cutoff else self.pinned


class Choice(NamedTuple):
    title: str
    value: str | None


def run_choices(store: Store, file: Path) -> list[Choice]:
    """The newest runs that executed a file."""
    # The columns of `runs` that are not asked for are not computed.
    sql = (
        "SELECT name, status, strftime('%m-%d %H:%M:%S', started_at, 'localtime'), forked_at, "
        "command FROM runs WHERE run_id = ?"
    )
    choices = []
    for run_id in dict.fromkeys(e.run_id for e in islice(executions(store, file), _MOST_RUNS)):
        for name, status, started, forked_at, command in store.rows(sql, (run_id,)):
            label = f"{cut(name, 30)} ({run_id})" if name else run_id
            fork = forked_at and f"forked at step {forked_at}"
            parts = label, status, started, fork, command and _ends_of(command)
            choices.append(Choice(" · ".join(filter(None, parts)), run_id))
    return choices


def _ends_of(command: str) -> str:
    """Runs of one script differ in their last arguments as often as in their first."""
    if len(command) > 2 * _COMMAND_END:
        command = command[: _COMMAND_END - 1] + GAP + command[-_COMMAND_END:]
    return cut(command, len(command))


def position_choices(store: Store, run_id: str) -> list[Choice]:
    """A run's labels, and then its steps."""
    labels = dict.fromkeys(each.label for each in labels_in(store, run_id))
    choices = [Choice(f"checkpoint {cut(label, 40)}", label) for label in labels]
    return choices + [step_choice(*step) for step in step_names(store, run_id)]


def step_choice(number: int, kind: str, name: str) -> Choice:
    return Choice(f"step {number} ({cut(f'{kind} {name}', 50)})", str(number))
