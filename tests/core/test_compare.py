import pytest

from agentdb.core.compare import MISSING, Difference, PathFilter, differences
from agentdb.core.values import encode


def test_each_difference_has_its_path_and_both_sides():
    a = {"items": [{"cur": "USD"}, 2], "odd key": True, "same": 1}
    b = {"same": 1.0, "items": [{"cur": "JPY"}], "odd key": 1, "new": None}
    assert list(differences(a, b, "result")) == [
        Difference("result.items[0].cur", "USD", "JPY"),
        Difference("result.items[1]", 2, MISSING),
        Difference('result["odd key"]', True, 1),
        Difference("result.new", MISSING, None),
    ]


def unordered(tag, *items):
    return {"$py": tag, "items": list(items)}


@pytest.mark.parametrize(
    ("a", "b", "differ"),
    [
        (unordered("set", 1, 2), unordered("set", 2, 1), False),
        (encode({1: "a", 2: "b"}), encode({2: "b", 1: "a"}), False),
        (
            unordered("set", unordered("frozenset", 1, 4), unordered("frozenset", 2, 3)),
            unordered("set", unordered("frozenset", 4, 1), unordered("frozenset", 2, 3)),
            False,
        ),
        (encode({1: (1, 2)}), encode({1: (2, 1)}), True),
        (encode(float("nan")), encode(float("nan")), False),
        ({"$py": "set"}, unordered("set"), True),
    ],
)
def test_order_matters_only_where_it_does_in_python(a, b, differ):
    assert bool(list(differences(a, b))) == differ


def test_excerpts_show_where_long_values_part_and_no_control_codes():
    a, b = Difference("x", "." * 500 + "A\x9b" + "." * 500, "." * 500 + "B").excerpts(30)
    assert a == "…..........A\\x9b..................…"
    assert b == '…..........B"'
    assert Difference("x", MISSING, None).excerpts() == ("(nothing)", "null")


@pytest.mark.parametrize(
    ("pattern", "path", "covered"),
    [
        *(("args", "args.id", True), ("args", "args[0]", True), ("args", 'args["a b"]', True)),
        *(("args.id", "args.identity", False), ("*.id", "args.user.id", True)),
        ("messages[*].content", "messages[3].content", True),
        *(("messages.1", "messages[1].role", True), ("messages[1]", "messages[10]", False)),
        ('args["a (b"]', 'args["a (b"]', True),
    ],
)
def test_a_path_covers_what_is_beneath_it(pattern, path, covered):
    assert (path in PathFilter([pattern])) == covered
    assert path not in PathFilter([])
