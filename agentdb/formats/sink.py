"""Where a reader puts the runs that it finds."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from agentdb.config import Config
from agentdb.core import events as kinds
from agentdb.core.events import Event, digest, new_run_id
from agentdb.core.redaction import Redactor
from agentdb.core.text import storable
from agentdb.formats.builder import RunBuilder
from agentdb.formats.known import Known
from agentdb.providers.prices import Prices
from agentdb.store.runs import tag_events
from agentdb.store.store import Store

_REDACTED = "Run {} has been redacted, so nothing is added to it. Prune it to import it afresh."


@dataclass
class Summary:
    """What an import found. The counts are of what it added."""

    # Every run in the files, in order, and whether it is new, grown or unchanged.
    runs: dict[str, str] = field(default_factory=dict)
    formats: Counter[str] = field(default_factory=Counter)
    events: int = 0
    steps: Counter[str] = field(default_factory=Counter)
    # Records that were not understood, by their type.
    kept: Counter[str] = field(default_factory=Counter)
    # Files in a folder that are no traces.
    skipped: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        runs = [{"run_id": run_id, "change": change} for run_id, change in self.runs.items()]
        return {**vars(self), "runs": runs}


def run_id_of(format_name: str, key: str) -> str:
    return new_run_id(storable(f"{format_name}\0{key}"))


class Sink:
    def __init__(
        self, store: Store, config: Config, redactor: Redactor, tags: Mapping[str, Any]
    ) -> None:
        self.store = store
        self.redactor = redactor
        self.prices = Prices(config.prices)
        self.summary = Summary()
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
        start = Event(
            kinds.RUN_STARTED, at, type=self.format, name=None if name is None else str(name)
        )
        if command:
            start.data["command"] = self.redactor.text(str(command))
        self.summary.runs.setdefault(run_id, "unchanged" if known.start else "new")
        self._open[run_id] = builder = RunBuilder(self, run_id, known, start)
        return builder

    def begin(self, run_id: str, events: Sequence[Event]) -> RunBuilder:
        """A run that opens with these events, the first of which is its start."""
        self.append(run_id, events)
        self._open[run_id] = builder = RunBuilder(
            self, run_id, Known(self.store, run_id), events[0]
        )
        return builder

    def finish_verbatim(self, run_id: str) -> None:
        """For a run whose events a reader has appended itself: it takes the import's tags."""
        self.summary.runs.setdefault(run_id, "unchanged")
        stored = {(e.name, e.data.get("value")) for e in self.store.events(run_id, kinds.TAG)}
        tags = tag_events(self._tags, self.redactor)
        self.append(run_id, [tag for tag in tags if (tag.name, tag.data["value"]) not in stored])

    def append(self, run_id: str, events: Sequence[Event]) -> None:
        # The trace would differ from such a run just where the secret was, and put it back.
        if events and self.store.events(run_id, kinds.REDACTED):
            if (warning := _REDACTED.format(run_id)) not in self.summary.warnings:
                self.summary.warnings.append(warning)
            return
        self.store.append(run_id, events)
        self.summary.events += len(events)
        self.summary.steps.update(e.type or "" for e in events if e.kind == kinds.STEP_STARTED)
        if events and self.summary.runs.get(run_id) == "unchanged":
            self.summary.runs[run_id] = "grown"

    def closed(self, builder: RunBuilder) -> bool:
        """Called by a builder that is closing. False if it has already."""
        if was_open := self._open.pop(builder.run_id, None) is not None:
            builder.tag(self._tags)
        return was_open

    def close_all(self) -> None:
        for builder in list(self._open.values()):
            builder.close()
