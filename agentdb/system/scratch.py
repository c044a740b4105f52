"""Temporary folders, which hold traces and so must not outlast a killed process for long."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final

from agentdb.system.files import remove_tree
from agentdb.system.locks import locked

PREFIX: Final = "agentdb-scratch-"


def temporary_folder() -> str:
    """Not from `tempfile`, which would remember it before the program could choose another."""
    named = (os.environ.get(name, "") for name in ("TMPDIR", "TEMP", "TMP"))
    usable = (each for each in named if os.path.isdir(each) and os.access(each, os.W_OK))
    return os.path.realpath(next(usable, "/tmp"))


def locked_folder(holder: ExitStack) -> str:
    """A new private folder. Once `holder` has let go of it, the next sweep removes it."""
    while True:
        folder = os.path.join(temporary_folder(), PREFIX + os.urandom(6).hex())
        os.mkdir(folder, 0o700)
        with suppress(OSError):
            holder.enter_context(locked(folder, wait=True))
        if os.path.isdir(folder):  # another process may have swept it before it was locked
            return folder


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A private folder, locked while it is in use."""
    sweep()
    with ExitStack() as holder:
        folder = locked_folder(holder)
        try:
            yield folder
        finally:
            with suppress(FileNotFoundError):
                remove_tree(folder)


def sweep() -> None:
    """Remove the folders that nobody has locked."""
    for folder in Path(temporary_folder()).glob(f"{PREFIX}*"):
        with suppress(OSError), locked(folder, wait=False):
            remove_tree(folder)
