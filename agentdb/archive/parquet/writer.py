"""Writing a part's files with DuckDB."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from agentdb.archive.parquet.damage import checksum_of, look_over
from agentdb.archive.parquet.ledger import OF_RUNS, Part, Version, Written
from agentdb.archive.parquet.target import DAMAGED, Target
from agentdb.core.errors import BadInput
from agentdb.core.wording import command
from agentdb.sql.cache import Progress, rows_of
from agentdb.sql.catalogue import VIEWS, View
from agentdb.sql.duckdb_engine import offline
from agentdb.sql.snapshot import SHOWING_TAGS, Snapshot
from agentdb.sql.transfer import literal, read_parquet, stage


class Writer:
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        target: Target,
        snapshot: Snapshot,
        progress: Progress | None,
    ) -> None:
        self._connection = connection
        self._target = target
        self._snapshot = snapshot
        self._progress = progress
        self.kept: list[str] = []  # the copies of damaged files that were made before a repair

    def change(self, part: Part, changes: Mapping[str, Version | None]) -> None:
        """Put the store's rows in the place of some runs' own, or with None remove them.

        Each file replaces its older self, so no reader ever meets a run twice. The record names
        the runs and the files' checksums beforehand, and that is how the next export knows what an
        interrupted one touched.
        """
        fresh = {run: version for run, version in changes.items() if version}
        files = {view.name: file for view, file in self._new_files(part, changes)}
        if part.runs.keys() - changes.keys():
            self._set_aside(part.damaged)
        part.unsettled = list(dict.fromkeys((*part.unsettled, *changes)))
        for view, file in files.items():
            name = part.file(VIEWS[view])
            is_sound = name in self._target.files and name not in part.damaged
            earlier = self._checksums(part, view) if is_sound else []
            part.written[view] = Written([*earlier, checksum_of(file)])
        part.save(self._target)
        # A run is listed in `runs` only once the rest of it is there.
        for view in sorted(files, key=lambda view: view == "runs"):
            name = part.file(VIEWS[view])
            self._target.put(files[view], name)
            part.written[view] = Written(
                part.written[view].checksums[-1:], self._target.stamp(name)
            )
        part.runs = {run: it for run, it in part.runs.items() if run not in changes} | fresh
        part.unsettled = [run for run in part.unsettled if run not in changes]
        part.save(self._target)

    def _new_files(
        self, part: Part, changes: Mapping[str, Version | None]
    ) -> Iterator[tuple[View, Path]]:
        fresh = [run for run, version in changes.items() if version]
        only_tags = all(
            new and run in part.runs and new.only_tags_since(part.runs[run])
            for run, new in changes.items()
        ) and changes.keys().isdisjoint(part.unsettled)
        for view in OF_RUNS:
            name = part.file(view)
            is_sound = name in self._target.files and name not in part.damaged
            if is_sound and only_tags and view.name in part.written.keys() - SHOWING_TAGS:
                continue
            rows = rows_of(self._snapshot, view, fresh, self._progress)
            old = read_parquet([self._target.fetch(name)], without=changes) if is_sound else None
            yield view, self._file(view, rows, name, old)

    def _checksums(self, part: Part, view: str) -> list[str]:
        if view in part.written:
            return part.written[view].checksums
        return [checksum_of(self._target.fetch(part.file(VIEWS[view])))]

    def _set_aside(self, names: list[str]) -> None:
        """A changed file may be the only one with the rows of runs that this store lacks."""
        for name in filter(self._target.files.__contains__, names):
            self.kept.append(f"{DAMAGED}/{name}.{os.urandom(4).hex()}")
            self._target.put(self._target.fetch(name), self.kept[-1])

    def look_over(self, part: Part) -> None:
        look_over(part, self._target, self._connection)

    def breakpoints(self, origin: str) -> None:
        """They belong to no run and no day, so each store has one file."""
        view, files = VIEWS["breakpoints"], self._target.files
        name, rows = f"{view.name}/{origin}.parquet", list(self._snapshot.rows(view))
        if rows or name in files or not any(it.startswith(f"{view.name}/") for it in files):
            file = self._file(view, rows, name)
            if name not in files or self._target.read(name) != file.read_bytes():
                self._target.put(file, name)

    def _file(
        self, view: View, rows: Iterable[tuple[Any, ...]], name: str, old: str | None = None
    ) -> Path:
        file = self._target.scratch / f"{view.name}.parquet"
        source = stage(view, rows, self._target.scratch / "rows.ndjson")
        if old:
            source = f"{old} UNION ALL BY NAME {source}"
        try:
            self._connection.execute(
                f"COPY ({source}) TO {literal(file)} (FORMAT parquet, COMPRESSION zstd)"
            )
        except duckdb.Error as error:
            raise BadInput(
                f"Cannot write {name} in {self._target.shown}: {str(error).splitlines()[0]}",
                f"Check the free space, and the store with `{command('verify')}`.",
            ) from None
        return file


@contextmanager
def writing(target: Target, snapshot: Snapshot, progress: Progress | None) -> Iterator[Writer]:
    with offline(target.scratch) as connection:
        yield Writer(connection, target, snapshot, progress)
