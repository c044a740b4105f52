"""Ending a replay or a fork whose command has died, so that it pays for nothing more.

A command that gets SIGKILL can do nothing about it, and a thread in the agent's process would show
there. So a shell waits on a pipe that only the command holds.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

# SIGTERM comes first, so that the run is ended in the store and a journal puts the files back.
_WATCH: Final = """
read -r _
kill -s TERM -- "$0"
for _ in 1 2 3; do sleep 1; kill -s 0 -- "$0" || exit; done
kill -s KILL -- "$0"
"""


@contextmanager
def tethered(pid: int, *, with_its_group: bool) -> Iterator[None]:
    """The process is ended if this one dies within the block."""
    if sys.platform == "win32":
        yield
        return
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCH, str(-pid if with_its_group else pid)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of whatever ends this process's group
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()
