"""A number that is read from JSON gives the same rows on both engines, or a refusal."""

import pytest

from agentdb.core.errors import BadInput
from agentdb.sql import cache
from agentdb.sql.engines import query
from agentdb.store.store import Store
from support.written_runs import WrittenRun

LONG_ID = 2**53 + 1


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("numbers") / "agent.db", create=True) as store:
        run = WrittenRun(store, "é")
        for index, usd in enumerate((99.6, 100, 100.4, 9, 1000.25)):
            args = {"usd": usd, "cap": 100, "id": LONG_ID + index, "to": "edcba"[index]}
            run.tool("pay", args, {"paid": {"usd": usd}})
        run.tool("look", {})
        run.add("tag", name="reward", data={"value": "0.6"})
        run.end()
        yield store


def on_both(store, sql, parameters=None):
    return [query(store, sql, parameters, engine=engine) for engine in ("duckdb", "sqlite")]


@pytest.mark.parametrize(
    ("test", "parameters", "steps"),
    [
        ("(args ->> 'usd') = 100", None, [2]),
        ("'é' <> name AND 100 = args ->> '$.usd'", None, [2]),
        ("(args ->> 'usd') <> 100", None, [1, 3, 4, 5]),
        ("(args ->> 'usd') = 99.6", None, [1]),
        ("(args ->> 'usd') = 1000.3", None, []),
        ("(args ->> 'usd') IN (100, 9)", None, [2, 4]),
        ("(args ->> 'usd') IS NOT DISTINCT FROM 100", None, [2]),
        ("(args ->> 'usd') = 101 - step", None, []),
        ("json_extract(args, '$.usd') > 100", None, [3, 5]),
        ("json_extract(args, '$.usd') BETWEEN 100 AND 100", None, [2]),
        ("(result -> 'paid' ->> 'usd') = 100", None, [2]),
        ("CASE args ->> 'usd' WHEN 100 THEN true END", None, [2]),
        ("name = 'pay' AND nullif(args ->> 'usd', 100) IS NULL", None, [2]),
        ("(args ->> 'usd') > (args ->> 'cap')", None, [3, 5]),
        ("(args ->> 'usd') <= (args ->> 'cap')", None, [1, 2, 4]),
        (f"(args ->> 'id') = {LONG_ID}", None, [1]),
        (
            "step IN (SELECT t.step FROM tool_calls t, json_each(t.args) WHERE value = 100 "
            "AND key = 'usd')",
            None,
            [2],
        ),
        ("name = ? AND (args ->> 'usd') = ?", ["pay", 100], [2]),
        ("(args ->> 'usd') = $usd AND ($to IS NULL OR name = $to)", {"usd": 100, "to": None}, [2]),
        ("(args ->> 'usd') = $usd AND name LIKE $n || '%'", {"usd": 99.6, "n": "p"}, [1]),
        ("(args ->> 'id') = $id", {"id": LONG_ID + 2}, [3]),
        ("EXISTS (SELECT 1 FROM (SELECT args ->> 'usd' AS u) WHERE u = 100)", None, [2]),
    ],
)
def test_a_comparison_does_not_round(store, test, parameters, steps):
    sql = f"SELECT step FROM tool_calls WHERE {test} ORDER BY step"
    for result in on_both(store, sql, parameters):
        assert [step for (step,) in result.rows] == steps


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT step FROM tool_calls WHERE name = 'pay' ORDER BY args ->> 'usd'",
        "SELECT step FROM tool_calls ORDER BY args ->> 'to' DESC NULLS LAST",
        "SELECT step, args ->> 'usd' AS name FROM tool_calls ORDER BY name DESC LIMIT 3",
        "SELECT step, args ->> 'usd' FROM tool_calls ORDER BY 2 NULLS FIRST",
        "SELECT DISTINCT args ->> 'usd' AS usd FROM tool_calls ORDER BY usd DESC",
        "SELECT args ->> 'usd' AS usd, count(*) FROM tool_calls GROUP BY 1 ORDER BY 1 DESC",
        "SELECT args ->> 'usd' AS usd, count(*) FROM tool_calls GROUP BY usd ORDER BY usd DESC",
        "SELECT max(args ->> 'usd'), min(args ->> 'usd'), max(args ->> 'to') FROM tool_calls",
        "SELECT name, max(args ->> 'usd') AS most FROM tool_calls GROUP BY 1 ORDER BY most DESC",
        "WITH p AS (SELECT step, args ->> 'usd' AS usd FROM tool_calls) FROM_P ORDER BY usd DESC",
        "SELECT step, rank() OVER (ORDER BY args ->> 'usd' DESC) FROM tool_calls ORDER BY step",
        "SELECT max(args ->> 'usd') OVER (ORDER BY step) FROM tool_calls ORDER BY step",
        "SELECT args ->> 'to' AS who FROM tool_calls UNION SELECT 'x' ORDER BY who DESC",
    ],
)
def test_numbers_sort_as_numbers(store, sql):
    results = on_both(store, sql.replace("FROM_P", "SELECT p.step, usd FROM p"))
    duckdb, sqlite = ([tuple(map(str, row)) for row in each.rows] for each in results)
    assert duckdb == sqlite


def test_rows_from_the_cache_are_not_rounded(store, monkeypatch):
    monkeypatch.setattr(cache, "WORTH_CACHING", 1)
    sql = "SELECT step FROM tool_calls WHERE json_extract(args, '$.usd') = 100"
    assert query(store, sql).rows == [(2,)]
    assert list(cache.cache_folder(store.path).rglob("*.parquet"))


def test_a_tag_is_not_rounded(store):
    assert not query(store, "SELECT * FROM tags WHERE value = 1").rows
    assert query(store, "SELECT key FROM tags WHERE value = 0.6").rows == [("reward",)]


def test_an_amended_query_keeps_its_column_names(store):
    result = query(store, "SELECT max(args ->> 'usd'), min(args ->> 'usd') AS low FROM tool_calls")
    assert list(result) == [{"max((args ->> 'usd'))": "1000.25", "low": "9"}]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM tool_calls WHERE (args ->> 'usd') > 100",
        "SELECT (args ->> 'usd') * 2 FROM tool_calls",
        "SELECT sum(args ->> 'usd') FROM tool_calls",
        "SELECT coalesce(args ->> 'usd', 0) FROM tool_calls",
        "SELECT * FROM (SELECT args ->> 'usd' AS step FROM tool_calls) JOIN steps USING (step)",
        "PIVOT (FROM tool_calls WHERE (args ->> 'usd') = 100) ON name USING count(*)",
    ],
)
def test_the_rest_is_refused_with_the_cast_to_write(store, sql):
    with pytest.raises(BadInput) as raised:
        query(store, sql)
    assert "AS DOUBLE" in raised.value.hint
