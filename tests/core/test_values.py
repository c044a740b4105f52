import collections
import dataclasses
import datetime as dt
import enum
import json
import math
import re
import sqlite3
import ssl
import subprocess
import sys
import threading
import time
import types
import urllib.error
from contextlib import closing
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PureWindowsPath
from typing import Generic, NamedTuple, TypeVar
from unittest import mock
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import httpx2
import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentdb.core import values
from agentdb.core.rebuild import NotRebuildable, rebuild
from agentdb.core.redaction import Redactor
from agentdb.core.secret_names import kind_of
from agentdb.core.values import opaque_parts

T = TypeVar("T")
PARIS = ZoneInfo("Europe/Paris")


def stored(value):
    return json.loads(Redactor().dump(value).encode())


def again(value):
    tree = stored(value)
    assert opaque_parts(tree) == []
    return rebuild(tree)


def described(value):
    """Tells apart what == does not: 1 and True, 0.0 and -0.0, a tuple and a named one."""
    if isinstance(value, dict):
        inner = [described(pair) for pair in value.items()], getattr(value, "default_factory", 0)
    elif isinstance(value, set | frozenset):
        inner = sorted(repr(described(item)) for item in value)
    elif isinstance(value, list | tuple):
        inner = [described(item) for item in value]
    else:
        inner = hex(value) if type(value) is int else repr(value)
    return type(value), inner


class Colour(enum.Enum):
    NONE = 0
    RED = "red"
    ODD = threading.Lock()


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Level(enum.IntEnum):
    LOW = 0


@dataclasses.dataclass(frozen=True)
class Frozen:
    items: tuple


@dataclasses.dataclass(slots=True)
class Slotted:
    a: int
    b: object = None


class Point(NamedTuple):
    x: int
    y: int


Renamed = collections.namedtuple("Row", "a b")


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __repr__(self):
        return f"Plain({vars(self)})"


class Text(str):
    pass


class Order(pydantic.BaseModel, extra="allow"):
    total: Decimal
    note: str = ""
    _seen: int = 3


class Box(pydantic.BaseModel, Generic[T]):
    item: T


class Numbers(pydantic.RootModel[list[int]]):
    pass


SAMPLES = [
    *(None, True, math.nan, -math.inf, -0.0, 1.0, 5e-324, 2**63, -(2**63), 2**70, -(10**5000)),
    *("", "a\0b", "\ud800", "\ud83d\ude00", "😀\udc80\\udc80é\\", b"", b"\0\xff", bytearray(b"a")),
    *({1: "a", "1": "b"}, {"\ud800": 1, "\0": 2}, {(1, 2): None, None: 1}),
    *({"$py": "tuple", "items": []}, {"$py": "opaque", "$class": "x"}, {"$class": 1, "$ref": 2}),
    *((), (1, [2]), {1, "a"}, frozenset({(1,)}), range(2**70), collections.deque([1], 3), -0j),
    *(dt.date.min, dt.timedelta(-1, 2, 3), dt.time(1, 2, tzinfo=PARIS), dt.time(1, fold=1)),
    dt.datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
    dt.datetime(2024, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-5), "EST")),
    *(Decimal("1.10"), Decimal("sNaN"), Fraction(1, 3), UUID(int=7)),
    *(Path("a/\udcff"), PureWindowsPath("C:/a")),
    *(*Colour, Access.READ | Access.WRITE, Access(0), Level.LOW, re.I | re.M),
    *(Frozen((1,)), Slotted(1), Point(1, 2), Renamed(1, 2), Plain(a=Plain()), Text("\ud800")),
    types.SimpleNamespace(a=(1,)),
    collections.defaultdict(list, a=[1]),
    collections.defaultdict(None, {1: 2}),
    *(collections.Counter("aab"), collections.OrderedDict(b=1, a=2)),
    *(Order(total=1, more=(1,)), Box[int](item=1), Numbers([1])),
    *(np.float32(0.1), np.float64("nan"), np.bool_(True), np.uint64(2**64 - 1), np.str_("é")),
    *(np.arange(6).reshape(2, 3), np.zeros((0, 3)), np.array(1.5), np.array([1j])),
]


@pytest.mark.parametrize("value", SAMPLES, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_with_its_type(value):
    assert described(again(value)) == described(value)


TEXT = st.text(st.characters() | st.sampled_from("\0\\\ud800\udc00u"), max_size=6).filter(
    lambda text: not kind_of(text)  # what stands under a secret's name is not stored
)
KEYS = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), TEXT, st.binary(max_size=6)),
    *(st.sampled_from(["$py", "$class", "items", "dict", "cycle"]), st.uuids(), st.timedeltas()),
    st.decimals(allow_nan=False),
    st.datetimes(timezones=st.sampled_from([None, dt.UTC, PARIS])),
)
VALUES = st.recursive(
    KEYS,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.dictionaries(KEYS, inner, max_size=3),
        st.dictionaries(KEYS, inner, max_size=3).map(collections.OrderedDict),
        st.frozensets(KEYS, max_size=3),
        st.builds(Point, inner, inner),
    ),
    max_leaves=10,
)


