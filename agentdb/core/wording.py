"""Remedies as text that can be used just as it is printed.

A front end says who is reading, much as a program sets its locale, and messages are then worded
for that audience wherever they are made. A plan carries the audience into the agent's process.

    hint = advice(
        offer("To run today's code from there", plan.fork_at(3)),
        offer("If that field does not matter", Ignore("args.id")),
    )
    hint = f"`{command('show', run_id)}` lists them."
"""

import json
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Final, Literal

from agentdb.core.remedies import Command, Entry, ForkAt, Option, Remedy, Tool, Trust

# Everything after the program's name is the program's, so --db has to come before it.
_STARTS_A_PROGRAM: Final = (("run",), ("chat", "start"), ("session", "launch"))
_USES_NO_STORE: Final = ("completion", "demo", "skills")
# The commands that are tools of the MCP server under another name.
_MCP_TOOLS: Final = {("ls",): "list_runs", ("sql", "--schema"): "schema"}


@dataclass(frozen=True)
class Audience:
    """Who reads the messages, and what a command needs in order to work for them."""

    front_end: Literal["shell", "python", "marker", "mcp"] = "shell"
    # The store's path, unless it is the one that a command would find by itself.
    db: str | None = None
    # By run id, the trace file of each run that is in no store. A command names the file instead.
    files: dict[str, str] = field(default_factory=dict)


_of_process = Audience()
_of_context: ContextVar[Audience | None] = ContextVar("audience", default=None)


def audience() -> Audience:
    return _of_context.get() or _of_process


def address_all(readers: Audience) -> Audience:
    """Word messages for `readers` in every thread from now on. Returns who they were for."""
    global _of_process
    before, _of_process = _of_process, readers
    return before


@contextmanager
def addressing(readers: Audience) -> Iterator[None]:
    """Word messages for `readers` during one call, while other threads may have their own."""
    token = _of_context.set(readers)
    try:
        yield
    finally:
        _of_context.reset(token)


def word(*remedies: Remedy) -> str:
    """Return one command, or options that go together. It is empty if the audience has no such."""
    readers, first = audience(), remedies[0]
    if isinstance(first, Command):
        return _command(first.words, readers)
    if isinstance(first, ForkAt):
        return _fork(first, readers)
    options = [each for each in remedies if isinstance(each, Option | Trust)]
    return _OPTION_WORDINGS[readers.front_end](options)


def offer(purpose: str, *remedies: Remedy) -> str:
    """Return a line such as `To repeat it: --rerun save`, or nothing if that cannot be done."""
    worded = word(*remedies)
    return f"{purpose}: {worded}" if worded else ""


def advice(*lines: str | None) -> str:
    """Join the lines of a message, leaving out the empty ones."""
    return "\n".join(line for line in lines if line)


def command(*words: object) -> str:
    """Return `agentdb` with these words, quoted, and with --db if the audience needs it."""
    return word(Command([str(each) for each in words]))


def _command(words: Sequence[str], readers: Audience) -> str:
    if readers.front_end == "mcp" and tuple(words) in _MCP_TOOLS:
        return _MCP_TOOLS[tuple(words)]
    named = [readers.files.get(each, each) for each in words]
    if readers.db and words[0] not in _USES_NO_STORE:
        starts = (len(verb) for verb in _STARTS_A_PROGRAM if tuple(words[: len(verb)]) == verb)
        place = next(starts, len(words))
        named[place:place] = ["--db", readers.db]
    return shlex.join(["agentdb", *named])


def _fork(fork: ForkAt, readers: Audience) -> str:
    if readers.front_end == "marker":  # a test's recording has no command to execute
        return ""
    options = fork.given.remedies()
    if readers.front_end == "shell" or fork.flags:
        words = ["fork", fork.run_id, "--at", str(fork.step), *_flags(options), *fork.flags]
        return _command(words, readers)
    run = readers.files.get(fork.run_id, fork.run_id)
    arguments = {"at": fork.step, **_arguments(options)}
    if readers.front_end == "mcp":
        return f"fork {json.dumps({'run': run, **arguments})}"
    return f"db.fork({run!r}, {_keywords(arguments)})"


def _flags(options: Sequence[Option | Trust]) -> list[str]:
    words = []
    for option in options:
        if isinstance(option, Trust):
            words.append("--trust")
        else:
            words += [f"--{option.name}", option.value]
    return words


def _arguments(options: Sequence[Option | Trust]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for option in options:
        if isinstance(option, Trust):
            arguments["trust"] = True
        elif isinstance(option, Entry):
            arguments["entry"] = option.value
        else:
            arguments.setdefault(option.name, []).append(option.value)
    return arguments


def _keywords(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())


def _for_shell(options: Sequence[Option | Trust]) -> str:
    return shlex.join(_flags(options))


def _for_python(options: Sequence[Option | Trust]) -> str:
    return _tools_setting(options) or _keywords(_arguments(options))


def _for_marker(options: Sequence[Option | Trust]) -> str:
    if any(isinstance(option, Entry | Trust) for option in options):
        return ""
    return _tools_setting(options) or f"@pytest.mark.agentdb({_keywords(_arguments(options))})"


def _for_mcp(options: Sequence[Option | Trust]) -> str:
    if Trust() in options:  # only a person may decide to execute someone else's recording
        return "ask the user to pass --trust in a terminal"
    return _tools_setting(options) or json.dumps(_arguments(options))


def _tools_setting(options: Sequence[Option | Trust]) -> str:
    """Only `agentdb run` has --tool. Anywhere else, the project's settings name the tools."""
    tools = [option.value for option in options if isinstance(option, Tool)]
    return f"tools = {json.dumps(tools)} under [tool.agentdb]" if tools else ""


_OPTION_WORDINGS: Final[dict[str, Callable[[Sequence[Option | Trust]], str]]] = {
    "shell": _for_shell,
    "python": _for_python,
    "marker": _for_marker,
    "mcp": _for_mcp,
}
