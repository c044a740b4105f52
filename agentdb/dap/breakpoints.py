"""An editor's breakpoints. They are its own, and are not stored."""

import os
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from agentdb.core.errors import AgentdbError
from agentdb.core.values import JsonObject
from agentdb.dap.arguments import Arguments
from agentdb.debug.iterations import Passes
from agentdb.debug.session import Session
from agentdb.source.lines import split_lines
from agentdb.source.project import Project
from agentdb.store.breakpoints import Breakpoint, check_breakpoint


class Breakpoints:
    def __init__(self, session: Session, root: Path, first_line: int) -> None:
        self._session, self._root, self._shift = session, root, 1 - first_line
        # By file, or with None the functions.
        self._sets: dict[str | None, list[Breakpoint]] = {}
        self._ids = count(1)

    def all(self) -> list[Breakpoint]:
        return [each for some in self._sets.values() for each in some]

    def set(self, path: str | None, asked: list[Any]) -> list[JsonObject]:
        """Replace those of a file. Returns what became of each."""
        file, lines = path and Project(self._root).relative(Path(os.path.realpath(path))), []
        if path and os.path.isfile(path):
            lines = split_lines(Path(path).read_text(errors="replace"))
        past = None if self._session.link else self._session.past
        passes = past and asked and Passes(past.history, self._root)
        kept, answers = [], []
        for fields in map(Arguments, asked):
            wanted = self._read(file, lines, fields)
            line, verified = wanted.line, True
            try:
                check_breakpoint(wanted)
                kept.append(wanted)
                remark = None
                if passes:
                    found, moved, remark = passes.of(wanted)
                    line, verified = moved or line, bool(found)
            except AgentdbError as error:
                remark, verified = str(error), False
            about = {"line": line and line - self._shift, "message": remark}
            known = {key: value for key, value in about.items() if value is not None}
            answers.append({"id": wanted.id, "verified": verified, **known})
        self._sets[file] = kept
        # In a run's events, an id would mean one of the store's breakpoints.
        self._session.set_breakpoints([replace(each, id=0) for each in self.all()])
        return answers

    def _read(self, file: str | None, lines: list[str], fields: Arguments) -> Breakpoint:
        names = {"condition": "condition", "hits": "hitCondition", "log": "logMessage"}
        settings = {ours: fields.get(theirs, str, "") or None for ours, theirs in names.items()}
        if file is None:
            owner, _, function = fields.get("name", str).rpartition(":")
            return Breakpoint(owner or None, function=function, id=next(self._ids), **settings)
        line = fields.get("line", int) + self._shift
        text = "".join(lines[line - 1 : line]).strip() or None
        return Breakpoint(file, line, text=text, id=next(self._ids), **settings)
