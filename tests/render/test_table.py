from hypothesis import given
from hypothesis import strategies as st

from agentdb.render.styled import Text, cells
from agentdb.render.table import lay_out

ID = "a1b2c3d4e5f6a1b2"


def table(headings, rows, width=None, colour=False, **options):
    return list(lay_out(headings, rows, width, colour, **options))


def test_numbers_go_right_and_null_is_not_text():
    assert table(["n", "text"], [(1, None), (200, "NULL"), (None, "")]) == [
        "   n  text",
        "   1  NULL",
        ' 200  "NULL"',
        "NULL",
    ]


def test_a_pipe_gets_whole_values_and_one_long_value_pads_no_other():
    assert table(["a", "b"], [("x" * 500, 1), ("y", 2)])[1:] == ["x" * 500 + "  1", "y  2"]


def test_a_narrow_terminal_cuts_text_visibly_and_never_an_id():
    [_, line] = table(["run_id", "text"], [(ID, "word " * 50)], 32)
    assert line == f"{ID}  word word wor…"


def test_optional_columns_go_before_the_layout_does():
    assert table(["run_id", "extra"], [(ID, "x" * 30)], 20, optional=["extra"]) == ["run_id", ID]


def test_too_many_columns_become_a_line_each():
    lines = table(["run_id", "parent_run_id"], [(ID, ID)], 32)
    assert lines == [f"run_id         {ID}", f"parent_run_id  {ID}"]


def test_recorded_text_stays_text():
    [_, line] = table(["t"], [("\x1b[2J[bold]\n\u202e",)], colour=True)
    assert line == "\\x1b[2J[bold]\\n\\u202e"


def test_only_our_own_colours_are_sent():
    assert Text("\x1b[0m", "red").render(colour=True) == "\x1b[31m\\x1b[0m\x1b[0m"


@given(st.lists(st.tuples(*[st.text("ab 日\n\x1b", max_size=40)] * 3)), st.integers(20, 90))
def test_no_line_is_wider_than_the_terminal(rows, width):
    assert max(map(cells, table(["a", "b", "c"], rows, width))) <= width
