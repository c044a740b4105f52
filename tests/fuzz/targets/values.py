"""Any tree is rebuilt or refused, and whatever was rebuilt survives a round trip."""

import collections
import dataclasses
import datetime as dt
import enum
import json
from contextlib import contextmanager
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pydantic

from agentdb.core.rebuild import NotRebuildable, rebuild
from agentdb.core.values import encode, opaque_parts, to_json

Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED GREEN")
Blob, Count, Name = (type(f"Own_{base.__name__}", (base,), {}) for base in (bytes, int, str))


@dataclasses.dataclass
class Order:
    number: int
    items: list


class Refund(pydantic.BaseModel, extra="allow"):
    amount: float
    reason: str = "none"


def samples():
    loop = [1]
    loop.append({"again": loop})
    yield from (loop, {"a": [1, 2.5, None, "é"]}, {(1, 2): "a", "$py": 2}, "\ud83d\\", 2**70)
    yield from (float("nan"), 1j, b"a", b"\xff", bytearray(b"a"), {1}, frozenset("a"), range(3))
    yield from (Decimal("1.5"), Fraction(1, 3), UUID(int=7), PurePosixPath("a/b"))
    yield from (dt.date(2025, 1, 2), dt.time(1, 2, fold=1), dt.timedelta(1, 2, 3))
    for zone in (ZoneInfo("Europe/Paris"), dt.timezone(dt.timedelta(hours=1), "CET")):
        yield dt.datetime(2025, 1, 2, tzinfo=zone)
    yield from (collections.deque([1], 3), collections.defaultdict(list, a=[1]))
    yield from (collections.OrderedDict(a=1), collections.Counter("aab"), SimpleNamespace(a=1))
    yield from (Point(1, 2), Colour.RED, Order(1, ["a"]), Refund(amount=1, note="x"))
    yield from (Blob(b"a"), Count(3), Name("a"), np.eye(2), np.array(["ab"]), np.int8(3))
    yield from (OSError(2, "gone", "file"), ExceptionGroup("two", [KeyError("k"), ValueError()]))


def unordered(tree):
    """A set's items come in any order."""
    if isinstance(tree, list):
        return [unordered(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if tree.get("$py") in ("set", "frozenset"):
        return sorted(repr(unordered(item)) for item in tree["items"])
    return {key: unordered(item) for key, item in tree.items()}


def stored(value):
    return json.loads(to_json(encode(value)).encode())


def check(_, tree):
    opaque_parts(tree)
    try:
        value = rebuild(tree)
    except NotRebuildable as refusal:
        assert not isinstance(refusal.__cause__, MemoryError), "it tried to fill the memory"
        return
    if not opaque_parts(first := stored(value)):
        assert repr(unordered(stored(rebuild(first)))) == repr(unordered(first))


@contextmanager
def prepared(folder):
    yield [["tree", stored(value)] for value in samples()], check
