"""One side of a transfer: the same two tables through SQLAlchemy Core, in either database."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any, Final

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from agentdb.archive.sharing.address import shown
from agentdb.core.errors import StoreError, how_to_install
from agentdb.core.events import digest
from agentdb.store import schema
from agentdb.store.connection import any_text, connect
from agentdb.store.durability import is_durable
from agentdb.store.store import Store
from agentdb.store.versioning import CHECKSUMS, FORMAT, SAME_TABLES

Row = sa.Row[*tuple[Any, ...]]

# So that a server which does not answer, or goes away, is an error and not a wait.
_CONNECTION: Final = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
# A client that freezes loses its lock before those who wait for it give up.
_LOCK: Final = sa.text("""
    SELECT set_config('idle_in_transaction_session_timeout', '60s', true),
        set_config('lock_timeout', '300s', true), pg_advisory_xact_lock(:key)""")
_HINTS: Final = {
    "password": "Check the user and the password. PGPASSWORD or ~/.pgpass can hold it.",
    'database ".*" does not exist': "Check its name, or create it with `createdb`.",
    "permission denied|must be owner": "Ask the database's owner for that privilege.",
    "lock timeout": "Another client is still writing the same run. Try again.",
    "": "Check the URL, and that the server is running. Then repeat the command to go on.",
}
_UNFIT = re.compile("[\x00\x01\ud800-\udfff]")
_ESCAPED = re.compile("\x01([0-9a-f]{4})")


class Unfit(Exception):
    """Why one run cannot be transferred. The others still are."""


class _ServerText(sa.TypeDecorator[str]):
    """PostgreSQL takes no NUL or surrogate, so each is U+0001 and four hex digits."""

    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and _UNFIT.sub(lambda found: f"\x01{ord(found[0]):04x}", value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value and "\x01" in value:
            return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
        return value


class _FileText(sa.TypeDecorator[str]):
    """SQLite's text is any bytes, but its driver binds only UTF-8."""

    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> Any:
        return raw_bytes(value) if isinstance(value, str) and not value.isascii() else value

    def bind_expression(self, bindparam: sa.BindParameter[str]) -> sa.ColumnElement[str]:
        return sa.cast(bindparam, sa.Text)


def raw_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _table(table: sa.Table, text: sa.TypeDecorator[str]) -> sa.TableClause:
    types = {c.name: text if isinstance(c.type, sa.Text) else c.type for c in table.c}
    return sa.table(table.name, *(sa.column(*column) for column in types.items()))


