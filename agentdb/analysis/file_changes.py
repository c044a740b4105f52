"""A run's changes to files, as people read them. Secrets stay replaced."""

import difflib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Final

from agentdb.core.values import JsonObject
from agentdb.store.recording import Recording, Step
from agentdb.workspace.states import Change, State, changes_of, is_file, is_folder

if TYPE_CHECKING:
    from agentdb.workspace.versions import Versions

_MOST_COMPARED: Final = 2**20  # bytes of one side


@dataclass(frozen=True)
class FileDifference:
    """A path that two runs leave differently, and each run's last change to it."""

    path: str
    a: Change | None
    b: Change | None

    def to_json(self) -> JsonObject:
        sides = {"a": self.a, "b": self.b}
        return {"path": self.path, **{k: c and change_record(c) for k, c in sides.items()}}


def change_record(change: Change) -> JsonObject:
    """In the words of the `file_changes` view."""
    state = change.after or change.before
    return {
        "step": change.step,
        "path": change.path,
        "change": change.word,
        "kind": state and state.kind,
        "size": change.after.size if change.after and is_file(change.after) else None,
        "inside_step": change.inside,
        "inherited": int(change.inherited),
    }


def is_gits(change: Change) -> bool:
    """One command changes dozens of these, which would bury the rest."""
    return ".git" in change.path.split("/")


def summary_of(changes: list[Change]) -> str:
    """What they come to, such as `+report.md *state.json -old.txt`. The project's come first."""
    marks = {"created": "+", "changed": "*", "removed": "-"}
    shown = sorted(net_changes(changes), key=lambda change: change.path.startswith("/"))
    names = ["*.git/" if is_gits(change) else marks[change.word] + change.path for change in shown]
    return " ".join(dict.fromkeys(names))


def net_changes(changes: list[Change]) -> list[Change]:
    """One for each file or link that ends otherwise than it began. Folders go without saying."""
    first = {change.path: change.before for change in reversed(changes)}
    last = {change.path: change.after for change in changes}
    net = (Change(path, first[path], after) for path, after in last.items() if after != first[path])
    return [change for change in net if not is_folder(change.after or change.before)]


class FileChanges:
    def __init__(self, recording: Recording, *, for_export: bool = False) -> None:
        """What is `for_export` leaves out the contents that are none of the run's business."""
        self.recording = recording
        self._for_export = for_export
        self.all = changes_of(recording)
        self._inside: dict[int | None, list[Change]] = defaultdict(list)
        for change in self.all:
            self._inside[change.inside].append(change)

    def before_step(self, number: int | None) -> list[Change]:
        """Or all of them. One past the last step is a position too."""
        if number is not None and number != len(self.recording.steps) + 1:
            self.recording.step(number)
        return [change for change in self.all if number is None or change.step < number]

    def records(self, changes: list[Change], *, with_diff: bool) -> list[JsonObject]:
        records = [change_record(change) for change in changes]
        for record, change in zip(records, changes if with_diff else (), strict=False):
            record["diff"] = "\n".join(self.lines_of(change))
        return records

    def own(self, step: Step | None) -> list[Change]:
        """Without those of the steps inside it. For None, those outside any step."""
        return self._inside.get(step.number if step else None, [])

    def of(self, step: Step) -> list[Change]:
        changes = [change for each in (step, *step.descendants()) for change in self.own(each)]
        return sorted(changes, key=lambda change: change.seq)

    @cached_property
    def _versions(self) -> "Versions":
        from agentdb.workspace.disk import Snapshot
        from agentdb.workspace.versions import Versions

        return Versions(
            self.recording, None, today=lambda _: Snapshot(None), shared=self._for_export
        )

    def text_of(self, path: str, state: State | None) -> str | None:
        """None unless it is text, stored, and short enough to compare."""
        if state is None or state.kind in ("folder", "pipe"):
            return ""
        if state.kind == "link":
            return f"a link to {state.identity}\n"
        content = self._versions.content(path, state) if state.size <= _MOST_COMPARED else None
        return _text(content.data) if content else None

    def lines_of(self, change: Change) -> list[str]:
        """The hunks of a unified diff, or a line that says why there are none."""
        path, before, after = change.path, change.before, change.after
        lines = []
        if before and after and before.kind == after.kind and before.mode != after.mode:
            lines.append(f"mode {before.mode:o} became {after.mode:o}")
        if before and after and before.identity == after.identity:
            return lines
        old, new = self.text_of(path, before), self.text_of(path, after)
        if old is None and before and after and change.grew:
            tail = self._versions.tail(path, before, after)
            if added := _text(tail.data) if tail else None:
                return [*lines, "@@ at the end @@", *hunks("", added)[1:]]
        if old is None or new is None:
            sizes = [f"{state.size:,} bytes" if state else "nothing" for state in (before, after)]
            return [*lines, "{} became {}; not text, too long, or not stored".format(*sizes)]
        return lines + hunks(old, new)


def _text(data: bytes) -> str | None:
    from agentdb.workspace.keeping import is_text

    return data.decode() if is_text(data) else None


def hunks(old: str, new: str) -> list[str]:
    lines = []
    for line in list(difflib.unified_diff(_split(old), _split(new), lineterm="\n"))[2:]:
        lines.append(line.removesuffix("\n"))
        if not line.endswith("\n"):
            lines.append("\\ No newline at end of file")
    return lines


def _split(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])


def file_differences(a: Recording, b: Recording) -> list[FileDifference]:
    """Among the paths that either run changed, but for git's own."""
    sides = [changes_of(a), changes_of(b)]
    last_a, last_b = ({change.path: change for change in side} for side in sides)
    found = {change.path: change.before for side in sides for change in reversed(side)}
    differences = []
    for path in sorted(found):
        x, y = last_a.get(path), last_b.get(path)
        ends = [change.after if change else found[path] for change in (x, y)]
        if ends[0] != ends[1] and not is_gits(x or y):  # type: ignore[arg-type]
            differences.append(FileDifference(path, x, y))
    return differences
