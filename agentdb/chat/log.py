"""A chat's log, and where its lines fall among the things that happened."""

import time
from bisect import bisect_left
from heapq import merge
from pathlib import Path

from agentdb.chat.folder import Folder
from agentdb.chat.transcript import Item


def _bytes_of(file: Path, offset: int = 0) -> bytes:
    try:
        with file.open("rb") as opened:
            opened.seek(offset)
            return opened.read()
    except OSError:
        return b""


def read_log(folder: Folder, offset: int = 0, *, replies: bool = False) -> tuple[list[Item], int]:
    """The lines from `offset` on, and where they end. `replies` are what a script said."""
    is_final = not folder.is_alive()
    *lines, rest = _bytes_of(folder.log, offset).split(b"\n")
    lines += [rest] if rest and is_final else []
    rows = map(bytes.split, _bytes_of(folder.marks).split(b"\n")[:-1] if lines else ())
    marks = sorted((int(end), float(at), int(start), said == b"1") for start, end, at, said in rows)
    items = []
    for line in lines:
        offset += len(line) + 1
        # What a child process wrote has no mark of its own, and takes the time of the next.
        nth = bisect_left(marks, (offset,))
        _, at, start, said = marks[nth] if nth < len(marks) else (0, time.time(), 0, False)
        if replies or not (said and start < offset):
            items.append(Item("log", at, {"text": line.decode(errors="replace").rstrip("\r")}))
    return items, offset


def interleaved(items: list[Item], lines: list[Item]) -> list[Item]:
    return list(merge(items, lines, key=lambda item: item.at))
