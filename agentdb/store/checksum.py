"""The checksum of an event, by which `verify` sees that a row has changed since it was written.

It covers all that the event says. It leaves out `position` and `seq`, which differ from store to
store, so it travels with the event. Stores depend on this exact rule: migration 0003 has a copy.
"""

import struct
from collections.abc import Sequence
from typing import Any, Final
from zlib import crc32

# The columns that it covers, in the table's order, and whether each holds a number.
COVERED: Final = {
    "run_id": False,
    "kind": False,
    "at": True,
    "step": True,
    "parent_step": True,
    "type": False,
    "name": False,
    "status": False,
    "number": True,
    "inherited": True,
    "file": False,
    "line": True,
    "duration_ms": True,
    "input_tokens": True,
    "cached_tokens": True,
    "output_tokens": True,
    "cost_usd": True,
    "value": False,
    "content": False,
    "wire": False,
    "data": False,
    "version": True,
}
_IS_NUMBER: Final = tuple(COVERED.values())
_as_double = struct.Struct(">d").pack


def checksum(row: Sequence[Any]) -> int:
    """The CRC-32 of the `COVERED` columns.

    It is the same for a row on its way in as for that row read back, though SQLite turns 3 into
    3.0, -0.0 into 0.0, NaN into NULL, and 3 into '3' or back, to suit the column.
    """
    parts = []
    for field, is_number in zip(row, _IS_NUMBER, strict=True):
        if field is None or field != field:
            parts.append(b"\xfe")
            continue
        if is_number:
            try:
                parts.append(_as_double(float(field) + 0.0))
                continue
            except (ValueError, OverflowError):  # SQLite lets any column hold text
                pass
        parts.append(str(field).encode("utf-8", "surrogatepass"))
    return crc32(b"\xff".join(parts))  # no text holds either of these two bytes
