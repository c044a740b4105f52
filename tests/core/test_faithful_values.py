"""A result comes back as it was, or says that it cannot."""

import collections
import dataclasses
import datetime as dt
import gc
import json
from typing import Generic, Literal, TypeVar

import httpx2
import numpy as np
import pydantic
import pytest

from agentdb.core.notes import Notes
from agentdb.core.raising import raise_as_recorded
from agentdb.core.rebuild import rebuild
from agentdb.core.values import encode, opaque_parts

T = TypeVar("T")


def stored(value):
    notes = Notes()
    tree = encode(value, str, notes)
    return *json.loads(json.dumps([tree, notes.placed])), notes.unfaithful


def again(value):
    tree, notes, unfaithful = stored(value)
    assert not unfaithful and not opaque_parts(tree)
    return rebuild(tree, notes=notes, on_other_order=pytest.fail)


def again_raised(error):
    return rebuild(json.loads(json.dumps(encode(error))))


class Labels(set):
    pass


@dataclasses.dataclass
class Node:
    next: object = None


class Page(pydantic.BaseModel, Generic[T]):
    rows: list[T]


class Dated(pydantic.BaseModel):
    at: dt.datetime


SET_MAKERS = {
    "grown": set,
    "copied": lambda items: set(items).copy(),
    "joined": lambda items: set(items[::2]) | set(items[1::2]),
    "frozen": frozenset,
    "subclass": Labels,
}


@pytest.mark.parametrize("make", SET_MAKERS.values(), ids=SET_MAKERS)
@pytest.mark.parametrize("size", [3, 5, 8, 25, 200])
def test_a_set_is_walked_in_its_order(make, size):
    for ticket in range(20):
        members = make([hash((ticket, n)) for n in range(size)])
        back = again(members)
        assert (type(back), list(back)) == (type(members), list(members))


def test_a_set_whose_order_comes_from_removed_members_is_never_served_in_another():
    verdicts = set()
    for ticket in range(20):
        items = [hash((ticket, n)) for n in range(18)]
        members = set(items)
        for item in items[:6]:
            members.remove(item)
        tree, notes, unfaithful = stored(members)
        assert unfaithful or list(rebuild(tree, notes=notes)) == list(members)
        verdicts.add(bool(unfaithful))
    assert verdicts == {True, False}


def test_a_set_that_comes_out_in_another_order_is_reported():
    reports = []
    rebuild({"$py": "set", "items": [2, 1]}, on_other_order=lambda: reports.append(1))
    assert reports == [1]


def test_an_object_that_appears_twice_is_one_object_and_its_json_is_plain():
    item, other = {"price": 30, "tags": []}, {"price": 30, "tags": []}
    value = {"items": [other, item], "dearest": item, "tags": item["tags"]}
    assert stored(value)[0] == value
    back = again(value)
    assert back["dearest"] is back["items"][1] is not back["items"][0]
    assert back["tags"] is back["dearest"]["tags"] is not back["items"][0]["tags"]


def test_sharing_and_cycles_come_back_together():
    first, array = Node(), np.arange(3)
    first.next = second = Node(first)
    one, two, (a, b) = again([first, second, (array, array)])
    assert one.next is two and two.next is one and a is b


@pytest.mark.parametrize(
    "argument", [int, Dated, list[int | None], dict[str, Literal["a", 1]], tuple[int, ...]]
)
def test_a_generic_model_is_made_again(argument):
    tree, notes, unfaithful = stored([Page[argument](rows=[]), Page[Page[argument]](rows=[])])
    gc.collect()
    plain, nested = rebuild(tree, notes=notes)
    assert not unfaithful and (type(plain), type(nested)) == (Page[argument], Page[Page[argument]])


def test_a_parsed_time_zone_and_a_read_only_array_stay_so():
    dated = Dated(at="2024-01-01T00:00:00+02:00")
    assert repr(again(dated)) == repr(dated)
    assert not again(np.frombuffer(b"ab", np.uint8)).flags.writeable


def made_by_a_factory():
    class Row:
        pass

    return Row


@dataclasses.dataclass(frozen=True)
class Key:
    name: str


def test_what_would_come_back_otherwise_is_named():
    older, newer, grid = made_by_a_factory(), made_by_a_factory(), np.zeros((2, 2))
    assert type(again(newer())) is newer
    for value in (
        older(),
        collections.defaultdict(older),
        {Key("a"), Key("b")},
        collections.OrderedDict({Key("a"): 1}),
        httpx2.Response(200, text="ok"),
        [grid, grid[0]],
    ):
        assert stored(value)[2], value


def failing(how):
    try:
        try:
            raise KeyError("inner")
        except KeyError as inner:
            if how == "cause":
                raise ValueError("outer") from inner
            if how == "suppressed":
                raise ValueError("outer") from None
            raise ValueError("outer")  # noqa: B904
    except ValueError as error:
        return error


@pytest.mark.parametrize("how", ["cause", "suppressed", "context"])
def test_an_error_keeps_its_chain(how):
    def chain(error):
        is_one = error.__cause__ is error.__context__
        return repr(error.__cause__), repr(error.__context__), is_one, error.__suppress_context__

    assert chain(again_raised(failing(how))) == chain(failing(how))


def test_an_input_is_not_matched_by_its_context():
    assert encode({"error": failing("context")}) == encode({"error": ValueError("outer")})


def test_an_error_raised_in_a_handler_keeps_its_own_context_and_then_the_handled_one():
    try:
        raise OSError("handled")
    except OSError as handled:
        served = again_raised(failing("context"))
        with pytest.raises(ValueError) as caught:
            raise_as_recorded(served)
        assert repr(caught.value.__context__) == "KeyError('inner')"
        assert caught.value.__context__.__context__ is handled


def test_a_context_whose_class_is_not_loaded_keeps_its_name_and_arguments():
    tree = encode(ValueError("outer"))
    tree["context"] = {"$py": "exception", "$class": "lazy:Bad", "args": ["x"], "base": "KeyError"}
    context = rebuild(tree).__context__
    assert repr(context) == "Bad('x')" and isinstance(context, KeyError)


def test_none_of_the_programs_code_runs_while_a_result_is_encoded():
    calls = []

    def trap(*_):
        calls.append(1)
        return 0

    class Meta(type):
        __getattr__ = trap

    class Member(metaclass=Meta):
        __hash__ = __eq__ = __repr__ = trap

    class Proxy:
        __dict__ = property(trap)

    class Zone(dt.tzinfo):
        utcoffset = trap

    class Failure(Exception):
        __cause__ = __context__ = property(trap)

    value = [
        {Member(), (Member(),)},
        collections.OrderedDict({Member(): 1}),
        Proxy(),
        dt.datetime(2024, 1, 1, tzinfo=Zone()),
        Failure(),
    ]
    calls.clear()
    assert len(stored(value)[0]) == len(value)
    assert calls == []
