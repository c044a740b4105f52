"""The words of a condition: SQL's own, a test of a tag, and a date without quotes."""

import re
from collections.abc import Iterator
from typing import Final, NamedTuple

_TEXT: Final = r"'(?:[^']|'')*'"
_IN_DOUBLE_QUOTES: Final = r'"(?:[^"]|"")*"'
_QUOTED: Final = f"{_TEXT}|{_IN_DOUBLE_QUOTES}"
TAG: Final = re.compile(
    rf"""(?i:tag):\s*(?P<key>{_QUOTED}|[^\s=!<>()]*)
    (?:\s*(?P<sign>==|!=|<>|<=|>=|[=<>])\s*(?P<value>{_QUOTED}|[^\s()]*))?""",
    re.VERBOSE,
)
_PATTERNS: Final = {
    "space": r"\s+|--[^\n]*|/\*.*?\*/",
    "tag": TAG.pattern,
    "date": r"\d{4}-\d\d?-\d\d?(?:[T\ ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?",
    "number": r"0[xX][0-9a-fA-F]+|(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?",
    "text": _TEXT,
    "name": rf"{_IN_DOUBLE_QUOTES}|`(?:[^`]|``)*`|\[[^\]]*\]",
    "word": r"[^\W\d]\w*",
    "symbol": r"->>?|\|\||<<|>>|[=!<>]=|<>|[-+*/%&|~=<>(),.]",
    "stray": ".",
}
_TOKEN: Final = re.compile(
    "|".join(f"(?P<is_{kind}>{pattern})" for kind, pattern in _PATTERNS.items()),
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    kind: str  # a key of _PATTERNS, or "end"
    text: str
    start: int


def tokens_of(condition: str) -> Iterator[Token]:
    for found in _TOKEN.finditer(condition):
        if (kind := str(found.lastgroup).removeprefix("is_")) != "space":
            yield Token(kind, found[0], found.start())
    yield Token("end", "", len(condition))


def is_quoted(text: str) -> bool:
    return re.fullmatch(_QUOTED, text) is not None


def unquoted(text: str) -> str:
    """What is between the quotes or brackets, in which a doubled quote stands for one."""
    return text[1:-1].replace(text[-1] * 2, text[-1])
