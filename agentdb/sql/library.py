"""Finding named queries, agentdb's and the project's, and running one."""

import difflib
from collections.abc import Callable, Collection, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from agentdb.config import Config
from agentdb.core.errors import BadInput
from agentdb.core.wording import command
from agentdb.sql import engines
from agentdb.sql.cache import Progress
from agentdb.sql.query_file import Query, read_query
from agentdb.sql.result import Result
from agentdb.sql.spark_engine import Cluster
from agentdb.store.recording import Recording
from agentdb.store.store import Store

BUILT_IN = Path(str(resources.files("agentdb.queries")))


class Library:
    """A file is read only when it is wanted, so a broken one affects no other."""

    def __init__(self, config: Config) -> None:
        folders = [config.root / Path(folder).expanduser() for folder in config.queries]
        self._faults = [
            BadInput(f"The `queries` setting names {folder}, which is not a folder.")
            for folder in folders
            if not folder.is_dir()
        ]
        # A later folder's query replaces an earlier one's of the same name.
        self._files = {
            file.stem: file
            for folder in (BUILT_IN, *(folders or [config.root / "queries"]))
            for file in sorted(folder.glob("*.[sS][qQ][lL]"))
            if not file.name.startswith(".")
        }

    def read_all(self) -> tuple[list[Query], list[BadInput]]:
        """The queries by name, and what is wrong with any others."""
        found, faults = [], list(self._faults)
        for name in sorted(self._files):
            try:
                found.append(read_query(self._files[name]))
            except BadInput as fault:
                faults.append(fault)
        return found, faults

    def find(self, name: str) -> Query:
        stem = name.removesuffix(".sql")
        if file := self._files.get(stem) or self._files.get(stem.replace("-", "_")):
            return read_query(file)
        faults = "".join(f" {fault.message}" for fault in self._faults)
        raise BadInput(
            f"There is no query {name!r}.{faults}",
            f"{_guess(stem, self._files)}`agentdb query` lists them.",
        )


def run_query(
    query: Query,
    given: Mapping[str, Any],
    open_store: Callable[[], Store],
    find_run: Callable[[str], Recording],
    *,
    engine: str = "duckdb",
    progress: Progress | None = None,
) -> Result:
    """If a run is a trace file, the query reads that file and not the store."""
    values = _values(query, given)
    stores = {}
    for name, parameter in query.parameters.items():
        if parameter.type == "run" and values[name] is not None:
            recording = find_run(values[name])
            values[name] = recording.run_id
            stores[recording.store.path] = recording.store
    if len(stores) > 1:
        raise BadInput(
            "A query's runs must be in one store.",
            f"Bring each file in with `{command('import', 'FILE')}`.",
        )
    store = stores.popitem()[1] if stores else open_store()
    return engines.query(store, query.sql, values, engine=engine, progress=progress)


def run_on_cluster(query: Query, given: Mapping[str, Any], cluster: Cluster) -> Result:
    values = _values(query, given)
    for name, parameter in query.parameters.items():
        if parameter.type == "run" and values[name] is not None:
            values[name] = cluster.resolve(values[name])
    return cluster.query(query.sql, values)


def _values(query: Query, given: Mapping[str, Any]) -> dict[str, Any]:
    for name in given:
        if name not in query.parameters:
            known = ", ".join(query.parameters) or "none"
            raise BadInput(
                f"{query.name} has no parameter {name!r}.",
                f"{_guess(name, query.parameters)}It takes {known}.",
            )
    return {name: each.convert(given.get(name)) for name, each in query.parameters.items()}


def _guess(name: str, known: Collection[str]) -> str:
    name = name.lower()
    close = [each for each in sorted(known) if name and name in each]
    close = close or difflib.get_close_matches(name, known, 1)
    return f"Did you mean {' or '.join(f'`{each}`' for each in close)}? " if close else ""
