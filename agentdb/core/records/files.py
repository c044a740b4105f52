"""Records of the files that a run read and changed.

A path's state is stored as `[kind, mode, size, identity, mtime]`, which workspace/states.py reads.
"""

from collections.abc import Sequence
from typing import Any

from agentdb.core import events as kinds
from agentdb.core.events import Event
from agentdb.core.records.base import Record, column, computed, flag, key
from agentdb.core.text import storable


def _path_in(event: Event) -> str:
    return str(event.data.get("path", event.name))


def _set_path(event: Event, path: str) -> None:
    event.name = storable(path)
    if event.name == path:
        event.data.pop("path", None)
    else:  # it is not UTF-8, which only JSON can spell
        event.data["path"] = path


class PathRecord(Record):
    """What `FileFound` and `FileChanged` share."""

    path: str = computed(_path_in, _set_path)  # relative, if it is in the project
    # The step whose work it was, or None for the program's own code outside any step.
    inside: int | None = column("parent_step", default=None)
    before: list[Any] | None = key("from", default=None)
    after: list[Any] | None = key("to", default=None)
    # Whether the program had opened the file only to append.
    appended: bool = flag("appended", default=False)


class FileFound(PathRecord):
    """What a path held `before` the run wrote there."""

    KIND = kinds.FILE_FOUND


class FileChanged(PathRecord):
    KIND = kinds.FILE_CHANGED

    step: int = column("step", 0)  # `inside`, or else the latest step that had started
    number: int = column("number", 0)
    word: str = column("type", "")  # created, changed or removed
    grew: bool = flag("grew", default=False)  # the new bytes are the old ones and some more


class FileVersion(Record):
    """`value` is a part of a file's bytes, or a patch: how they differ from another version's."""

    KIND = kinds.FILE_VERSION

    identity: str = column("name", "")  # the digest of the bytes, keyed if they hold a secret
    part: int | None = column("number", default=None)  # from 0
    parts: int | None = key("parts", default=None)
    # For a patch: the other version, the sizes of that and of this, and where each piece goes.
    base: str | None = key("base", default=None)
    sizes: Sequence[int] = key("sizes", default=())
    offsets: Sequence[int] = key("at", default=())
    is_redacted: bool = flag("redacted", default=False)


class FilesRead(Record):
    KIND = kinds.FILES_READ

    stamps: Sequence[list[str]] = key("read", ())  # each is `[path, stamp]`
