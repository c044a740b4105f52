import pytest

from agentdb.core.output import Output, Piece, first_difference


def printed(text, writer="project", **about):
    return Output([Piece(None, "", writer, text)], **about)


def graded(recorded, now):
    found = first_difference(recorded, now)
    return found and (found.recorded, found.now, found.is_firm)


@pytest.mark.parametrize("writer", ["project", "library"])
def test_a_changed_line_is_firm_and_is_set_against_its_counterpart(writer):
    then, now = printed("a\ntotal 120\n", writer), printed("debug\na\ntotal 1200\n", writer)
    assert graded(then, now) == ("total 120", "total 1200", True)


@pytest.mark.parametrize(
    ("then", "now", "shown"),
    [
        ("a\n", "a\nb\n", (None, "b")),
        ("a\nb\n", "b\na\n", ("a", "b")),
        ("paid\n", "paid\npaid\n", (None, "paid")),
        ("took 1.5s\n", "took 0.1s\n", ("took 1.5s", "took 0.1s")),
    ],
)
def test_lesser_differences_in_the_projects_own_lines_are_reported(then, now, shown):
    assert graded(printed(then), printed(now)) == (*shown, False)


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("[Step 1: Duration 0.52 seconds]\n", "[Step 1: Duration 10.01 seconds]\n"),
        ("2025-01-02 10:00:01,123 run 3fa85f64\n", "2025-01-03 11:30:09,456 run 9c1d2e3b\n"),
        ("\r 10%|█  |\r100%|███| 9.1it/s\n", "\r100%|███| 900it/s\n"),
        ("⠙ thinking\n", "Working ━━━━ 100% 0:00:00\n"),
        ("Log: a_4MD65H5c8YiFXHnyvkjiMP.eval\n", "Log: a_TwDbVtywSadMwrQaYzbbcd.eval\n"),
        ("│ \x1b[1mok\x1b[0m 9 ms   │\n", "│ ok 100 ms │\n"),
    ],
)
def test_a_librarys_times_ids_and_bars_are_no_difference(then, now):
    assert graded(printed(then, "library"), printed(now, "library")) is None


def test_addresses_and_secrets_are_no_difference():
    then = printed("<Cart at 0x7f01aa> key [secret:env:KEY]!\n")
    assert graded(then, printed("<Cart at 0x7f99bb> key abc!\n")) is None


def test_lanes_may_interleave_in_any_way():
    def lanes(*writes):
        return Output([Piece(None, lane, "project", text) for lane, text in writes])

    then = lanes(("1", "a"), ("2", "b\n"), ("1", "c\n"))
    assert graded(then, lanes(("2", "b\n"), ("1", "ac\n"))) is None
    assert graded(then, lanes(("2", "b\n"), ("1", "ad\n"))) == ("ac", "ad", True)


def test_a_library_may_wrap_its_text_for_another_screen():
    then = printed("the total\nis 120\n", "library", columns=10)
    assert graded(then, printed("the total is 120\n", "library")) is None
    assert graded(then, printed("the total is 7\n", "library")) == (
        "is 120",
        "the total is 7",
        True,
    )


def test_a_run_that_was_killed_may_have_had_more_to_print():
    assert graded(printed("a\n", is_partial=True), printed("a\nb\n")) is None
