"""Rebuilding a version of a file from the store, and from what the file holds today."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Final

from agentdb.core.events import FILE_CHANGED, Event, digest
from agentdb.core.records.files import FileVersion
from agentdb.core.redaction import PLACEHOLDER, Redactor
from agentdb.core.secret_labels import keyed
from agentdb.store.reading import records_of
from agentdb.store.recording import Recording
from agentdb.workspace import disk
from agentdb.workspace.disk import Snapshot
from agentdb.workspace.hiding import is_hidden, is_unverifiable
from agentdb.workspace.keeping import from_value, is_text, through
from agentdb.workspace.settings import settings_in
from agentdb.workspace.states import State, changes_of

_MOST_TO_LEARN_FROM: Final = 200  # files, for the secrets that are in them today
_NOTHING: Final = digest(b"")


@dataclass(frozen=True, slots=True)
class Content:
    data: bytes
    # Whether a secret in it could not be restored, so that a placeholder stands there.
    lacks_secrets: bool = False


def read_today(path: str) -> Snapshot:
    try:
        return disk.snapshot(path)
    except OSError:
        return Snapshot(None)


class Versions:
    def __init__(
        self,
        recording: Recording,
        redactor: Redactor | None,
        paths: Iterable[str] = (),
        today: Callable[[str], Snapshot] = read_today,
        *,
        shared: bool = False,
    ) -> None:
        """Secrets are restored from `redactor` and from today's `paths`. With None, none is.

        With `shared`, it has only the versions that an export would.
        """
        self._store = recording.store
        self._recording = recording
        # The run's own goes on learning, and is told of the placeholders left in the files.
        self._of_the_run = redactor
        self._redactor = redactor.copy() if redactor else None
        self._unlearned = list(paths)[:_MOST_TO_LEARN_FROM]
        self._today = today
        self._parts: dict[str, dict[int, FileVersion]] = defaultdict(dict)
        # Each patch under the version that it makes, and under its base if it can be undone.
        self._patches: dict[str, list[FileVersion]] = defaultdict(list)
        self._runs_read = {recording.run_id}
        # The latest version of each path that was built, as the next is likely a patch on it.
        self._latest: dict[str, tuple[str, bytes]] = {}
        self._own = recording.records(FileVersion)
        if shared:
            self._own = [version for version in self._own if not version.is_local]
        self._index(self._own)

    @property
    def events(self) -> list[Event]:
        """The events that hold this run's versions, for a fork to inherit."""
        return [version.to_event() for version in self._own]

    def _index(self, versions: Iterable[FileVersion]) -> None:
        for version in versions:
            if version.base is None:
                self._parts[version.identity][version.part or 0] = version
            else:
                self._patches[version.identity].append(version)
                self._patches[version.base].append(version)

    @cached_property
    def whole(self) -> set[str]:
        """The versions that this run's events alone are enough for."""
        found = {_NOTHING}
        for version in self._own:
            if version.base is None or version.base in found:
                found.add(version.identity)
        return found

    @cached_property
    def held(self) -> set[str]:
        """Those that could be had back once a file had been given another of this run's."""
        found = set(self.whole)
        for version in self._own:
            if version.base is not None:
                found.update((version.identity, version.base))
        return found

    @cached_property
    def redacted(self) -> set[str]:
        """Those from which a secret was left out."""
        found: set[str] = set()
        for version in self._own:
            is_redacted = version.is_redacted or version.base in found
            if is_redacted or "[secret:" in (self._store.text(version) or ""):  # as by `redact`
                found.add(version.identity)
        return found

    def name_of(self, identity: str) -> str:
        """Return the name that a file's digest has here, which is keyed if it holds a secret."""
        return keyed(identity) if keyed(identity) in self.held else identity

    def content(self, path: str, state: State) -> Content | None:
        """None if it was not stored, and cannot be had from today's file either."""
        starts = dict([self._latest.get(path, (_NOTHING, b""))])
        stored = self._build(state.identity, starts)
        if stored is not None and _is(state, stored):
            return self._remember(path, state, stored)
        today = self._today(path)
        if today.state and today.content:
            starts[today.state.identity] = starts[keyed(today.state.identity)] = today.content
            if stored is None and self._may_be(state, today.content):
                starts[state.identity] = today.content
            # A file that has only grown since begins with that version.
            has_grown = len(today.content) > state.size
            if has_grown and _is(state, today.content[: state.size]):
                starts[state.identity] = today.content[: state.size]
            if state.identity in starts:
                return self._remember(path, state, starts[state.identity])
        if stored is None:
            self._read_other_runs(path)
            stored = self._build(state.identity, starts)
        if stored is None:
            return None
        is_exact = _is(state, stored)
        if not is_exact and self._learn_secrets():
            stored = self._build(state.identity, starts) or stored
            is_exact = _is(state, stored)
        if is_exact:
            return self._remember(path, state, stored)
        # Text takes a placeholder, or today's value of a variable, and is still that file.
        if is_text(stored):
            return Content(stored, self._lacks_secrets(stored))
        is_whole = len(stored) == state.size and b"[secret:" not in stored
        return Content(stored) if is_whole and is_unverifiable(state.identity) else None

    def _may_be(self, state: State, today: bytes) -> bool:
        """Whether today's file can stand for one like `.env` that another user's run found.

        Neither its bytes nor its digest were exported, and each machine has its own secrets.
        """
        if not is_unverifiable(state.identity) or len(today) != state.size:
            return False
        made = (change.after for change in changes_of(self._recording))
        return all(each is None or each.identity != state.identity for each in made)

    def _lacks_secrets(self, data: bytes) -> bool:
        labels = {found[1] for found in PLACEHOLDER.finditer(data.decode(errors="replace"))}
        if self._of_the_run:
            self._of_the_run.missing |= labels
        return bool(labels)

    def tail(self, path: str, before: State, after: State) -> Content | None:
        """What was added to a file that grew, which may be known though the rest is not."""
        for patch in self._patches.get(after.identity, ()):
            if (patch.identity, patch.base) == (after.identity, before.identity):
                [data] = self._pieces(patch, "new")
                if b"[secret:" in data and self._learn_secrets():
                    [data] = self._pieces(patch, "new")
                return Content(data, patch.is_redacted and self._lacks_secrets(data))
        whole, start = self.content(path, after), self.content(path, before)
        return whole and start and Content(whole.data[len(start.data) :], whole.lacks_secrets)

    def _remember(self, path: str, state: State, data: bytes) -> Content:
        if state.identity in self._patches:
            self._latest[path] = (state.identity, data)
        return Content(data)

    def _build(self, wanted: str, starts: dict[str, bytes]) -> bytes | None:
        """Search outward from the wanted version, along patches, for one that is at hand."""
        starts = {_NOTHING: b"", **starts}
        leads_to: dict[str, tuple[FileVersion, str] | None] = {wanted: None}
        queue = deque([wanted])
        while queue:
            version = queue.popleft()
            data = starts[version] if version in starts else self._joined(version)
            if data is not None:
                built = bytearray(data)
                while step := leads_to[version]:
                    patch, version = step
                    self._apply(patch, built, forward=patch.identity == version)
                return bytes(built)
            for patch, source in self._ways_to(version):
                if source not in leads_to:
                    leads_to[source] = (patch, version)
                    queue.append(source)
        return None

    def _ways_to(self, version: str) -> Iterator[tuple[FileVersion, str]]:
        for patch in self._patches.get(version, ()):
            if patch.identity == version:
                yield patch, patch.base or ""
            elif _is_append(patch) or "old" in self._store.value(patch):
                yield patch, patch.identity

    def _joined(self, version: str) -> bytes | None:
        parts = self._parts.get(version)
        if not parts or len(parts) != next(iter(parts.values())).parts:
            return None
        data = b"".join(from_value(self._store.value(parts[n])) for n in sorted(parts))
        return data if digest(data) == version else self._restored(data)

    def _apply(self, patch: FileVersion, data: bytearray, *, forward: bool) -> None:
        if _is_append(patch):  # not by its offset, which a placeholder before it would have moved
            [tail] = self._pieces(patch, "new")
            if forward:
                data += tail
            else:
                del data[len(data) - len(tail) :]
            return
        pieces = self._pieces(patch, "new" if forward else "old")
        for offset, piece in zip(patch.offsets, pieces, strict=True):
            data[offset : offset + len(piece)] = piece
        del data[patch.sizes[forward] :]

    def _pieces(self, patch: FileVersion, side: str) -> list[bytes]:
        return [self._restored(from_value(each)) for each in self._store.value(patch)[side]]

    def _restored(self, data: bytes) -> bytes:
        if self._redactor is None or b"[secret:" not in data:
            return data
        assert self._of_the_run is not None
        return through(self._redactor.restore, through(self._of_the_run.filled, data))

    def _learn_secrets(self) -> bool:
        """A secret that was left out of a version is usually still in today's file."""
        paths, self._unlearned = self._unlearned, []
        if self._redactor is None or not paths:
            return False
        for path in paths:
            content = self._today(path).content or b""
            text = content[: disk.MOST_OF_A_FILE].decode(errors="surrogateescape")
            with suppress(RecursionError):
                self._redactor.text(text)
            for name, value in settings_in(text) if is_text(content) else ():
                self._redactor.remember(value)
                if name not in os.environ:
                    self._redactor.learn_variable(name, value)
        return True

    def _read_other_runs(self, path: str) -> None:
        """Later runs may have patched a large file further, and their patches lead back."""
        for run_id in self._store.runs_naming(FILE_CHANGED, os.path.basename(path)):
            if run_id not in self._runs_read:
                self._runs_read.add(run_id)
                self._index(records_of(self._store, run_id, FileVersion))


def _is(state: State, data: bytes) -> bool:
    identity = disk.identity_of(data)
    return state.identity == (keyed(identity) if is_hidden(state.identity) else identity)


def _is_append(patch: FileVersion) -> bool:
    return patch.offsets == patch.sizes[:1]
