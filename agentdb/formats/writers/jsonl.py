"""agentdb's own JSON lines: a run's events as they are stored. `readers/agentdb.py` reads them.

Each run opens with `{"agentdb": VERSION, "run_id": ...}`. An event's line has its fields that are
set, with `value` inline, or `value_of` naming the earlier event of the run that has the same.
"""

import json
from collections.abc import Iterable
from typing import Final, TextIO

from agentdb.core.events import Event
from agentdb.core.records.runs import is_exported
from agentdb.core.records.steps import StoredMessage
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from agentdb.store.wire import unpack

VERSION: Final = 1
FIELDS: Final[dict[str, type]] = {
    **dict.fromkeys(("kind", "type", "name", "status", "file"), str),
    **dict.fromkeys(("step", "parent_step", "number", "inherited", "line", "version"), int),
    **dict.fromkeys(("input_tokens", "cached_tokens", "output_tokens"), int),
    **dict.fromkeys(("at", "duration_ms", "cost_usd"), float),
    "data": dict,
}
_BLANK = Event("")


def write(recordings: Iterable[Recording], out: TextIO) -> None:
    for recording in recordings:
        out.write(json.dumps({"agentdb": VERSION, "run_id": recording.run_id}) + "\n")
        first_with: dict[tuple[str, bool], int] = {}
        events = filter(is_exported, recording.events())
        for nth, event in enumerate(events, 1):
            out.write(_line(recording.store, event, nth, first_with))


def _line(store: Store, event: Event, nth: int, first_with: dict[tuple[str, bool], int]) -> str:
    given = ((name, getattr(event, name)) for name in FIELDS)
    record = {name: item for name, item in given if item != getattr(_BLANK, name)}
    text = store.text(event) if event.wire else None
    first = nth  # the line that holds this event's value
    if event.content:
        is_quoted = StoredMessage.from_event(event).is_quoted
        first = first_with.setdefault((event.content, is_quoted), nth)
    if first != nth:
        record["value_of"] = first
    elif event.content or event.value is not None:
        record["value"] = store.value(event)
    if event.wire:
        record["wire"] = unpack(store.packed(event.wire), text).to_json()
    # In ASCII, so that nothing in it can act on a terminal.
    return json.dumps(record) + "\n"
