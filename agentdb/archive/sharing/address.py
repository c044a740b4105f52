"""What a remote's URL means. No error here repeats the URL, which may hold a password."""

import re
from pathlib import Path
from typing import Final

import sqlalchemy as sa

from agentdb.core.errors import BadInput
from agentdb.store.connection import locate

_FORMS: Final = "Give postgresql://USER@HOST/DATABASE, or the path of a store such as ../team.db."
_ENCODE: Final = "In a user name or password, write @ as %40 and ? as %3F. Or set PGPASSWORD."
_DRIVERS: Final = {
    "postgres": "psycopg",
    "postgresql": "psycopg",
    "postgresql+psycopg": "psycopg",
    "postgresql+psycopg2": "psycopg2",
}


def parse(address: str) -> Path | sa.URL:
    """A store's file, or a PostgreSQL database."""
    if "://" not in address:
        # A run's name or a mistyped URL must not become a new file.
        if not re.search(r"[./\\]", address) or re.search(r"^\w{2,}:|:.*@|password\s*=", address):
            raise BadInput("The remote is neither a URL nor a path.", _FORMS)
        return locate(address)
    try:
        url = sa.make_url(address)
    except (sa.exc.ArgumentError, ValueError):
        raise BadInput("The remote's URL is malformed.", _FORMS) from None
    if url.drivername in ("sqlite", "sqlite+pysqlite"):
        if url.host or url.username or url.query or url.database in (None, "", ":memory:"):
            raise BadInput(
                "A SQLite URL names a file, and nothing else.",
                "For example: sqlite:///relative.db or sqlite:////absolute/team.db",
            )
        return locate(url.database)
    if url.drivername not in _DRIVERS:
        raise BadInput(f"A remote cannot be a {url.drivername} URL.", _FORMS)
    # The rest of such a password would be taken for the host, and be looked up and printed.
    if address.count("@") > 1 or re.search(r"\?.*=.*@", address):
        raise BadInput("It is unclear where the password in the URL ends.", _ENCODE)
    return url.set(drivername=f"postgresql+{_DRIVERS[url.drivername]}")


def shown(url: sa.URL) -> str:
    """Without the password, or the query, which can hold one too."""
    bare = sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database)
    return bare.render_as_string()
