"""Checking a request's fields against the parameters of what is to take them."""

import inspect
from collections.abc import Callable
from types import UnionType
from typing import Any, get_args, get_origin

from agentdb.core.errors import BadInput
from agentdb.core.text import shorten


def check_fields(taker: Callable[..., Any], fields: dict[str, Any], what: str) -> None:
    signature = inspect.signature(taker)
    try:
        signature.bind(**fields)
    except TypeError as error:
        known = ", ".join(signature.parameters) or "none"
        raise BadInput(
            f"{what} is malformed: {shorten(str(error), 80)}.", f"Its fields: {known}."
        ) from None
    for name, value in fields.items():
        if not _fits(value, signature.parameters[name].annotation):
            raise BadInput(f"{what} is malformed: {name} cannot be {shorten(repr(value), 80)}.")


def _fits(value: Any, wanted: Any) -> bool:
    origin = get_origin(wanted)
    if origin is UnionType:
        return any(_fits(value, each) for each in get_args(wanted))
    if origin is dict:
        return isinstance(value, dict)
    if origin:
        return isinstance(value, list) and all(_fits(each, get_args(wanted)[0]) for each in value)
    if wanted in (int, float):  # in the range that SQLite takes, which leaves out NaN too
        return type(value) in (int, wanted) and abs(value) < 2**63
    return wanted is Any or isinstance(value, wanted)
