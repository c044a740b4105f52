"""Finding the journals that killed replays and forks left. Every command looks for them."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from agentdb.system.locks import locked
from agentdb.workspace.journal_folders import NOTES, Say, folder_of, journals_folder


def recover(say: Say) -> None:
    """Put back the real files of every journal whose process is gone."""
    try:
        folders = [os.path.join(journals_folder(), name) for name in os.listdir(journals_folder())]
    except OSError:
        return
    for folder in folders:
        if os.path.exists(os.path.join(folder, NOTES)):
            with suppress(BlockingIOError), locked(folder, wait=False):
                put_back_from(folder, say)


def wait_until_free(root: str, say: Say, is_ancestor: Callable[[int], bool]) -> None:
    """Let no program start among another's rewound files, unless that other has started it."""
    folder = folder_of(root)
    if not (folder and os.path.exists(os.path.join(folder, NOTES))):
        return None
    from agentdb.workspace.putting_back import Notes

    with suppress(BlockingIOError), locked(folder, wait=False):
        return put_back_from(folder, say)
    pid = Notes.read(folder).pid
    if pid is None or not is_ancestor(pid):
        say(f"waiting for a replay or fork (process {pid}) to be done with this folder.")
        with locked(folder, wait=True):
            put_back_from(folder, say)


def put_back_from(folder: str, say: Say) -> None:
    """Call with the journal's folder locked."""
    from agentdb.workspace.putting_back import Notes, put_back

    notes = Notes.read(folder)
    if notes.root and folder_of(notes.root) != folder:
        here = Path.cwd()
        roots = (str(each) for each in (here, *here.parents) if folder_of(str(each)) == folder)
        if (root := next(roots, None)) is None:
            return  # it waits for a command in that project
        notes.move_to(root)
        if not notes.fits_the_folder():
            notes.abandon(say)
            return
    if notes.saved or notes.has_child:
        say("putting back the files of a replay or fork that was cut short.")
    put_back(notes, say)
