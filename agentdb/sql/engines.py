"""Running a read-only query over the public views, on DuckDB or on SQLite."""

from agentdb.core.errors import BadInput
from agentdb.sql import faults, sqlite_engine
from agentdb.sql.cache import Progress
from agentdb.sql.result import Parameters, Result
from agentdb.store.store import Store

ENGINES = ("duckdb", "sqlite")


def query(
    store: Store,
    sql: str,
    parameters: Parameters | None = None,
    *,
    engine: str = "duckdb",
    progress: Progress | None = None,
    limit: int | None = None,
) -> Result:
    """Answer one query from what the store holds at this moment.

    `parameters` is a sequence for `?` or a mapping for `$name`. While a view is being copied for
    DuckDB, `progress` is given its name, the runs done and the runs in all. Rows past `limit`
    are not read.
    """
    if engine not in ENGINES:
        raise BadInput(f"There is no SQL engine {engine!r}.", f"Use {' or '.join(ENGINES)}.")
    if isinstance(parameters, str | bytes):
        raise BadInput("The parameters must be a list or a dict.", "For one value, pass [value].")
    faults.check_text(sql)
    if engine == "sqlite":
        return sqlite_engine.run(store.path, sql, parameters or (), limit)
    from agentdb.sql import duckdb_engine  # importing DuckDB takes 0.2 s

    return duckdb_engine.run(store.path, sql, parameters or (), progress, limit)
