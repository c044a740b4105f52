"""`agentdb demo` does what it says, and its commands work when they are typed again."""

import os
import re

from support.project import AGENTDB

BOOKING = "To the library: please book Room 4 for us"
SIX, ONE = (f"To the pizzeria: please deliver {count}" for count in (6, 1))
OUTBOX = [BOOKING, SIX, BOOKING, ONE, SIX]


def commands_in(output):
    """A command goes on for as long as its double quotes are open."""
    return re.findall(r'^\$ ((?:[^"\n]|"[^"]*")+)$', output, re.MULTILINE)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_story_is_true(project):
    shown = project.agentdb("demo")

    assert shown.stderr == ""
    assert "scripted" in shown.stdout
    assert "First divergence at step 4: count_guests" in shown.stdout
    assert "\n".join(OUTBOX) in shown.stdout
    assert project.lines("agentdb-demo/outbox.txt") == OUTBOX
    project.db = project.path / "agentdb-demo/.agentdb/agent.db"
    runs = project.rows("SELECT name, status, steps, forked_at FROM runs ORDER BY started_at")
    assert runs == [("good", "ok", 7, None), ("bad", "ok", 7, None), ("fixed", "ok", 7, 4)]


def test_the_commands_can_be_pasted_and_the_fix_works(project):
    # As after `make demo`, agentdb is not on the PATH. And a store of the user's is selected.
    project.env = {"PATH": os.defpath, "AGENTDB_DB": str(project.path / "mine.db")}
    commands = commands_in(project.agentdb("demo", "my demo").stdout)
    ending = commands.index("cat outbox.txt") + 1
    tour, (*preparation, next_command) = commands[1:ending], commands[ending:]

    again = project.execute("sh", "-c", "\n".join([*preparation, *tour]))
    assert "error" not in again.stderr.lower()
    assert project.lines("my demo/outbox.txt") == OUTBOX * 2

    agent = project.path / "my demo/agent.py"
    agent.write_text(agent.read_text().replace('["coming"]', '["coming"].lower()'))
    fixed = project.execute("sh", "-c", "\n".join([*preparation, next_command]))
    assert fixed.stdout == "Room booked, and 6 pizzas for 18 guests.\n"
    assert project.lines("my demo/outbox.txt") == [*OUTBOX, *OUTBOX, SIX]
    assert not (project.path / "mine.db").exists()


def test_a_second_demo_leaves_the_first_and_an_outer_store_alone(project):
    project.write("mine.py", "print('mine')")
    project.agentdb("run", "--name", "mine", "mine.py")
    project.agentdb("demo")
    project.write("agentdb-demo/agent.py", "print('changed')")
    first = contents(project.path / "agentdb-demo")

    second = project.agentdb("demo", env={"PATH": os.path.dirname(AGENTDB)})

    assert commands_in(second.stdout)[-3:-1] == ["cat outbox.txt", "cd agentdb-demo-2"]
    assert project.lines("agentdb-demo-2/outbox.txt") == OUTBOX
    assert contents(project.path / "agentdb-demo") == first
    assert project.rows("SELECT name FROM runs") == [("mine",)]


def test_a_place_that_cannot_be_used_gets_one_message_and_no_change(project):
    project.write("work/agent.py", "print('mine')")
    before = contents(project.path)
    for args, message in [
        (["demo", "work"], "work is in use"),
        (["demo", "work/agent.py"], "agent.py is in use"),
        (["demo", "work/agent.py/demo"], "Cannot put the demo in"),
        (["--db", "other.db", "demo"], "its own store"),
    ]:
        refused = project.agentdb(*args, code=2)
        assert message in refused.stderr
        assert refused.stdout == ""
    assert contents(project.path) == before
