"""The files that the program keeps open for writing, such as its log.

Python holds back what is written to them. That is flushed at each step's start and end. Otherwise
a tool's lines would reach the disk during another step, and be lost when the tool is served.
"""

import gc
import io
import os
import weakref
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agentdb.workspace import descriptors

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
