import sys
from datetime import datetime
from decimal import Decimal

import pytest

import agentdb
from agentdb.sql.engines import ENGINES
from agentdb.sql.result import Result
from agentdb.store.store import Store
from support.sample_runs import whole_run

STEPS = "SELECT name, line, duration_ms, started_at FROM steps WHERE step <= ? ORDER BY step"


@pytest.fixture(scope="module", params=[(e, n) for e in ENGINES for n in (2, 0)], ids=str)
def result(request, tmp_path_factory):
    """Two rows with some NULLs, or no rows."""
    engine, rows = request.param
    path = tmp_path_factory.mktemp("frames") / "agent.db"
    with Store(path, create=True) as store:
        store.append("a1", whole_run())
    with agentdb.open(path) as db:
        return db.sql(STEPS, [rows], engine=engine)


def test_pandas(result):
    pytest.importorskip("pandas")
    frame = result.df()
    assert list(map(str, frame.dtypes)) == ["string", "Int64", "float64", "datetime64[us]"]
    assert list(frame.columns) == result.columns
    assert frame["line"].isna().tolist() == [True, False][: len(result)]


def test_polars(result):
    polars = pytest.importorskip("polars")
    frame = result.pl()
    assert frame.dtypes == [polars.String, polars.Int64, polars.Float64, polars.Datetime("us")]
    assert frame["line"].to_list() == [None, 7][: len(result)]


def test_arrow(result):
    pytest.importorskip("pyarrow")
    table = result.arrow()
    assert list(map(str, table.schema.types)) == ["string", "int64", "double", "timestamp[us]"]
    times = [datetime(2025, 6, 15, 15, 6, 40, 125000)] * len(result)
    assert table["started_at"].to_pylist() == times


@pytest.mark.parametrize(
    ("library", "read"),
    [
        ("pandas", lambda result: result.to_pandas().to_dict("list")),
        ("polars", lambda result: result.to_polars().to_dict(as_series=False)),
        ("pyarrow", lambda result: result.to_arrow().to_pydict()),
    ],
)
def test_awkward_columns_and_a_missing_library(library, read, monkeypatch):
    pytest.importorskip(library)
    result = Result("abcde", [(1, 1, 2**70, [1], None), ("x", Decimal("1.5"), 1, [2], None)])
    assert read(result) == {
        "a": ["1", "x"],
        "b": [1.0, 1.5],
        "c": [2.0**70, 1.0],
        "d": [[1], [2]],
        "e": [None, None],
    }
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError, match=f"pip install {library}"):
        read(result)
