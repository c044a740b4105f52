"""The files that a run read. Only a stamp of each is kept, to tell later that it has changed."""

import os
from collections.abc import Iterable
from typing import Final

from agentdb.core.events import Event, digest
from agentdb.core.records.files import FilesRead
from agentdb.core.secret_labels import current, is_foreign, keyed
from agentdb.workspace import descriptors
from agentdb.workspace.places import may_hold_secrets

MOST_READS: Final = 2000  # of one run
_MOST_HASHED: Final = 2**20  # bytes
MISSING: Final = "missing"


def stamp_now(path: str) -> str:
    """Of a small file's bytes, so that saving it unchanged does not count. Empty for a device."""
    try:
        status = os.stat(path)
        if not os.path.isfile(path):
            return ""
        if status.st_size > _MOST_HASHED or may_hold_secrets(path):
            return f"{status.st_size}-{status.st_mtime_ns}"
        # The file may hold a password, and a plain hash would confirm a guess at it.
        return keyed(digest(descriptors.read(path))[:8])
    except OSError:
        return MISSING


def has_changed(path: str, stamp: str) -> bool:
    """A hash under another user's key cannot be checked, so only a missing file is told."""
    now = stamp_now(path)
    if "-" in stamp or MISSING in (stamp, now):
        return now != stamp
    return not is_foreign(stamp) and now != current(stamp)


def reads_event(stamps: dict[str, str]) -> Event:
    return FilesRead(stamps=[list(pair) for pair in stamps.items()]).to_event()


def reads_in(events: Iterable[Event]) -> dict[str, str]:
    stamps: dict[str, str] = {}
    for event in events:
        for name, stamp in FilesRead.from_event(event).stamps:
            stamps.setdefault(name, stamp)
    return stamps
