"""Writes to a database server are effects, and reads are not. A database in a file is private."""

import re
import shlex
from importlib.util import find_spec

import pytest

from agentdb.runtime.hooks.effects.sql import writes
from support.postgres import PASSWORD

STATEMENTS = {
    "select * from t where a = 'insert into x; drop table y' -- delete": [],
    "/* update */ (SELECT $q$; DELETE FROM t$q$, E'\\'; drop', \"delete\") FOR UPDATE": [],
    "SELECT 'C:\\', t.update, 1 AS insert FROM t FOR NO KEY UPDATE": [],
    "BEGIN; SET x = 1; SHOW x; SAVEPOINT a; COMMIT;;": [],
    "EXPLAIN DELETE FROM t; COPY (SELECT a FROM t) TO STDOUT; LOAD json": [],
    "CREATE TABLE IF NOT EXISTS t (a int); CREATE OR REPLACE TEMP VIEW v AS SELECT 1": [],
    '-- note\ninsert into public."T" values (1) returning a': ["public.T"],
    "SELECT 1; UPDATE ONLY t SET a = 1; TRUNCATE u": ["t", "u"],
    "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone": ["t"],
    "WITH a AS (SELECT 1) INSERT INTO t SELECT * FROM a": ["t"],
    "EXPLAIN (ANALYZE) UPDATE t SET a = 1; SELECT * INTO u FROM t": ["t", "u"],
    "CALL refund(1); SELECT pg_catalog.nextval('s')": ["refund", "pg_catalog.nextval"],
    "DO $$ BEGIN DELETE FROM t; END $$; VACUUM": ["DO", "VACUUM"],
    "CREATE TABLE t (a int); DROP TABLE IF EXISTS u; ALTER TABLE v ADD b int": ["t", "u", "v"],
    "COPY t FROM STDIN; COPY (SELECT a FROM t) TO 'out.csv'": ["t", "out.csv"],
}


@pytest.mark.parametrize("sql", STATEMENTS)
def test_writes_are_told_from_reads(sql):
    assert [write.name for write in writes(sql)] == STATEMENTS[sql]


@pytest.mark.parametrize(
    ("sql", "called"),
    [
        ("SELECT refund(7)", ["refund"]),
        ("select * from shop.close_order(lower($1)) where a in (1, 2)", ["shop.close_order"]),
        ("SELECT pg_catalog.version(), count(*) FILTER (WHERE a), b::numeric(9, 2) FROM t", []),
        ("WITH a(n) AS (VALUES (1)), b(n) AS (SELECT 2) SELECT to_json(a) FROM a", []),
        ("SELECT rank() OVER (ORDER BY n) FROM generate_series(1, 3) g(n)", []),
    ],
)
def test_a_function_that_is_not_built_in_may_write(sql, called):
    assert [write.name for write in writes(sql, on_server=True)] == called


def test_mysql_has_its_own_strings_and_comments():
    sql = "# drop\nSELECT 'a\\'; DROP TABLE x', INSERT('a', 1, 1, 'b'); /*!50000 DELETE FROM `t` */"
    assert [write.name for write in writes(sql, mysql=True)] == ["t"]


def record(project, source, *args):
    """The effects must be those that the lines' comments give. The printed flags allow them."""
    lines = project.write("agent.py", source).read_text().splitlines()
    project.agentdb("run", "agent.py", *args)
    marked = ((n, line.partition("  # ")[2].split()) for n, line in enumerate(lines, 1))
    expected = [(n, target) for n, targets in marked for target in targets]
    found = project.rows("SELECT line, target FROM effects WHERE kind != 'network' ORDER BY 1, 2")
    assert found == expected
    refusal = project.agentdb("replay", code=1).stderr
    return shlex.split(re.search(r"To let it: (.*)", refusal)[1])


def test_aiosqlite_writes_belong_to_their_callers(project):
    pytest.importorskip("aiosqlite")
    source = """
        import agentdb, aiosqlite, asyncio
        @agentdb.tool
        async def save():
            await db.execute("INSERT INTO t VALUES (1)")
            await db.commit()
        async def main():
            global db
            async with aiosqlite.connect("shop.db") as db:
                await db.execute("CREATE TABLE IF NOT EXISTS t (a)")
                await save()
        asyncio.run(main())
    """
    project.write("agent.py", source)
    project.agentdb("run", "agent.py")
    changes = project.rows("SELECT inside_step, change FROM file_changes WHERE path = 'shop.db'")
    assert changes[-1] == (1, "changed") and changes[0] == (None, "created")
    project.agentdb("replay")


