"""Naming a store in a command that is suggested to the user."""

import os
from pathlib import Path

from agentdb.store.connection import DEFAULT


def db_argument(store: Path) -> str | None:
    """Return what --db must be for a command to find this store, or None if it needs no --db.

    AGENTDB_DB does not count as finding it, since it may have been set for one command only.
    """
    try:
        here = Path.cwd()
    except OSError:  # the working folder has been removed
        return str(store)
    candidates = [folder / DEFAULT for folder in (here, *here.parents)]
    nearest = next((path for path in candidates if os.path.isfile(path)), candidates[0])
    found_without_db = [nearest, Path(os.environ.get("AGENTDB_DB") or nearest).expanduser()]
    if all(os.path.realpath(path) == os.path.realpath(store) for path in found_without_db):
        return None
    return str(store.relative_to(here) if store.is_relative_to(here) else store)
