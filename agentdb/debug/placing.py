"""Placing a breakpoint from FILE:LINE or FUNCTION."""

import os
import re
from dataclasses import replace
from importlib.util import decode_source
from pathlib import Path

from agentdb.config import Config
from agentdb.core.errors import BadInput
from agentdb.core.lines import split_lines
from agentdb.core.redaction import Redactor
from agentdb.core.text import count
from agentdb.runtime.project import Project
from agentdb.store.breakpoints import Breakpoint, check_breakpoint


def place_breakpoint(config: Config, where: str, settings: Breakpoint) -> Breakpoint:
    """`where` is FILE:LINE, FUNCTION, FILE:FUNCTION or MODULE:FUNCTION."""
    check_breakpoint(settings)
    redactor = Redactor(os.environ, config.secrets)
    for text in filter(None, (settings.condition, settings.log)):
        if redactor.text(text) != text:
            raise BadInput(
                "That breakpoint holds a secret, and would be stored.", "Read it from os.environ."
            )
    path, _, last = where.rpartition(":")
    if not re.fullmatch(r"\d{1,9}", last, re.ASCII) or not path:
        if not all(part.isidentifier() for part in last.split(".")) or last.endswith(".py"):
            raise BadInput(
                f"{where!r} is neither FILE:LINE nor a function.", "For example: agent.py:42"
            )
        file = _project_file(config, path)[0] if path.endswith(".py") else path
        return replace(settings, file=file or None, function=last)
    file, source = _project_file(config, path)
    lines = split_lines(source.rstrip())
    if not 1 <= int(last) <= len(lines):
        raise BadInput(f"There is no line {last}: {file} has {count(len(lines), 'line')}.")
    text = lines[int(last) - 1].strip()
    return replace(settings, file=file, line=int(last), text=redactor.text(text) or None)


def _project_file(config: Config, path: str) -> tuple[str, str]:
    file = next((each for each in (Path(path), config.root / path) if each.is_file()), Path(path))
    try:
        source = decode_source(file.read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise BadInput(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    name = Project(config.root, config.exclude, also=[file.absolute().parent]).name_of(
        str(file.absolute())
    )
    if name is None:
        raise BadInput(f"{path} is not a project file, so it is not instrumented.")
    return name, source
