import dataclasses
import datetime
import enum
import sys
from collections import deque, namedtuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentdb.core.errors import BadInput
from agentdb.core.limits import limit_of
from agentdb.core.preview import WIDTH, preview
from agentdb.core.redaction import Redactor
from agentdb.runtime.scope.frames import fill
from agentdb.source.lines import LineMap

KEY = "sk-proj-" + "Ab1" * 40


@dataclasses.dataclass
class Order:
    id: int
    cur: str


class Colour(enum.Enum):
    RED = 1


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (None, "None"),
        ("jpy", "'jpy'"),
        ("a\0\ud800", r"'a\x00\ud800'"),
        ({"cur": "jpy", 1: (2,)}, "{'cur': 'jpy', 1: (2,)}"),
        (list(range(1000)), "[…999 more, 999]"),
        (deque([set(), {1}]), "[set(), {1}]"),
        (10**5000, "<int of 16610 bits>"),
        (Order(5, "jpy"), "Order(id=5, cur='jpy')"),
        (namedtuple("Pair", "a b")(1, b"x"), "Pair(a=1, b=b'x')"),
        (Colour.RED, "Colour.RED"),
        (datetime.date(2020, 2, 2), "date('2020-02-02')"),
        (KeyError("gone"), "KeyError('gone')"),
        (iter([]), "<list_iterator>"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_previews(value, shown):
    assert preview(value, Redactor()) == shown


@pytest.mark.parametrize("base", [object, list, dict, str, int, Exception, tuple, set])
def test_no_code_of_the_programs_runs(base):
    calls = []
    names = "repr str len iter getitem getattribute getattr bool eq format".split()  # noqa: SIM905
    members = {f"__{name}__": lambda *_, name=name: calls.append(name) for name in names}
    value = type("Touchy", (base,), {**members, "items": property(calls.append)})()
    assert preview([value], Redactor())
    assert calls == []


JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner) | st.tuples(inner),
)


@given(JSON)
def test_a_preview_is_short_and_either_whole_or_marked(value):
    shown = preview(value, Redactor())
    assert len(shown) <= WIDTH + 10
    assert shown == repr(value) or "…" in shown or "b'" in shown or 'b"' in shown


def test_a_cycle_ends():
    cycle = []
    cycle += (cycle, [cycle], cycle)
    assert "…" in preview(cycle, Redactor())


@pytest.mark.parametrize("offset", [0, 40, 70])
def test_no_part_of_a_secret_shows_where_the_preview_is_cut(offset):
    long = "q7Zk2Lw9" * 100
    for secret in (KEY, long):
        shown = preview("x" * offset + " " + secret, Redactor({"SHOP_TOKEN": long}))
        assert secret[:7] not in shown


def test_a_name_can_show_a_value_to_be_secret():
    assert "hunter" not in preview("hunter2", Redactor(), "password")
    assert "hunter" not in preview({"db": {"password": "hunter2"}}, Redactor())


@pytest.mark.parametrize(
    ("dimension", "given", "amount"),
    [
        ("cost", "$0.50", 0.5),
        ("cost", 0, 0),
        ("time", "1h 30m", 5400),
        ("time", "250ms", 0.25),
        ("time", datetime.timedelta(minutes=2), 120),
        ("tokens", "20,000 tokens", 20000),
    ],
)
def test_limits(dimension, given, amount):
    assert limit_of(dimension, given) == amount


@pytest.mark.parametrize("given", ["0,50", "0,500", "2m", -1, float("nan"), True, "", "1e3"])
def test_what_is_no_limit_on_cost(given):
    with pytest.raises(BadInput):
        limit_of("cost", given)


def test_lines_are_followed_through_edits():
    lines = LineMap("a\nb\nc\nd\n", "new\r\na\r\nB\r\n    c\r\nd\r\n")
    assert [lines.exact(line) for line in (1, 2, 3, 4)] == [2, None, 4, 5]
    assert lines.nearest(2) == 3


def test_log_text_is_an_f_string_whose_fields_fail_alone():
    a = {"k": 1}
    filled = fill("""{{x}} {a["k"]:.1f} { {'k': 2}['k'] } {missing} "{a!r}\\""", [sys._getframe()])
    assert filled == f"""{{x}} 1.0 2 <NameError: name 'missing' is not defined> "{a}\\"""
    with pytest.raises(BadInput):
        fill("paid {paid", [])
