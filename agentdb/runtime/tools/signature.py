"""A function's parameters, as far as they bear on its being a tool."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Signature:
    name: str
    parameters: tuple[str, ...]
    required: frozenset[str]
    # The name of the `**kwargs` parameter.
    keywords: str | None = None
    returns_value: bool = True
    # Values that come with a call and are no part of its input.
    context: tuple[str, ...] = ("self", "cls")
    # The name of the function that makes and returns this one, and whether this one is such.
    factory: str | None = None
    is_factory: bool = False
    # Whether it was given its prologue later, as a function outside the project is.
    is_diverted: bool = False

    def takes(self, args: dict[str, Any]) -> bool:
        """Whether it has a parameter for each of these arguments."""
        return bool(self.keywords) or args.keys() <= set(self.parameters)

    def supplied(self, values: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments by name, without `self`, for a call that no model asked for."""
        named = {k: v for k, v in values.items() if k not in (*self.context, self.keywords)}
        return {**named, **values[self.keywords]} if self.keywords in values else named
