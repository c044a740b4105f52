import pytest

from agentdb.core.errors import BadInput
from agentdb.core.positions import counted, place_in, step_number


def test_a_step_is_a_number_that_sqlite_can_hold():
    texts = ["7", "007", "7#1", "²", "", "9" * 19]
    assert [step_number(text) for text in texts] == [7, 7, None, None, None, None]


def test_a_hit_is_split_off_unless_it_is_part_of_a_label():
    assert counted("agent.py:42#3") == ("agent.py:42", 3)
    assert counted("checked") == ("checked", 1)
    assert counted("ticket#12", ["ticket#12"]) == ("ticket#12", 1)
    assert counted("ticket#12#2", ["ticket#12"]) == ("ticket#12", 2)
    with pytest.raises(BadInput, match="count from 1"):
        counted("checked#0")


def test_a_place_ends_in_a_line():
    assert place_in("C:/shop/agent.py:42") == ("C:/shop/agent.py", 42)
    assert [place_in(text) for text in ("agent.py", ":42", "shop:total")] == [None] * 3
