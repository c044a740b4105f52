"""The viewer of each document's store, on a thread of their own."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from agentdb.analysis.annotations.files import nearest_store
from agentdb.analysis.annotations.viewer import Viewer
from agentdb.config import project_root
from agentdb.core.wording import Audience, addressing
from agentdb.store.connection import DEFAULT, locate
from agentdb_lsp.options import Options

T = TypeVar("T")


class Viewers:
    def __init__(self, db: str | None, options: Options, root: Path | None) -> None:
        """`db` is from the command line, and `root` is the folder that the editor has open."""
        self._db = db or os.environ.get("AGENTDB_DB")
        if not self._db and options.db:
            self._db = os.path.join(root or "", os.path.expanduser(options.db))
        self._root, self._width = root, options.hint_width
        self._viewers: dict[Path, Viewer] = {}
        # One thread, so that a long run never holds up the protocol and a viewer needs no lock.
        self._thread = ThreadPoolExecutor(1, "viewers")

    async def use(self, file: Path, work: Callable[[Viewer], T]) -> T:
        def addressed() -> T:
            with addressing(Audience(db=self._db and os.path.abspath(self._db))):
                return work(self._viewer(file))

        return await asyncio.wrap_future(self._thread.submit(addressed))

    def store_for(self, file: Path) -> Path:
        """Where it is, or else where `agentdb run` would look for a new one."""
        if self._db:
            return locate(self._db)
        if found := nearest_store(file):
            return found
        folder = project_root(file.parent)
        unmarked = folder == file.parent and not (folder / "pyproject.toml").exists()
        if unmarked and self._root and file.is_relative_to(self._root):
            folder = folder if (folder / ".git").exists() else self._root
        return folder / DEFAULT

    def _viewer(self, file: Path) -> Viewer:
        path = self.store_for(file)
        key = Path(os.path.realpath(path))
        if key not in self._viewers:
            self._viewers[key] = Viewer(path, self._width)
        return self._viewers[key]
