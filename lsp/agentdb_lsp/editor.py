"""The client: its documents, what it supports, and talking to the person in front of it."""

import re
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Final

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from agentdb.analysis.annotations.selection import Choice
from agentdb.analysis.annotations.source import read_source_file
from agentdb.core.errors import BadInput
from agentdb.core.text import printable
from agentdb_lsp.documents import Document

_PAGE: Final = 8  # some editors make a button of each choice
_MORE: Final = "More…"


class Editor:
    def __init__(self, server: LanguageServer) -> None:
        self._server = server
        self._said: set[str] = set()
        self.latest_uri: str | None = None

    def supports(self, capability: str) -> Any:
        found: Any = self._server.client_capabilities
        for name in capability.split("."):
            found = getattr(found, name, None)
        return found

    @property
    def root(self) -> Path | None:
        workspace = self._server.workspace
        uris = [workspace.root_uri, *(folder.uri for folder in workspace.folders.values())]
        return next((Path(path) for uri in uris if uri and (path := to_fs_path(uri))), None)

    def open_documents(self) -> list[Document]:
        uris = [each.uri for each in self._server.workspace.text_documents.values()]
        return [document for uri in uris if (document := self.document(uri))]

    def document(self, uri: str) -> Document | None:
        """None if it is no file. One that is not open is read from the disk."""
        path, held = to_fs_path(uri), self._server.workspace.get_text_document(uri)
        if not path:
            return None
        text = read_source_file(Path(path)) if held.version is None else held.source
        if text is None:
            return None
        return Document(uri, Path(path), text, held.version, held.position_codec)

    def say(self, text: str, kind: types.MessageType = types.MessageType.Info) -> None:
        self._server.window_show_message(types.ShowMessageParams(kind, f"agentdb: {_plain(text)}"))

    def say_once(self, text: str, kind: types.MessageType) -> None:
        if text not in self._said:
            self._said.add(text)
            self.say(text, kind)

    def log(self, text: str) -> None:
        params = types.LogMessageParams(types.MessageType.Log, printable(text))
        self._server.window_log_message(params)

    async def choose(self, question: str, choices: Sequence[Choice]) -> Choice | None:
        """None if the person declines."""
        for start in range(0, len(choices), _PAGE):
            page = {choice.title: choice for choice in choices[start : start + _PAGE]}
            has_more = start + _PAGE < len(choices)
            titles = [*page, _MORE] if has_more else [*page]
            request = types.ShowMessageRequestParams(
                types.MessageType.Info,
                f"agentdb: {question}",
                [types.MessageActionItem(title) for title in titles],
            )
            try:
                answer = await self._server.window_show_message_request_async(request)
            except JsonRpcException:
                raise BadInput(
                    "This editor cannot show a list to choose from.",
                    "Use one of the code actions that name a run or a step.",
                ) from None
            if answer is None or answer.title != _MORE:
                return page.get(answer.title) if answer else None
        return None

    @asynccontextmanager
    async def progress(
        self, title: str, cancel: Callable[[], object]
    ) -> AsyncIterator[Callable[[str], None]]:
        """Gives a function to report with. A client with no progress bar gets one message."""
        progress, token = self._server.work_done_progress, uuid.uuid4().hex
        if self.supports("window.work_done_progress"):
            with suppress(JsonRpcException):
                await progress.create_async(token)
        if token not in progress.tokens:
            self.say(f"{title}…")
            yield lambda _: None
            return
        progress.tokens[token].add_done_callback(lambda _: cancel())
        progress.begin(token, types.WorkDoneProgressBegin(title, cancellable=True))
        try:
            yield lambda text: progress.report(
                token, types.WorkDoneProgressReport(message=_plain(text))
            )
        finally:
            progress.end(token, types.WorkDoneProgressEnd())

    def refresh(self) -> None:
        """Have hints and lenses asked for again. Nothing waits for the answers."""
        if self.supports("workspace.inlay_hint.refresh_support"):
            self._server.workspace_inlay_hint_refresh(None)
        if self.supports("workspace.code_lens.refresh_support"):
            self._server.workspace_code_lens_refresh(None)

    def publish(self, uri: str, version: int | None, found: list[types.Diagnostic]) -> None:
        params = types.PublishDiagnosticsParams(uri, found, version)
        self._server.text_document_publish_diagnostics(params)


def _plain(text: str) -> str:
    """On one line. VS Code would make a link, even to a command, of `[this](that)`."""
    return re.sub(r"\s*\n\s*", " ", printable(text)).replace("](", "] (")
