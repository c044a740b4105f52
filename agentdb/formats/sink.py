"""Where a reader puts the runs that it finds."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count
from typing import Any

from agentdb.config import Config
from agentdb.core.events import Event, digest, new_run_id
from agentdb.core.records.runs import RunStarted, Tag
from agentdb.core.redaction import Redactor
from agentdb.core.text import storable
from agentdb.formats.appending import Appender
from agentdb.formats.builder import RunBuilder
from agentdb.formats.known import Known
from agentdb.providers.prices import Prices
from agentdb.store.reading import records_of
from agentdb.store.runs import tag_events
from agentdb.store.store import Store


def run_id_of(format_name: str, key: str) -> str:
    return new_run_id(storable(f"{format_name}\0{key}"))


class Sink(Appender):
    """Opens a builder for each run of a trace, and finds the run again if it is stored."""

    def __init__(
        self, store: Store, config: Config, redactor: Redactor, tags: Mapping[str, Any]
    ) -> None:
        super().__init__(store, redactor, Prices(config.prices))
        # The name of the format that is being read.
        self.format = ""
        self._tags = tags
        self._open: dict[str, RunBuilder] = {}

    def run_id(self, key: str) -> str:
        """The id of the run that has this key, in any store."""
        return run_id_of(self.format, key)

    def run(
        self,
        key: str,
        *,
        name: str | None = None,
        at: float | None = None,
        command: str | None = None,
        step_keys: Collection[str] | None = None,
    ) -> RunBuilder:
        """The run with this key, which is its id in the trace. It may be open or stored already.

        A trace with no id of its own gives a key made from its beginning, and all its `step_keys`.
        It is then the stored run only if one of the two has all the steps of the other.
        """
        for nth in count():
            run_id = self.run_id(f"{key}#{nth}" if nth else key)
            if step_keys is None and run_id in self._open:
                return self._open[run_id]
            known = Known(self.store, run_id)
            ours, theirs = (
                {digest(storable(each))[:16] for each in step_keys or ()},
                known.steps.keys(),
            )
            if run_id not in self._open and (ours <= theirs or ours >= theirs):
                break
        started = RunStarted(at=at, source=self.format, name=None if name is None else str(name))
        if command:
            started.command = self.redactor.text(str(command))
        self.summary.runs.setdefault(run_id, "unchanged" if known.start else "new")
        self._open[run_id] = builder = RunBuilder(self, run_id, known, started, self._closing)
        return builder

    def begin(self, run_id: str, events: Sequence[Event]) -> RunBuilder:
        """A run that opens with these events, the first of which is its start."""
        self.append(run_id, events)
        self._open[run_id] = builder = RunBuilder(
            self, run_id, Known(self.store, run_id), RunStarted.from_event(events[0]), self._closing
        )
        return builder

    def finish_verbatim(self, run_id: str) -> None:
        """For a run whose events a reader has appended itself: it takes the import's tags."""
        self.summary.runs.setdefault(run_id, "unchanged")
        stored = {(tag.name, tag.text) for tag in records_of(self.store, run_id, Tag)}
        tags = map(Tag.from_event, tag_events(self._tags, self.redactor))
        self.append(run_id, [tag.to_event() for tag in tags if (tag.name, tag.text) not in stored])

    def _closing(self, builder: RunBuilder) -> bool:
        """Called by a builder that is closing. False if it has already."""
        if was_open := self._open.pop(builder.run_id, None) is not None:
            builder.tag(self._tags)
        return was_open

    def close_all(self) -> None:
        for builder in list(self._open.values()):
            builder.close()
