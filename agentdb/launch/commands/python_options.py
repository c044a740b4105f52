"""Reading the words that follow `python`."""

import os
import re
from collections.abc import Sequence
from typing import Final, Literal, NamedTuple

from agentdb.core.errors import BadInput

_FLAGS: Final = frozenset("bBdOPqRsuv")
_WITH_A_VALUE: Final = frozenset("WXcm")
_IGNORES_THE_SEED: Final = "it ignores PYTHONHASHSEED, which keeps sets in order for a replay"
_UNUSABLE: Final = {
    "E": _IGNORES_THE_SEED,
    "I": _IGNORES_THE_SEED,
    "S": "it hides the installed packages, agentdb among them",
    "i": "the interactive prompt cannot be recorded",
    "x": "it would change the script's line numbers",
}


class PythonLine(NamedTuple):
    options: list[str]
    kind: Literal["script", "module", "code"]
    target: str
    args: list[str]


class NotPython(BadInput):
    """The command is a binary, or a script in another language."""


def is_python(word: str) -> bool:
    """Whether a command's name or path is that of an interpreter, such as `python3.11`."""
    name = os.path.basename(word)
    return bool(re.fullmatch(r"(python|pypy)(\d(\.\d+)?t?)?(\.exe)?", name))


def read_python_line(words: Sequence[str]) -> PythonLine:
    """Split the words as Python does: `-um agent 5` has the option -u and the module `agent`."""
    options: list[str] = []
    rest = list(words)
    while rest and rest[0].startswith("-") and rest[0] not in ("-", "--"):
        word = rest.pop(0)
        for index, letter in enumerate(word[1:], start=2):
            if letter in _FLAGS:
                options.append(f"-{letter}")
                continue
            if letter not in _WITH_A_VALUE:
                option = word if letter == "-" else f"-{letter}"
                why = _UNUSABLE.get(letter, "it is no option with which Python runs a program")
                raise BadInput(f"Cannot record under `python {option}`: {why}.", "Leave it out.")
            if not (word[index:] or rest):
                raise BadInput(f"`python -{letter}` needs a value.")
            value = word[index:] or rest.pop(0)
            if letter in "cm":
                return PythonLine(options, "code" if letter == "c" else "module", value, rest)
            options += [f"-{letter}", value]
            break
    if rest[:1] == ["--"]:
        del rest[0]
    if not rest or rest[0] == "-":
        raise BadInput(
            "A program that Python reads from its input cannot be executed again in a replay.",
            "Put it in a file, and name that: agentdb run python agent.py",
        )
    return PythonLine(options, "script", rest[0], rest[1:])


def options_of_shebang(words: Sequence[str]) -> list[str]:
    """The options on a script's `#!` line, less those under which nothing can be recorded.

    Those are dropped, not refused, as the user did not choose them: pipx adds -E to each command.
    """
    usable = []
    for word in words:
        if re.fullmatch(r"-[bBdOPqRsuvEISitx]+", word):
            letters = word[1:].replace("I", "sP")
            usable += [f"-{letter}" for letter in letters if letter in _FLAGS]
        else:
            usable.append(word)
    return read_python_line([*usable, "script"]).options
