"""Reading JSON that may not have the shape it should: a wrong type reads as an empty value."""

import json
from collections.abc import Container
from typing import Any, NoReturn


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


_decode = json.JSONDecoder(parse_constant=_refuse).decode


def parse_object(text: str) -> dict[str, Any] | None:
    """The JSON object that `text` spells, if it spells one."""
    try:
        value = _decode(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # A sum that overflowed would make SQLite refuse every query of the runs.
    return value if type(value) is int and 0 <= value < 2**40 else None


def dicts(value: Any) -> list[dict[str, Any]]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def first(value: Any) -> dict[str, Any]:
    return next(iter(dicts(value)), {})


def without(value: dict[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: item for key, item in value.items() if key not in keys}


def present(value: Any) -> dict[str, Any]:
    """An object's fields that are not null."""
    return {key: item for key, item in as_dict(value).items() if item is not None}


def append_text(target: dict[str, Any], key: str, piece: Any) -> None:
    target[key] = as_text(target.get(key)) + as_text(piece)
