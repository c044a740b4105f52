"""Every event has a checksum, whichever way it came into the store."""

import pytest

from agentdb.core.events import Event
from agentdb.store import connection
from agentdb.store.checksum import COVERED
from agentdb.store.rewrite import rewriting
from agentdb.store.schema import events
from agentdb.store.store import Store
from agentdb.store.verify import verify
from support.faults import damage, make_format_1
from support.written_runs import WrittenRun

CHANGED = "event 2: it does not match its checksum"


@pytest.fixture
def run_id(store):
    """Its second event uses every column."""
    run = WrittenRun(store)
    texts = dict.fromkeys(("type", "name", "status", "file"), "é")
    numbers = {name: 7 for name, is_number in COVERED.items() if is_number}
    run.add("new", **texts, **numbers, value="1", packed=b"wire", data={"n": 1})
    return run.end().run_id


def test_it_covers_all_that_an_event_says():
    assert [c.name for c in events.c if c.name not in COVERED] == ["position", "seq", "checksum"]


@pytest.mark.parametrize("column", [*COVERED, "checksum"])
def test_a_change_to_any_column_is_found(store, run_id, column):
    assert verify(store).problems == []
    changed = f"{column} + 1" if COVERED.get(column, True) else f"coalesce({column}, '') || ' '"
    damage(store, f"UPDATE events SET {column} = {changed} WHERE seq = 2")
    assert CHANGED in "\n".join(verify(store).problems)


@pytest.mark.parametrize(
    "change",
    ["cost_usd = NULL", "cost_usd = 'free'", "name = CAST(x'ff' AS TEXT)", "name = x'c3a9'"],
)
def test_a_change_of_type_is_found(store, run_id, change):
    damage(store, f"UPDATE events SET {change} WHERE seq = 2")
    assert CHANGED in "\n".join(verify(store).problems)


def test_events_that_have_changed_places_are_found(store, run_id):
    damage(store, "UPDATE events SET position = 99 WHERE seq = 2")
    assert verify(store).problems == [f"run {run_id}, event 3: it is out of order"]


def test_what_sqlite_converts_is_no_damage_before_or_after_an_upgrade(store, run_id, tmp_path):
    converted = {"at": 3, "step": 4.0, "inherited": True, "line": "12", "name": 5}
    extreme = {"cost_usd": -0.0, "duration_ms": float("nan"), "number": 2**63 - 1}
    store.append(run_id, [Event("new", **converted, **extreme), Event("new", float("inf"))])
    assert verify(store).problems == []
    make_format_1(tmp_path / "old.db", like=store.path)
    with Store(tmp_path / "old.db") as upgraded:
        assert upgraded.rows("SELECT * FROM events") == store.rows("SELECT * FROM events")


def test_an_older_store_that_is_read_only_is_said_to_be_unchecked(
    store, run_id, tmp_path, monkeypatch
):
    make_format_1(tmp_path / "old.db", like=store.path)
    monkeypatch.setattr(connection, "is_writable", lambda _: False)
    with Store(tmp_path / "old.db") as old:
        found = verify(old)
    assert (found.ok, found.unchecked) == (True, found.events)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_rewrite_neither_makes_nor_hides_damage(store, run_id, is_damaged):
    if is_damaged:
        damage(store, "UPDATE events SET cost_usd = 700 WHERE seq = 2")
    [event] = store.events(run_id, "new")
    event.name = "redacted"
    with rewriting(store) as rewrite:
        rewrite.replace(run_id, event)
    assert verify(store).problems == [f"run {run_id}, {CHANGED}"] * is_damaged
