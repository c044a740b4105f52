"""The commands. Each takes a leading URI or does without, and asks for what it was not given."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from lsprotocol import types

from agentdb.analysis.annotations.selection import Choice
from agentdb.analysis.annotations.source import read_source_file
from agentdb.core.errors import AgentdbError, BadInput
from agentdb.source.lines import split_lines
from agentdb_lsp import actions
from agentdb_lsp.documents import Document
from agentdb_lsp.editor import Editor
from agentdb_lsp.follower import Follower
from agentdb_lsp.forking import ForkProcess
from agentdb_lsp.viewers import Viewers

NAMES = (
    actions.SELECT_RUN,
    actions.SELECT_POSITION,
    actions.COMPARE_WITH,
    actions.TOGGLE_BREAKPOINT,
    actions.FORK_HERE,
)


class Commands:
    def __init__(self, editor: Editor, viewers: Viewers, follower: Follower) -> None:
        self._editor, self._viewers, self._follower = editor, viewers, follower
        self._running: set[asyncio.Task[Any]] = set()
        self._forking = False

    async def execute(self, name: str, arguments: Sequence[Any]) -> Any:
        # Some clients give up on a request after seconds, and a choice or a fork takes longer.
        task = asyncio.create_task(self._execute(name, list(arguments)))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        await asyncio.wait([task])  # which, if cancelled, leaves the task running
        return None if task.cancelled() else task.result()

    async def stop(self) -> None:
        """While the client can still be told that they have ended."""
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _execute(self, name: str, arguments: list[Any]) -> Any:
        handlers: dict[str, Callable[[Document, list[Any]], Awaitable[Any]]] = {
            actions.SELECT_RUN: self._select_run,
            actions.SELECT_POSITION: self._select_position,
            actions.COMPARE_WITH: self._compare_with,
            actions.TOGGLE_BREAKPOINT: self._toggle_breakpoint,
            actions.FORK_HERE: self._fork_here,
        }
        has_uri = arguments and isinstance(arguments[0], str) and ":/" in arguments[0]
        uri = arguments.pop(0) if has_uri else self._editor.latest_uri
        try:
            document = self._editor.document(uri) if uri else None
            if document is None:
                raise BadInput("Open a saved Python file first.")
            result = await handlers[name](document, arguments)
        except AgentdbError as error:
            self._editor.say(str(error), types.MessageType.Error)
            return None
        await self._follower.update()
        return result

    async def _select_run(self, document: Document, arguments: list[Any]) -> None:
        if arguments:
            choice: Choice | None = _given(arguments[0])
        else:
            runs = await self._runs(document)
            newest = Choice("Follow the newest run", None)
            choice = await self._editor.choose("Show which run?", [newest, *runs])
        if choice:
            await self._viewers.use(document.path, lambda viewer: viewer.select_run(choice.value))

    async def _compare_with(self, document: Document, arguments: list[Any]) -> None:
        if arguments:
            choice: Choice | None = _given(arguments[0])
        else:
            heading = (await self._follower.annotations(document)).heading
            shown = heading and heading.run_id
            choices = [run for run in await self._runs(document) if run.value != shown]
            if heading and heading.comparison:
                choices.insert(0, Choice("Stop comparing", None))
            if not choices:
                raise BadInput(f"No other run has executed {document.path.name}.")
            choice = await self._editor.choose("Compare with which run?", choices)
        if choice:
            await self._viewers.use(document.path, lambda viewer: viewer.compare_with(choice.value))

    async def _runs(self, document: Document) -> list[Choice]:
        return await self._viewers.use(document.path, lambda viewer: viewer.runs(document.path))

    async def _select_position(self, document: Document, arguments: list[Any]) -> None:
        file = document.path
        if not arguments:
            positions = await self._viewers.use(file, lambda viewer: viewer.positions(file))
            end = Choice("The end of the run", None)
            choice = await self._editor.choose("Show which moment?", [end, *positions])
        elif isinstance(arguments[0], dict):
            steps = await self._steps(document, _line(document, [arguments[0].get("line")]))
            if not steps:
                raise BadInput("This line started no step.")
            choice = await self._one_of(steps, "Rewind to before which step?")
        else:
            choice = _given(arguments[0])
        if choice:
            await self._viewers.use(file, lambda viewer: viewer.select_position(file, choice.value))

    async def _steps(self, document: Document, line: int) -> list[Choice]:
        return await self._viewers.use(
            document.path, lambda viewer: viewer.steps_at(document.path, document.text, line)
        )

    async def _one_of(self, choices: Sequence[Choice], question: str) -> Choice | None:
        return choices[0] if len(choices) == 1 else await self._editor.choose(question, choices)

    async def _toggle_breakpoint(self, document: Document, arguments: list[Any]) -> bool | None:
        if arguments:
            line = _line(document, arguments)
        else:
            found = await self._follower.annotations(document)
            choices = [
                Choice(
                    f"{'Remove from' if each in found.breakpoint_lines else 'Add to'} line {each}",
                    str(each),
                )
                for each in sorted(found.breakpoint_lines | found.step_lines)
            ]
            if not choices:
                raise BadInput("Give a line, or use the code action on one.")
            choice = await self._editor.choose("Toggle which breakpoint?", choices)
            if choice is None:
                return None
            line = int(choice.value or 0)
        return await self._viewers.use(
            document.path,
            lambda viewer: viewer.toggle_breakpoint(document.path, document.text, line),
        )

    async def _fork_here(self, document: Document, arguments: list[Any]) -> Any:
        file = document.path
        run_id = await self._viewers.use(file, lambda viewer: viewer.shown_run(file))
        _check_saved(document)
        choice = await self._fork_point(document, arguments)
        if choice is None or choice.value is None:
            return None
        if self._forking:  # a second click would pay twice
            raise BadInput("A fork is still running.")
        process = ForkProcess(self._viewers.store_for(file), run_id, choice.value, file.parent)
        self._forking = True
        try:
            async with self._editor.progress(f"Forking at {choice.title}", process.stop) as report:
                outcome = await process.run(report)
        finally:
            self._forking = False
        self._editor.log("\n".join(outcome.output))
        if made := outcome.run_id:
            await self._viewers.use(file, lambda viewer: viewer.show_new_run(made))
        kind = types.MessageType.Info if outcome.went_well else types.MessageType.Warning
        self._editor.say(str(outcome), kind)
        return outcome.result

    async def _fork_point(self, document: Document, arguments: list[Any]) -> Choice | None:
        file, question = document.path, "Fork at which step?"
        if not arguments:
            positions = await self._viewers.use(file, lambda viewer: viewer.positions(file))
            if not positions:
                raise BadInput("This run has no steps. Use the code action to fork at a line.")
            return await self._editor.choose(question, positions)
        line = _line(document, arguments)
        if arguments[1:] and arguments[1] is not None:
            return Choice(f"step {arguments[1]}", str(arguments[1]))
        here = Choice(f"{file.name}:{line}", f"{file}:{line}")
        return await self._one_of(await self._steps(document, line) or [here], question)


def _given(argument: Any) -> Choice:
    if argument is None or argument == "":
        return Choice("", None)
    if type(argument) not in (str, int):
        raise BadInput(f"Expected a run, a position or null, and got {argument!r}.")
    return Choice(str(argument), str(argument))


def _line(document: Document, arguments: Sequence[Any]) -> int:
    line = arguments[0]
    if type(line) is not int or not 0 <= line < len(document.lines):
        raise BadInput(f"Expected a zero-based line of {document.path.name}, and got {line!r}.")
    return line + 1


def _check_saved(document: Document) -> None:
    saved = split_lines(read_source_file(document.path) or "")
    if "\n".join(document.lines).rstrip() != "\n".join(saved).rstrip():
        raise BadInput(f"Save {document.path.name} first: a fork executes what is on the disk.")
