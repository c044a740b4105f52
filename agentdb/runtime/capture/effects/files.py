"""Files that are opened for writing, renamed or removed."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentdb.runtime.capture.effects.notice import notice
from agentdb.runtime.project import Project

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_TRUNC | os.O_CREAT
_HARMLESS_PATHS = ("/dev/null", "/dev/std", "/dev/tty", "/dev/fd/", "/dev/pts/", "/proc/self/fd/")
_temporary: set[str] = set()


def file_name(project: Project, path: Any, directory: Any = None) -> str | None:
    """None for a file whose change is harmless."""
    if isinstance(path, int):
        return None  # a descriptor that is already open
    name = os.fsdecode(path)
    if isinstance(directory, int) and directory >= 0:
        with suppress(OSError):
            name = os.path.join(os.readlink(f"/proc/self/fd/{directory}"), name)
    absolute = Path(os.path.abspath(name))
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if str(absolute).startswith(_HARMLESS_PATHS) or "__pycache__" in absolute.parts:
        return None
    if any(str(each) in _temporary for each in (absolute, *absolute.parents)):
        return None
    if absolute.is_relative_to(cache) and not project.root.is_relative_to(cache):
        return None
    return project.relative(Path(os.path.realpath(absolute.parent), absolute.name))


def changed(path: Any, directory: Any = None) -> None:
    notice("file", lambda project: file_name(project, path, directory))


def _opened(path: Any, mode: Any, flags: int) -> None:
    if flags & _WRITING:
        changed(path)


def _made_folder(path: Any, mode: Any, directory: Any) -> None:
    if not os.path.exists(path):
        changed(path, directory)


def _removed(path: Any, directory: Any) -> None:
    if directory not in (None, -1) or os.path.lexists(path):
        changed(path, directory)


def _renamed(source: Any, destination: Any, source_folder: Any, destination_folder: Any) -> None:
    changed(destination, destination_folder)
    changed(source, source_folder)


def _made_temporary(path: Any) -> None:
    _temporary.add(os.path.abspath(os.fsdecode(path)))


AUDITED: dict[str, Callable[..., None]] = {
    "open": _opened,
    "os.mkdir": _made_folder,
    "os.remove": _removed,
    "os.rmdir": _removed,
    "os.rename": _renamed,
    "os.link": lambda source, destination, *folders: changed(destination, folders[-1]),
    "os.symlink": lambda source, destination, folder: changed(destination, folder),
    "os.truncate": lambda path, length: changed(path),
    "os.chmod": lambda path, mode, folder: changed(path, folder),
    "os.chown": lambda path, user, group, folder: changed(path, folder),
    "tempfile.mkstemp": _made_temporary,
    "tempfile.mkdtemp": _made_temporary,
}
