import json

import pytest

from agentdb.analysis.reading.search import search
from agentdb.core.errors import BadInput
from agentdb.store.store import Store
from support.written_runs import WrittenRun, says


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("search") / "agent.db", create=True) as store:
        run = WrittenRun(store)
        run.tool("read", {"path": 'C:\\say "hi"'}, {"lines": ["one\ntwo", "x" * 300 + "needle"]})
        run.tool("charge", {"cents": 4250}, error="CardError: 100% declined")
        run.model([says("user", "Where?"), says("tool", json.dumps({"city": "Zürich"}))], "There.")
        run.add("note", step=3, data={"text": "naïve guess"})
        run.add("from.the.future", value='"needle"')
        run.end("error", 1, error="SystemExit: gave up")
        yield store


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ('\\say "hi"', {}, [(1, "args.path")]),
        ("one\ntwo", {}, [(1, "result.lines[0]")]),
        ("one\\ntwo", {}, []),
        ("needle", {}, [(1, "result.lines[1]")]),
        ("4250", {}, [(2, "args.cents")]),
        ('"cents": 4250', {}, [(2, "args")]),
        ("charge", {}, [(2, "name")]),
        ("100% dec", {}, [(2, "error")]),
        ("Zürich", {}, [(3, "message.tool.city")]),
        ("ZÜRICH", {}, []),
        ("ZÜRICH", {"ignore_case": True}, [(3, "message.tool.city")]),
        ("There.", {}, [(3, "result")]),
        ("naïve", {}, [(3, "note")]),
        ("gave up", {}, [(None, "error")]),
        ("^two$", {"regex": True}, [(1, "result.lines[0]")]),
        ("t.o", {}, []),
    ],
)
def test_text_is_found_as_the_user_knows_it(store, text, options, expected):
    assert [(hit.step, hit.field) for hit in search(store, text, **options)] == expected


def test_an_excerpt_shows_that_it_was_cut(store):
    [hit] = search(store, "needle")
    assert hit.to_json()["excerpt"] == "…" + "x" * 16 + "needle"


def test_a_malformed_pattern_is_bad_input(store):
    with pytest.raises(BadInput, match="not a regular expression"):
        list(search(store, "(", regex=True))
