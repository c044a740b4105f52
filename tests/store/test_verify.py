import pytest

from agentdb.core.errors import StoreError
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from agentdb.store.verify import verify
from agentdb.store.wire import Wire, pack
from support.faults import damage
from support.written_runs import WrittenRun, says


@pytest.fixture
def run_id(store):
    run = WrittenRun(store)
    run.model([says("user", "hello " * 50)], "hi")
    run.events[-1].packed = pack(Wire(200, [], b'"hi" "hi"', [9]), '"hi"')
    with run.inside("outer"):
        run.tool("inner")
    return run.end().run_id


def test_a_sound_store_has_no_problems(store, run_id):
    found = verify(store)
    assert (found.ok, found.runs, found.events, found.contents) == (True, 1, 10, 2)


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("UPDATE content SET body = '1' WHERE body NOT NULL", "does not match its hash"),
        ("UPDATE content SET packed = x'00' WHERE body IS NULL", "response cannot be unpacked"),
        ("DELETE FROM content WHERE body NOT NULL", "event 3: its content is missing"),
        ("DELETE FROM content WHERE body IS NULL", "event 5: its response is missing"),
        ("UPDATE events SET value = '{' WHERE seq = 2", "event 2: its JSON is malformed"),
        ("UPDATE events SET data = '{' WHERE seq = 2", "event 2: its JSON is malformed"),
        ("UPDATE events SET data = '[]' WHERE seq = 2", "event 2: its JSON is malformed"),
        ("DELETE FROM events WHERE seq = 1", "event 2: the event before it is missing"),
        ("UPDATE events SET kind = 'note' WHERE seq = 1", "its run has no start"),
        ("DELETE FROM events WHERE seq = 2", "its step has no start"),
        ("DELETE FROM events WHERE seq = 6", "its parent step is missing"),
        ("UPDATE events SET step = 1 WHERE seq = 7", "its step starts twice"),
        ("DELETE FROM events WHERE seq = 3", "step 1: a message of its context is missing"),
        ("""UPDATE events SET data = '{"context":3}' WHERE seq = 2""", "its context is missing"),
    ],
)
def test_each_kind_of_damage_is_named(store, run_id, sql, problem):
    damage(store, sql)
    assert problem in "\n".join(verify(store).problems)


def test_a_missing_trigger_is_named(store):
    store.rows("DROP TRIGGER events_no_delete")
    [problem] = verify(store).problems
    assert "events_no_delete" in problem


def test_overwritten_pages_are_damage_and_no_crash(store, run_id):
    [(page,)] = store.rows("SELECT rootpage FROM sqlite_master WHERE name = 'events'")
    [(size,)] = store.rows("PRAGMA page_size")
    store.close()
    with store.path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    with Store(store.path) as damaged:
        assert not verify(damaged).ok


@pytest.mark.parametrize(
    "sql",
    [
        *("DELETE FROM content", "UPDATE content SET body = '{'"),
        "UPDATE events SET data = '{' WHERE seq = 2",
    ],
)
def test_reading_damage_points_to_verify(store, run_id, sql):
    damage(store, sql)
    recording = Recording(store, run_id)
    with pytest.raises(StoreError, match="agentdb verify"):
        recording.input(recording.step(1).start)
