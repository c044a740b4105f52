"""Executing a script or a handler as a chat.

There are three kinds of agent. A script keeps its own loop, and its `input()` takes the next turn.
A handler is a function of the person's text, which is called once for each turn. A LiveKit agent
is left to `livekit.py`. When the chat is over, `input()` raises `EOFError` as at the end of a file,
and a program that dies of that has not failed.
"""

import builtins
import inspect
import sys
from collections.abc import AsyncIterable, Callable, Iterator
from functools import partial, wraps
from importlib import import_module
from typing import Any

from agentdb.core.errors import GuardTripped
from agentdb.core.signatures import parameters_of
from agentdb.protocol.plan import Plan, Program
from agentdb.runtime.chat.conversation import Conversation
from agentdb.runtime.instrument.program import execute
from agentdb.runtime.run.recorder import Recorder
from agentdb.runtime.scope.importer import Compiler, when_imported
from agentdb.source.project import hidden


def host(plan: Plan, recorder: Recorder) -> Callable[[Program, Compiler], None]:
    """What executes the program. Call it before the fence is up, as it opens the chat's files."""
    return partial(_execute, Conversation(plan, recorder))


def _livekit() -> Any:
    return import_module("agentdb.runtime.chat.livekit")


def _execute(conversation: Conversation, program: Program, compiler: Compiler) -> None:
    _patch_input(conversation)
    when_imported("livekit.agents", lambda module: _livekit().take_over(module, conversation))
    conversation.prints_replies = program.kind != "entry"
    try:
        with hidden:
            execute(program, compiler, partial(_serve, conversation, program.target))
            if not conversation.has_begun and "livekit.agents" in sys.modules:
                _livekit().serve_declared(vars(sys.modules["__main__"]), conversation)
    except BaseException as error:
        if not (conversation.is_over and _is_end_of_input(error)):
            raise
    finally:
        conversation.flush()


def _is_end_of_input(error: BaseException | None) -> bool:
    """An EOFError, or what was made of one on purpose. A fault while handling one is not."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, EOFError):
            return True
        if isinstance(error, BaseExceptionGroup):
            return all(map(_is_end_of_input, error.exceptions))
        # click and typer make it an Abort, and a command makes that exit code 1, with no context.
        if isinstance(error, SystemExit) and error.__context__ is None:
            return error.code == 1
        quits = isinstance(error, SystemExit | KeyboardInterrupt) or type(error).__name__ == "Abort"
        if not (quits or error.__suppress_context__):
            break
        error = error.__cause__ or error.__context__
    return False


def _patch_input(conversation: Conversation) -> None:
    @wraps(builtins.input)
    def ask(prompt: object = "", /) -> str:
        with hidden:
            if conversation.is_over:  # the program took the end for one more error to get past
                raise SystemExit
            if (text := conversation.next_turn(str(prompt))) is None:
                raise EOFError("EOF when reading a line")
            return text

    builtins.input = ask


def _serve(conversation: Conversation, name: str, found: Any) -> None:
    with hidden:
        if "livekit.agents" in sys.modules and _livekit().serve_if_agent(found, conversation):
            return
        if inspect.isclass(found) or not takes(found, "text"):
            raise SystemExit(f"{name} is no handler: it must take one argument, the user's text.")
        _Handler(found, conversation).serve()


def takes(function: Any, *args: object) -> bool:
    try:
        parameters_of(function).bind(*args)
    except TypeError:
        return False
    except ValueError:  # written in C
        pass
    return True


class _Handler:
    def __init__(self, function: Callable[[str], Any], conversation: Conversation) -> None:
        self._function, self._conversation = function, conversation
        # One loop for the whole chat, since clients and tasks outlive a turn.
        self._runner: Any = None

    def serve(self) -> None:
        try:
            with hidden:
                while not self._conversation.is_over and (text := self._next()) is not None:
                    self._answer(text)
        finally:
            if self._runner:
                self._runner.close()

    def _next(self) -> str | None:
        conversation = self._conversation
        if self._runner:
            return self._runner.run(conversation.next_turn_async())  # type: ignore[no-any-return]
        return conversation.next_turn()

    def _answer(self, text: str) -> None:
        pieces: list[object] = []
        failure: BaseException | None = None
        with hidden:
            try:
                result = self._function(text)
                if inspect.isawaitable(result) or isinstance(result, AsyncIterable):
                    self._runner = self._runner or import_module("asyncio").Runner()
                    failure = self._runner.run(_gather(result, pieces))
                else:
                    _add(result, pieces)
            except (Exception, GuardTripped) as error:
                failure = error
        self._conversation.reply("".join(str(piece) for piece in pieces if piece is not None))
        if failure and not self._conversation.is_over:
            self._conversation.fail(failure)


def _add(result: Any, pieces: list[object]) -> None:
    with hidden:
        for piece in result if isinstance(result, Iterator) else [result]:
            pieces.append(piece)  # one by one, to keep those that came before an error


async def _gather(result: Any, pieces: list[object]) -> BaseException | None:
    """Returns the error, so that its traceback has none of asyncio's frames."""
    asyncio = import_module("asyncio")
    try:
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, AsyncIterable):
            async for piece in result:
                pieces.append(piece)
        else:
            _add(result, pieces)
    except (Exception, GuardTripped, asyncio.CancelledError) as error:
        if asyncio.current_task().cancelling():  # by Ctrl-C, and not something that it awaited
            raise
        return error
    return None
