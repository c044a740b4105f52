"""Reading lines that are piped in, whichever editor or shell encoded them."""

import io
import json
from contextlib import suppress
from typing import TextIO


def follow_encoding(stream: TextIO) -> None:
    """Have it skip a BOM, and read UTF-16 if it is that. Waits for its first bytes, and no more."""
    if isinstance(stream, io.TextIOWrapper) and isinstance(stream.buffer, io.BufferedReader):
        encoding = json.detect_encoding(stream.buffer.peek(4)[:4])
        with suppress(io.UnsupportedOperation):  # some of it has been read as text already
            stream.reconfigure(encoding=None if encoding == "utf-8" else encoding, errors="replace")
