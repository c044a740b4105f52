"""Finding the journals that killed replays and forks left. Every command looks for them."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Final

from agentdb.core.events import digest
from agentdb.store.files import locked
from agentdb.workspace.places import state_folder

NOTES: Final = "notes"  # the file that a journal's folder has while there is something to put back

Say = Callable[[str], None]


def _journals() -> str:
    return os.path.join(state_folder(), "journals")


def folder_of(root: str) -> str:
    return os.path.join(_journals(), digest(os.fsencode(root)))


def recover(say: Say) -> None:
    """Put back the real files of every journal whose process is gone."""
    try:
        folders = [os.path.join(_journals(), name) for name in os.listdir(_journals())]
    except OSError:
        return
    for folder in folders:
        if os.path.exists(os.path.join(folder, NOTES)):
            with suppress(BlockingIOError), locked(folder, wait=False):
                _put_back(folder, say)


def wait_until_free(root: str, say: Say, is_ancestor: Callable[[int], bool]) -> None:
    """Let no program start among another's rewound files, unless that other has started it."""
    folder = folder_of(root)
    if not os.path.exists(os.path.join(folder, NOTES)):
        return None
    from agentdb.workspace.putting_back import Notes

    with suppress(BlockingIOError), locked(folder, wait=False):
        return _put_back(folder, say)
    pid = Notes.read(folder).pid
    if pid is None or not is_ancestor(pid):
        say(f"waiting for a replay or fork (process {pid}) to be done with this folder.")
        with locked(folder, wait=True):
            _put_back(folder, say)


def _put_back(folder: str, say: Say) -> None:
    from agentdb.workspace.putting_back import Notes, put_back

    notes = Notes.read(folder)
    if notes.saved or notes.has_child:
        say("putting back the files of a replay or fork that was cut short.")
    put_back(notes, say)
