"""The shared syntax tree, and what is read from it."""

import warnings

import pytest

from agentdb.source.blocks import definitions_around, lines_of, long_statements_in, loops_in
from agentdb.source.outline import outline_of
from agentdb.source.parsing import private_tree_of, tree_of

SHOP = """\
class Shop:
    def refund(self, orders):
        for order in orders:
            while order.pay(
                1,
            ):
                pass
"""


def test_changing_a_private_tree_leaves_the_shared_one_alone():
    shared = tree_of(SHOP)
    private_tree_of(SHOP).body.clear()
    assert tree_of(SHOP) is shared
    assert len(shared.body) == 1


@pytest.mark.parametrize("text", ["int main() { return 0; }", "x = 1\0", "(" * 1000, b"\xff"])
def test_text_that_is_not_python_has_no_statements(text):
    assert tree_of(text).body == []


def test_reading_a_file_does_not_repeat_pythons_warnings_about_it():
    with warnings.catch_warnings(action="error"):
        assert len(private_tree_of(r'digit = "\d"').body) == 1


def test_blocks_are_found_with_their_lines():
    assert [each.name for each in definitions_around(SHOP, 5)] == ["Shop.refund", "Shop"]
    assert [lines_of(loop) for loop in loops_in(SHOP)] == [range(3, 8), range(4, 8)]
    assert long_statements_in(SHOP) == (range(4, 7),)
    assert outline_of(SHOP).at(2).is_entry
    assert outline_of(SHOP).at(5).function == "Shop.refund"
