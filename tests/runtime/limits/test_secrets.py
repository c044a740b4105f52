"""Secrets from the command line to the store, an export, another machine and a fork."""

import hashlib
import re

import pytest

from support.booking import booking_script
from support.model_server import ModelServer
from support.project import Project

SECRET = "Zq81xPlm55aaTT"
TOOLS = """
import os, subprocess, sys
import agentdb

@agentdb.tool
def sign_up():
    return {"password": "Zq81" + "xPlm55aaTT"[::-1][::-1]}

@agentdb.tool
def read_note():
    return open("note.txt").read()

@agentdb.tool
def log_in(password):
    return "ok"

@agentdb.tool
def send(text):
    with open("sent.log", "a") as log:
        print(text, file=log)
"""


def agent(project, *lines):
    project.write("agent.py", TOOLS + "\n".join(lines) + "\n")


def stored(project):
    files = (file for file in project.db.parent.rglob("*") if file.is_file())
    return b"".join(file.read_bytes() for file in files).decode("latin-1")


@pytest.fixture
def elsewhere(tmp_path):
    """The project of another user, who has another key."""
    other = Project(tmp_path / "elsewhere")
    other.env["XDG_STATE_HOME"] = str(tmp_path / "other-state")
    return other


def send_run(project, elsewhere):
    elsewhere.write("agent.py", (project.path / "agent.py").read_text())
    export = project.agentdb("export").stdout
    elsewhere.agentdb("import", elsewhere.write("run.jsonl", export))
    return export


def test_a_password_on_a_command_line_is_not_stored_and_can_be_supplied(project):
    agent(
        project,
        "subprocess.run(['true', '--password', sys.argv[2]])",
        "os.system(f'true --pass {sys.argv[2]}')",
        "send(sys.argv[2])",
    )
    project.agentdb("run", "agent.py", "--password", "hunter")
    assert "hunter" not in stored(project)
    project.agentdb("replay")
    refusal = project.agentdb("fork", "last", "--at", 3, code=125).stderr
    assert project.lines("sent.log") == ["hunter"]
    variable = re.search(r"AGENTDB_SECRET_\w+", refusal)[0]
    project.agentdb("fork", "last", "--at", 3, env={variable: "rotated-1"})
    assert project.lines("sent.log") == ["hunter", "rotated-1"]
    assert "rotated-1" not in stored(project)


@pytest.mark.parametrize("ask", ["input('Password: ')", "__import__('getpass').getpass()"])
def test_a_typed_password_is_not_stored_and_a_fork_asks_again(project, ask):
    agent(project, f"answer = {ask}", "send('it is ' + answer)")
    options = {"stdin": f"{SECRET}\n", "start_new_session": True}
    project.agentdb("run", "agent.py", **options)
    project.agentdb("replay")
    project.agentdb("fork", "last", "--at", 2, **options)
    assert project.lines("sent.log") == [f"it is {SECRET}"] * 2
    assert SECRET not in stored(project)


@pytest.mark.parametrize(
    "use",
    [
        "send('it is ' + got)",
        "send(__import__('base64').b64encode(b'ann:' + got.encode()).decode())",
        "agentdb.tool(lambda: print(got, file=open('sent.log', 'a'), flush=True))()",
    ],
)
def test_a_fork_hands_no_placeholder_to_anything_live(project, use):
    agent(project, "got = sign_up()['password']", use)
    project.agentdb("run", "--name", "it", "agent.py")
    [sent] = project.lines("sent.log")
    refusal = project.agentdb("fork", "it", "--at", 2, code=125).stderr
    assert "step 1 (tool sign_up)" in refusal
    assert project.lines("sent.log") == [sent]
    project.agentdb("fork", "it", "--at", 2, env={"ANY_NAME": SECRET})
    assert project.lines("sent.log") == [sent, sent]


def test_a_fork_starts_no_process_while_a_secret_is_missing(project):
    agent(
        project,
        "got = sign_up()['password']",
        "os.environ['WORD'] = got",
        "os.system('echo $WORD')",
    )
    project.agentdb("run", "--name", "it", "agent.py")
    assert "[secret:" not in project.agentdb("fork", "it", "--at", 2, code=125).stdout
    assert SECRET in project.agentdb("fork", "it", "--at", 2, env={"ANY_NAME": SECRET}).stdout


