"""Reading a request's arguments, which may be anything."""

from typing import Any, Final

from agentdb.core.errors import BadInput

_NEEDED: Final = object()
_KINDS: Final = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class Arguments:
    def __init__(self, given: object) -> None:
        if not isinstance(given, dict | None):
            raise BadInput("Arguments must be an object.")
        self._given: dict[str, Any] = given or {}

    def get(self, name: str, kind: type, default: Any = _NEEDED) -> Any:
        if (value := self._given.get(name)) is None and default is not _NEEDED:
            return default
        if kind is int and isinstance(value, str) and value.isdecimal():  # as a picker gives a pid
            return int(value)
        if type(value) is not kind:
            raise BadInput(f"`{name}` must be {_KINDS[kind]}.")
        return value
