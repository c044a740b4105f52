"""Writes through sqlite3, whose authorizer is told of every table that a statement changes."""

from functools import wraps
from itertools import islice
from typing import Any

from agentdb.runtime import scope as scopes
from agentdb.runtime.capture.effects.files import file_name
from agentdb.runtime.capture.effects.notice import notice
from agentdb.runtime.capture.effects.sql import writes
from agentdb.runtime.importer import when_imported
from agentdb.runtime.project import hidden
from agentdb.runtime.scope import MAX_FRAMES, Lane


def install() -> None:
    when_imported("sqlite3", _patch)
    when_imported("aiosqlite", _patch_aiosqlite)


def _patch(module: Any) -> None:
    original = module.connect

    @wraps(original)
    def connect(database: Any, *args: Any, **options: Any) -> Any:
        if len(args) < 6:
            options["cached_statements"] = 0  # a cached statement is not authorized again
        with hidden:
            connection = original(database, *args, **options)
        if file := module.Cursor(connection).execute("PRAGMA database_list").fetchone()[2]:
            watcher = _Watcher(module, file)
            connection.set_authorizer(watcher.authorize)
            connection.set_trace_callback(watcher.trace)
        return connection

    module.connect = module.dbapi2.connect = connect


class _Watcher:
    def __init__(self, module: Any, file: str) -> None:
        self._sqlite = module
        self._file = file
        self._named: str | None = None  # by a CREATE, though it may exist already
        self._created: str | None = None

    def authorize(self, action: int, first: str, second: str, schema: str, _: Any) -> int:
        sqlite = self._sqlite
        if schema == "temp" or action == sqlite.SQLITE_READ:
            return 0
        if action in (sqlite.SQLITE_INSERT, sqlite.SQLITE_UPDATE, sqlite.SQLITE_DELETE):
            if not first.startswith("sqlite_"):
                self._notice(first)
            elif action == sqlite.SQLITE_UPDATE and self._named:
                self._creating(self._named)
        elif action in (sqlite.SQLITE_CREATE_TABLE, sqlite.SQLITE_CREATE_VIEW):
            self._named = first
        elif action in (sqlite.SQLITE_CREATE_INDEX, sqlite.SQLITE_CREATE_TRIGGER):
            self._creating(second)
        elif action in (sqlite.SQLITE_DROP_INDEX, sqlite.SQLITE_DROP_TRIGGER) or (
            action == sqlite.SQLITE_ALTER_TABLE and first != "temp"
        ):
            self._notice(second)
        return 0

    def _creating(self, table: str) -> None:
        # Only the authorizer can stop it, and only the trace can tell if it says IF NOT EXISTS.
        scope = scopes.current()
        if scope and scope.recorder.in_prefix:
            self._notice(table)
        else:
            self._created = table

    def trace(self, sql: str) -> None:
        table, self._named, self._created = self._created, None, None
        if table and any(writes(sql)):
            self._notice(table)

    def _notice(self, table: str) -> None:
        notice("database", lambda at: (found := file_name(at, self._file)) and f"{found}:{table}")


def _patch_aiosqlite(module: Any) -> None:
    """Its one thread works for every caller, so each job takes its caller's step and line along."""
    original = module.Connection._execute

    @wraps(original)
    def execute(self: Any, function: Any, /, *args: Any, **options: Any) -> Any:
        if (scope := scopes.current()) is None:
            return original(self, function, *args, **options)
        origin = tuple(islice(scope.recorder.project.stack(scope.lane), MAX_FRAMES))
        there = scope._replace(lane=Lane(scope.lane.name, origin))

        def job() -> Any:
            with hidden, scopes.within(there):
                return function(*args, **options)

        return original(self, job)

    module.Connection._execute = execute
