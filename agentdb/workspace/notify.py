"""Linux's inotify: which entries of some folders have been touched, without looking at the rest."""

import ctypes
import os
import select
import struct
import sys
from contextlib import suppress
from typing import Final

# Modified, attributes, closed after writing, moved out, moved in, created, removed.
_WANTED: Final = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200
_OVERFLOWED: Final = 0x4000
_HEADER = struct.Struct("iIII")


class Notifications:
    """Raises OSError where the system has no inotify, or no more of it to spare."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise OSError("inotify is Linux's")
        library = ctypes.CDLL(None, use_errno=True)
        self._add_watch = library.inotify_add_watch
        self._descriptor = _checked(library.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self._folders: dict[int, str] = {}
        self._poll = select.poll()
        self._poll.register(self._descriptor, select.POLLIN)

    def add(self, folder: str) -> None:
        with suppress(FileNotFoundError, PermissionError):
            number = _checked(self._add_watch(self._descriptor, os.fsencode(folder), _WANTED))
            self._folders[number] = folder

    def touched(self) -> set[str] | None:
        """The paths since the last call, or None if there were too many for the system to keep."""
        paths, is_whole = set(), True
        while self._poll.poll(0):
            data, offset = os.read(self._descriptor, 2**16), 0
            while offset < len(data):
                number, mask, _, length = _HEADER.unpack_from(data, offset)
                offset += _HEADER.size + length
                name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                is_whole = is_whole and not mask & _OVERFLOWED
                if name and number in self._folders:
                    paths.add(os.path.join(self._folders[number], name))
        return paths if is_whole else None

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._descriptor)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