class Side:
    def __init__(self, connection: sa.Connection, name: str, store: Store | None = None) -> None:
        self.name = name
        self.store = store  # only a file is one, with views
        # An older store that is only read is not upgraded.
        self.has_checksums = store.has_checksums if store else True
        self._connection = connection
        text = _FileText() if store else _ServerText()
        self.events, self.content = _table(schema.events, text), _table(schema.content, text)
        self.add_events = sa.insert(self.events)
        # Another client may be sending the same content for another run.
        self.add_content: sa.Insert = (
            sqlite.insert(self.content).on_conflict_do_nothing()
            if store
            else postgresql.insert(self.content).on_conflict_do_nothing()
        )

    @property
    def checksum(self) -> sa.ColumnElement[Any]:
        """That column of `events`, to select."""
        return self.events.c.checksum if self.has_checksums else sa.null().label("checksum")

    def rows(self, query: sa.Executable, **parameters: Any) -> Sequence[Row]:
        with _translated(self.name, self.store):
            return self._connection.execute(query, parameters).all()

    def stream(self, query: sa.Executable, size: int) -> Iterator[Sequence[Row]]:
        """Like `rows`, in pages, for a result too large to hold."""
        with _translated(self.name, self.store):
            options = {"yield_per": size}
            yield from self._connection.execute(query, execution_options=options).partitions()

    def write(self, insert: sa.Insert, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            with _translated(self.name, self.store):
                try:
                    self._connection.execute(insert, rows)
                except sa.exc.DataError as error:
                    raise Unfit(f"{self.name} cannot hold it: {_cause(error)}") from None

    def reading(self) -> AbstractContextManager[None]:
        """A transaction that sees one moment."""
        begin = "BEGIN" if self.store else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        return self._transaction(sa.text(begin))

    @contextmanager
    def writing(self, what: str) -> Iterator[None]:
        """A transaction that whoever else writes the same thing waits for."""
        key = int(digest(raw_bytes(f"agentdb {what}"))[:15], 16)
        lock = sa.text("BEGIN IMMEDIATE") if self.store else _LOCK.bindparams(key=key)
        with self.store.writing_alone() if self.store else nullcontext(), self._transaction(lock):
            yield

    @contextmanager
    def _transaction(self, first: sa.TextClause) -> Iterator[None]:
        with _translated(self.name, self.store), self._connection.begin():
            self._connection.execute(first)
            yield


@contextmanager
def of_store(store: Store, *, read_only: bool = False) -> Iterator[Side]:
    if not read_only:
        store.check_writable()
    with closing(connect(store.path, read_only=read_only, durable=is_durable())) as raw:
        raw.text_factory = any_text
        engine = sa.create_engine("sqlite://", creator=lambda: raw, poolclass=sa.NullPool)
        with engine.connect() as connection:
            yield Side(connection, str(store.path), store)


@contextmanager
def of_server(url: sa.URL, *, read_only: bool = False) -> Iterator[Side]:
    """Unless `read_only`, the tables are made or migrated."""
    name = shown(url)
    # With no handler, the driver's own remarks on a lost connection would be printed.
    if not (logger := logging.getLogger("psycopg")).handlers:
        logger.addHandler(logging.NullHandler())
    settings = {key: value for key, value in _CONNECTION.items() if key not in url.query}
    try:
        engine = sa.create_engine(
            url,
            poolclass=sa.NullPool,
            isolation_level="READ COMMITTED",  # or a writer would not see what it had waited for
            connect_args={**settings, "client_encoding": "utf8"},
        )
    except ImportError:
        raise StoreError(
            f"PostgreSQL needs the driver {url.get_driver_name()}, which is not installed.",
            f"{how_to_install('postgres')} adds the one for postgresql:// URLs.",
        ) from None
    except (sa.exc.ArgumentError, ValueError, TypeError):
        raise StoreError(f"The options in the URL of {name} are malformed.") from None
    with _translated(name, None), engine.connect() as connection:
        side = Side(connection, name)
        with side.reading():
            version = _format_of(connection, name)
            encoding = connection.scalar(sa.text("SHOW server_encoding"))
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(
                f"{name} keeps its text as {encoding}, which cannot hold every character.",
                "Create a database with ENCODING 'UTF8' TEMPLATE template0.",
            )
        side.has_checksums = version >= CHECKSUMS or not read_only
        if read_only and version < SAME_TABLES:
            raise StoreError(f"There is no store at {name}.", "The first `agentdb push` makes it.")
        if not read_only and version < FORMAT:
            from agentdb.store.migrate import upgrade

            with side.writing("the schema"):
                if _format_of(connection, name) < FORMAT:
                    upgrade(connection)
        yield side


def _format_of(connection: sa.Connection, name: str) -> int:
    """The number of the latest migration, or 0 if there has been none."""
    ours = {"alembic_version", *schema.metadata.tables}
    if not (present := ours.intersection(sa.inspect(connection).get_table_names())):
        return 0
    versions = sa.text("SELECT min(version_num) FROM alembic_version")
    version = str(connection.scalar(versions)) if present == ours else ""
    if not re.fullmatch(r"[0-9]{4}", version):
        raise StoreError(
            f"{name} is not an agentdb store: it has another program's table {min(present)}.",
            "Give agentdb a database of its own.",
        )
    if int(version) > FORMAT:
        raise StoreError(
            f"{name} was written by a newer agentdb (format {int(version)}; "
            f"this one reads {FORMAT}).",
            "Upgrade agentdb to use it.",
        )
    return int(version)


@contextmanager
def _translated(name: str, store: Store | None) -> Iterator[None]:
    try:
        yield
    except sa.exc.DBAPIError as error:
        cause = _cause(error)
        hint = next(hint for sign, hint in _HINTS.items() if re.search(sign, cause))
        if store and "malformed" in cause:
            hint = "`agentdb verify --db` with that path says how far the damage goes."
        elif store:
            hint = "Check its permissions and free space, and that no program keeps it locked."
        raise StoreError(f"Cannot use the store at {name}: {cause}.", hint) from None


def _cause(error: sa.exc.DBAPIError) -> str:
    """Only the driver's first line. The rest may quote the data."""
    line = str(error.orig).partition("\n")[0]
    return " ".join(line.rpartition("failed: ")[2].removeprefix("FATAL:").split()).rstrip(".")
