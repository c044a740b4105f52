"""What is sent to Spark, and what is refused. tests/cluster/ checks the rows on a real cluster."""

import pytest
from click.testing import CliRunner

from agentdb.cli.main import agentdb
from agentdb.core.errors import BadInput
from agentdb.sql.library import BUILT_IN
from agentdb.sql.query_file import read_query

sqlglot = pytest.importorskip("sqlglot")
from agentdb.sql.spark_dialect import translate  # noqa: E402


@pytest.mark.parametrize("file", sorted(BUILT_IN.glob("*.sql")), ids=lambda file: file.stem)
def test_the_library_translates(file):
    query = read_query(file)
    found = translate(query.sql, dict.fromkeys(query.parameters, "'; pasted"))
    tree = sqlglot.parse_one(found.sql, "spark")
    assert tree.named_selects == list(query.columns)
    assert {it.name for it in tree.find_all(sqlglot.exp.Placeholder)} == set(query.parameters)
    assert found.parameters.keys() == query.parameters.keys()
    assert found.views
    assert "pasted" not in found.sql


def test_a_limit_fits_an_int_without_changing_the_parameter_elsewhere():
    found = translate("SELECT $n AS n FROM runs LIMIT $n; -- done", {"n": 2**40, "spare": 1})
    assert found.parameters == {"n": 2**40, "n__rows": 2**31 - 1}


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("DROP TABLE runs", "read-only"),
        ("WITH x AS (SELECT 1) INSERT INTO runs FROM x", "read-only"),
        ("SELECT * INTO copy FROM runs", "read-only"),
        ('FROM parquet."other"', "read-only"),
        ("FROM read_csv('other.csv')", "read-only"),
        ("SELECT reflect('java.lang.Math', 'abs', 1)", "read-only"),
        ("SELECT 1; SELECT 2", "more than one"),
        ("SHOW TABLES", "not a SELECT"),
        ("SELECT (1 FROM runs", "cannot be parsed"),
        ("SELECT 'open", "cannot be translated"),
        ("SELECT args -> 'a' FROM tool_calls", "use ->>"),
        ("FROM runs QUALIFY row_number() OVER (ORDER BY name) = 1", "name the columns"),
        ("FROM rnus", "Did you mean `runs`"),
        ("FROM content", "no `content`"),
        ("FROM runs WHERE name = $name", r"no value for \$name"),
        ("-- nothing", "empty"),
    ],
)
def test_refused(sql, message):
    with pytest.raises(BadInput, match=message):
        translate(sql, {})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--on sc://127.0.0.1", "needs the location"),
        ("--export out", "Add --on"),
        ("--on postgresql://me:hunter2@127.0.0.1 --export out", "Spark Connect URL"),
        ("--on sc://127.0.0.1 --export out --engine sqlite", "no --engine"),
    ],
)
def test_bad_flags(project, monkeypatch, flags, message):
    monkeypatch.chdir(project.path)
    done = CliRunner().invoke(agentdb, ["sql", "FROM runs", *flags.split()])
    assert done.exit_code == 2
    assert message in done.stderr
    assert "hunter2" not in done.stderr
