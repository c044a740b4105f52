"""The HTML page, in a real browser."""

import os

import pytest

from support.browser import chromium, find_chromium
from support.exporting import chat, exported, hostile, refund
from support.written_runs import WrittenRun

CHOSEN = "[aria-selected=true]"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not find_chromium():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("Chromium is not on the PATH.")
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def store(importer):
    return importer.store


@pytest.fixture
def page_of(browser, tmp_path):
    """Opens runs. Whatever the test then does, nothing may go wrong or be fetched."""
    path = tmp_path / "page.html"

    def page_of(*recordings):
        path.write_text(exported("html", *recordings), encoding="utf-8")
        browser.open(path)
        return browser

    yield page_of
    assert (browser.problems(), browser.fetched()) == ([], [path.as_uri()])


def test_reading_and_searching_by_keyboard(store, page_of):
    page = page_of(refund(store))
    assert "$0.02" in page.text("header")
    assert "Refund order A1." in page.text("#detail")
    page.press("j")
    assert str(2**53 + 1) in page.text("#detail")
    page.press("n")
    assert "Timeout: no answer" in page.text("#detail")
    page.press("/", *"ITS WAY.")
    assert (page.text("#count"), page.text("#detail mark")) == ("1 of 5 steps", "its way.")
    page.press("(")
    assert page.text("#detail") == "Nothing matches."
    page.press("Escape", "t")
    assert page.text("#count") == "5 messages"


def test_a_click_on_the_timeline_chooses_a_step(store, page_of):
    page = page_of(refund(store))
    box = page.ask("document.querySelector('canvas').getBoundingClientRect().toJSON()")
    place = {"x": box["x"] + box["width"] * 0.7, "y": box["bottom"] - 5}
    for action in ("mousePressed", "mouseReleased"):
        page.send("Input.dispatchMouseEvent", type=action, button="left", clickCount=1, **place)
    assert "bank" in page.text(CHOSEN)


def test_two_runs_open_at_their_first_divergence(store, page_of):
    page = page_of(refund(store), refund(store, "eur"))
    assert page.text("#detail h2") == "First divergence: get_order, result changed"
    shown = [page.text(f"#detail {part}") for part in ("h4", "pre.bad", "pre.good")]
    assert shown == ["result.cur", 'A  "usd"', 'B  "eur"']


def test_runs_that_differ_only_in_how_they_ended(store, page_of):
    page = page_of(WrittenRun(store).end(), WrittenRun(store).end("error", 1))
    assert page.text("#detail h2") == "First divergence: the run, status changed"
    page.press("t", "n", "j")
    assert page.text("#detail") == "There are no steps."


def test_recorded_text_stays_text(store, page_of):
    page = page_of(hostile(store), hostile(store, "tame"))
    assert "</script><script>alert(1)</script>" in page.text("h1")
    for _tab in range(5):
        for _row in range(7):
            page.press("j")
            assert page.count("script, a, iframe, svg, [onerror]") == 2  # the page's own scripts
        page.press("t")


def test_only_embedded_raster_images_are_shown(store, page_of):
    page = page_of(hostile(store))
    widths = "Promise.all([...document.images].map(i => i.decode().then(() => i.naturalWidth)))"
    assert page.ask(widths) == [1, 1, 1]
    assert "https://example.invalid/pixel.png" in page.text("#detail")


def test_it_follows_the_colour_scheme(store, page_of):
    page, colours = page_of(refund(store)), set()
    for scheme in ("dark", "light"):
        page.prefer(scheme)
        colours.add(page.ask("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_a_long_conversation_is_whole_but_held_once(store, page_of):
    short, long = chat(store, 100), chat(store, 400)
    assert len(exported("html", long)) < 4 * len(exported("html", short))
    page = page_of(long)
    page.press("End", "k")
    assert "787 earlier messages" in page.text("#detail")
    assert "Page 398." in page.text("#detail")


def test_ten_thousand_steps(store, page_of):
    run = WrittenRun(store)
    for number in range(1, 10_001):
        run.tool("read", {"page": f"p{number}."}, number)
    page = page_of(run.end())
    page.press("End")
    assert "p10000." in page.text(CHOSEN)
    assert page.count(".row") < 100
    page.press("/", *"p7777.")
    assert page.text("#count") == "1 of 10,000 steps"
