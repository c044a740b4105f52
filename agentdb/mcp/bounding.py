"""Fitting a result into a model's context, and saying what was left out."""

import json
import math
import sys
from collections.abc import Sequence
from itertools import islice
from typing import IO, Any, Final, NamedTuple

from agentdb.core.errors import BadInput
from agentdb.core.text import shorten
from agentdb.core.values import JsonObject
from agentdb.system.files import read_tail

Part = Sequence[str | int]

LIMIT: Final = 20_000  # characters of one result
TAIL: Final = 2_000  # bytes of a program's output
_CUTS_LISTED: Final = 8
_FIELDS: Final = 40  # an object keeps this many, however short the lists have to be


class _Size(NamedTuple):
    items: int
    characters: int
    depth: int = 30


# The first that fits is used.
_SIZES: Final = [
    _Size(LIMIT, LIMIT, 100),
    *(_Size(500, characters) for characters in (16_000, 8_000, 2_000, 500)),
    *(_Size(items, 300) for items in (200, 100, 70, 50, 35, 25, 12, 6, 3)),
    *(_Size(1, 80, depth) for depth in (30, 6, 4, 3, 2, 1, 0)),
]


class _TooLong(Exception):
    pass


class _Clipper:
    def __init__(self, size: _Size) -> None:
        self._size, self._room = size, LIMIT
        self.cuts: list[JsonObject] = []

    def clip(self, value: Any, part: Part, depth: int = 0, offset: int = 0) -> Any:
        """`value` is what is left of the part after `offset`."""
        self._room -= min(len(value), self._size.characters) if isinstance(value, str) else 1
        if self._room < 0:  # so that a vast result is not walked once for each size
            raise _TooLong
        if isinstance(value, float) and not math.isfinite(value):
            return str(value)
        if not isinstance(value, str | list | tuple | dict):
            return value
        if isinstance(value, str):
            kept = self._size.characters
        elif depth >= self._size.depth:
            kept = 0
        else:
            kept = max(self._size.items, _FIELDS * isinstance(value, dict))
        if len(value) > kept:
            self.cuts.append({"part": part, "offset": offset + kept, "total": offset + len(value)})
        if isinstance(value, str):
            return value[:kept] + "…[cut]" * (len(value) > kept)
        if isinstance(value, dict):
            fields = islice(value.items(), kept)
            return {key: self.clip(each, [*part, key], depth + 1) for key, each in fields}
        items = enumerate(value[:kept], offset)
        return [self.clip(each, [*part, index], depth + 1) for index, each in items]


def bounded(result: JsonObject, advice: str, part: Part = (), offset: int = 0) -> str:
    """JSON of at most LIMIT characters. `advice` says how to get what was cut."""
    value = _select(result, part, offset)
    for size in _SIZES:
        clipper = _Clipper(size)
        try:
            shown = clipper.clip(value, list(part), offset=offset)
        except _TooLong:
            continue
        shown = {"offset": offset, "value": shown} if part else shown
        if cuts := sorted(clipper.cuts, key=lambda cut: len(cut["part"])):
            shown["cut"] = {"places": len(cuts), "first": cuts[:_CUTS_LISTED], "rest": advice}
        text = json.dumps(shown, ensure_ascii=False, separators=(",", ":"))
        # A lone surrogate has no UTF-8, and becomes its JSON escape.
        if len(text := text.encode(errors="backslashreplace").decode()) <= LIMIT:
            return text
    raise BadInput("That part of the result is too long to name.", "Ask for one that holds it.")


def _select(value: Any, part: Part, offset: int) -> Any:
    for key in part:
        if isinstance(value, dict) and str(key) in value:
            value = value[str(key)]
        elif isinstance(value, list | tuple) and str(key).isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            has = "It has no parts."
            if isinstance(value, dict):
                has = f"It has: {shorten(', '.join(value), 300)}"
            elif isinstance(value, list | tuple):
                has = f"It is a list of {len(value):,}, counted from 0."
            raise BadInput(f"The result has no {key!r} there.", has)
    if not offset:
        return value
    if not (part and 0 < offset < sys.maxsize and isinstance(value, str | list | tuple | dict)):
        raise BadInput("`offset` counts from 0 into the text, list or object that `part` names.")
    return dict(islice(value.items(), offset, None)) if isinstance(value, dict) else value[offset:]


def tail(output: IO[bytes]) -> JsonObject:
    """The end of what a program printed."""
    text, skipped = read_tail(output, TAIL)
    return {"output": text, **({"output_bytes_cut": skipped} if skipped else {})}
