"""The views as Parquet files for other engines, kept up to date one export after another."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from agentdb.archive.parquet import ledger
from agentdb.archive.parquet.ledger import Part, Version
from agentdb.archive.parquet.target import Folder, Target, cannot_write
from agentdb.archive.parquet.writer import writing
from agentdb.sql import locations
from agentdb.sql.cache import Progress
from agentdb.sql.snapshot import snapshot_of
from agentdb.store.store import Store
from agentdb.system.scratch import scratch_folder

PART_EVENTS: Final = 200_000  # a change to one run rewrites its part, so parts stay this small


@dataclass
class Outcome:
    """The ids of the runs, by what became of them."""

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)  # still running
    pruned: list[str] = field(default_factory=list)  # gone from the store, and kept in the export
    behind: list[str] = field(default_factory=list)  # the export holds a later version
    clashing: list[str] = field(default_factory=list)  # it holds one that was redacted otherwise
    partial: list[str] = field(default_factory=list)  # rows may be lost, and not ours to write
    # These two are names of files: those found missing or changed, and copies kept of the latter.
    repaired: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)


def export_parquet(
    store: Store,
    location: str,
    runs: Collection[str] | None = None,
    *,
    drop_pruned: bool = False,
    progress: Progress | None = None,
) -> Outcome:
    """Add `runs`, or all that have ended, and update any others that are there already."""
    outcome, origin = Outcome(), ledger.origin_of(store.path)
    with (
        _open_target(location) as target,
        snapshot_of(store.path) as snapshot,  # taken under the lock, so never older than the export
        writing(target, snapshot, progress) as writer,
    ):
        parts = ledger.read(target)
        for part in parts:
            writer.look_over(part)
            outcome.repaired += part.damaged
        held = {run for part in parts for run in (*part.runs, *part.unsettled)}
        ours, running = ledger.versions(snapshot, origin)
        wanted = held.union([*ours, *running] if runs is None else runs)
        outcome.waiting = [run for run in running if run in wanted]
        new = {run: version for run, version in ours.items() if run in wanted}
        changes: dict[str, dict[str, Version | None]] = {}
        for part in parts:
            changes[part.name] = _review(part, new, running, origin, drop_pruned, outcome)
        outcome.added = list(new)
        for part, run in _placed(new, parts):
            changes.setdefault(part.name, {})[run] = new[run]
        # A run that moves to another day must leave the one before it enters the other.
        for part in sorted(parts, key=lambda part: None not in changes[part.name].values()):
            if changes[part.name] or part.damaged or not part.written:
                writer.change(part, changes[part.name])
        if not parts:  # a view with no file at all could not be read
            writer.change(Part(ledger.UNDATED, 0), {})
        writer.breakpoints(origin)
        outcome.partial = [run for part in parts for run in part.unsettled]
        outcome.kept = writer.kept
    return outcome


def _review(
    part: Part,
    new: dict[str, Version],
    running: list[str],
    origin: str,
    drop_pruned: bool,
    outcome: Outcome,
) -> dict[str, Version | None]:
    """What to write for a part's runs, or None to remove one. Takes them out of `new`."""
    changes: dict[str, Version | None] = {}
    for run in dict.fromkeys((*part.runs, *part.unsettled)):
        old, ours = part.runs.get(run), new.get(run)
        if old is None:  # an interrupted export left some of its rows
            changes[run] = None
        elif ours is None:
            if old.origin == origin and run not in running:
                (outcome.removed if drop_pruned else outcome.pruned).append(run)
                if drop_pruned:
                    changes[run] = None
        elif not ours.replaces(old) and ours.redactions - old.redactions:
            del new[run]  # each copy may hold a secret that the other has lost
            outcome.clashing.append(run)
        elif ours.replaces(old) or (run in part.unsettled and ours.rank == old.rank):
            if ours.day == part.day:
                changes[run] = new.pop(run)
                outcome.updated.append(run)
            else:  # pruned, and imported again with other times
                changes[run] = None
        else:
            del new[run]
            (outcome.unchanged if ours.rank == old.rank else outcome.behind).append(run)
    return changes


def _placed(new: dict[str, Version], parts: list[Part]) -> Iterator[tuple[Part, str]]:
    """Each run joins the last part of its day until that is full. Adds to `parts`."""
    last = {part.day: part for part in sorted(parts, key=lambda part: part.number)}
    sizes = {day: sum(it.events for it in part.runs.values()) for day, part in last.items()}
    for run, version in new.items():
        day = version.day
        if day not in last or sizes[day] >= PART_EVENTS:
            last[day], sizes[day] = Part(day, last[day].number + 1 if day in last else 0), 0
            parts.append(last[day])
        sizes[day] += version.events
        yield last[day], run


@contextmanager
def _open_target(location: str) -> Iterator[Target]:
    try:
        with scratch_folder() as scratch:
            target: Target
            if location.startswith("file://") or not locations.is_url(location):
                target = Folder(location.removeprefix("file://"), Path(scratch))
            else:
                from agentdb.archive.parquet.remote import Remote

                target = Remote(location, Path(scratch))
            with target.exclusively():
                yield target
    except OSError as error:
        raise cannot_write(location, error.strerror or error) from None
