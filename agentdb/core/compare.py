"""Where two JSON values differ, field by field.

A replay uses this to say how a call differs from the recorded one, and `diff` to compare two runs.
A difference is named by a path, which is also what users give to have it ignored.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Final

from agentdb.core.text import printable
from agentdb.core.values import CLASS, TAG, to_json


class _Missing:
    def __repr__(self) -> str:
        return "MISSING"


MISSING: Final[Any] = _Missing()
_UNORDERED = ("set", "frozenset", "dict")


@dataclass(frozen=True, slots=True)
class Difference:
    """A path such as `result.items[0].cur`, with what each side has there, or MISSING."""

    path: str
    a: Any
    b: Any

    def excerpts(self, width: int = 200) -> tuple[str, str]:
        """Both sides as JSON, cut so that the place where they part is in view."""
        a, b = ("(nothing)" if side is MISSING else to_json(side) for side in (self.a, self.b))
        start = 0
        if max(len(a), len(b)) > width:
            start = max(0, _shared_length(a, b) - width // 3)
        return _window(a, start, width), _window(b, start, width)


def _shared_length(a: str, b: str) -> int:
    parting = (index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(parting, min(len(a), len(b)))


def _window(text: str, start: int, width: int) -> str:
    end = start + width
    before = "…" if start else ""
    after = "…" if end < len(text) else ""
    return printable(before + text[start:end] + after)


def join_path(path: str, key: str | int) -> str:
    if isinstance(key, int):
        return f"{path}[{key}]"
    if not re.fullmatch(r"[\w$-]+", key):
        return f"{path}[{json.dumps(key, ensure_ascii=False)}]"
    return f"{path}.{key}" if path else key


def differences(a: Any, b: Any, path: str = "") -> Iterator[Difference]:
    """In document order. The order of keys, and of a set's members, is no difference."""
    if isinstance(a, dict) and isinstance(b, dict):
        if a.get(TAG) in _UNORDERED:
            a, b = _in_order(a), _in_order(b)
        for key in {**a, **b}:
            yield from differences(a.get(key, MISSING), b.get(key, MISSING), join_path(path, key))
    elif isinstance(a, list) and isinstance(b, list):
        for index, (x, y) in enumerate(zip_longest(a, b, fillvalue=MISSING)):
            yield from differences(x, y, join_path(path, index))
    elif a != b or isinstance(a, bool) != isinstance(b, bool):  # in Python, True == 1
        yield Difference(path, a, b)


def _in_order(tree: Any) -> Any:
    """A set, or a dict that is stored as pairs, with its items sorted."""
    if isinstance(tree, list):
        return [_in_order(item) for item in tree]
    if not (isinstance(tree, dict) and isinstance(tree.get("items"), list) and TAG in tree):
        return tree
    if CLASS in tree:  # an object that happens to have a field called `items`
        return tree
    items = _in_order(tree["items"])
    if tree[TAG] in _UNORDERED:
        items.sort(key=to_json)
    return {**tree, "items": items}


class PathFilter:
    """Paths, with `*` for any run of characters. A path covers everything beneath it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        globs = [re.escape(_dotted(pattern)).replace(r"\*", ".*") for pattern in patterns]
        self._pattern = re.compile(rf"(?:{'|'.join(globs)})(?:$|[.\[])") if globs else None

    def __contains__(self, path: str) -> bool:
        return self._pattern is not None and self._pattern.match(_dotted(path)) is not None


def _dotted(path: str) -> str:
    """Write `items[0]` as `items.0`, so that either spelling matches."""
    return re.sub(r"\[([\d*]+)\]", r".\1", path)