@settings(max_examples=200)
@given(VALUES)
def test_any_mix_of_values_comes_back(value):
    assert described(again(value)) == described(value)


def nested(wrap, depth):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


def test_both_engines_read_the_stored_text():
    text = Redactor().dump([*SAMPLES, nested(lambda inner: {1: inner}, 500)])
    with closing(sqlite3.connect(":memory:")) as lite, duckdb.connect() as duck:
        for engine in (lite, duck):
            answer = engine.execute("SELECT json_array_length(?)", [text]).fetchone()
            assert answer == (len(SAMPLES) + 1,)


def test_plain_json_stays_plain():
    value = {"a": [1, 2.5, None, True, "é"], "$ref": {}}
    assert Redactor().dump(value) == '{"a": [1, 2.5, null, true, "é"], "$ref": {}}'


def test_a_20_mb_string_is_whole():
    value = "line é\n" * 3_000_000
    assert len(value) > 20e6 and again(value) == value


def test_cycles_come_back():
    items, table, node, members = [], {}, Slotted(1), set()
    items.append((items,))
    table[1] = [table]
    node.b = collections.OrderedDict(up=node)
    members.add(Plain(group=members))
    text = Text("a")
    text.me = text
    items, table, node, members, text = again([items, table, node, members, text])
    assert items[0][0] is items and table[1][0] is table and node.b["up"] is node
    assert next(iter(members)).group is members and text.me is text


def test_a_shared_reference_is_not_a_cycle():
    shared = [1]
    assert stored([shared, shared]) == [[1], [1]]


def test_a_value_that_doubles_at_each_level_is_given_up(monkeypatch):
    monkeypatch.setattr(values, "MAX_CONTAINERS", 1000)
    assert stored(nested(lambda inner: [inner, inner], 90))["why"] == "more than 1,000 containers"


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: {1: x}, lambda x: Slotted(x, "key")])
def test_nesting_is_kept_up_to_a_limit_and_flagged_beyond(wrap):
    assert again(nested(wrap, 99)) == nested(wrap, 99)
    assert opaque_parts(stored(nested(wrap, 2000)))


def test_encoding_near_the_recursion_limit_does_not_raise():
    value = nested(lambda inner: {"key": inner}, 90)

    def descend():
        try:
            texts, height = descend()
        except RecursionError:
            texts, height = [], 0
        if 20 <= height < 400 and height % 10 == 0:
            texts.append(Redactor().dump(value))
        return texts, height + 1

    trees = [json.loads(text) for text in descend()[0]]
    assert len(trees) == 38
    assert all(tree == value or opaque_parts(tree) for tree in trees)


def test_pydantic_keeps_what_was_set_and_what_is_private():
    order = Order(total=1, more=2)
    order._seen = 9
    assert again(order) == order
    assert again(order).model_dump(exclude_unset=True) == {"total": 1, "more": 2}
    assert vars(again(Numbers([1]))) == {"root": [1]}


def test_a_model_of_the_openai_sdk_comes_back():
    from openai.types.chat import ChatCompletion

    choice = {"index": 0, "message": {"role": "assistant", "content": "hi"}}
    reply = ChatCompletion.construct(id="c", choices=[choice], unheard_of=1)
    reply._request_id = "req_1"
    back = again(reply)
    assert back == reply and back.to_dict() == reply.to_dict() and back._request_id == "req_1"


class Custom(Exception):
    __slots__ = ("code",)

    def __init__(self, code, *, detail):
        super().__init__(f"failed with {code}")
        self.code, self.detail = code, detail


class Both(ValueError, OSError):
    pass


class Failures(ExceptionGroup):
    def __new__(cls, errors):
        return super().__new__(cls, "several", errors)


def raised(function, *args):
    with pytest.raises(BaseException) as caught:
        function(*args)
    return caught.value


