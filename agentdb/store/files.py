"""Naming the files beside a store, and writing a file privately or all at once."""

import os
from pathlib import Path
from typing import IO


def beside(store: str | os.PathLike[str], what: str) -> Path:
    """Such as `agent.db-live`. Every link to one store leads to the same place."""
    return Path(f"{os.path.realpath(store)}-{what}")


def appending(path: Path) -> IO[bytes]:
    """If the file is new, it is for its owner alone."""
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab")