def test_a_fork_that_does_not_need_the_secret_goes_on(project):
    agent(project, "got = sign_up()['password']", "send('hello')", "send(got)")
    project.agentdb("run", "--name", "it", "agent.py")
    project.agentdb("fork", "it", "--at", 2, code=125)
    assert project.lines("sent.log") == ["hello", SECRET, "hello"]
    project.agentdb("fork", "it", "--at", 3, "--args", '{"text": "bye"}')
    project.agentdb("fork", "it", "--at", 3, "--allow", "placeholders")
    assert [line[:8] for line in project.lines("sent.log")[3:]] == ["bye", "[secret:"]


def test_a_fork_finds_a_secret_in_a_file_that_the_run_read(project):
    project.write("note.txt", f"user: ann\npassword: {SECRET}\n")
    agent(project, "send(read_note().split()[-1])")
    project.agentdb("run", "agent.py")
    project.agentdb("fork", "last", "--at", 2)
    assert project.lines("sent.log") == [SECRET, SECRET]
    assert SECRET not in stored(project)


def test_no_export_has_a_late_secret_or_a_hash_that_confirms_one(project, elsewhere):
    note = f"see ann/{SECRET}:today"
    project.write("note.txt", note)
    agent(
        project,
        "word = read_note()[8:22]",
        "open('copy.txt', 'w').write('it is ' + word)",
        "log_in(word)",
    )
    project.agentdb("run", "agent.py")
    for to in ("html", "md", "otlp", "redbg", "mermaid"):
        assert SECRET not in project.agentdb("export", "--to", to).stdout
    export = send_run(project, elsewhere)
    for text in (SECRET, note, f"it is {SECRET}"):
        assert hashlib.sha256(text.encode()).hexdigest()[:8] not in export
    assert SECRET not in export


def test_a_late_secret_reaches_no_shared_store_or_parquet_until_it_is_redacted(project, tmp_path):
    project.write("note.txt", f"code{SECRET}ends")
    agent(project, "log_in(read_note()[4:18])")
    assert "agentdb redact" in project.agentdb("run", "agent.py").stderr
    assert SECRET not in project.agentdb("export").stdout
    team, parquet = tmp_path / "team.db", ("export", "--to", "parquet", "-o", tmp_path / "out")
    project.agentdb("push", team, code=1)
    assert "Left out 1 run" in project.agentdb(*parquet).stderr
    project.agentdb("redact", "last", "--yes")
    assert SECRET not in stored(project)
    project.agentdb("replay", env={"ANY_NAME": SECRET})
    project.agentdb("push", team)
    assert "added 1 run" in project.agentdb(*parquet).stderr


def test_a_forks_export_lacks_a_secret_that_only_its_parent_showed(project):
    project.write("note.txt", f"it is {SECRET}")
    agent(project, "word = read_note().split()[-1]", "log_in(word)")
    project.agentdb("run", "agent.py")
    agent(project, "word = read_note().split()[-1]", "send('hello')")
    project.agentdb("fork", "last", "--at", 2)
    assert SECRET not in project.agentdb("export", "last").stdout


def test_a_fork_sends_no_placeholder_in_a_header(project):
    agent(project, "got = sign_up()['password']", "send('hello')")
    project.agentdb("run", "agent.py")
    with ModelServer(booking_script) as server:
        request = f"httpx.get({server.url!r}, auth=('ann', got))"
        agent(project, "import httpx", "got = sign_up()['password']", request)
        refusal = project.agentdb("fork", "last", "--at", 2, code=125).stderr
        assert "(http GET" in refusal and "To supply it" in refusal
        assert not server.requests


