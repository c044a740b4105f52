"""Each query of the library against the rows expected of it, on both engines."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import agentdb
from agentdb.core import events as kinds
from agentdb.core.errors import BadInput
from agentdb.core.events import Event
from agentdb.sql.engines import ENGINES
from agentdb.sql.library import BUILT_IN
from agentdb.sql.query_file import read_query
from agentdb.store.store import Store
from support.sample_runs import NOON, ended, started, tag

QUERIES = {file.stem: read_query(file) for file in sorted(BUILT_IN.glob("*.sql"))}
MANUAL = (Path(__file__).parents[2] / "docs" / "queries.md").read_text()
DAY = 86_400


def model(step, name, tokens, cost, ms, line, day=0, inside=None):
    usage = dict(zip(("input_tokens", "cached_tokens", "output_tokens"), tokens, strict=True))
    start = {"type": "model", "name": name, "file": "a.py", "line": line, "parent_step": inside}
    talk = {"conversation": 2 if inside else 1}
    return [
        Event(kinds.STEP_STARTED, NOON + day * DAY, step, data=talk, **start),
        Event(kinds.STEP_ENDED, step=step, status="ok", cost_usd=cost, duration_ms=ms, **usage),
    ]


def tool(step, name, ms, asker=None, result=None, error=None):
    start = {"type": "tool", "name": name, "value": '{"id": 1}', "data": {"requested_by": asker}}
    end = {"status": "error" if error else "ok", "value": json.dumps(result), "duration_ms": ms}
    return [
        Event(kinds.STEP_STARTED, NOON, step, **start),
        Event(kinds.STEP_ENDED, step=step, data={"error": error}, **end),
    ]


def guard(number, name, tripped=None, **spend):
    return Event(kinds.GUARD, step=1, number=number, name=name, type=tripped, data={"spend": spend})


def values(step, file, *rows):
    return Event(kinds.LINES, step=step, file=file, data={"values": rows})


def forked(parent, step, events):
    return [Event(kinds.FORK, step=step, name=parent), *(replace(e, inherited=1) for e in events)]


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    ask = Event(kinds.MESSAGE, step=1, name="user", number=1, value=json.dumps('Refund "A1"'))
    first = model(1, "big", (100, 0, 10), 0.5, 1000, 10)
    second = tool(2, "get", 10, asker=1, result={"cur": "jpy"})
    runs = {
        "a1": [
            started("base"),
            *first,
            ask,
            *second,
            values(2, "a.py", [12, "cur", 1, "'jpy'", 1], [13, "total", 1, "5", 2]),
            *tool(3, "pay", 20, asker=1, error="declined"),
            *tool(4, "pay", 30, error="declined"),
            *tool(5, "pay", 40),
            *model(6, "small", (50, None, 5), 0.125, 200, 20, inside=5),
            *model(7, "big", (300, 200, 20), 1.0, 3000, 10),
            values(7, "b.py", [3, "total", 1, "750", 3]),
            guard(1, "root", cost=[0.5, 2.0], steps=[1, 100]),
            guard(1, "root", cost=[1.625, 2.0], steps=[7, 100]),
            guard(2, "search", "time", time=[31, 30]),
            tag("team", "x"),
        ],
        "b2": [
            started("fix", NOON + DAY),
            *forked("a1", 3, first + second),
            *model(3, "big", (200, 100, 10), 0.25, 2000, 10, day=1),
            guard(1, "raised", cost=[0.9, 1.0]),
            guard(1, "raised", cost=[0.9, 9.0]),
            tag("team", "x"),
        ],
        "e5": [started("sibling", NOON + DAY + 1), *forked("a1", 1, [])],
        "c3": [started(None, NOON + DAY + 2), *forked("b2", 2, first)],
        "d4": [
            started("other", NOON + 2 * DAY),
            *model(1, "local", (None, None, None), None, None, 30, day=2),
            *tool(2, "find", None, asker=1),
            guard(1, "root", cost=[None, 1.0]),
            tag("team", "y"),
        ],
    }
    path = tmp_path_factory.mktemp("library") / "agent.db"
    with Store(path, create=True) as store:
        for run_id, events in runs.items():
            store.append(run_id, [*events, ended()])
    with agentdb.open(path) as opened:
        yield opened


N = None
TREE = [
    ("base", "a1", N, 0, N, "ok", 1.625),
    ("| fix", "b2", "a1", 1, 3, "ok", 0.25),
    ("| | c3", "c3", "b2", 2, 2, "ok", 0),
    ("| sibling", "e5", "a1", 1, 1, "ok", 0),
]
CASES = [
    (
        "cache_hit_rate",
        {},
        [("big", 3, 3, 600, 300, 0.5), ("local", 1, 0, N, N, N), ("small", 1, 0, N, N, N)],
    ),
    ("common_errors", {}, [("pay", "declined", 2, 1, "a1")]),
    (
        "context_growth",
        {"limit": 3},
        [
            ("a1", 1, 2, 100, 300, 300, 200),
            ("b2", 1, 2, 100, 200, 200, 100),
            ("c3", 1, 1, 100, 100, 100, N),
        ],
    ),
    (
        "cost_by_day",
        {},
        [
            ("2025-06-17", 1, 1, N, N, 1),
            ("2025-06-16", 1, 1, 0.25, 0.25, 0),
            ("2025-06-15", 1, 3, 1.625, 1.625, 0),
        ],
    ),
    (
        "cost_by_line",
        {},
        [
            ("a.py", 10, 3, 1.75, 1.75, 0),
            ("a.py", 20, 1, 0.125, 0.125, 0),
            ("a.py", 30, 1, N, N, 1),
        ],
    ),
    (
        "cost_by_model",
        {},
        [
            ("big", 3, 600, 40, 1.75, 1.75, 0),
            ("small", 1, 50, 5, 0.125, 0.125, 0),
            ("local", 1, N, N, N, N, 1),
        ],
    ),
    ("cost_by_model", {"run": "fix"}, [("big", 1, 200, 10, 0.25, 0.25, 0)]),
    ("cost_by_tag", {"key": "team"}, [("team", "x", 2, 1.875, 1.875), ("team", "y", 1, N, N)]),
    ("cost_by_tool", {}, [("pay", 3, 0.25, 0.125), ("get", 1, 0.25, 0), ("find", 1, N, 0)]),
    (
        "costliest_runs",
        {"limit": "2"},
        [("a1", "base", "ok", 7, 1.625), ("b2", "fix", "ok", 3, 0.25)],
    ),
    ("failure_rate_by_tool", {}, [("pay", 3, 2, 0.6667), ("find", 1, 0, 0), ("get", 1, 0, 0)]),
    (
        "first_appearance",
        {"text": "jpy"},
        [
            ("a1", 2, "result", "get", '{"cur": "jpy"}'),
            ("b2", 2, "result", "get", '{"cur": "jpy"}'),
        ],
    ),
    ("first_appearance", {"text": 'd "A1"'}, [("a1", 1, "message", "user", r'"Refund \"A1\""')]),
    ("first_appearance", {"text": 750, "run": "a"}, [("a1", 7, "variable", "total", "750")]),
    ("first_appearance", {"text": "it's 100%"}, []),
    (
        "fork_savings",
        {},
        [("b2", "a1", 2, 0.5, 0.25), ("c3", "b2", 1, 0.5, 0), ("e5", "a1", 0, 0, 0)],
    ),
    ("fork_tree", {}, TREE),
    ("fork_tree", {"run": "c3"}, TREE),
    ("fork_tree", {"run": "last"}, [("other", "d4", N, 0, N, "ok", N)]),
    (
        "guards_near_limit",
        {},
        [
            ("a1", "search", "time", 31, 30, 1.0333, 1),
            ("a1", "root", "cost", 1.625, 2, 0.8125, 0),
            ("d4", "root", "cost", N, 1, N, 0),
        ],
    ),
    (
        "guards_near_limit",
        {"threshold": "0.1", "run": "fix"},
        [("b2", "raised", "cost", 0.9, 9, 0.1, 0)],
    ),
    (
        "latency_percentiles",
        {"kind": "model"},
        [("model", "big", 3, 2000, 3000, 3000, 3000, 3000), ("model", "small", 1, *[200] * 5)],
    ),
    ("retry_loops", {}, [("a1", "pay", 3, 2, 3, 5, '{"id": 1}')]),
    ("retry_loops", {"min_calls": 1, "run": "fix"}, []),
    (
        "slowest_steps",
        {"limit": 4},
        [
            ("a1", 7, "model", "big", 3000, "a.py", 10),
            ("b2", 3, "model", "big", 2000, "a.py", 10),
            ("a1", 1, "model", "big", 1000, "a.py", 10),
            ("a1", 6, "model", "small", 200, "a.py", 20),
        ],
    ),
    (
        "variable_history",
        {"name": "total", "run": "base"},
        [(2, "a.py", 13, 1, "5"), (7, "b.py", 3, 1, "750")],
    ),
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("name", "parameters", "rows"), CASES, ids=[case[0] for case in CASES])
def test_expected_rows(db, engine, name, parameters, rows):
    result = db.query(name, engine=engine, **parameters)
    assert result.rows == rows
    assert result.columns == list(QUERIES[name].columns)


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
def test_every_query_is_tested_and_documented(query):
    assert any(name == query.name and rows for name, _, rows in CASES)
    assert f"| `{query.name}` | {query.question} |" in MANUAL
    assert all(each.description for each in query.parameters.values())


def test_only_a_search_needs_a_parameter():
    needy = [q.name for q in QUERIES.values() if any(p.required for p in q.parameters.values())]
    assert needy == ["first_appearance", "variable_history"]


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("cost_by_modle", {}, "Did you mean `cost_by_model`"),
        ("slowest-steps", {"limt": 1}, "Did you mean `limit`"),
        ("slowest_steps", {"limit": "1.5"}, "must be an integer"),
        ("slowest_steps", {"limit": 2**63}, "must be an integer"),
        ("slowest_steps", {"limit": -1}, "cannot be negative"),
        ("slowest_steps", {"run": "bse"}, "Did you mean 'base'"),
        ("guards_near_limit", {"threshold": "nan"}, "must be a number"),
        ("variable_history", {}, "--param name=VALUE"),
    ],
)
def test_bad_input(db, name, parameters, message):
    with pytest.raises(BadInput, match=message):
        db.query(name, **parameters)
