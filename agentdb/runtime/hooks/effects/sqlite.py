"""Writes through sqlite3, whose authorizer is told of each statement before it runs."""

import os
from functools import wraps
from itertools import islice
from typing import Any
from urllib.parse import unquote, urlsplit

from agentdb.runtime.hooks.effects.files import will_write
from agentdb.runtime.hooks.effects.notice import using_connection
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.importer import when_imported
from agentdb.runtime.scope.scopes import MAX_FRAMES, Lane, Scope
from agentdb.source.project import hidden
from agentdb.workspace.descriptors import Inode, open_files, path_of


def install() -> None:
    when_imported("sqlite3", _patch)
    when_imported("aiosqlite", _patch_aiosqlite)


def _file_of(database: Any) -> str | None:
    """None for a database in memory, or one that is opened only to be read."""
    name = os.fsdecode(database)
    if name.startswith("file:"):
        address = urlsplit(name)
        if any(word in address.query for word in ("mode=memory", "mode=ro", "immutable=1")):
            return None
        name = unquote(address.path)
    return None if name in ("", ":memory:") or "\0" in name else os.path.realpath(name)


def _connecting(database: Any) -> None:
    if isinstance(database, str | bytes | os.PathLike) and (file := _file_of(database)):
        will_write(file, "connect")


AUDITED = {"sqlite3.connect": _connecting}


def _patch(module: Any) -> None:
    original = module.connect
    only_reading = {
        getattr(module, f"SQLITE_{name}") for name in ("READ", "SELECT", "FUNCTION", "RECURSIVE")
    }

    @wraps(original)
    def connect(database: Any, *args: Any, **options: Any) -> Any:
        if len(args) < 6:
            options["cached_statements"] = 0  # a cached statement is not authorized again
        with hidden:
            connection = original(database, *args, **options)
        connection.set_authorizer(_Watcher(module, only_reading, _file_of(database)).authorize)
        return connection

    module.connect = module.dbapi2.connect = connect


class _Watcher:
    """One connection's. It is let go of with the connection, and so is its transaction."""

    def __init__(self, module: Any, only_reading: set[int], file: str | None) -> None:
        self._sqlite = module
        self._only_reading = only_reading
        self._files = [file] if file else []
        # The steps that have had a hand in the open transaction. None is the program's own code.
        self.writers: set[int | None] = set()
        self._outermost: str | None = None  # BEGIN, or the savepoint that began it
        self._open_before_attach: dict[Inode, list[int]] | None = None

    @property
    def name(self) -> str:
        return os.path.basename(self._files[0])

    def authorize(self, action: int, first: str, second: str, schema: str, _: Any) -> int:
        sqlite = self._sqlite
        if self._open_before_attach is not None and action != sqlite.SQLITE_ATTACH:
            self._find_attached()
        if self._files and action != sqlite.SQLITE_READ:
            using_connection()
        if action in self._only_reading or schema == "temp":
            return 0
        if action == sqlite.SQLITE_ATTACH:
            self._attach(first)
            return 0
        scope = scopes.current() if self._files else None
        if scope is None:
            return 0
        if action == sqlite.SQLITE_TRANSACTION:
            self._control(scope, first, "BEGIN")
        elif action == sqlite.SQLITE_SAVEPOINT:
            if first != "ROLLBACK" and self._outermost in (None, second):
                self._control(scope, first, second)
        elif action != sqlite.SQLITE_PRAGMA or second or "vacuum" in first or "optim" in first:
            if self._outermost:
                self._join(scope)
            self._announce(scope)
        return 0

    def _attach(self, name: str | None) -> None:
        """There is no name if it is a parameter. The file is then known once it is open."""
        if name is None:
            self._open_before_attach = self._open_before_attach or open_files()
        elif file := _file_of(name):
            self._files.append(file)
            will_write(file, "connect")

    def _find_attached(self) -> None:
        before = {n for numbers in (self._open_before_attach or {}).values() for n in numbers}
        new = {n for numbers in open_files().values() for n in numbers} - before
        self._open_before_attach = None
        for file in set(map(path_of, new)):
            if file and not file.endswith(("-wal", "-shm", "-journal")):
                self._attach(file)

    def _control(self, scope: Scope, verb: str, name: str) -> None:
        if verb == "BEGIN":
            self._outermost = self._outermost or name
            self._join(scope)
            return
        self._join(scope)
        if len(self.writers) > 1:
            for step in filter(None, self.writers):
                recorder_of(scope).files.known.entangle(step, f"an open transaction of {self.name}")
        self.writers, self._outermost = set(), None
        self._announce(scope)

    def _join(self, scope: Scope) -> None:
        self.writers.add(scope.step)
        recorder_of(scope).files.transactions.add(self)

    def _announce(self, scope: Scope) -> None:
        for file in self._files:
            recorder_of(scope).files.will_write(scope, file, "commit")


def _patch_aiosqlite(module: Any) -> None:
    """Its one thread works for every caller, so each job takes its caller's step and line along."""
    original = module.Connection._execute

    @wraps(original)
    def execute(self: Any, function: Any, /, *args: Any, **options: Any) -> Any:
        if (scope := scopes.current()) is None:
            return original(self, function, *args, **options)
        using_connection()
        origin = tuple(islice(scope.stack(), MAX_FRAMES))
        there = scope._replace(lane=Lane(scope.lane.name, origin))

        def job() -> Any:
            with hidden, scopes.within(there):
                return function(*args, **options)

        return original(self, job)

    module.Connection._execute = execute
