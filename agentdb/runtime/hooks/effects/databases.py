"""Writes through database drivers, most of which talk to their database from C.

SQLAlchemy and other layers end in these same calls.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any, Final

from agentdb.runtime.hooks.effects.files import will_write
from agentdb.runtime.hooks.effects.notice import notice, preceded, using_connection
from agentdb.runtime.hooks.effects.sql import Write, writes
from agentdb.runtime.limits.connections import belongs_to_a_driver
from agentdb.runtime.scope.importer import when_imported
from agentdb.source.project import hidden

# Given a call's arguments, notices what it would write.
Look = Callable[..., None]


def _on_server(database: Callable[[], str], sql: Any, *, mysql: bool = False) -> None:
    using_connection()
    text = sql if isinstance(sql, str) else bytes(sql).decode(errors="replace")
    for write in writes(text, mysql=mysql, on_server=True):
        notice("database", lambda _, name=write.name: f"{database()}:{name}")  # type: ignore[misc]


def _psycopg(cursor: Any, query: Any, params: Any = None) -> None:
    if not isinstance(query, str | bytes):  # composed, or a template
        converted = cursor._query_cls(cursor._tx)
        converted.convert(query, params)
        query = converted.query
    _on_server(lambda: cursor.connection.info.dbname, query)


def _psycopg2(cursor: Any, query: Any = None, *_: Any, **options: Any) -> None:
    query = query or options.get("sql", "")
    sql = query.as_string(cursor) if hasattr(query, "as_string") else query
    _on_server(lambda: cursor.connection.info.dbname, sql)


def _psycopg2_call(cursor: Any, procname: str, *_: Any) -> None:
    _psycopg2(cursor, f"CALL {procname}")


def _psycopg2_copy(cursor: Any, file: Any, table: str, *_: Any, **__: Any) -> None:
    _psycopg2(cursor, f"COPY {table} FROM STDIN")


def _asyncpg(connection: Any, query: str, *_: Any, **__: Any) -> None:
    _on_server(lambda: connection._params.database, query)


def _asyncpg_prepared(statement: Any, *_: Any, **__: Any) -> None:
    _asyncpg(statement._connection, statement._query)


def _asyncpg_records(connection: Any, table_name: str, **_: Any) -> None:
    _asyncpg(connection, f'COPY "{table_name}" FROM STDIN')


def _mysqlclient(connection: Any, query: Any) -> None:
    _on_server(lambda: "mysql", query, mysql=True)  # it does not keep the database's name


_DUCKDB_FILES: Final = (
    "SELECT database_name, path FROM duckdb_databases() WHERE path IS NOT NULL AND NOT readonly"
)


def _duckdb_files(handle: Any) -> list[tuple[str, str]]:
    if not hasattr(handle, "cursor"):  # a relation
        return list(handle.query("agentdb", _DUCKDB_FILES).fetchall())
    with handle.cursor() as cursor:  # which leaves a pending result alone
        return list(cursor.execute(_DUCKDB_FILES).fetchall())


def _in_duckdb(handle: Any, found: list[Write]) -> None:
    """Its files are the workspace's. Only an address on a network is an effect."""
    for write in found:
        paths = [write.name]
        if write.to == "table":  # it is taken to be in every file that is open for writing
            paths = [path for _, path in _duckdb_files(handle)]
        for path in paths:
            if "://" in path or path.startswith("md:"):
                notice("database", lambda _, path=path: path)  # type: ignore[misc]
            elif not path.startswith(":memory:"):
                will_write(path, follow=True)
                if write.to != "file":
                    will_write(f"{path}.wal")


def _duckdb_sql(handle: Any, query: Any = "", *_: Any, **options: Any) -> None:
    query = query or options.get("dml", "")
    _in_duckdb(handle, list(writes(getattr(query, "query", query))))


def _duckdb_table(handle: Any, table_name: str = "", *_: Any, **options: Any) -> None:
    name = table_name or options.get("table") or options["view_name"]
    _in_duckdb(handle, [Write("table", name)])


def _duckdb_rows(relation: Any, *_: Any, **__: Any) -> None:
    _duckdb_table(relation, relation.alias)


def _duckdb_file(handle: Any, file_name: Any = "", *_: Any, **options: Any) -> None:
    _in_duckdb(handle, [Write("file", str(file_name or options["filename"]))])


def _duckdb_default(look: Look) -> Look:
    def look_at_default(*args: Any, connection: Any = None, **options: Any) -> None:
        look(connection or sys.modules["duckdb"].default_connection(), *args, **options)

    return look_at_default


