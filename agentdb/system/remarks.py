"""Telling the person at the terminal something, beside a program's own output."""

import os
from contextlib import suppress

from agentdb.core.text import printable


def say(text: str) -> None:
    """A remark for the person watching. It bypasses sys.stderr, which the program may capture."""
    with suppress(OSError):
        os.write(2, f"agentdb: {printable(text)}\n".encode(errors="backslashreplace"))
