"""One query of the library: its file's header, and the types of its parameters."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

from agentdb.core.errors import BadInput
from agentdb.core.text import decode_file, storable
from agentdb.sql.statements import is_blank, parameter_names

_TYPES: Final = {"text": "text", "integer": "an integer", "number": "a number", "run": "a run"}
_PARAM = re.compile(r"param (\w+) +(\w+)(?: *= *('[^']*'|.+?))? *(?::(?: +(.*))?)?")
_COLUMN = re.compile(r"column (\w+): *(.*)")
_FORM: Final = (
    f"Write `-- param NAME TYPE [= DEFAULT]: what it means`. The types are {', '.join(_TYPES)}."
)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # `any` if the header does not declare it
    required: bool = True
    default: Any = None
    description: str = ""

    @property
    def choices(self) -> list[str]:
        """The values that its description ends by listing, as in `The kind: a, b or c.`"""
        listed = re.search(r": ((?:\w+, )+\w+ or \w+)\.$", self.description)
        return re.split(", | or ", listed[1]) if listed else []

    def convert(self, value: Any) -> Any:
        """The value to bind. That of a `run` is still a reference."""
        if value is None:
            if self.required:
                raise BadInput(
                    f"The query needs a value for `{self.name}`. {self.description}".strip(),
                    f"Add --param {self.name}=VALUE.",
                )
            return self.default
        if self.type == "run":
            return str(getattr(value, "run_id", value))
        if self.type == "text":
            return storable(str(value))
        if self.type == "any":
            return _guessed(value) if isinstance(value, str) else value
        with suppress(ValueError):
            number = int(str(value)) if self.type == "integer" else float(str(value))
            # SQLite takes a negative LIMIT for none at all, and DuckDB refuses it.
            if self.name == "limit" and number < 0:
                raise BadInput("`limit` cannot be negative.")
            if abs(number) < (2**63 if self.type == "integer" else math.inf):
                return number
        raise BadInput(f"`{self.name}` must be {_TYPES[self.type]}, not {value!r}.")


def _guessed(text: str) -> int | float | str:
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", text):
        return float(text) if "." in text else int(text)
    return storable(text)


@dataclass(frozen=True)
class Query:
    path: Path
    question: str
    notes: str
    parameters: dict[str, Parameter]
    columns: dict[str, str]
    sql: str

    @property
    def name(self) -> str:
        return self.path.stem


def read_query(path: Path) -> Query:
    try:
        sql = re.sub(r"\r\n?", "\n", decode_file(path.read_bytes()))
    except UnicodeError:
        raise BadInput(f"{path} is not text.", "Save it as UTF-8.") from None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if is_blank(sql):
        raise BadInput(f"{path} holds no query.")
    prose, parameters, columns = [], {}, {}
    for line in filter(None, map(str.strip, sql.split("\n"))):
        if not line.startswith("--"):
            break
        line = line.lstrip("-").strip()
        if line.startswith("param "):
            parameter = _parameter(path, line)
            parameters[parameter.name] = parameter
        elif column := _COLUMN.fullmatch(line):
            columns[column[1]] = column[2]
        elif line:
            prose.append(line)
    for name in parameter_names(sql):
        parameters.setdefault(name, Parameter(name, "run" if name == "run" else "any"))
    return Query(path, "".join(prose[:1]), " ".join(prose[1:]), parameters, columns, sql)


def _parameter(path: Path, line: str) -> Parameter:
    found = _PARAM.fullmatch(line)
    if not found or found[2] not in _TYPES:
        raise BadInput(f"{path}: cannot understand `-- {line}`.", _FORM)
    name, type_, default, description = found.groups()
    parameter = Parameter(name, type_, default is None, description=description or "")
    if default is None or default.upper() == "NULL":
        return parameter
    try:
        return replace(parameter, default=parameter.convert(re.sub(r"^'(.*)'$", r"\1", default)))
    except BadInput as error:
        raise BadInput(f"{path}: the default of {error.message}", _FORM) from None
