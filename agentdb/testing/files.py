"""A test's recording as a file that is fit to commit: its name, and reading and writing it."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from agentdb.archive.export import export_file
from agentdb.archive.shareable import shareable
from agentdb.core.errors import BadInput
from agentdb.core.events import Event, digest
from agentdb.core.records.runs import RunStarted
from agentdb.formats.references import find_recording
from agentdb.store.recording import Recording
from agentdb.store.store import Store

_CONFLICT = re.compile(rb"^(?:\xef\xbb\xbf)?(?:<{7}|={7}|>{7})", re.M)


def path_of(module: Path, names: Sequence[str]) -> Path:
    """`names` are those of the test's classes and then its own, with any parameters."""
    name = ".".join(names)
    # Where case is folded or a character replaced, only the hash keeps two tests apart.
    if not re.fullmatch(r"(?:[A-Za-z0-9_]+\.)*[a-z0-9_]+", name) or len(name) > 100:
        readable = re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:80].strip("-.")
        name = f"{readable}-{digest(name.encode(errors='surrogatepass'))[:8]}"
    return module.parent / "recordings" / module.stem / f"{name}.jsonl"


def read(path: Path, cleanup: ExitStack) -> Recording:
    """Into a store that `cleanup` removes. What an import would pass over is an error here."""

    def damaged(why: str) -> NoReturn:
        raise BadInput(why, "Restore the file from version control, or record it again.")

    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if conflict := _CONFLICT.search(data):
        line = data.count(b"\n", 0, conflict.start()) + 1
        raise BadInput(
            f"{path} has a merge conflict at line {line}.",
            "Two recordings cannot be merged: take either side whole, or record it again.",
        )
    warnings: list[str] = []
    try:
        recording = find_recording(str(path), Store.open, cleanup, warnings.append)
    except BadInput as error:
        damaged(error.message)
    if warnings:
        damaged(f"Cannot read {warnings[0]}.")
    if recording.run.status in ("running", "crashed") or recording.run.incomplete:
        damaged(f"{path} is cut short: its run has no end.")
    return recording


class _Anonymous(Recording):
    """A recording that does not say on which machine it was made."""

    def events(self, *only: str) -> list[Event]:
        events = super().events(*only)
        for event in events:
            if RunStarted.describes(event):
                started = RunStarted.from_event(event)
                started.host = started.pid = started.root = None
        return events


def write(recording: Recording, path: Path, like: Path) -> None:
    """All or nothing, and as readable as the file `like`."""
    if recording.run.incomplete or recording.run.status != "ok":
        raise BadInput(f"Not all of the test could be recorded, so {path} was not written.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Its source is the repository's own, and tells a replay which tools have changed.
        with shareable([recording], everything=True) as ([copy], _):
            export_file([_Anonymous(copy.store, copy.run_id)], "jsonl", str(path))
        path.chmod(like.stat().st_mode & 0o666 | 0o600)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}.") from None
    except BadInput as error:
        raise BadInput(error.message) from None
