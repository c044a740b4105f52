"""The library on a real Spark cluster, against DuckDB. Too slow for the default tests.

    SPARK_HOME=/path/to/spark pytest tests/cluster/spark_check.py

That starts a master, two workers and a Connect server on loopback, and stops them afterwards.
With SPARK_CHECK_URL, it uses a server that is already running on this machine.
"""

import os
import socket
from contextlib import closing

import pytest
from sql.test_queries import CASES, QUERIES, db  # noqa: F401 - a fixture

from agentdb.archive.parquet.exporting import export_parquet
from agentdb.core.errors import BadInput
from agentdb.sql.catalogue import VIEWS
from agentdb.sql.engines import query
from agentdb.sql.library import run_on_cluster
from agentdb.sql.spark_engine import Cluster
from agentdb.store.store import Store
from support import spark_cluster
from support.sample_runs import ended, started, tag, tool_step, whole_run

pytestmark = pytest.mark.timeout(900)
AWKWARD = "it's a\\b ${env:HOME} :run 100% 日本 \U0001f600"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if running := os.environ.get("SPARK_CHECK_URL"):
        yield running
        return
    assert "SPARK_HOME" in os.environ, "Set SPARK_HOME to a Spark, or to the pyspark package."
    with spark_cluster.cluster(os.environ["SPARK_HOME"], tmp_path_factory.mktemp("spark")) as made:
        yield made


@pytest.fixture(scope="module")
def library(db, url, tmp_path_factory):  # noqa: F811
    folder = str(tmp_path_factory.mktemp("export"))
    with Store(db.path) as store:
        export_parquet(store, folder)
    with closing(Cluster(url, folder)) as cluster:
        yield db, cluster


@pytest.fixture(scope="module")
def odd(url, tmp_path_factory):
    """Awkward text, a run with no date, and a folder whose name looks like a glob."""
    folder = tmp_path_factory.mktemp("odd")
    export = str(folder / "runs [1] {a}")
    with Store(folder / "agent.db", create=True) as store, closing(Cluster(url, export)) as cluster:
        store.append("a1", whole_run(AWKWARD, tools=2))
        store.append("a2", [started(None, None), *tool_step(1, 7, at=None), ended()])
        store.append("a2", [tag("k", AWKWARD)])
        export_parquet(store, export)
        yield store, cluster, export


MORE = [(name, {}, None) for name in ("costliest_runs", "latency_percentiles", "slowest_steps")]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [case[:2] for case in (*CASES, *MORE, ("slowest_steps", {"limit": 2**40}))],
    ids=lambda it: it if isinstance(it, str) else ",".join(it),
)
def test_library(library, name, parameters):
    local, cluster = library
    found = run_on_cluster(QUERIES[name], parameters, cluster)
    expected = local.query(name, **parameters)
    assert (found.columns, found.rows) == (expected.columns, expected.rows)


@pytest.mark.parametrize("view", [name for name in VIEWS if name != "content"])
def test_views(odd, view):
    store, cluster, _ = odd
    found, expected = (
        ask(f"SELECT * FROM {view}") for ask in (cluster.query, lambda sql: query(store, sql))
    )
    assert found.columns == expected.columns
    assert sorted(found.rows, key=repr) == sorted(expected.rows, key=repr)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT step, args ->> 'order_id' AS id FROM tool_calls WHERE result ->> 'cur' = $text "
        "ORDER BY step",
        "SELECT value, '${env:HOME} '' \\ :run' AS t FROM tags WHERE value LIKE '%a\\b%'",
        "SELECT 7 / 2 AS a, 7 // 2 AS b, [1, 2] AS c, {'x': 1} AS d, min(started_at) AS e "
        "FROM runs",
    ],
)
def test_dialect(odd, sql):
    store, cluster, _ = odd
    expected = query(store, sql, {"text": AWKWARD})
    assert expected
    assert cluster.query(sql, {"text": AWKWARD}) == expected


def test_bad_input(odd, url, tmp_path):
    _, cluster, _ = odd
    with pytest.raises(BadInput, match=r"Spark cannot run.*`nmae`.*`name`"):
        cluster.query("SELECT nmae FROM runs")
    with pytest.raises(BadInput, match="ambiguous"):
        cluster.resolve("a")
    with pytest.raises(BadInput, match="no run 'last~2'"):
        cluster.resolve("last~2")
    with closing(Cluster(url, str(tmp_path))) as empty, pytest.raises(BadInput, match="no export"):
        empty.query("FROM runs")


def test_commands(odd, url, project):
    export = odd[2]
    project.write("pyproject.toml", f"[tool.agentdb]\nexport = '{export}'")
    done = project.agentdb("sql", "SELECT count(*) AS n FROM runs", "--on", url, "--csv")
    assert (done.stdout.split(), done.stderr) == (["n", "2"], "")
    [row] = project.json("query", "cost_by_model", "-p", "run=agent", "--on", url)
    assert row["billed_usd"] == 0.25
    assert not project.db.parent.exists()


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_unreachable(project, listening):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if listening:
            ours.listen()
        address = f"sc://127.0.0.1:{ours.getsockname()[1]}/"
        on = ("--on", f"{address};token=hunter2", "--export", "x")
        error = project.agentdb("sql", "FROM runs", *on, code=2).stderr
    assert error.startswith(f"error: No Spark Connect server answers at {address}.\n")
    assert "hunter2" not in error
