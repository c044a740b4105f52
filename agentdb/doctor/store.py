"""The state of the store and of the files beside it."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentdb.core.errors import StoreError
from agentdb.core.text import count
from agentdb.core.wording import command
from agentdb.doctor.finding import Finding
from agentdb.sql.cache import cache_folder
from agentdb.store import liveness
from agentdb.store.connection import is_writable, locate, peek, translated
from agentdb.store.reading import runs_and_ends
from agentdb.store.versioning import FORMAT


def examine(db: str | None) -> list[Finding]:
    path = locate(db)
    try:
        with translated(path):
            return list(_existing(path)) if path.exists() else [_absent(path)]
    except StoreError as error:
        return [Finding.of_error("path", error)]


def _absent(path: Path) -> Finding:
    folder = next(each for each in path.parents if each.exists())
    facts = {"path": str(path), "exists": False}
    if folder.is_dir() and os.access(folder, os.W_OK):
        return Finding("path", "note", f"The first run will create {path}", facts=facts)
    text = f"{path} cannot be created, as {folder} is not a folder that you can write to."
    return Finding("path", "problem", text, "Choose another with --db or AGENTDB_DB.", facts)


def _existing(path: Path) -> Iterator[Finding]:
    with peek(path) as (connection, version):
        runs = runs_and_ends(connection) if version else []
    yield Finding("path", "ok", str(path), facts={"path": str(path), "exists": True})
    if version == FORMAT:
        yield Finding("format", "ok", str(version), facts={"format": version})
    else:
        text = f"{version or 'empty'}; the next run brings it to {FORMAT}"
        yield Finding("format", "note", text, facts={"format": version})
    yield _size("size", path)
    yield _runs(path, len(runs), [run_id for run_id, has_ended in runs if not has_ended])
    yield _permissions(path)
    yield _size("WAL", Path(f"{path.resolve()}-wal"))
    yield _size("cache", *cache_folder(path).rglob("*"))


def _runs(path: Path, total: int, unended: list[str]) -> Finding:
    dead = [run_id for run_id in unended if not liveness.is_alive(path, run_id, tidy=False)]
    facts = {"runs": total, "running": len(unended) - len(dead), "dead": dead}
    text = f"{count(total, 'run')}, {facts['running']} running, {len(dead)} dead"
    if dead:
        return Finding(
            "runs", "note", text, f"`{command('ls')}` marks dead runs as crashed.", facts
        )
    return Finding("runs", "ok", text, facts=facts)


def _permissions(path: Path) -> Finding:
    mode, writable = stat.S_IMODE(path.stat().st_mode), is_writable(path)
    facts = {"mode": f"{mode:03o}", "writable": writable}
    if not writable:
        text = f"{mode:03o}; you cannot write to it or to its folder, so nothing can be recorded"
        advice = "Make both writable, or choose another with --db or AGENTDB_DB."
        return Finding("permissions", "problem", text, advice, facts)
    if mode & 0o077 and os.name == "posix":
        text = f"{mode:03o}; it holds prompts and results, and is open to other users"
        return Finding("permissions", "note", text, "`chmod 600` makes it yours alone.", facts)
    return Finding("permissions", "ok", f"{mode:03o}", facts=facts)


def _size(name: str, *files: Path) -> Finding:
    size = 0
    for file in files:
        with suppress(FileNotFoundError):
            size += file.stat().st_size if file.is_file() else 0
    text = f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} KB" if size else "none"
    return Finding(name, "ok", text, facts={"bytes": size})
