"""Named queries on `events`, for readers that need less than a whole `Recording`.

Only the store and bulk copying write SQL on `events`, so that a change to the table is made in few
places. A function here may return plain tuples where records would be too slow.
"""

from typing import TypeVar

from agentdb.core.records.base import Record
from agentdb.store.store import Store

R = TypeVar("R", bound=Record)


def records_of(store: Store, run_id: str, cls: type[R], *, after: int = 0) -> list[R]:
    """Return a run's records of one class, in order, past the sequence number `after`."""
    events = store.events(run_id, cls.KIND, after=after)
    return [cls.from_event(event) for event in events if cls.describes(event)]