ERRORS = [
    *(KeyError("a"), StopIteration(3), SystemExit(2), Custom(7, detail=(1,)), Both(2, "x")),
    *(OSError(2, "No such file", "a.txt"), OSError(18, "Link", "a", None, "b"), OSError("plain")),
    *(ExceptionGroup("two", [ValueError(1), KeyError(2)]), Failures([ValueError(1)])),
    *(ImportError("no", name="m", path="p"), urllib.error.URLError("down", "f")),
    *(subprocess.CalledProcessError(1, ["ls"], b"out"), ssl.SSLError(1, "bad")),
    *(sqlite3.OperationalError("locked"), httpx2.ReadTimeout("slow")),
    *(raised(b"\xff".decode), raised(json.loads, "{"), raised(compile, "a b", "f", "exec")),
    *(raised(getattr, threading.Lock(), "nope"), raised(Order.model_validate, {"total": "x"})),
]
DETAILS = "args errno filename filename2 code detail value name path lineno start output reason"


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_an_exception_comes_back(error):
    back = again(error)
    assert (type(back), str(back)) == (type(error), str(error))
    for name in DETAILS.split():
        assert repr(getattr(back, name, None)) == repr(getattr(error, name, None))


def test_an_exception_keeps_its_cause_and_notes():
    error = ValueError("outer")
    error.__cause__ = KeyError("inner")
    error.add_note("note")
    back = again(error)
    assert (repr(back.__cause__), back.__notes__) == ("KeyError('inner')", ["note"])


def test_an_errors_response_comes_back_and_a_part_that_was_not_stored_says_so():
    response = httpx2.Response(503, text="busy", request=httpx2.Request("GET", "http://127.0.0.1/"))
    error = raised(response.raise_for_status)
    error.reader = iter([])
    back = rebuild(stored(error))
    assert (type(back), str(back)) == (httpx2.HTTPStatusError, str(error))
    assert (back.response.status_code, back.response.text) == (503, "busy")
    with pytest.raises(NotRebuildable, match=r"send.*list_iterator"):
        _ = back.reader.send


class Seasonal(dt.tzinfo):
    def utcoffset(self, moment):
        return moment and dt.timedelta(hours=moment.month // 7)


@dataclasses.dataclass
class Queue(collections.deque):
    name: str


def tuple_in_itself():
    value = ([],)
    value[0].append(value)
    return value


@pytest.mark.parametrize(
    "value",
    [
        *(object(), len, int, sys, threading.Lock(), Plain(lock=threading.Lock()), Queue("q")),
        *(Plain(**{"$py": 1}), Plain(**{"\ud800": 1}), mock.Mock(spec=dict), time.gmtime(0)),
        *(tuple_in_itself(), collections.defaultdict(lambda: 0), Fraction(10**5000)),
        dt.datetime(2024, 1, 1, tzinfo=Seasonal()),
        *(np.ma.array([1], mask=[True]), np.array([None]), np.longdouble(1), np.dtype("f4")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_cannot_be_rebuilt_is_flagged_and_spoils_nothing_else(value):
    tree = stored({"good": 1, "bad": value})
    assert tree["good"] == 1 and opaque_parts(tree)
    with pytest.raises(NotRebuildable, match="could not be stored"):
        rebuild(tree)


def test_iterators_are_not_consumed():
    iterators = [iter([1]), (n for n in [1]), map(int, "1")]
    assert len(opaque_parts(stored(iterators))) == 3
    assert [list(each) for each in iterators] == [[1]] * 3


@pytest.mark.parametrize(
    "base", [object, dict, list, set, tuple, str, int, collections.OrderedDict, Exception]
)
def test_none_of_the_users_code_is_run(base):
    calls = []

    class Watched(base):
        __slots__ = ("__dict__", "unset") if base is object else ()

    def trap(name):
        def method(*args, **kwargs):
            calls.append(name)
            raise RuntimeError(name)

        return method

    Watched.__qualname__ += base.__name__
    value = Watched()
    names = "new init iter repr getattr setattr getstate setstate reduce setitem"
    for name in names.split():
        setattr(Watched, f"__{name}__", trap(name))
    assert type(again(value)) is Watched
    assert calls == []


@pytest.mark.parametrize("name", ["this:Class", "lazy_module:Class", "os:system"])
def test_rebuilding_imports_nothing(name, monkeypatch):
    lazy = types.ModuleType("lazy_module")
    lazy.__getattr__ = lambda _: __import__("this")
    monkeypatch.setitem(sys.modules, "lazy_module", lazy)
    with pytest.raises(NotRebuildable, match="has not loaded"):
        rebuild({"$py": "object", "$class": name})
    assert "this" not in sys.modules


def test_a_named_tuple_is_filled_by_name():
    tree = stored(Point(1, 2))
    x = tree.pop("x")
    assert rebuild({**tree, "x": x}) == Point(1, 2)
    with pytest.raises(NotRebuildable, match="no longer fits"):
        rebuild(tree)


@pytest.mark.parametrize("tree", [{"$py": "new"}, {"$py": "tuple"}, {"$py": "cycle", "up": 3}])
def test_a_malformed_tree_is_refused(tree):
    with pytest.raises(NotRebuildable):
        rebuild(tree)
