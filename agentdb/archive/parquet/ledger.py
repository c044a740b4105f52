"""Which version of which run each file of an export holds.

A part is some runs of one day. It has a file in every view, and a record under `_agentdb/`.
"""

import json
import os
import re
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, NamedTuple

from agentdb.archive.parquet.target import OWN, Target
from agentdb.core.errors import BadInput
from agentdb.core.events import digest
from agentdb.sql.catalogue import VIEWS, View
from agentdb.sql.snapshot import Snapshot

UNDATED: Final = "__HIVE_DEFAULT_PARTITION__"  # which readers take for NULL
OF_RUNS: Final = [view for view in VIEWS.values() if "run_id" in view.column_names]
_FORMAT: Final = 1
_RECORD = re.compile(rf"{OWN}/day=([\w-]+)/part-(\d+)\.json")
_VERSIONS: Final = """
    SELECT r.run_id, coalesce(date(r.at, 'unixepoch'), ?), r.position,
        (SELECT coalesce(group_concat(coalesce(CAST(at * 1000 AS INTEGER), seq)), '') FROM events
            WHERE kind = 'redacted' AND run_id = r.run_id),
        -- The mark that a copy gets on arrival does not put it ahead of its original.
        (SELECT max(seq) FROM events WHERE run_id = r.run_id)
            - (SELECT count(*) FROM events WHERE kind = 'imported' AND run_id = r.run_id),
        (SELECT count(*) FROM events WHERE kind = 'tag' AND run_id = r.run_id),
        (SELECT coalesce(max(at), 0) FROM events WHERE kind = 'tag' AND run_id = r.run_id),
        EXISTS (SELECT 1 FROM events WHERE kind = 'run.ended' AND run_id = r.run_id)
    FROM events r WHERE r.kind = 'run.started' ORDER BY r.position"""


class Version(NamedTuple):
    """How far a run had come. Only `redact` changes an event, and it then adds one."""

    origin: str  # the store that it was read from
    day: str
    position: int  # of its first event there
    redacted_at: str  # the times, with commas
    events: int
    tags: int
    tagged_at: float

    @property
    def redactions(self) -> set[str]:
        return set(self.redacted_at.split(",")) - {""}

    @property
    def rank(self) -> tuple[int, int, float, int]:
        """Orders the copies that several stores have of one run."""
        return len(self.redactions), self.events - self.tags, self.tagged_at, self.tags

    def replaces(self, old: "Version") -> bool:
        # In one store, a run at another position may have been pruned and imported afresh.
        if self.origin == old.origin and len(self.redactions) >= len(old.redactions):
            return self != old
        return self.redactions >= old.redactions and self.rank > old.rank

    def only_tags_since(self, old: "Version") -> bool:
        return self[:3] == old[:3] and self.rank[:2] == old.rank[:2]


class Written(NamedTuple):
    """What one of a part's files should hold."""

    checksums: list[str]  # two while it is being replaced
    stamp: str | None = None  # see `Target.stamp`


@dataclass
class Part:
    day: str
    number: int
    runs: dict[str, Version] = field(default_factory=dict)
    # Runs for which the views may disagree, as an export is at work or was interrupted.
    unsettled: list[str] = field(default_factory=list)
    # By view. It is empty in an export by the release that kept no checksums.
    written: dict[str, Written] = field(default_factory=dict)
    # The names of its files that this export found missing or changed. They are not recorded.
    damaged: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"day={self.day}/part-{self.number:05}"

    def file(self, view: View) -> str:
        return f"{view.name}/{self.name}.parquet"

    def save(self, target: Target) -> None:
        record = {"format": _FORMAT, "runs": self.runs, "unsettled": self.unsettled}
        record["written"] = self.written
        target.write(f"{OWN}/{self.name}.json", json.dumps(record).encode())


def origin_of(store_path: Path) -> str:
    return digest(repr((socket.gethostname(), os.path.realpath(store_path))))[:16]


def versions(snapshot: Snapshot, origin: str) -> tuple[dict[str, Version], list[str]]:
    """The runs that have ended, and the ids of the rest."""
    ended, running = {}, []
    for run_id, *fields, has_ended in snapshot.execute(_VERSIONS, [UNDATED]):
        if has_ended:
            ended[run_id] = Version(origin, *fields)
        else:
            running.append(run_id)
    return ended, running


def read(target: Target) -> list[Part]:
    parts = [_part(target, found) for found in map(_RECORD.fullmatch, target.files) if found]
    known = {part.file(view) for part in parts for view in OF_RUNS}
    folders = tuple(f"{view.name}/" for view in OF_RUNS)
    for name in sorted(target.files - known):
        if name.startswith(folders) and not name.rpartition("/")[2].startswith((".", "_")):
            raise BadInput(
                f"{target.shown} holds {name}, which {OWN}/ there has no record of.",
                "Readers would mix it with the export. Move it away, or give -o another folder.",
            )
    return sorted(parts, key=lambda part: part.name)


def _part(target: Target, found: re.Match[str]) -> Part:
    try:
        record = json.loads(target.read(found[0]))
        if record["format"] > _FORMAT:
            raise BadInput(f"A newer agentdb wrote {target.shown}.", "Upgrade agentdb.")
        runs = {run: Version(*fields) for run, fields in record["runs"].items()}
        written = {view: Written(*fields) for view, fields in record.get("written", {}).items()}
        return Part(found[1], int(found[2]), runs, list(record["unsettled"]), written)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise BadInput(
            f"{found[0]} in {target.shown} is damaged.",
            "Restore it from a backup, or export to another folder.",
        ) from None
