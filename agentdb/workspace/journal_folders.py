"""Where the journal of a project is kept. It is outside the project, whose files it puts back."""

import os
from collections.abc import Callable
from typing import Final

from agentdb.system.user_folders import state_folder

NOTES: Final = "notes"  # the file that a journal's folder has while there is something to put back

Say = Callable[[str], None]


def journals_folder() -> str:
    return os.path.join(state_folder(), "journals")


def folder_of(root: str) -> str:
    """Named by the project's inode, so that it is found again after a rename."""
    try:
        status = os.stat(root)
    except OSError:
        return ""
    return os.path.join(journals_folder(), str(status.st_ino))