# By module, then by class (or "" for the module's own functions), then by the names of methods.
_DRIVERS: Final[dict[str, dict[str, dict[str, Look]]]] = {
    "psycopg": {"Cursor AsyncCursor": {"_convert_query": _psycopg}},
    "asyncpg.connection": {
        "Connection": {
            "execute _do_execute _copy_in _copy_out": _asyncpg,
            "copy_records_to_table": _asyncpg_records,
        }
    },
    "asyncpg.prepared_stmt": {
        "PreparedStatement": {"_PreparedStatement__do_execute": _asyncpg_prepared}
    },
    "asyncpg.cursor": {"BaseCursor": {"_bind _bind_exec": _asyncpg_prepared}},
    "MySQLdb.connections": {"Connection": {"query": _mysqlclient}},
    "duckdb": {
        "DuckDBPyConnection": {
            "execute executemany sql query from_query query_appender": _duckdb_sql,
            "append appender": _duckdb_table,
        },
        "DuckDBPyRelation": {
            "create create_view insert_into to_table": _duckdb_table,
            "insert update": _duckdb_rows,
            "to_csv to_parquet write_csv write_parquet": _duckdb_file,
        },
        "": {
            "execute executemany sql query from_query query_appender": _duckdb_default(_duckdb_sql),
            "append appender": _duckdb_default(_duckdb_table),
            "write_csv": _duckdb_file,
        },
    },
}
_PSYCOPG2: Final[dict[str, Look]] = {
    "execute executemany copy_expert": _psycopg2,
    "callproc": _psycopg2_call,
    "copy_from": _psycopg2_copy,
}


def install() -> None:
    for name in _DRIVERS:
        when_imported(name, _patch)
    when_imported("psycopg", _note_psycopg_connections)
    when_imported("psycopg2", _patch_psycopg2)


def _patch(module: Any) -> None:
    wrap = _from_callers_frame if module.__name__ == "duckdb" else preceded
    for owners, methods in _DRIVERS[module.__name__].items():
        for owner in [getattr(module, name, None) for name in owners.split()] or [module]:
            _watch(owner, methods, wrap)


def _note_psycopg_connections(module: Any) -> None:
    def connected(connection: Any, pgconn: Any, *_: Any) -> None:
        belongs_to_a_driver(pgconn.socket)

    _watch(module.BaseConnection, {"__init__": connected}, preceded)


def _watch(owner: Any, methods: dict[str, Look], wrap: Callable[[Any, Look], Any]) -> None:
    for names, look in methods.items():
        for name in names.split():
            if hasattr(owner, name):
                setattr(owner, name, wrap(getattr(owner, name), partial(_look, look)))


def _look(look: Look, /, *args: Any, **options: Any) -> None:
    # Wrong arguments, or a closed connection, are for the driver to complain of.
    with suppress(Exception):
        look(*args, **options)


_CALL: Final = compile("__agentdb_call__()", __file__, "eval")


def _from_callers_frame(original: Any, look: Look) -> Any:
    """DuckDB finds the `frame` of `SELECT * FROM frame` among its caller's variables."""

    @wraps(original)
    def function(*args: Any, **options: Any) -> Any:
        with hidden:
            look(*args, **options)
            caller, call = sys._getframe(1), partial(original, *args, **options)
            return eval(_CALL, caller.f_globals, {**caller.f_locals, "__agentdb_call__": call})

    return function


def _patch_psycopg2(module: Any) -> None:
    """Its classes cannot be changed, so a subclass goes under whichever the program asks for."""
    if not hasattr(module, "_connect"):
        return
    original, plain = module._connect, module.extensions

    def subclass(like: type, *bases: type) -> Any:
        return type(like.__name__, (like, *bases), {"__module__": like.__module__})

    @cache
    def joined(asked: Any, ours: type) -> Any:
        if asked is None or asked is ours.__base__:
            return ours
        fits = isinstance(asked, type) and not issubclass(asked, ours)
        return subclass(asked, ours) if fits else asked

    def cursor(
        self: Any, name: Any = None, cursor_factory: Any = None, *args: Any, **more: Any
    ) -> Any:
        factory = joined(cursor_factory or self.cursor_factory, watched_cursor)
        with hidden:
            return plain.connection.cursor(self, name, factory, *args, **more)

    def connect(dsn: Any, connection_factory: Any = None, **options: Any) -> Any:
        with hidden:
            connection = original(dsn, joined(connection_factory, watched_connection), **options)
        belongs_to_a_driver(connection.fileno())
        return connection

    watched_cursor, watched_connection = subclass(plain.cursor), subclass(plain.connection)
    _watch(watched_cursor, _PSYCOPG2, preceded)
    watched_connection.cursor, module._connect = cursor, connect
