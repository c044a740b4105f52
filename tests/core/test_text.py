import pytest

from agentdb.core.text import count, decode_file, dollars, duration, printable, shorten, storable


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_is_read_however_it_was_saved(encoding):
    assert decode_file("a é 😀".encode(encoding)) == "a é 😀"


def test_what_databases_and_terminals_would_trip_on_is_spelled_out():
    assert storable("a\0\ud800\x1bé") == "a\\x00\\ud800\x1bé"
    assert printable("\x1b[2J\r\u202e\udc80\n\té") == "\\x1b[2J\\r\\u202e\\udc80\n\té"


def test_a_cut_is_always_marked():
    assert shorten("a\n  b", 5) == "a b"
    assert shorten("abcdef", 5) == "abcd…"
    assert shorten("a" + " " * 50 + "b", 5) == "a…"


def test_counts():
    assert [count(n, "run") for n in (0, 1, 1200)] == ["0 runs", "1 run", "1,200 runs"]


@pytest.mark.parametrize(
    ("usd", "text"),
    [
        *((None, "unknown"), (0, "$0.00"), (1234.5, "$1,234.50"), (-0.0123, "-$0.0123")),
        *((0.000123, "$0.000123"), (2e-8, "$0.00000002"), (-1e-17, "$0.00")),
    ],
)
def test_a_small_cost_is_not_shown_as_nothing(usd, text):
    assert dollars(usd) == text


@pytest.mark.parametrize(
    ("ms", "text"),
    [
        *((None, "unknown"), (1.25, "1.2ms"), (999.4, "999ms"), (999.6, "1.0s")),
        *((59_960, "1m00s"), (-61_000, "-1m01s"), (3_660_000, "1h01m")),
    ],
)
def test_durations(ms, text):
    assert duration(ms) == text
