"""Line editing for the SQL prompt: its history and its completion."""

import json
import os
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

import click

from agentdb.sql.catalogue import VIEWS, mentioned

try:
    import readline
except ImportError:  # as on Windows, whose console edits lines itself
    EDITING = False
else:
    EDITING = True

KEPT: Final = 1000  # entries of history
_KEYWORDS: Final = re.findall(
    r"\w+",
    """all and as asc avg between by case cast coalesce count desc distinct double else end except
    exists explain filter from group having in integer intersect is join left length like limit
    lower max min not null nullif offset on or order over partition recursive round select substr
    sum then union upper using varchar when where with""",
)


def completions(
    before: str, word: str, after: str, commands: Mapping[str, Collection[str]]
) -> list[str]:
    """What `word` may become, given the statement's text on each side of it."""
    qualifier, dot, stem = word.rpartition(".")
    known: Collection[str]
    if not before.strip() and word.startswith("."):
        return [name for name in commands if name.startswith(word)]
    if before.lstrip().startswith("."):
        known = commands.get(before.strip(), ())
    elif re.search(r"\b(from|join)\s+$", before, re.IGNORECASE):
        known = VIEWS
    else:
        text = f"{before} {after}"
        aliased = re.findall(rf"(\w+)\s+(?:as\s+)?{re.escape(qualifier)}\b", text, re.IGNORECASE)
        views = mentioned(" ".join([qualifier, *aliased])) if dot else []
        views = views or mentioned(text) or list(VIEWS.values())
        known = [name for view in views for name in view.column_names]
        if not dot:
            known = [*known, *VIEWS] if before.strip() else []
            known += [each.upper() if stem.isupper() else each for each in _KEYWORDS]
    return sorted({qualifier + dot + k for k in known if k.lower().startswith(stem.lower())})


class Editor:
    """History is a JSON string on each line: readline's and libedit's own formats differ, and
    appending lets several prompts share the file."""

    def __init__(self, history: Path, commands: Mapping[str, Collection[str]]) -> None:
        self._history = history
        self._commands = commands
        self._pending = self._latest = ""
        self._matches: list[str] = []
        if not EDITING:
            return
        readline.set_auto_history(False)  # an entry is a statement, however many lines it took
        readline.set_completer(self._complete)
        readline.set_completer_delims(" \t\n,;()=<>+-*/|'\"")
        libedit = "libedit" in (readline.__doc__ or "")
        readline.parse_and_bind("bind ^I rl_complete" if libedit else "tab: complete")
        with suppress(OSError):
            for line in history.read_bytes().splitlines()[-KEPT:]:
                with suppress(ValueError, TypeError):
                    readline.add_history(json.loads(line))

    def read(self, label: str, pending: str) -> str:
        self._pending = pending
        if sys.stdout.isatty():
            return input(label)
        click.echo(label, nl=False, err=True)  # input() would write it among the data
        return input()

    def remember(self, entry: str) -> None:
        entry = entry.strip()
        # One line is easier to edit, unless joining could alter a comment or a string.
        if not any("--" in line or line.count("'") % 2 for line in entry.split("\n")):
            entry = re.sub(r"\s*\n\s*", " ", entry)
        if not entry or entry == self._latest:
            return
        self._latest = entry
        if EDITING:
            readline.add_history(entry)
        with (
            suppress(OSError),  # a folder that cannot be written
            open(
                self._history, "a", opener=lambda path, flags: os.open(path, flags, 0o600)
            ) as file,
        ):
            file.write(json.dumps(entry) + "\n")

    def _complete(self, word: str, index: int) -> str | None:
        if index == 0:
            line = readline.get_line_buffer()
            before, after = line[: readline.get_begidx()], line[readline.get_endidx() :]
            self._matches = completions(self._pending + before, word, after, self._commands)
        return self._matches[index] if index < len(self._matches) else None
