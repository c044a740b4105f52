"""Placing a breakpoint from FILE:LINE or FUNCTION."""

import os
import re
from dataclasses import replace
from importlib.util import decode_source
from pathlib import Path

from agentdb.config import Config
from agentdb.core.errors import BadInput
from agentdb.core.positions import place_in
from agentdb.core.redaction import Redactor
from agentdb.core.text import count
from agentdb.source.lines import split_lines
from agentdb.source.project import Project
from agentdb.store.breakpoints import Breakpoint, check_breakpoint, is_python_source


def place_breakpoint(config: Config, where: str, settings: Breakpoint) -> Breakpoint:
    """`where` is FILE:LINE, FUNCTION, FILE:FUNCTION or MODULE:FUNCTION."""
    last = re.split(r"(?<!:):(?!:)", where)[-1]  # `shop::total` is one name
    path = where.removesuffix(last).removesuffix(":")
    check_breakpoint(replace(settings, file=path))
    redactor = Redactor(os.environ, config.secrets)
    for text in filter(None, (settings.condition, settings.log)):
        if redactor.text(text) != text:
            raise BadInput(
                "That breakpoint holds a secret, and would be stored.", "Read it from os.environ."
            )
    if not path or place_in(f"{path}:{last}") is None:
        is_name = all(part.isidentifier() for part in re.split(r"\.|::", last))
        is_file = last.endswith(".py") or not is_python_source(last)
        if is_file or not (is_name or (last and not is_python_source(path))):
            raise BadInput(
                f"{where!r} is neither FILE:LINE nor a function.", "For example: agent.py:42"
            )
        is_module = is_python_source(path) and not path.endswith(".py")
        file = path if is_module else _project_file(config, path)[0]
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
        data = file.read_bytes()
        source = decode_source(data) if is_python_source(path) else data.decode(errors="replace")
    except (OSError, SyntaxError, ValueError) as error:
        raise BadInput(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    name = Project(config.root, config.exclude, also=[file.absolute().parent]).name_of(
        str(file.absolute())
    )
    if name is None:
        raise BadInput(f"{path} is not a project file, so it is not instrumented.")
    return name, source