DUCKDB = """
import agentdb, duckdb, os, sys
db = duckdb.connect(sys.argv[1] + "/shop.duckdb")
db.execute("CREATE TABLE t (a int)")

@agentdb.tool
def add(n):
    db.execute("INSERT INTO t VALUES (?)", [n])

def total():
    local = db.sql("SELECT a FROM t")
    return db.execute("SELECT sum(a) FROM local").fetchall()

add(1), add(2)
db.sql(f"COPY t TO '{sys.argv[1]}/a.csv'")
print(total(), open(sys.argv[1] + "/a.csv").read())
"""


def test_duckdb_files_are_private_and_follow_the_steps(project):
    project.write("agent.py", DUCKDB)
    said = project.agentdb("run", "--name", "it", "agent.py", project.path).stdout
    before = (project.path / "shop.duckdb").read_bytes()
    assert project.agentdb("replay").stdout == said
    assert project.agentdb("fork", "it", "--at", 2, "--args", '{"n": 5}').stdout.startswith(
        "[(6,)]"
    )
    assert (project.path / "shop.duckdb").read_bytes() == before
    assert project.lines("a.csv") == ["a", "1", "2"]


POSTGRES = {
    "psycopg": """
        import asyncio, psycopg, sys
        from psycopg.sql import SQL, Identifier
        db = psycopg.connect(sys.argv[1])
        db.execute("CREATE TABLE t (a int)")  # postgres:t
        db.execute("SELECT * FROM t WHERE a = %s", [1])
        db.cursor().executemany("INSERT INTO t VALUES (%s)", [[1]])  # postgres:t
        db.execute(SQL("DELETE FROM {}").format(Identifier("t")))  # postgres:t
        with db.cursor().copy("COPY t FROM STDIN"): pass  # postgres:t
        async def main():
            other = await psycopg.AsyncConnection.connect(sys.argv[1])
            await other.execute("CREATE TABLE u (a int)")  # postgres:u
            await other.close()
        asyncio.run(main())
    """,
    "psycopg2": """
        import io, psycopg2, psycopg2.extras as extras, sqlalchemy, sys
        db = psycopg2.connect(sys.argv[1], connection_factory=extras.RealDictConnection)
        (cursor := db.cursor()).execute("CREATE TABLE t (a int)")  # postgres:t
        extras.execute_values(cursor, "INSERT INTO t VALUES %s", [[1]])  # postgres:t
        cursor.copy_from(io.StringIO("2"), "t")  # postgres:t
        cursor.execute("SELECT sum(a) FROM t")
        assert cursor.fetchall() == [{"sum": 3}]
        with sqlalchemy.create_engine(sys.argv[1].replace(":", "+psycopg2:", 1)).connect() as other:
            other.execute(sqlalchemy.text("SELECT 1"))
            other.execute(sqlalchemy.text("CREATE TABLE u (a int)"))  # postgres:u
    """,
    "asyncpg": """
        import asyncio, asyncpg, sys
        async def main():
            async with asyncpg.create_pool(sys.argv[1], min_size=1) as pool, pool.acquire() as db:
                await db.execute("CREATE TABLE v (a int)")  # postgres:v
                await db.fetch("SELECT * FROM v WHERE a = ANY($1)", [1])
                await db.fetchval("INSERT INTO v VALUES ($1) RETURNING a", 1)  # postgres:v
                await db.executemany("INSERT INTO v VALUES ($1)", [[1]])  # postgres:v
                statement = await db.prepare("DELETE FROM v")
                await statement.fetch()  # postgres:v
                await db.copy_records_to_table("v", records=[[1]])  # postgres:v
                await db.execute("DROP TABLE v")  # postgres:v
        asyncio.run(main())
    """,
}


@pytest.mark.parametrize("driver", POSTGRES)
def test_postgres(project, request, driver):
    if not find_spec(driver):
        pytest.skip(f"{driver} is not installed")
    project.env["PGPASSWORD"] = PASSWORD  # among the arguments, it would be redacted
    url = request.getfixturevalue("postgres").replace(f":{PASSWORD}", "")
    flags = record(project, POSTGRES[driver], url)
    project.agentdb("replay", *flags)
