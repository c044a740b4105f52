"""The files that the program keeps open for writing, such as its log.

Python holds back what is written to them. That is flushed at each step's start and end. Otherwise
a tool's lines would reach the disk during another step, and be lost when the tool is served.
"""

import gc
import io
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from agentdb.workspace import databases, descriptors

Use = Literal["append", "write", "connect"]

_WRITING = os.O_WRONLY | os.O_RDWR
_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO)


@dataclass(slots=True)
class _Open:
    inode: descriptors.Inode
    numbers: list[int]
    files: "list[weakref.ref[Any]]" = field(default_factory=list)


class Handles:
    def __init__(self) -> None:
        self._open: dict[str, _Open] = {}
        self._listing: dict[descriptors.Inode, list[int]] | None = None

    def forget_closed(self) -> None:
        """Call before each round of `flush`."""
        self._listing = None
        for path, held in list(self._open.items()):
            if not any(descriptors.is_on(number, held.inode) for number in held.numbers):
                del self._open[path]

    def flush(self, path: str, *, look: bool = False, buffered: bool = True) -> bool:
        """Returns whether the file is open. `look` says that it may have been opened lately."""
        if look:
            self._look_for(path, buffered)
        held = self._open.get(path)
        for reference in held.files if held else ():
            with suppress(Exception):  # it is gone, closed, or in the middle of a write
                reference().flush()  # type: ignore[union-attr]
        return held is not None

    def is_a_log(self, path: str) -> bool:
        """Whether Python has it open for text, or to append. Then its position is all its state."""
        files = [reference() for reference in self._open[path].files] if path in self._open else []
        return any(type(f) is io.TextIOWrapper or "a" in getattr(f, "mode", "") for f in files)

    def holds(self, descriptor: int) -> bool:
        return any(descriptor in held.numbers for held in list(self._open.values()))

    def _look_for(self, path: str, buffered: bool) -> None:
        if self._listing is None:
            self._listing = descriptors.open_files()
        try:
            inode = descriptors.inode_of(os.lstat(path))
        except OSError:
            return
        if numbers := self._listing.get(inode):
            self._open[path] = _Open(inode, numbers, _files_on(numbers) if buffered else [])


def open_for_writing(is_wanted: Callable[[str], bool]) -> dict[str, Use]:
    """The files that the process may write with no further notice, each flushed first."""
    found: dict[str, Use] = {}
    for numbers in descriptors.open_files().values():
        with suppress(OSError):  # another thread has just closed it
            path = descriptors.path_of(numbers[0])
            flags = [each for each in map(descriptors.flags_of, numbers) if each & _WRITING]
            is_whole = os.path.isfile(path) and databases.owner_of(path) == path
            if flags and is_whole and is_wanted(path):
                found[path] = "connect" if databases.is_database(path) else _flushed(numbers, flags)
    return found


def _flushed(numbers: list[int], flags: list[int]) -> Use:
    for reference in _files_on(numbers):
        with suppress(Exception):
            reference().flush()  # type: ignore[union-attr]
    only_appends = all(each & os.O_APPEND and not each & os.O_RDWR for each in flags)
    return "append" if only_appends else "write"


@contextmanager
def positions_kept(files: dict[str, Use]) -> Iterator[None]:
    """Move each open file back to where it stood, so that putting it back leaves no hole."""
    before = []
    for path in (path for path, use in files.items() if use == "write"):
        for number in descriptors.descriptors_of(path):
            with suppress(OSError):
                inode = descriptors.inode_of(os.fstat(number))
                before.append((inode, number, os.lseek(number, 0, os.SEEK_CUR)))
    try:
        yield
    finally:
        for inode, number, position in before:
            if descriptors.is_on(number, inode) and position >= os.fstat(number).st_size:
                os.lseek(number, position, os.SEEK_SET)


def is_plain(file: Any) -> bool:
    """Whether nothing lies between it and the disk, as a compressor does."""
    with suppress(ValueError):  # it has been detached
        file = file.buffer if type(file) is io.TextIOWrapper else file
        file = file.raw if type(file) in _FILES[1:3] else file
    return type(file) is io.FileIO


def _files_on(numbers: list[int]) -> "list[weakref.ref[Any]]":
    """They are found on the heap, as replacing `open` would show. A new one is usually young."""
    found = []
    missing = set(numbers)
    for generation in range(3):
        for candidate in gc.get_objects(generation):
            if type(candidate) in _FILES and is_plain(candidate):
                with suppress(Exception):
                    if (number := candidate.fileno()) in numbers:
                        found.append(weakref.ref(candidate))
                        missing.discard(number)
        if not missing:
            break
    return found
