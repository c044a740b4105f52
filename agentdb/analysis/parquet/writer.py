"""Writing a part's files with DuckDB."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from agentdb.analysis.parquet.ledger import OF_RUNS, Part, Version
from agentdb.analysis.parquet.target import Target
from agentdb.analysis.sql.cache import Progress, rows_of
from agentdb.analysis.sql.catalogue import VIEWS, View
from agentdb.analysis.sql.duckdb_engine import offline
from agentdb.analysis.sql.snapshot import SHOWING_TAGS, Snapshot
from agentdb.analysis.sql.transfer import literal, read_parquet, stage
from agentdb.core.errors import BadInput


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

    def change(self, part: Part, changes: Mapping[str, Version | None]) -> None:
        """Put the store's rows in the place of some runs' own, or with None remove them.

        Each file replaces its older self, so no reader ever meets a run twice. The record names
        the runs beforehand, and that is how the next export knows what an interrupted one touched.
        """
        fresh = {run: version for run, version in changes.items() if version}
        only_tags = all(
            new and run in part.runs and new.only_tags_since(part.runs[run])
            for run, new in changes.items()
        ) and changes.keys().isdisjoint(part.unsettled)
        part.unsettled = list(dict.fromkeys((*part.unsettled, *changes)))
        part.save(self._target)
        # A run is listed in `runs` only once the rest of it is there.
        for view in sorted(OF_RUNS, key=lambda view: view.name == "runs"):
            name = part.file(view)
            exists = name in self._target.files
            if exists and only_tags and view.name not in SHOWING_TAGS:
                continue
            rows = rows_of(self._snapshot, view, list(fresh), self._progress)
            old = read_parquet([self._target.fetch(name)], without=changes) if exists else None
            self._target.put(self._file(view, rows, name, old), name)
        part.runs = {run: it for run, it in part.runs.items() if run not in changes} | fresh
        part.unsettled = [run for run in part.unsettled if run not in changes]
        part.save(self._target)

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
        file = self._target.scratch / "rows.parquet"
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
                "If that file is damaged, delete it, and the next export writes this store's runs "
                "again. `agentdb verify` checks the store.",
            ) from None
        return file


@contextmanager
def writing(target: Target, snapshot: Snapshot, progress: Progress | None) -> Iterator[Writer]:
    with offline(target.scratch) as connection:
        yield Writer(connection, target, snapshot, progress)
