"""Finding, creating and opening the store's file.

A file that is not an agentdb store is refused without being changed, since `--db` may name any
database. An older store is upgraded as it is opened, unless it is only to be read. Every error
leaves as a StoreError that names the store and says what to try.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Final
from urllib.parse import quote

from agentdb.core.errors import StoreError
from agentdb.core.wording import command
from agentdb.store.durability import sync_folders
from agentdb.store.locks import Hold, close_idle_pins
from agentdb.store.versioning import APPLICATION_ID, FORMAT, SAME_TABLES, create_schema

BUSY_SECONDS: Final = 30.0
DEFAULT: Final = Path(".agentdb", "agent.db")


class Connection(sqlite3.Connection):
    """What `connect` returns. Its locks are safe from the rest of the process: see `locks.py`."""

    hold: Hold

    def close(self) -> None:
        if hasattr(self, "hold"):
            self.hold.release()
        super().close()
        close_idle_pins()


def locate(given: str | os.PathLike[str] | None = None) -> Path:
    """The store that a command means, whether or not it exists yet."""
    if chosen := given or os.environ.get("AGENTDB_DB"):
        if "://" in str(chosen):  # not repeated, as it may hold a password
            raise StoreError(
                "--db and AGENTDB_DB take the path of a file, and not a URL.",
                "Fetch a shared store's runs with `agentdb pull URL`.",
            )
        path = Path(os.path.expanduser(chosen)).absolute()
        # A project's folder, or its `.agentdb`, stands for the store that is in it.
        inside = (file for file in (path / DEFAULT, path / DEFAULT.name) if os.path.isfile(file))
        return next(inside, path)
    here = Path.cwd()
    nearest = (folder / DEFAULT for folder in (here, *here.parents))
    return next((path for path in nearest if os.path.isfile(path)), here / DEFAULT)


@contextmanager
def translated(path: Path) -> Iterator[None]:
    """Turn the driver's and the system's errors into ones that name the store and a remedy."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        name = getattr(error, "sqlite_errorname", None) or ""
        if name == "SQLITE_NOTADB":
            raise _not_a_store(path) from None
        cause = str(error)
        if isinstance(error, OSError) and error.strerror:
            cause = error.strerror
        if name.startswith("SQLITE_CORRUPT"):
            hint = f"`{command('verify')}` says how far the damage goes."
        elif name.startswith("SQLITE_BUSY"):
            hint = "Another program is holding a write transaction open. End it and try again."
        else:
            hint = (
                "Check the folder's permissions and free space, or choose another with --db PATH."
            )
        raise StoreError(f"Cannot use the store at {path}: {cause}.", hint) from None


def _not_a_store(path: Path) -> StoreError:
    return StoreError(f"{path} is not an agentdb store.", "Check --db and AGENTDB_DB.")


def _no_store(path: Path) -> StoreError:
    return StoreError(
        f"There is no store at {path}.",
        f"Record a run with `{command('run', 'SCRIPT')}`, try `agentdb demo`, or pass --db PATH.",
    )


def connect(
    path: Path, *, create: bool = False, read_only: bool = False, durable: bool = False
) -> Connection:
    """A connection in autocommit mode to a store of the current format."""
    with translated(path):
        if path.exists():
            _check_from_outside(path)
        elif create:
            _make_file(path)
        else:
            raise _no_store(path)
        connection = _open(path, "rw")
        try:
            if read_only:  # not mode=ro, which would leave a WAL behind
                connection.execute("PRAGMA query_only = true")
            _bring_up_to_date(connection, path, create, read_only)
            connection.hold = Hold(path)
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            if durable:
                connection.execute("PRAGMA fullfsync = ON")  # on macOS, fsync is not enough
                if create:
                    sync_folders(path)
            # Each checkpoint waits for the disk twice. This is one for every 16 MB.
            connection.execute("PRAGMA wal_autocheckpoint = 16000")
        except BaseException:
            connection.close()
            raise
        return connection


def _check_from_outside(path: Path) -> None:
    """Refuse someone else's file in the cases where opening it to write could change it."""
    # SQLite takes a file of one byte for an empty database.
    if not path.is_file() or path.stat().st_size == 1:
        raise _not_a_store(path)
    # The last writer to close folds the WAL into the file.
    if os.path.exists(f"{path.resolve()}-wal"):
        with closing(_open(path, "ro")) as reader:
            _format_of(reader, path)


