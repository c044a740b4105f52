"""The secrets in files like `.env`.

In running text a secret has to look the part. In such a file its name is enough, and nothing is
lost by a false hit, since the value is put back from today's file.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from agentdb.core.redaction import Redactor
from agentdb.workspace import descriptors

_SETTING = re.compile(
    r"""^[ \t\ufeff]*(?:#[ \t]*)?(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*"""
    r"""(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\r\n]*?))(?:[ \t]+#[^\r\n]*)?[ \t]*\r?$""",
    re.M,
)
_TELLING = re.compile(r"pass|pwd|secret|key|token|hook|credential|auth|dsn|salt|private|pin$", re.I)
_SHORTEST = 4


def _value_group(found: re.Match[str]) -> int:
    return next(group for group in (2, 3, 4) if found[group] is not None)


def settings_in(text: str) -> Iterator[tuple[str, str]]:
    for found in _SETTING.finditer(text):
        yield found[1], found[_value_group(found)]


class SecretSettings:
    """The values that have been seen under a telling name in such a file."""

    def __init__(self) -> None:
        self._values: set[str] = set()

    def learn(self, content: bytes) -> None:
        for name, value in settings_in(content.decode(errors="surrogateescape")):
            if _TELLING.search(name) and len(value) >= _SHORTEST and "[secret:" not in value:
                self._values.add(value)

    def learn_from(self, path: str) -> None:
        with suppress(OSError):
            self.learn(descriptors.read(path, 0, 2**20))

    def replaced(self, text: str, redactor: Redactor) -> str:
        """Any file's text, as a copy of such a file may have any name. `redactor` learns them."""
        present = {value: redactor.learn(value) for value in self._values if value in text}

        def hidden(found: re.Match[str]) -> str:
            group = _value_group(found)
            start, end = (offset - found.start() for offset in found.span(group))
            return found[0][:start] + present.get(found[group], found[group]) + found[0][end:]

        return redactor.text(_SETTING.sub(hidden, text) if present else text)
