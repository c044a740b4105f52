"""Events that wait in a file beside the store, because it is locked or cannot take them.

The recorder moves them in when it can. If it has ended by then, the next to open the store does.
"""

import json
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Final

from agentdb.core.events import RUN_ENDED, RUN_STARTED, Event
from agentdb.core.records.runs import RunEnded
from agentdb.store import liveness
from agentdb.store.durability import sync_folders
from agentdb.store.tables import Tables
from agentdb.system.files import appending

_SUFFIX: Final = ".spill"
_FIELDS = [field.name for field in fields(Event)]


def spilled_runs(store: Path) -> list[str]:
    return [file.stem for file in liveness.files_of(store) if file.suffix == _SUFFIX]


def _checksum(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)


class Spill:
    """One run's file. Each line is a batch of events as JSON, a tab, and the JSON's checksum."""

    def __init__(self, store: Tables, run_id: str) -> None:
        self._store, self._run_id = store, run_id
        self.path = liveness.lock_file(store.path, run_id).with_suffix(_SUFFIX)
        self._added = 0  # batches, by this process
        self._is_damaged = False

    def add(self, events: Sequence[Event]) -> None:
        rows = [{name: getattr(event, name) for name in _FIELDS} for event in events]
        for row in rows:
            row["packed"] = None if row["packed"] is None else row["packed"].hex()
        is_new = not self.path.exists()
        text = json.dumps(rows).encode()
        with appending(self.path) as file:
            file.write(b"\n%b\t%b" % (text, _checksum(text)))  # the line before may be cut short
            if self._store.is_durable:
                file.flush()
                os.fsync(file.fileno())
                if is_new:
                    sync_folders(self.path)
        self._added += 1

    def drain(self) -> bool:
        """Move the events into the store, and return whether they were all still there.

        After a kill at any point, this can be done again.
        """
        store, run_id, found = self._store, self._run_id, 0
        with store.transaction():
            for batch in self._batches():
                found += 1
                if self._is_damaged and batch[-1].kind == RUN_ENDED:
                    RunEnded.from_event(batch[-1]).incomplete = True
                # Otherwise the run has been pruned, or the store replaced.
                if batch[0].kind == RUN_STARTED or store.events(run_id, RUN_STARTED):
                    store.append(run_id, store.missing(run_id, batch))
        is_whole = found >= self._added and not self._is_damaged
        if not is_whole:
            liveness.flag_loss(store.path, run_id)
        self.path.unlink(missing_ok=True)
        return is_whole

    def _batches(self) -> Iterator[list[Event]]:
        try:
            file = self.path.open("rb")
        except FileNotFoundError:
            return
        with file:
            for line in file:
                text, _, kept = line.rstrip(b"\n").partition(b"\t")
                if not _checksum(text).startswith(kept):  # a line that was cut short has less of it
                    self._is_damaged = True
                    continue
                try:
                    rows = json.loads(text)
                    for row in rows:
                        if row["packed"] is not None:
                            row["packed"] = bytes.fromhex(row["packed"])
                    batch = [Event(**row) for row in rows]
                except (ValueError, TypeError, KeyError):  # cut short, and so never acknowledged
                    continue
                if batch:
                    yield batch