def connect_read_only(path: Path) -> sqlite3.Connection:
    """A connection that cannot write, to a store that `connect` has already checked."""
    with translated(path):
        return _open(path, "ro")


@contextmanager
def peek(path: Path) -> Iterator[tuple[sqlite3.Connection, int | None]]:
    """A connection for a quick look that leaves no trace, and the store's format."""
    with translated(path):
        if not path.is_file() or path.stat().st_size == 1:
            raise _not_a_store(path) if path.exists() else _no_store(path)
        mode = "ro" if os.path.exists(f"{path.resolve()}-wal") else "ro&immutable=1"
        with closing(_open(path, mode)) as connection:
            connection.execute("PRAGMA busy_timeout = 1000")
            yield connection, _format_of(connection, path)


def any_text(data: bytes) -> str:
    """A `text_factory` that loses nothing. SQLite's text is any bytes, and not always UTF-8."""
    return data.decode(errors="surrogateescape")


def is_writable(path: Path) -> bool:
    return os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK)


def _open(path: Path, mode: str) -> Connection:
    # A WAL reader has to create files beside the store, and only a writer can clear them away.
    # Where there is no WAL, nobody is writing either.
    if not is_writable(path) and not os.path.exists(f"{path.resolve()}-wal"):
        mode = "ro&immutable=1"
    return Connection(
        # Not as_uri(), which on newer Pythons imports all of urllib.request.
        f"file:///{quote(os.fsencode(path.as_posix().lstrip('/')))}?mode={mode}",
        uri=True,
        timeout=BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )


def _make_file(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    ignore = path.with_name(".gitignore")
    if path.parent.name == DEFAULT.parent.name and not ignore.exists():
        ignore.write_text("*\n")
    # Made under another name: closing the store itself would drop another thread's locks on it.
    draft = path.with_name(f"{path.name}-{os.urandom(4).hex()}")
    os.close(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    try:
        os.link(draft, path)
    except FileExistsError:
        pass
    except OSError:  # a file system without hard links
        path.touch(0o600)
    finally:
        draft.unlink()


def remove_empty(path: Path, *, folder_too: bool) -> None:
    """Undo the making of a store, unless another process has opened it since."""
    if os.path.exists(f"{path}-wal"):
        return
    with suppress(OSError):
        path.unlink()
        if folder_too:
            (path.parent / ".gitignore").unlink(missing_ok=True)
            path.parent.rmdir()


def _format_of(connection: sqlite3.Connection, path: Path) -> int | None:
    """The store's format number, or None if the file is still empty."""
    application, version, objects = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application == version == objects == 0:
        return None
    if application != APPLICATION_ID:
        raise _not_a_store(path)
    if version > FORMAT:
        raise StoreError(
            f"{path} was written by a newer agentdb (format {version}; this one reads {FORMAT}).",
            "Upgrade agentdb to open it.",
        )
    return int(version)


def _bring_up_to_date(
    connection: sqlite3.Connection, path: Path, create: bool, read_only: bool
) -> None:
    version = _format_of(connection, path)
    if version is None:
        if not create:
            raise StoreError(
                f"{path} is empty, and not yet an agentdb store.",
                f"Record a run with `{command('run', 'SCRIPT')}`, or check --db and AGENTDB_DB.",
            )
        _create(connection, path)
    elif version < FORMAT:
        if read_only or not is_writable(path):
            if version >= SAME_TABLES:
                return
            raise StoreError(
                f"{path} has an older format ({version}) and is read-only.",
                "Open a copy that can be written, and it will be upgraded.",
            )
        from agentdb.store.migrate import migrate

        migrate(path, BUSY_SECONDS)


def _create(connection: sqlite3.Connection, path: Path) -> None:
    with suppress(OSError):  # it may be an empty file that someone else made
        path.chmod(0o600)
    # A commit writes a page of each table and index that it touches, so small pages are quicker.
    connection.execute("PRAGMA page_size = 1024")
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # this pragma does not wait for a lock
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if _format_of(connection, path) is None:
            create_schema(connection)
