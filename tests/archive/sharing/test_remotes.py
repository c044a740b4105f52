"""Remotes that are busy, missing, locked or not ours."""

import socket
import sys
import time
import traceback

import psycopg
import pytest

from agentdb.archive.sharing.transfer import pull, push
from agentdb.core import events as kinds
from agentdb.core.errors import AgentdbError
from agentdb.core.events import Event, digest
from agentdb.store.store import Store
from agentdb.store.verify import verify
from agentdb.store.versioning import FORMAT
from support.postgres import PASSWORD
from support.project import AGENTDB
from support.written_runs import WrittenRun

AT_ONCE = """
    import gc, os, sys
    import agentdb, agentdb.archive.sharing.transfer, agentdb.store.migrate, psycopg
    url, *stores = sys.argv[1:]
    wait, go = os.pipe()
    gc.disable()  # or each child copies all of its memory
    for path in stores:
        if os.fork() == 0:
            os.close(go)
            with agentdb.open(path) as db:
                os.read(wait, 1)
                failed = db.push(url, allow_secrets=True).failed
            os._exit(len(failed))
    os.close(go)
    sys.exit(any([os.wait()[1] for _ in stores]))
"""


def write(store, results, run_id=None):
    run = WrittenRun(store)
    run.run_id = run_id or run.run_id
    for result in results:
        run.tool("look", {}, str(result) * 101)
    return run.end().run_id


def test_eight_clients_meet_an_empty_remote(remote, store_of, project):
    stores = [store_of(f"client{n}") for n in range(8)]
    for n, store in enumerate(stores):
        # The same content in opposite orders, and then a run that all of them have.
        write(store, range(40)[:: 1 if n % 2 else -1])
        write(store, "ab", "abc")
        store.append(
            "abc", [Event(kinds.TAG, n, name=k, data={"value": n}) for k in ("by", str(n))]
        )
    project.python(project.write("clients.py", AT_ONCE), remote, *(s.path for s in stores))
    got = pull(everything := store_of("all"), remote)
    assert (len(got.runs), got.contents) == (9, 42)
    tags = {"by": 7} | {str(n): n for n in range(8)}
    assert dict(everything.rows("SELECT key, value FROM tags")) == tags
    assert verify(everything).problems == []


def test_a_killed_push_leaves_whole_runs_and_resumes(server, store_of, project):
    ann = store_of("ann")
    push(ann, server)
    first, second, third = (write(ann, [letter]) for letter in "abc")
    with psycopg.connect(server) as blocker, psycopg.connect(server, autocommit=True) as watcher:
        # The push writes the second run's events, and then waits for this transaction.
        blocker.execute("INSERT INTO content VALUES (%s)", [digest(f'"{"b" * 101}"')])
        with project.start(AGENTDB, "push", server, "--db", ann.path) as process:
            while not watcher.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.05)
            process.kill()
        blocker.rollback()
        assert watcher.execute("SELECT DISTINCT run_id FROM events").fetchall() == [(first,)]
        assert push(ann, server).runs == {first: "unchanged", second: "new", third: "new"}
        for change in ("DELETE FROM events", "UPDATE content SET body = ''", "TRUNCATE events"):
            with pytest.raises(psycopg.Error, match="is append-only"):
                watcher.execute(change)
    assert len(pull(bob := store_of("bob"), server).runs) == 3
    assert verify(bob).ok


def refusal(store, url, *runs):
    """What both directions say, with all of the traceback."""
    said = []
    for transfer in (push, pull):
        with pytest.raises(AgentdbError) as caught:
            transfer(store, url, runs)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))
        said.append(str(caught.value))
    assert said[0] == said[1]
    return said[0]


def test_servers_that_cannot_be_used(server, store_of, project, monkeypatch):
    write(ann := store_of("ann"), "a")
    wrong = server.replace(PASSWORD, "hunter2-is-wrong")
    assert "password authentication failed" in refusal(ann, wrong)
    in_query = server.replace(f":{PASSWORD}", "") + "?password=hunter2"
    assert "password authentication failed" in refusal(ann, in_query)
    assert "createdb" in refusal(ann, server + "_not")
    done = project.agentdb("pull", wrong, "--json", code=2)
    assert "hunter2" not in done.stdout + done.stderr and "Traceback" not in done.stderr
    assert not project.db.parent.exists()

    with pytest.raises(AgentdbError, match="There is no store at"):
        pull(ann, server)
    with psycopg.connect(server, autocommit=True) as db:
        db.execute("CREATE TABLE events (a int)")
        assert "another program's table events" in refusal(ann, server)
        db.execute("DROP TABLE events")
        push(ann, server)
        write(ann, "b")
        db.execute("UPDATE alembic_version SET version_num = %s", [f"{FORMAT + 1:04}"])
        assert "newer agentdb" in refusal(ann, server)
        assert db.execute("SELECT count(DISTINCT run_id) FROM events").fetchone() == (1,)
        db.execute(f"CREATE DATABASE {db.info.dbname}_old ENCODING 'LATIN1' TEMPLATE template0")
        assert "ENCODING 'UTF8'" in refusal(ann, server + "_old")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    assert "'.[postgres]'" in refusal(ann, server)


def test_addresses_that_cannot_be_used(store_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ann, newer = store_of("ann"), store_of("newer")
    newer.rows(f"PRAGMA user_version = {FORMAT + 1}")
    (tmp_path / "notes.txt").write_text("Not a database.")
    before = sorted(tmp_path.iterdir())
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        for url, expected in {
            f"postgresql://me:hunter2@{host}/db": "Connection refused",
            f"postgres://me:hunter2@{host}/db?colour=red": "invalid connection option",
            f"postgresql://me:hunter2@{host}/db?connect_timeout=soon": "connect_timeout",
            f"postgresql://me:a@hunter2@{host}/db": "%40",
            f"postgresql://{host}/db?password=a@hunter2": "%40",
            "postgresql://me:hunter2/db": "malformed",
            f"postgresql:/me:hunter2@{host}/db": "neither a URL nor a path",
            "host=127.0.0.1 password=hunter2": "neither a URL nor a path",
            f"mysql://me:hunter2@{host}/db": "cannot be a mysql URL",
            "last": "neither a URL nor a path",
            "sqlite://": "names a file",
            "notes.txt": "not an agentdb store",
            "newer.db": "newer agentdb",
            "ann.db": "this store itself",
        }.items():
            assert expected in refusal(ann, url), url
        assert "URL first" in refusal(ann, "a.db", f"postgresql://me:hunter2@{host}/db")
        with pytest.raises(AgentdbError, match="agentdb pull") as caught:
            Store(f"postgresql://me:hunter2@{host}/db", create=True)
        assert "hunter2" not in str(caught.value)
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize("command", ["import", "show", "doctor"])
def test_a_url_that_is_given_to_another_command_keeps_its_password(project, command):
    Store(project.db, create=True).close()
    done = project.agentdb(command, "postgresql://ann:hunter2@127.0.0.1/runs", code=2)
    assert "ann:***@" in done.stderr and "hunter2" not in done.stdout + done.stderr


def test_a_silent_server_is_given_up(store_of):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/db"
        with pytest.raises(AgentdbError, match="timeout"):
            push(store_of("ann"), url)
