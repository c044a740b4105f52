import gzip
import json
import os
import pty
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

from agentdb.analysis.annotations.watch import StoreWatch
from agentdb.archive.secrets.finder import Finder
from agentdb.cli.main import agentdb
from agentdb.core.redaction import Redactor
from agentdb.sql.cache import cache_folder
from agentdb.store import rewrite
from agentdb.store.breakpoints import Breakpoint, add_breakpoint, list_breakpoints
from agentdb.store.liveness import Lease
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from agentdb.store.verify import verify
from support.model_server import ModelServer
from support.written_runs import WrittenRun, says

SECRET = "plum-Otter-7431-velvet"
KEY = "sk-proj-" + "Zq7x" * 8
NAMED = ("--secret-env", "PHRASE")


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PHRASE", SECRET)
    with Store(create=True) as made:
        yield made


def cli(*args, code=0, stdin=None):
    result = CliRunner().invoke(agentdb, args, input=stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    assert SECRET[:10] not in result.output
    assert KEY[:14] not in result.output
    return result


def holding(folder, text):
    # By another process: closing a store's file in this one would drop SQLite's locks on it.
    found = subprocess.run(["grep", "-rlaF", text, folder], capture_output=True, text=True)
    return found.stdout.split()


def leaky(store, name="leaky", secret=SECRET):
    run = WrittenRun(store, name, command=f"agent.py {secret}")
    result = {"note": f"say {secret}", "more": "x" * 200}
    run.turn(messages := [says("user", "hello")], ("look", {"word": secret}, result))
    run.model(messages, "done")
    run.add("lines", file="a.py", data={"values": [[1, "word", 1, f"'{secret[:15]}…", 1]]})
    run.tool("read", result=b"\xff" + secret.encode())
    return run.end().run_id


def test_scan_says_where_and_redact_leaves_no_byte(store):
    run = leaky(store)
    add_breakpoint(store, Breakpoint("a.py", 1, condition=f"word == '{SECRET}'"))
    cache_folder(store.path).mkdir()
    (cache_folder(store.path) / "rows").write_text(SECRET)
    cli("scan")
    found = json.loads(cli("scan", "--json", *NAMED, code=1).stdout)
    assert {(run, 2, "input.word"), (run, 2, "result.note"), (run, 4, "result.base64")} <= {
        (each["run_id"], each["step"], each["field"]) for each in found
    }
    assert "--yes" in cli("redact", *NAMED, code=2).stderr
    assert holding(store.path.parent, SECRET)
    watch = StoreWatch(store.path)
    watch.advance(store)
    cli("redact", "--secrets-from", "-", "--yes", stdin=SECRET + "\r\n")
    assert holding(store.path.parent, SECRET[:12]) == []
    assert verify(store).problems == []
    assert not watch.advance(store)
    cli("scan", *NAMED)


def test_a_secret_that_was_learned_late_is_found_by_its_placeholder(store):
    run = WrittenRun(store)
    run.tool("first", result=f"it is {SECRET}.")
    run.tool("login", {"password": SECRET})
    run.end()
    assert "redacted elsewhere" in cli("scan", "last", code=1).stdout


def test_redacting_a_run_takes_in_only_the_runs_that_share_its_secrets(store, monkeypatch):
    first, second, _ = leaky(store), leaky(store), leaky(store, secret="another-9-Thing-here")
    monkeypatch.setenv("SHOP_TOKEN", "another-9-Thing-here")
    assert f"change too: {second}." in cli("redact", first, *NAMED, "-y").stdout
    assert holding(store.path.parent, SECRET) == []
    assert "$SHOP_TOKEN" in cli("scan", code=1).stdout


def test_a_reader_that_keeps_the_wal_is_reported_and_a_second_try_finishes(store, monkeypatch):
    leaky(store)
    monkeypatch.setattr(rewrite, "READER_SECONDS", 0.05)
    with closing(sqlite3.connect(store.path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM events").fetchall()
        assert "WAL was not emptied" in cli("redact", *NAMED, "-y", code=2).stderr
    cli("redact")
    assert holding(store.path.parent, SECRET) == []


def test_a_killed_rewrite_changes_nothing(store, project):
    run = leaky(store)
    killed = f"""if True:
        import os
        from agentdb.store.rewrite import Store, rewriting
        with rewriting(Store({str(store.path)!r})) as rewrite:
            rewrite.remove_runs([{run!r}])
            os.kill(os.getpid(), 9)"""
    project.python("-c", killed, code=-9)
    assert (verify(store).runs, verify(store).problems) == (1, [])


@pytest.mark.parametrize(("secret", "said"), [("abc", "fewer than 4"), ("step", "itself uses")])
def test_a_secret_that_would_wreck_the_store_is_refused(store, secret, said):
    leaky(store)
    assert said in cli("redact", "-y", "--secrets-from", "-", stdin=secret, code=2).stderr


STREAMING = """
    import os, httpx2
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    for text in ("hello", os.environ["PHRASE"]):
        request = {"model": "m", "stream": True, "messages": [{"role": "user", "content": text}]}
        httpx2.post(url, json=request, verify=False).raise_for_status()
"""


def test_a_streamed_secret_goes_from_the_wire_and_the_run_still_replays(store, project):
    project.write("agent.py", STREAMING)
    with ModelServer(lambda seen: f"The phrase is {SECRET}, as you know.") as server:
        project.env.update(server.env, AGENTDB_DB=str(store.path))
        project.agentdb("run", "agent.py")
        project.agentdb("fork", "--at", "2")
    [(run,), (fork,)] = store.rows("SELECT run_id FROM runs ORDER BY started_at")

    def body():
        recording = Recording(store, run)
        return recording.wire(recording.step(1)).body

    assert SECRET.encode() not in body()
    assert "wire.stream" in cli("scan", *NAMED, code=1).stdout
    cli("redact", run, "-o", "clean.jsonl", *NAMED)
    assert holding(store.path.parent, SECRET)
    cli("scan", "clean.jsonl", *NAMED)
    cli("import", "clean.jsonl", "--db", "other.db")
    cli("scan", "--db", "other.db", *NAMED)

    cli("redact", run, "-y", *NAMED)
    assert b"The phrase is [secret:" in body()
    assert holding(store.path.parent, SECRET) == []
    project.agentdb("replay", run)
    cli("prune", run, "-y")
    for command in ("show", "info"):
        cli(command, fork)
    cli("verify")
    project.agentdb("replay", fork)


MESSAGES = [
    {"role": "user", "content": f"héllo {SECRET}"},
    {"role": "assistant", "content": json.dumps({"password": SECRET, "key": KEY})},
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_file_keeps_all_but_its_secrets(store, tmp_path, encoding, zipped):
    text = json.dumps(MESSAGES, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    data = gzip.compress(text.encode(encoding)) if zipped else text.encode(encoding)
    (tmp_path / "t.json").write_bytes(data)
    found = json.loads(cli("scan", "t.json", "--json", code=1).stdout)
    assert [(each["line"], each["secret"]) for each in found] == [(4, 1), (8, 1), (8, 2)]
    cleaned = cli("redact", "t.json").stdout_bytes
    assert (tmp_path / "t.json").read_bytes() == data
    for secret in (SECRET, KEY):
        text = text.replace(secret, Redactor().learn(secret))
    assert (gzip.decompress(cleaned) if zipped else cleaned) == text.encode(encoding)
    cli("redact", "t.json", "-o", "t.json")
    assert (tmp_path / "t.json").read_bytes() == cleaned
    cli("import", "t.json")


@pytest.mark.parametrize(
    "text",
    [
        f'{{"key": "app.api_key",\n "value": {{"stringValue": "{SECRET}"}}}}',
        f'{{"a": 1}}\n{{"text": "cut at {KEY}',
        f'[INFO] API_KEY="{SECRET}"\n',
        f"-----BEGIN PRIVATE KEY-----\nMIIEvQIBADAN\n{SECRET}\n-----END PRIVATE KEY-----\n",
        '{"text": "' + KEY.replace("s", "\\u0073") + '"}',
    ],
)
def test_secrets_are_found_in_any_text(store, tmp_path, text):
    (tmp_path / "t.log").write_text(text)
    cli("scan", "t.log", code=1)
    cleaned = cli("redact", "t.log").stdout
    assert "[secret:" in cleaned
    assert "Zq7x" not in cleaned


def test_protobuf_keeps_its_lengths(store, tmp_path):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    attribute = field(1, b"note") + field(2, field(1, KEY.encode()))
    span = field(1, b"\1" * 16) + field(2, b"\2" * 8) + field(5, b"chat") + field(9, attribute)
    (tmp_path / "t.pb").write_bytes(data := field(1, field(2, field(2, span))))
    cli("scan", "t.pb", code=1)
    assert cli("redact", "t.pb").stdout_bytes == data.replace(KEY.encode(), b"*" * len(KEY))


def test_no_secret_is_forgotten_however_many_there_are():
    finder, secrets = Finder({}), [f"Pass-{n:04}-word" for n in range(300)]
    finder.tree([{"password": secret} for secret in secrets])
    assert "Pass-" not in finder.text(" ".join(secrets))


def test_prune_frees_what_only_its_runs_used(store):
    runs = []
    for name, at in (("old", 1000.0), ("new", 4e9), ("undated", None)):
        run = WrittenRun(store, name)
        run.events[0].at = at
        run.tool("shared", result="s" * 500)
        run.tool("own", result=f"{name}-only " * 20_000)
        runs.append(run.end().run_id)
    add_breakpoint(store, Breakpoint("a.py", 1))
    assert "Say which" in cli("prune", "-y", code=2).stderr
    assert "not an age" in cli("prune", "--older-than", "30", code=2).stderr
    assert "--yes" in cli("prune", "old", code=2).stderr
    plan = json.loads(cli("prune", "--older-than", "30d", "--dry-run", "--json").stdout)
    assert (plan["runs"], plan["removed"], verify(store).runs) == (runs[:1], False, 3)
    assert 180_000 < plan["bytes"] < 182_000
    done = json.loads(cli("prune", "--older-than", "30d", "-y", "--json").stdout)
    assert done["freed_bytes"] >= 180_000
    assert holding(store.path.parent, "old-only") == []
    assert (verify(store).runs, verify(store).problems) == (2, [])
    assert len(list_breakpoints(store)) == 1


def test_positions_are_not_reused(store):
    leaky(store)
    leaky(store)
    [(newest,)] = store.rows("SELECT max(position) FROM events")
    cli("prune", "last", "-y")
    assert store.events(leaky(store))[0].position > newest


def test_every_where_must_hold(store):
    runs = {(n, s): WrittenRun(store, n).end(s).run_id for n in "ab" for s in ("ok", "error")}
    both = ("--where", "name = 'a'", "--where", "status = 'error'")
    assert json.loads(cli("prune", *both, "-y", "--json").stdout)["runs"] == [runs["a", "error"]]


def test_a_run_in_progress_and_its_parent_are_left_alone(store):
    parent, other, fork = leaky(store), leaky(store), WrittenRun(store)
    fork.add("fork", name=parent, step=1)
    lease = Lease(store.path, fork.run_id)
    fork.flush()
    assert "in progress" in cli("redact", "-y", *NAMED, code=2).stderr
    done = json.loads(cli("prune", "--where", "true", "-y", "--json").stdout)
    assert (done["runs"], set(done["kept"])) == ([other], {parent, fork.run_id})
    fork.end()
    lease.release()
    assert verify(store).problems == []


@pytest.mark.parametrize(("answer", "code", "left"), [(b"n\n", 1, 1), (b"y\n", 0, 0)])
def test_a_terminal_is_asked(store, project, answer, code, left):
    leaky(store)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = (sys.executable, "-c", "from agentdb.cli.main import main; main()")
    with project.start(*command, "prune", "last", "--db", store.path, stdin=terminal) as process:
        assert "Remove 1 run?" in process.communicate(timeout=60)[1]
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, verify(store).runs) == (code, left)