def test_another_machine_matches_the_same_secrets_and_no_others(project, elsewhere):
    calls = ["a, b = open('note.txt').read().split()", "log_in(a)", "log_in(b)", "print('as', a)"]
    agent(project, *calls, "send({a: f'use {a} or {b}', 'raw': b'\\xff' + a.encode()})")
    project.write("note.txt", f"{SECRET} {SECRET[::-1]}")
    project.agentdb("run", "agent.py")
    assert SECRET not in send_run(project, elsewhere)
    elsewhere.write("note.txt", f"{SECRET} {SECRET[::-1]}")
    assert elsewhere.json("replay", "--trust")["warnings"] == []
    elsewhere.agentdb("fork", "last", "--at", 3, "--trust")
    assert SECRET in elsewhere.lines("sent.log")[-1]
    elsewhere.agentdb("replay", "last")

    original = project.run_id()
    agent(elsewhere, *calls, "send({a: f'use {b} or {a}', 'raw': b'\\xff' + a.encode()})")
    assert not elsewhere.json("replay", original, "--trust", code=1)["ok"]
    project.write("note.txt", f"{SECRET}2 {SECRET[::-1]}")
    assert not project.json("replay", code=1)["ok"]


def test_an_old_recordings_plain_hashes_match_and_are_keyed_on_export(project, elsewhere):
    agent(project, "word = open('note.txt').read()", "log_in(word)", "log_in({word: 1})")
    for each in (project, elsewhere):
        each.write("note.txt", SECRET)
    project.agentdb("run", "agent.py")
    plain = hashlib.sha256(SECRET.encode()).hexdigest()[:8]
    old = re.sub(r"(?<=secret:)\w{14}", plain, project.agentdb("export").stdout)
    elsewhere.write("agent.py", (project.path / "agent.py").read_text())
    elsewhere.agentdb("import", elsewhere.write("old.jsonl", old))
    elsewhere.agentdb("replay", "--trust")
    assert plain in old and plain not in elsewhere.agentdb("export").stdout
    elsewhere.write("note.txt", SECRET + "2")
    elsewhere.agentdb("replay", "--trust", code=1)


def test_an_export_leaves_out_what_the_run_did_not_use(project, elsewhere):
    agent(
        project,
        "import json",
        "CUSTOMERS = {\n  'bob': 'bob@b.example',\n  'ann': 'ann@a.example',\n}",
        "for row in json.load(open('rows.json')): agentdb.checkpoint('row')",
        "@agentdb.tool",
        "def look_up(name): return CUSTOMERS[name]",
        "address = look_up('ann')",
        "send(address)",
    )
    for each in (project, elsewhere):
        each.write("rows.json", '[{"street": "9 Quince Lane"}]')
    project.agentdb("run", "agent.py")
    [(host,)] = project.rows("SELECT data ->> 'host' FROM events WHERE kind = 'run.started'")
    private = ("bob@", "Quince", f'"{host}"')
    whole = project.agentdb("export", "--everything").stdout
    assert all(text in whole for text in private)
    said = project.agentdb("export", "-o", "run.jsonl").stderr
    assert "2 steps" in said and "sent.log" in said and "Left out: the host name" in said
    export = send_run(project, elsewhere)
    assert not any(text in export for text in private)
    shown = elsewhere.rows("SELECT value FROM line_values WHERE name = 'address'")
    assert shown == [("'ann@a.example'",)]
    assert elsewhere.json("replay", "--trust")["warnings"] == []
    elsewhere.agentdb("fork", "last", "--at", 2, "--trust")
    assert project.json("import", "run.jsonl")["events"] == 0


@pytest.mark.parametrize("name", [".env", "settings.ini"])
def test_the_digest_of_a_file_with_a_secret_is_keyed(project, elsewhere, name):
    before = f"DB_PASSWORD={SECRET}\n"
    read, append = f"print(len(open({name!r}).read()))", f"open({name!r}, 'a').write('A=1')"
    agent(project, read, "log_in('')", append, "log_in('')", read)
    project.write(name, before)
    printed = project.agentdb("run", "agent.py").stdout
    for text in (before, before + "A=1"):
        assert hashlib.sha256(text.encode()).hexdigest()[:8] not in stored(project)
    assert project.agentdb("replay").stdout == printed
    send_run(project, elsewhere)
    elsewhere.write(name, before)
    elsewhere.env["DB_PASSWORD"] = SECRET
    elsewhere.agentdb("replay", "--trust")
    assert project.agentdb("fork", "last", "--at", 2).stdout == printed


def test_a_placeholder_that_was_pasted_into_a_command_is_refused(project):
    project.write("agent.py", "print('started')")
    done = project.agentdb("run", "agent.py", "--password", "[secret:5c01e29b41d07a]", code=2)
    assert done.stdout == "" and "Put the real value" in done.stderr
