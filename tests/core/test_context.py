from hypothesis import given
from hypothesis import strategies as st

from agentdb.core.context import from_segments, to_segments


def test_a_chain_is_one_segment_and_each_cut_adds_one():
    assert to_segments([(1, None), (2, 1), (3, 2)]) == [[3, 3]]
    assert to_segments([(1, None), (4, 3), (5, 4)]) == [[1, 1], [5, 2]]


@given(st.lists(st.integers(1, 3), min_size=8, max_size=8), st.lists(st.integers(1, 8)))
def test_any_order_of_messages_comes_back(gaps, numbers):
    after = {n: n - gap if n > gap else None for n, gap in enumerate(gaps, 1)}
    assert from_segments(to_segments((n, after[n]) for n in numbers), after.get) == numbers
