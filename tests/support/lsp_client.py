"""An editor for the tests: pytest-lsp's client, talking to the real `agentdb lsp`."""

import asyncio
import os
from contextlib import asynccontextmanager

from lsprotocol import types
from pytest_lsp import make_test_lsp_client

from support.project import AGENTDB


def capabilities(encoding="utf-16", *, modern=True):
    """One that is not `modern` cannot refresh, show progress or render Markdown."""
    formats = [types.MarkupKind.Markdown] * modern + [types.MarkupKind.PlainText]
    return types.ClientCapabilities(
        general=types.GeneralClientCapabilities(position_encodings=[encoding]),
        workspace=types.WorkspaceClientCapabilities(
            inlay_hint=types.InlayHintWorkspaceClientCapabilities(refresh_support=modern),
            code_lens=types.CodeLensWorkspaceClientCapabilities(refresh_support=modern),
        ),
        text_document=types.TextDocumentClientCapabilities(
            hover=types.HoverClientCapabilities(content_format=formats)
        ),
        window=types.WindowClientCapabilities(
            work_done_progress=modern,
            show_message=types.ShowMessageRequestClientCapabilities() if modern else None,
        ),
    )


async def eventually(condition):
    """What `condition` returns, once that is true."""
    async with asyncio.timeout(60):
        while not (result := condition()):
            await asyncio.sleep(0.02)
    return result


class Editor:
    """It has one file in front. Lines are named by a piece of their text."""

    def __init__(self):
        self.client = client = make_test_lsp_client()
        self.refreshes = []
        self.questions = []  # the titles that each one offered
        self.answers = []  # a piece of the title to pick, for each question to come
        for method in (types.WORKSPACE_INLAY_HINT_REFRESH, types.WORKSPACE_CODE_LENS_REFRESH):
            client.feature(method)(lambda _, method=method: self.refreshes.append(method))
        client.feature(types.WINDOW_SHOW_MESSAGE_REQUEST)(lambda params: self._answer(params))

    def _answer(self, params):
        self.questions.append([action.title for action in params.actions])
        wanted = self.answers.pop(0) if self.answers else None
        return next((each for each in params.actions if wanted and wanted in each.title), None)

    def open(self, path, text=None):
        self.uri, self.text, self._version = path.as_uri(), text or path.read_text(), 1
        item = types.TextDocumentItem(self.uri, "python", 1, self.text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self._document = types.TextDocumentIdentifier(self.uri)

    def close(self):
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self._document))

    def edit(self, old, new):
        assert old in self.text
        self.text, self._version = self.text.replace(old, new, 1), self._version + 1
        self.client.text_document_did_change(
            types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(version=self._version, uri=self.uri),
                [types.TextDocumentContentChangeWholeDocument(self.text)],
            )
        )

    def line(self, piece):
        return self.text[: self.text.index(piece)].count("\n")

    @property
    def messages(self):
        return [each.message for each in self.client.messages]

    @property
    def diagnostics(self):
        return {each.code: each for each in self.client.diagnostics.get(self.uri, ())}

    async def raw_hints(self, first=0, last=10_000):
        within = types.Range(types.Position(first, 0), types.Position(last, 0))
        params = types.InlayHintParams(text_document=self._document, range=within)
        return await self.client.text_document_inlay_hint_async(params)

    async def hints(self):
        return {hint.position.line: hint.label for hint in await self.raw_hints()}

    async def hint(self, piece):
        return (await self.hints()).get(self.line(piece))

    async def hover(self, piece, column=None):
        """At the start of `piece`, unless a column is given."""
        if column is None:
            column = len(self.text[: self.text.index(piece)].rpartition("\n")[2])
        params = types.HoverParams(self._document, types.Position(self.line(piece), column))
        found = await self.client.text_document_hover_async(params)
        return found and found.contents.value

    async def lenses(self, piece=None):
        """The commands on a line, or on the first."""
        found = await self.client.text_document_code_lens_async(
            types.CodeLensParams(self._document)
        )
        line = self.line(piece) if piece else 0
        return {x.command.title: x.command for x in found if x.range.start.line == line}

    async def actions(self, piece, only=None):
        at = types.Position(self.line(piece), 0)
        context = types.CodeActionContext([], only)
        params = types.CodeActionParams(self._document, types.Range(at, at), context)
        found = await self.client.text_document_code_action_async(params)
        return {each.title.removeprefix("agentdb: "): each for each in found}

    async def click(self, command):
        params = types.ExecuteCommandParams(command=command.command, arguments=command.arguments)
        return await self.client.workspace_execute_command_async(params)

    async def command(self, name, *arguments):
        return await self.click(types.Command("", f"agentdb.{name}", arguments=list(arguments)))


@asynccontextmanager
async def editing(project, file, *flags, options=None, **client):
    """A server that is started away from the project, and must end cleanly."""
    editor = Editor()
    env = {**os.environ, **project.env}
    await editor.client.start_io(AGENTDB, "lsp", *flags, env=env, cwd=project.path.parent)
    try:
        await editor.client.initialize_session(
            types.InitializeParams(
                capabilities(**client),
                root_uri=project.path.as_uri(),
                initialization_options=options,
            )
        )
        editor.open(project.path / file)
        yield editor
    finally:
        await editor.client.shutdown_session()
        await editor.client.stop()
    assert editor.client._server.returncode == 0
