"""From a file on this disk to its store, and to the runs that executed it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from agentdb.config import project_root
from agentdb.store.connection import DEFAULT
from agentdb.store.reading import start_of
from agentdb.store.scanning import runs_that_loaded
from agentdb.store.store import Store


@dataclass(frozen=True)
class Execution:
    run_id: str
    name: str  # what the run calls the file


def nearest_store(file: Path) -> Path | None:
    """Upward from the file as it was opened, and then from where it really is."""
    folders = (*file.parents, *Path(os.path.realpath(file)).parents)
    return next((folder / DEFAULT for folder in folders if os.path.isfile(folder / DEFAULT)), None)


def name_in_project(file: Path) -> str:
    """What a run would call a file that none has executed yet."""
    real = Path(os.path.realpath(file))
    return real.relative_to(project_root(real.parent)).as_posix()


def executions(
    store: Store, file: Path, *, run_id: str | None = None, after: int = 0
) -> Iterator[Execution]:
    """Newest first: in one run, or among the events past position `after`, or in all."""
    real = Path(os.path.realpath(file))
    names = [real.as_posix(), *(real.relative_to(folder).as_posix() for folder in real.parents)]
    verdicts: dict[tuple[str, str | None, str | None], bool] = {}
    for run, name in runs_that_loaded(store, names, run_id=run_id, after=after):
        start = start_of(store, run)
        key = (name, start.root, start.store) if start else (name, None, None)
        if key not in verdicts:
            verdicts[key] = _is_same_file(real, store.path, *key)
        if verdicts[key]:
            yield Execution(run, name)


def _is_same_file(real: Path, store: Path, name: str, root: str | None, then: str | None) -> bool:
    if root is None or not os.path.isdir(root):  # moved, or recorded on another machine
        if name == name_in_project(real):
            return True
    elif Path(os.path.realpath(Path(root, name))) == real:
        return True
    if store.parent.name != DEFAULT.parent.name or root is None:
        return os.path.isabs(name)
    # A project that was moved or copied has taken its store along.
    home, was = Path(os.path.realpath(store.parent.parent)), Path(root)
    if then:
        old_home = Path(os.path.realpath(Path(then).parent.parent))
    else:
        old_home = home if was.is_relative_to(home) else was
    if not was.is_relative_to(old_home):
        return os.path.isabs(name)
    return home / was.relative_to(old_home) / name == real
