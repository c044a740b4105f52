"""Copies of a folder's files, taken before anything that writes without notice can change them.

As with git's index, only a file whose signature is new is read again, so the copies are kept from
run to run, in the user's cache folder. They belong to no run: the earlier version of a file goes
into the store only once the file has changed.
"""

import os
import sqlite3
import stat
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Final

from agentdb.core.events import digest
from agentdb.system.files import remove_tree
from agentdb.system.locks import locked
from agentdb.system.user_folders import cache_folder
from agentdb.workspace import descriptors, disk
from agentdb.workspace.disk import Signature, Snapshot

MOST_BYTES: Final = 2 * 2**30  # of one folder's copies; the smallest files come first
_MOST_IN_A_ROW: Final = 2**20
_UNUSED_SECONDS: Final = 14 * 86_400


def _all_baselines() -> str:
    return os.path.join(cache_folder(), "baselines")


def drop_baselines() -> None:
    """Remove every copy that no run is using."""
    _sweep(time.time())


def _sweep(used_before: float) -> None:
    with suppress(OSError):
        for entry in list(os.scandir(_all_baselines())):
            if entry.stat().st_mtime <= used_before:
                with suppress(OSError), locked(entry.path, wait=False):
                    remove_tree(entry.path)


def _key(signature: Signature) -> str:
    """No two versions of any files share one, as it holds the inode and when that last changed."""
    return "%x-%x-%x-%x-%x" % signature[:5]  # noqa: UP031 - the quickest way, for every file


class Baseline:
    def __init__(self, name: str) -> None:
        """`name` says which folder it is of. Raises OSError or sqlite3.Error."""
        _sweep(time.time() - _UNUSED_SECONDS)
        self._folder = os.path.join(_all_baselines(), digest(os.fsencode(name)))
        os.makedirs(_all_baselines(), 0o700, exist_ok=True)
        os.makedirs(self._folder, 0o700, exist_ok=True)
        os.utime(self._folder)
        self._open = ExitStack()
        self._index = index = sqlite3.Connection(
            os.path.join(self._folder, "copies.db"), timeout=600, check_same_thread=False
        )
        self._open.callback(index.close)
        index.execute("PRAGMA secure_delete = ON")
        index.execute("CREATE TABLE IF NOT EXISTS copies (key TEXT PRIMARY KEY, content BLOB)")

    def refresh(self, files: Mapping[str, Signature], *, tidy: bool) -> None:
        """Copy those that are new. With `tidy`, drop the other copies, unless a run needs them."""
        wanted = {_key(signature): path for path, signature in files.items()}
        if tidy:
            with suppress(BlockingIOError), locked(self._folder, wait=False):
                self._drop(self._held() - wanted.keys())
        self._open.enter_context(locked(self._folder, wait=True, shared=True))
        held = self._held()
        room = MOST_BYTES - sum(files[wanted[key]][1] for key in held.intersection(wanted))
        in_use = descriptors.open_files()
        with self._index:
            for key in sorted(wanted.keys() - held, key=lambda key: files[wanted[key]][1]):
                path = wanted[key]
                if (room := room - files[path][1]) < 0:
                    break
                with suppress(FileNotFoundError, PermissionError):
                    self._copy(key, path, files[path], in_use)

    def _held(self) -> set[str]:
        return {key for (key,) in self._index.execute("SELECT key FROM copies")}

    def _copy(
        self, key: str, path: str, signature: Signature, in_use: Mapping[descriptors.Inode, object]
    ) -> None:
        if stat.S_ISLNK(signature[0]):
            content = os.fsencode(os.readlink(path))
        elif not disk.is_within_limits(path, signature[1]):
            return
        elif descriptors.inode_of(os.lstat(path)) in in_use:
            content = descriptors.read(path)
        else:
            with open(path, "rb") as file:
                content = file.read()
        if disk.signature_from(os.lstat(path)) != signature[:5]:
            return
        is_apart = len(content) > _MOST_IN_A_ROW
        if is_apart:
            with open(os.path.join(self._folder, key), "wb") as copy:
                copy.write(content)
        row = (key, None if is_apart else content)
        self._index.execute("INSERT OR IGNORE INTO copies VALUES (?, ?)", row)

    def _drop(self, keys: set[str]) -> None:
        with self._index:
            self._index.executemany("DELETE FROM copies WHERE key = ?", zip(keys))
        for key in keys.intersection(os.listdir(self._folder)):
            os.unlink(os.path.join(self._folder, key))

    def snapshot(self, path: str, signature: Signature) -> Snapshot:
        """What the path held when it had that signature. It has no content if that is not known."""
        content = None
        if len(signature) > 1:
            key = _key(signature)
            with suppress(OSError, sqlite3.Error):
                for (kept,) in self._index.execute(
                    "SELECT content FROM copies WHERE key = ?", [key]
                ).fetchall():
                    apart = os.path.join(self._folder, key)
                    content = descriptors.read(apart) if kept is None else kept
        if content is None and stat.S_ISLNK(signature[0]):
            content = b""
        state = disk.state_from(path, signature, content)
        return Snapshot(state, content if stat.S_ISREG(signature[0]) else None, signature)

    def close(self) -> None:
        self._open.close()
