"""The client's initialization options."""

from dataclasses import dataclass, replace
from typing import Any, Final, get_args

from agentdb.analysis.annotations.hints import WIDTH, Kind

KINDS: Final[tuple[str, ...]] = get_args(Kind)


@dataclass(frozen=True)
class Options:
    db: str | None = None
    hints: tuple[str, ...] = KINDS
    hint_width: int = WIDTH


def read_options(given: Any) -> tuple[Options, list[str]]:
    """The options, with the default in place of each bad one, and what was wrong with those."""
    options, faults = Options(), []
    if not isinstance(given, dict):
        # Lua cannot tell an empty object from an empty list.
        return options, ["The options must be an object."] if given else []
    for name, value in given.items():
        match name, value:
            case "db" | "hints" | "hintWidth", None:
                pass
            case "db", str() if "\0" not in value:
                options = replace(options, db=value or None)
            case "db", _:
                faults.append("The option db must be a path.")
            case "hints", list() if all(kind in KINDS for kind in value):
                options = replace(options, hints=tuple(value))
            case "hints", _:
                faults.append(f"The option hints must be a list of: {', '.join(KINDS)}.")
            case "hintWidth", int() if value >= 20:
                options = replace(options, hint_width=value)
            case "hintWidth", _:
                faults.append("The option hintWidth must be a whole number, 20 or more.")
            case _:
                faults.append(f"There is no option {name!r}: there are db, hints and hintWidth.")
    return options, faults
