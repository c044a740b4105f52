"""Keeping the editor up to date as the store grows and the documents change."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Final

from lsprotocol import types

from agentdb.analysis.annotations.page import Annotations
from agentdb.core.errors import AgentdbError
from agentdb_lsp import render
from agentdb_lsp.documents import Document
from agentdb_lsp.editor import Editor
from agentdb_lsp.viewers import Viewers

POLL_SECONDS: Final = 0.25
_NO_STORE: Final = "No runs are recorded here yet. Record one with `agentdb run SCRIPT`."


class Follower:
    def __init__(self, editor: Editor, viewers: Viewers) -> None:
        self._editor, self._viewers = editor, viewers
        self._shown: dict[str, tuple[Annotations, list[types.Diagnostic]]] = {}
        self._faults: dict[str, str] = {}
        self._woken = asyncio.Event()
        self._updating = asyncio.Lock()

    async def annotations(self, document: Document) -> Annotations:
        """Nothing, if the store is missing or broken. That is said once."""
        try:
            found = await self._viewers.use(
                document.path, lambda viewer: viewer.annotate(document.path, document.text)
            )
        except AgentdbError as error:
            if not self._viewers.store_for(document.path).exists():
                self._editor.say_once(_NO_STORE, types.MessageType.Info)
            # Only when it lasts: a store that is being created looks broken for a moment.
            elif self._faults.get(document.uri) == str(error):
                self._editor.say_once(str(error), types.MessageType.Warning)
            self._faults[document.uri] = str(error)
            return Annotations()
        self._faults.pop(document.uri, None)
        return found

    def wake(self) -> None:
        self._woken.set()

    async def follow(self) -> None:
        while True:
            self._woken.clear()
            started = time.monotonic()
            try:
                await self.update()
            except Exception:  # whatever it was, the next change may be fine
                logging.getLogger(__name__).exception("Could not update the editor")
                await asyncio.sleep(5)
            # On a run that is slow to read, leave most of the processor to the agent.
            pause = max(POLL_SECONDS, 3 * (time.monotonic() - started))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), pause)

    async def update(self) -> None:
        async with self._updating:
            documents, changed = self._editor.open_documents(), False
            for uri in self._shown.keys() - {document.uri for document in documents}:
                del self._shown[uri]
                self._editor.publish(uri, None, [])
            for document in documents:
                found = await self.annotations(document)
                problems = render.diagnostics(document, found)
                before, published = self._shown.get(document.uri, (None, None))
                self._shown[document.uri] = found, problems
                if problems != published:
                    self._editor.publish(document.uri, document.version, problems)
                # A new document counts as a change: the store may have grown since the editor
                # asked. Helix takes no refresh, and asks again on a key press or an edit.
                changed |= found != before
            if changed:
                self._editor.refresh()
