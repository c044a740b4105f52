"""The text of a logpoint: an f-string without its quotes, such as `paid {paid:.2f}`.

A template is checked when its breakpoint is added, so that a mistake shows then and not in the
middle of a run. Nothing is evaluated here.
"""

import ast
from functools import lru_cache
from typing import NamedTuple

from agentdb.core.errors import UNPARSABLE, BadInput


@lru_cache(maxsize=256)
def parse_template(template: str) -> list["str | Field"]:
    parts: list[str | Field] = []
    at = 0
    while at < len(template):
        if template[at : at + 2] in ("{{", "}}"):
            parts.append(template[at])
            at += 2
        elif template[at] == "{":
            field, at = _field(template, at)
            parts.append(field)
        else:
            parts.append(template[at])
            at += 1
    return parts


class Field(NamedTuple):
    # An f-string with this one field.
    expression: str


def _field(template: str, start: int) -> tuple[Field, int]:
    # A field ends at the first brace that leaves Python something that it can parse.
    end = start
    while (end := template.find("}", end + 1)) >= 0:
        text = template[start : end + 1]
        for quotes in ('"""', "'''"):
            try:
                ast.parse(expression := f"f{quotes}{text}{quotes}", mode="eval")
                return Field(expression), end + 1
            except UNPARSABLE:
                continue
    raise BadInput(
        f"In the log text, {template[start:]!r} does not begin with an expression in braces.",
        "For example: 'paid {paid} for {order.id}'. Write {{ for a brace itself.",
    )
