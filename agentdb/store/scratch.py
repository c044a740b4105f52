"""Temporary folders, which hold traces and so must not outlast a killed process for long."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Final

if sys.platform != "win32":
    import fcntl

_PREFIX: Final = "agentdb-scratch-"


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A private folder, locked while it is in use. Those that nobody has locked are removed."""
    _sweep()
    with ExitStack() as stack:
        while True:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=_PREFIX))
            with suppress(OSError):
                stack.enter_context(_locked(folder, wait=True))
            if os.path.isdir(folder):  # another process may have swept it before it was locked
                break
        yield folder


def _sweep() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(folder, wait=False):
            shutil.rmtree(folder)


@contextmanager
def _locked(folder: str | Path, *, wait: bool) -> Iterator[None]:
    if sys.platform == "win32":
        raise OSError("a folder cannot be locked")
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(descriptor).st_uid != os.geteuid():
            raise PermissionError("it is another user's")
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)
