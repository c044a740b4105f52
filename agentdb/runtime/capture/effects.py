"""Seeing the program's effects, for the fence.

An audit hook sees files opened for writing, renamed or removed, connections and subprocesses.
Three things that raise no audit event are patched: `sendall`, multiprocessing, and sqlite3.
Writes to a file that is already open, and whatever else a C extension does, are not seen.
"""

import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

from agentdb.core.text import shorten
from agentdb.runtime.capture.housekeeping import accountable_scope
from agentdb.runtime.importer import when_imported
from agentdb.runtime.project import Project, hidden
from agentdb.runtime.recorder import open_recorders

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_TRUNC | os.O_CREAT
_HARMLESS_PATHS = ("/dev/null", "/dev/std", "/dev/tty", "/dev/fd/", "/dev/pts/", "/proc/self/fd/")
_temporary: set[str] = set()


def install() -> None:
    sys.addaudithook(_audit)
    when_imported("socket", _patch_socket)
    when_imported("multiprocessing.process", _patch_multiprocessing)
    when_imported("sqlite3", _patch_sqlite)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _HANDLERS:
        _HANDLERS[event](*args)


def _notice(kind: str, target: Callable[[Project], str | None]) -> None:
    """`target` is asked only if the effect counts, and returns None for a harmless one."""
    scope = accountable_scope()
    if scope is not None and (name := target(scope.recorder.project)) is not None:
        scope.recorder.fence.notice(scope, kind, name)


def _file_name(project: Project, path: Any, directory: Any = None) -> str | None:
    if isinstance(path, int):
        return None  # a descriptor that is already open
    name = os.fsdecode(path)
    if isinstance(directory, int) and directory >= 0:
        with suppress(OSError):
            name = os.path.join(os.readlink(f"/proc/self/fd/{directory}"), name)
    absolute = Path(os.path.abspath(name))
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if str(absolute).startswith(_HARMLESS_PATHS) or "__pycache__" in absolute.parts:
        return None
    if any(str(each) in _temporary for each in (absolute, *absolute.parents)):
        return None
    if absolute.is_relative_to(cache) and not project.root.is_relative_to(cache):
        return None
    return project.relative(Path(os.path.realpath(absolute.parent), absolute.name))


def _changed(path: Any, directory: Any = None) -> None:
    _notice("file", lambda project: _file_name(project, path, directory))


def _opened(path: Any, mode: Any, flags: int) -> None:
    if flags & _WRITING:
        _changed(path)


def _made_folder(path: Any, mode: Any, directory: Any) -> None:
    if not os.path.exists(path):
        _changed(path, directory)


def _removed(path: Any, directory: Any) -> None:
    if directory not in (None, -1) or os.path.lexists(path):
        _changed(path, directory)


def _renamed(source: Any, destination: Any, source_folder: Any, destination_folder: Any) -> None:
    _changed(destination, destination_folder)
    _changed(source, source_folder)


def _made_temporary(path: Any) -> None:
    _temporary.add(os.path.abspath(os.fsdecode(path)))


def _connected(_: Any, address: Any) -> None:
    if address:
        host_and_port = isinstance(address, tuple) and len(address) > 1
        _notice(
            "network", lambda _: f"{address[0]}:{address[1]}" if host_and_port else str(address)
        )


def _started(command: Any) -> None:
    words = command if isinstance(command, list | tuple) else None

    def name(_: Project) -> str:
        return shorten(shlex.join(map(os.fsdecode, words)) if words else os.fsdecode(command), 200)

    _notice("process", name)


def _set_variable(name: Any, value: Any) -> None:
    # As when a .env file is loaded after the program has started.
    for recorder in list(open_recorders):
        recorder.redactor.learn_variable(os.fsdecode(name), os.fsdecode(value))


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "os.mkdir": _made_folder,
    "os.remove": _removed,
    "os.rmdir": _removed,
    "os.rename": _renamed,
    "os.link": lambda source, destination, *folders: _changed(destination, folders[-1]),
    "os.symlink": lambda source, destination, folder: _changed(destination, folder),
    "os.truncate": lambda path, length: _changed(path),
    "os.chmod": lambda path, mode, folder: _changed(path, folder),
    "os.chown": lambda path, user, group, folder: _changed(path, folder),
    "tempfile.mkstemp": _made_temporary,
    "tempfile.mkdtemp": _made_temporary,
    "socket.connect": _connected,
    "socket.sendto": _connected,
    "socket.sendmsg": _connected,
    "subprocess.Popen": lambda executable, args, *rest: _started(args),
    "os.posix_spawn": lambda path, args, environment: _started(args),
    "os.exec": lambda path, args, environment: _started(args),
    "os.system": _started,
    "os.fork": lambda: _started("fork"),
    "os.forkpty": lambda: _started("fork"),
    "os.putenv": _set_variable,
}


def _patch_socket(module: Any) -> None:
    original = module.socket.sendall

    @wraps(original)
    def sendall(self: Any, *args: Any) -> Any:
        with hidden:
            # A socket with a listener on its own port is a server's answer to a caller.
            with suppress(OSError):
                if self.getsockname() not in listening:
                    _connected(self, self.getpeername())
            return original(self, *args)

    accept = module.socket.accept
    listening: set[Any] = set()

    @wraps(accept)
    def accept_and_remember(self: Any) -> Any:
        with hidden:
            connection, address = accept(self)
        with suppress(OSError):
            listening.add(connection.getsockname())
        return connection, address

    module.socket.sendall, module.socket.accept = sendall, accept_and_remember


def _patch_multiprocessing(module: Any) -> None:
    original = module.BaseProcess.start

    @wraps(original)
    def start(self: Any) -> None:
        with hidden:
            _started("multiprocessing")
            original(self)

    module.BaseProcess.start = start


def _patch_sqlite(module: Any) -> None:
    original = module.connect
    writes = (module.SQLITE_INSERT, module.SQLITE_UPDATE, module.SQLITE_DELETE)

    @wraps(original)
    def connect(database: Any, *args: Any, **options: Any) -> Any:
        if len(args) < 6:
            options["cached_statements"] = 0  # a cached statement is not authorized again
        with hidden:
            connection = original(database, *args, **options)
        file = module.Cursor(connection).execute("PRAGMA database_list").fetchone()[2]

        def name(project: Project, table: str) -> str | None:
            return (found := _file_name(project, file)) and f"{found}:{table}"

        def authorize(action: int, table: str, _: Any, schema: str, __: Any) -> int:
            if action in writes and schema != "temp" and not table.startswith("sqlite_"):
                _notice("database", lambda project: name(project, table))
            return 0

        if file:  # not in memory
            connection.set_authorizer(authorize)
        return connection

    module.connect = module.dbapi2.connect = connect
