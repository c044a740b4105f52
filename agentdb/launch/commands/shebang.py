"""Reading which interpreter a file asks for."""

import os
import re
from typing import Final

from agentdb.core.errors import BadInput

# pip and uv start a command through the shell if its Python's path is long or has a space, and uv
# does if the environment may be moved. To Python, these lines are a comment and a string.
_TRAMPOLINE: Final = re.compile(r"""#!/bin/sh\n'''exec' (.+) "\$0" "\$@"\n""")
_OWN_FOLDER: Final = '"$(dirname -- "$(realpath -- "$0")")"'
_WORD: Final = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
_QUOTED: Final = re.compile(r"""(["'])(.*?)\1""")


def interpreter_of(file: str) -> list[str] | None:
    """Return the words that start a file's interpreter: none for plain text, None for a binary."""
    try:
        with open(file, "rb") as opened:
            head = opened.read(4096)
    except OSError as error:
        raise BadInput(f"Cannot open the script {file}: {error.strerror}.") from None
    text = os.fsdecode(head)
    if trampoline := _TRAMPOLINE.match(text):
        folder = os.path.dirname(os.path.realpath(file))
        words = _WORD.findall(trampoline[1].replace(_OWN_FOLDER, "\0"))
        return [_QUOTED.sub(r"\2", word).replace("\0", folder) for word in words]
    if not text.startswith("#!"):
        return None if b"\0" in head else []
    words = text[2:].partition("\n")[0].split()
    if words and os.path.basename(words[0]) == "env":
        del words[0]
        while words and (words[0].startswith("-") or "=" in words[0]):
            del words[0]
    return words
