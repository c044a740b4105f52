"""Random programs that change files from Python, a shell and SQLite, forked at every step."""

import os
import random
import sqlite3
from contextlib import closing

import pytest

HEAD = """
import os, shutil, sqlite3, subprocess, sys, agentdb
from pathlib import Path

db = sqlite3.connect("open.db")

def look():
    for parent, folders, files in sorted(os.walk("w")):
        for path in sorted(Path(parent, name) for name in (*folders, *files)):
            held = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            print(path, oct(path.lstat().st_mode), held)
    other = sqlite3.connect("closed.db")
    print([each.execute("SELECT * FROM t").fetchall() for each in (db, other)])
    other.close()

def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).returncode

def sql(name, statement):
    connection = db if name == "open.db" else sqlite3.connect(name)
    with connection:
        connection.execute(statement)
    if connection is not db:
        connection.close()

def attempt(code):
    try:
        return repr(eval(code) if code.startswith("shell") else exec(code))
    except OSError as error:
        return type(error).__name__

@agentdb.tool
def tool(*codes):
    return [attempt(code) for code in codes]

@agentdb.tool
def outer(before, inner, after):
    return attempt(before), tool(inner), attempt(after)

"""
PATHS = ["w/a", "w/b", "w/c d", "w/é", "w/f", "w/f/x", "w/f/g", "w/f/g/y"]
PYTHON = [
    "Path({a!r}).write_text({text!r})",
    "Path({a!r}).write_bytes(bytes([255, 0, {n}]))",
    "f = open({a!r}, 'a+'); f.write({text!r}); f.close()",
    "os.remove({a!r})",
    "os.makedirs({a!r})",
    "shutil.rmtree({a!r})",
    "os.rename({a!r}, {b!r})",
    "os.symlink('a', {a!r})",
    "os.path.isfile({a!r}) and os.chmod({a!r}, 0o{mode})",
    "os.truncate({a!r}, 1)",
]
SHELL = [
    "echo {text} > '{a}'",
    "echo {text} >> '{a}'",
    "rm -r '{a}'",
    "mkdir -p '{a}' && echo {n} > '{a}/z'",
    "mv '{a}' '{b}'",
    # What a folder's copy inside itself holds depends on the order of its inodes.
    "case '{b}' in '{a}'/*) ;; *) test -L '{b}' || cp -R '{a}' '{b}';; esac",
    "ln -s b '{a}'",
    "test -f '{a}' && chmod {mode} '{a}'",
    "python3 -IS -c \"import sqlite3; sqlite3.connect('{db}').executescript('{sql}')\"",
]
SQL = ["INSERT INTO t VALUES ({n})", "UPDATE t SET n = n + {n}", "DELETE FROM t WHERE n % 3 = 0"]


def action(chance):
    n, (a, b) = chance.randrange(100), chance.sample(PATHS, 2)
    words = {"a": a, "b": b, "n": n, "text": f"text{n}", "mode": chance.choice([600, 644, 755])}
    words |= {"db": chance.choice(["open.db", "closed.db"]), "sql": chance.choice(SQL).format(n=n)}
    match chance.choices(["python", "shell", "sql"], [4, 4, 2])[0]:
        case "python":
            return chance.choice(PYTHON).format(**words)
        case "shell":
            return f"shell({chance.choice(SHELL).format(**words)!r})"
    return "sql({db!r}, {sql!r})".format(**words)


def program(chance):
    lines = []
    for _ in range(7):
        function, count = chance.choice([("attempt", 1), ("tool", 1), ("tool", 3), ("outer", 3)])
        codes = ", ".join(repr(action(chance)) for _ in range(count))
        lines += [f"print({function}({codes}))", "look()"]
    return HEAD + "\n".join([*lines, "tool()"])


def seeds():
    """More with TEST_SEEDS=100."""
    count = int(os.environ.get("TEST_SEEDS", 4))
    return [pytest.param(seed, marks=[pytest.mark.slow] * bool(seed)) for seed in range(count)]


@pytest.mark.parametrize("seed", seeds())
def test_a_fork_with_no_edit_repeats_the_run_from_every_step(viewed, seed):
    chance = random.Random(f"{viewed.view} {seed}")
    for path in ("w/a", "w/f/x", "w/f/g/y"):
        viewed.write(path, f"first {path}\n")
    for name in ("open.db", "closed.db"):
        with closing(sqlite3.connect(viewed.path / name)) as db:
            mode = chance.choice(["WAL", "DELETE"])
            db.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE t (n)")
    viewed.write("agent.py", program(chance))
    said = viewed.agentdb("run", "--name", "it", "--no-lines", "agent.py").stdout
    before = viewed.contents()
    assert viewed.json("files", "it")
    assert viewed.agentdb("replay", "it").stdout == said
    for step in range(1, viewed.json("ls")[0]["steps"] + 1):
        assert (step, viewed.agentdb("fork", "it", "--at", step).stdout) == (step, said)
        assert (step, viewed.contents()) == (step, before)
    assert viewed.agentdb("replay").stdout == said
