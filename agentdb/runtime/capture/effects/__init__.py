"""Seeing the program's effects, for the fence.

An audit hook sees files change, connections open and processes start. What raises no audit event
is patched. Writes to a file that is already open, and whatever else a C extension does, are not
seen.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

from agentdb.runtime.capture.effects import databases, files, processes, sockets, sqlite, upgrades
from agentdb.runtime.recorder import open_recorders


def install() -> None:
    sys.addaudithook(_audit)
    for module in (databases, processes, sockets, sqlite, upgrades):
        module.install()


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _HANDLERS:
        _HANDLERS[event](*args)


def _set_variable(name: Any, value: Any) -> None:
    # As when a .env file is loaded after the program has started.
    for recorder in list(open_recorders):
        recorder.redactor.learn_variable(os.fsdecode(name), os.fsdecode(value))


_HANDLERS: dict[str, Callable[..., None]] = {
    **files.AUDITED,
    **processes.AUDITED,
    **sockets.AUDITED,
    "os.putenv": _set_variable,
}
