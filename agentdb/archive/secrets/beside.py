"""The text files beside a store: each chat's log and state, and the SQL prompt's history.

A running chat writes to its log, and remembers places in it by their offsets. So a secret is
overwritten where it stands, with as many asterisks.
"""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from agentdb.archive.secrets.finder import Finder, Finding, replacements
from agentdb.core.errors import StoreError
from agentdb.protocol.chat import STATE
from agentdb.system.files import beside, drafting, remove_tree

_OF_A_CHAT = ("log", STATE, "verdict.json")


def history_of(store: Path) -> Path:
    return store.with_name(f"{store.name}-history")


def _chats(store: Path) -> dict[Path, str | None]:
    """Each chat's folder, with the id of its run."""
    chats: dict[Path, str | None] = {}
    for folder in sorted(beside(store, "chats").glob("*/")):
        chats[folder] = None
        with suppress(OSError, ValueError, LookupError, TypeError):
            chats[folder] = json.loads((folder / STATE).read_bytes())["run_id"]
    return chats


def text_files(store: Path, run_id: str | None = None) -> list[Path]:
    """All of them, or those of one run's chat."""
    folders = (folder for folder, run in _chats(store).items() if run_id in (None, run))
    paths = [folder / name for folder in folders for name in _OF_A_CHAT]
    if run_id is None:
        paths.append(history_of(store))
    return [path for path in paths if path.is_file()]


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="surrogateescape")
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from None


def scan_text(path: Path, finder: Finder) -> list[Finding]:
    text = _read(path)
    finder.study(lambda: [finder.text(text)], widely=True)
    return finder.findings(text, finder.text(text), file=str(path))


def overwrite_secrets(path: Path, finder: Finder) -> None:
    text = _read(path)
    found = {finder.filled(match[0]) for _, match in replacements(text, finder.text(text))}
    data = text.encode(errors="surrogateescape")
    for secret in sorted(found, key=len, reverse=True):
        form = secret.encode(errors="surrogateescape")
        data = data.replace(form, re.sub(rb"[^\n]", b"*", form))
    try:
        with path.open("r+b") as file:
            file.write(data)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from None


def forget_runs(store: Path, run_ids: Collection[str], *, whole_history: bool) -> None:
    """Remove the chats of runs that are gone, and what was typed about them at the SQL prompt."""
    for folder, run_id in _chats(store).items():
        if run_id in run_ids:
            remove_tree(folder)
    history = history_of(store)
    if whole_history:
        history.unlink(missing_ok=True)
    elif history.is_file():
        entries = history.read_bytes().splitlines(keepends=True)
        kept = [each for each in entries if not any(run.encode() in each for run in run_ids)]
        if kept != entries:
            with drafting(history) as file:
                file.writelines(kept)
