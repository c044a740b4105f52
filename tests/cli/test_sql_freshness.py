"""DuckDB's answers after each command that changes a store whose cache is built."""

import json

import pytest

from agentdb.sql.cache import cache_folder
from agentdb.store.store import Store
from support.importing import json_lines
from support.sample_runs import ended, started, tool_step

CALLS = "SELECT run_id, result, count(*) AS calls FROM tool_calls GROUP BY 1, 2 ORDER BY 1, 2"
SECRET = "correct-horse-battery"


@pytest.fixture(autouse=True)
def recorded(project):
    with Store(project.db, create=True) as store:
        steps = (event for step in range(1, 1001) for event in tool_step(step, "usd"))
        store.append("a1", [started(), *steps, ended()])
        store.append("b2", [started(), *tool_step(1, SECRET), ended()])


def answer(project, sql=CALLS):
    """DuckDB's, which has to be SQLite's as well, and to have come through the cache."""
    rows = project.json("sql", sql)
    assert rows == project.json("sql", sql, "--engine", "sqlite")
    assert list(cache_folder(project.db).glob("*/*.parquet"))
    return rows


def test_tag(project):
    sql = "SELECT run_id, value FROM runs JOIN tags USING (run_id) WHERE key = 'passed'"
    assert answer(project, sql) == []
    project.agentdb("tag", "a1", "passed=no")
    assert answer(project, sql) == [{"run_id": "a1", "value": "no"}]


def test_an_import_that_has_grown(project):
    use = {"type": "tool_use", "id": "t1", "name": "Read", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "came late"}
    rows = [
        {"type": role, "sessionId": "s", "uuid": role, "message": {"role": role, **message}}
        for role, message in (
            ("assistant", {"id": "m1", "model": "claude-haiku-4-5", "content": [use]}),
            ("user", {"content": [result]}),
        )
    ]
    for length in (1, 2):
        project.agentdb("import", project.write("trace.jsonl", json_lines(rows[:length])))
        assert ("came late" in json.dumps(answer(project))) == (length == 2)


def test_redact(project):
    assert SECRET in json.dumps(answer(project))
    project.agentdb("redact", "-y", "--secret-env", "PIN", env={"PIN": SECRET})
    assert not cache_folder(project.db).exists()
    assert SECRET not in json.dumps(answer(project))


def test_prune(project):
    *kept, removed = answer(project)
    assert removed["run_id"] == "b2"
    project.agentdb("prune", "-y", "b2")
    assert not cache_folder(project.db).exists()
    assert answer(project) == kept
