"""Arranging a run's events as steps, all at once or as they arrive."""

from agentdb.core.events import NOTE
from agentdb.core.records.runs import Note, RunStarted
from agentdb.core.records.steps import StepEnded, StepPriced, StepStarted
from agentdb.store.recording import Recording, StepReader

RUN = "abcdef012345"


def write(store, *records):
    store.append(RUN, [record.to_event() for record in records])


def start(step, parent=None):
    return StepStarted(step=step, kind="tool", name=f"tool_{step}", parent_step=parent)


def end(step):
    return StepEnded(step=step, status="ok")


def test_catching_up_reads_only_what_is_new_and_gives_the_same_steps(store):
    reader = StepReader(RUN)
    write(store, RunStarted(source="run"), start(1), start(3, parent=1))
    assert [event.step for event in reader.catch_up(store)] == [1, 3]
    assert reader.catch_up(store) == []

    write(store, start(2, parent=1), end(3), end(9), StepPriced(step=3, cost_usd=0.5))
    assert [event.step for event in reader.catch_up(store)] == [2, 3, 3]
    assert list(reader.steps) == [1, 2, 3]
    assert [child.number for child in reader.steps[1].children] == [3, 2]
    assert (reader.steps[3].status, reader.steps[3].cost_usd) == ("ok", 0.5)
    assert reader.steps == Recording(store, RUN).steps


def test_a_run_read_up_to_an_event_still_has_its_late_prices(store):
    write(store, start(1), end(1), start(2), end(2), start(3), StepPriced(step=1, cost_usd=0.5))
    reader = StepReader(RUN, before=4)
    reader.catch_up(store)
    found = [(step.status, step.cost_usd) for step in reader.steps.values()]
    assert found == [("ok", 0.5), ("running", None)]


def test_a_timeline_has_other_events_in_their_places_among_the_steps(store):
    write(store, RunStarted(source="run"), start(1), start(2), Note(text="hello"), end(1))
    found = [(event.kind, event.step) for event in Recording(store, RUN).timeline(NOTE)]
    assert found == [("step.started", 1), ("step.started", 2), ("note", None), ("step.ended", 1)]
