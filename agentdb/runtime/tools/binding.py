"""Working out how a model's arguments reached a function's parameters.

Programs pass `{"city": "Oslo"}` on in several ways:

    weather(city="Oslo")                                  # by name
    weather(place="Oslo")                                 # under another name
    weather({"city": "Oslo"})                             # whole, perhaps as JSON text or a model
    execute({"id": "call_1", "input": {"city": "Oslo"}})  # inside the entire call

Knowing which lets a fork put edited arguments where the function will read them.
"""

import json
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from agentdb.core.objects import own_dict
from agentdb.runtime.tools.requests import Pending
from agentdb.runtime.tools.signature import Signature

# The packages whose values a program makes from a JSON string.
_TEXT_LIKE = ("datetime", "decimal", "uuid", "pathlib")


@dataclass(slots=True)
class Binding:
    """How a model's arguments reached a function."""

    # For each argument, the parameter that holds it.
    places: dict[str, str] = field(default_factory=dict)
    # Or the one parameter that holds them all.
    whole: str | None = None
    # The key under which that parameter has them, if it holds the entire call.
    inside: str | None = None
    # The step's input, where that is neither the model's arguments nor all of the function's.
    args: dict[str, Any] | None = None
    guessed: bool = False
    # False for a declared tool that was given other arguments than the model supplied.
    fits: bool = True

    def places_all(self, args: dict[str, Any]) -> bool:
        """Return whether every one of the model's arguments reached the function."""
        return bool(self.whole) or len(self.places) == len(args)

    def unexplained(self, signature: Signature) -> frozenset[str]:
        """Return the required parameters that hold none of the model's arguments."""
        return signature.required - {self.whole, *self.places.values()}

    def changed(
        self, signature: Signature, values: dict[str, Any], changes: dict[str, Any]
    ) -> dict[str, Any]:
        """The parameters' values after an edit. Raises KeyError for an argument with no place."""
        values = dict(values)
        if self.whole and self.inside:
            call = values[self.whole]
            merged = _merged(_parts_of(call)[self.inside], changes)
            values[self.whole] = _merged(call, {self.inside: merged})
            return values
        if self.whole:
            values[self.whole] = _merged(values[self.whole], changes)
            return values
        for name, value in changes.items():
            place = self.places.get(name, name)
            if place in signature.parameters and place != signature.keywords:
                values[place] = value
            elif signature.keywords:
                values[signature.keywords] = {**values.get(signature.keywords, {}), name: value}
            else:
                raise KeyError(name)
        return values


def _merged(held: Any, changes: dict[str, Any]) -> Any:
    if isinstance(held, str):
        return json.dumps({**json.loads(held), **changes})
    if isinstance(held, dict):
        return {**held, **changes}
    return type(held)(**{**vars(held), **changes})


def bind(signature: Signature, values: dict[str, Any], args: dict[str, Any]) -> Binding | None:
    """Return how `args` reached a function that has these `values`, or None if they did not."""
    extra = values.get(signature.keywords or "", {})
    named = {**values, **extra}
    free = [p for p in values if p not in args and p not in ("self", "cls", signature.keywords)]
    binding, complete = Binding(), True
    for name, wanted in args.items():
        if name in named:
            if not _same(wanted, named[name]):
                return _bind_whole(values, args)
            binding.places[name] = name
        elif renamed := next((p for p in free if _same(wanted, values[p])), None):
            free.remove(renamed)
            binding.places[name] = renamed
        else:
            complete = False
    if complete and args:
        return binding
    # The program may drop an argument, but then it must have passed nothing else in its place.
    if whole := _bind_whole(values, args):
        return whole
    has_other_input = args and signature.required.intersection(free)
    return None if has_other_input else binding


def _bind_whole(values: dict[str, Any], args: dict[str, Any]) -> Binding | None:
    for name, value in values.items():
        if type(value) is str and value.lstrip().startswith("{"):
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                continue
        if (args or type(value) is dict) and name not in ("self", "cls") and _same(args, value):
            return Binding(whole=name)
    return None


def bind_entire_call(values: dict[str, Any], request: Pending) -> Binding | None:
    """Find a parameter that holds the arguments together with the call's id or the tool's name.

    That is `{"id": ..., "input": {"city": "Oslo"}}`, or `{"id": ..., "city": "Oslo"}`.
    """
    for name, value in values.items():
        if name in ("self", "cls"):
            continue
        parts = _parts_of(value)
        if not any(
            is_text(part, request.id) or is_text(part, request.name) for part in parts.values()
        ):
            continue
        if inner := _bind_whole(parts, request.args):
            return Binding(whole=name, inside=inner.whole)
        if request.args and _has_fields(request.args, parts):
            return Binding(whole=name)
    return None


def _parts_of(value: Any) -> dict[str, Any]:
    return value if type(value) is dict else own_dict(value)


def _same(wanted: Any, value: Any) -> bool:
    """Whether a JSON value is what a program would have converted to `value`."""
    cls = type(value)
    if issubclass(cls, Enum):
        return _same(wanted, value.value) or wanted == value.name
    if isinstance(wanted, dict):
        if issubclass(cls, dict):
            return len(value) == len(wanted) and _has_fields(wanted, value)
        is_model = hasattr(cls, "__dataclass_fields__") or hasattr(cls, "__pydantic_fields_set__")
        if not is_model:
            return False
        fields = {name: getattr(value, name) for name in wanted if hasattr(value, name)}
        return _has_fields(wanted, fields)
    if isinstance(wanted, list):
        if issubclass(cls, set | frozenset):
            return all(any(_same(item, each) for each in value) for item in wanted)
        return (
            issubclass(cls, list | tuple)
            and len(value) == len(wanted)
            and all(map(_same, wanted, value))
        )
    if wanted is None or value is None or isinstance(wanted, bool) != (cls is bool):
        return wanted is value
    if issubclass(cls, str | int | float) or cls.__module__.partition(".")[0] in _TEXT_LIKE:
        text = value.isoformat() if hasattr(cls, "isoformat") else str(value)
        return bool(wanted == value or _with_offset(str(wanted)) == _with_offset(text))
    return False


def _with_offset(text: str) -> str:
    """Models write UTC as `Z`, and Python as an offset."""
    return text.replace("Z", "+00:00")


def _has_fields(wanted: dict[str, Any], fields: dict[str, Any]) -> bool:
    return all(key in fields and _same(item, fields[key]) for key, item in wanted.items())


def is_text(value: Any, text: str | None) -> bool:
    """Compare only a real string, since `==` would run the program's own `__eq__`."""
    return type(value) is str and value == text
