"""Deciding whether a function that is starting is the tool that a model has asked for."""

import json
import re
from dataclasses import dataclass, field
from enum import Enum
from types import CodeType, FrameType
from typing import Any

from agentdb.runtime.requests import Pending

# The names of the project's functions, and of decorated tools.
known_names: set[str] = set()
# The functions that a decorator, --tool or the settings say are tools.
declared: set["Signature"] = set()
# Functions that are given a tool's arguments on the way to it.
_BYSTANDER = re.compile(
    r"_*(valid|verif|check|allow|approv|authori|permit|confirm|should|can_|is_|needs|requires"
    r"|pars|saniti|normali|log_|audit|trace|describ)"
)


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

    def supplied(self, values: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments by name, without `self`, for a call that no model asked for."""
        named = {k: v for k, v in values.items() if k not in (*self.context, self.keywords)}
        return {**named, **values[self.keywords]} if self.keywords in values else named


@dataclass(slots=True)
class Binding:
    """How a model's arguments reached a function."""

    # For each argument, the parameter that holds it.
    places: dict[str, str] = field(default_factory=dict)
    # Or the one parameter that holds them all.
    whole: str | None = None
    guessed: bool = False
    # False for a declared tool that was given other arguments than the model supplied.
    fits: bool = True

    def changed(
        self, signature: Signature, values: dict[str, Any], changes: dict[str, Any]
    ) -> dict[str, Any]:
        """The parameters' values after an edit. Raises KeyError for an argument with no place."""
        values = dict(values)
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


def match(
    signature: Signature, values: dict[str, Any], request: Pending, frame: FrameType | None
) -> Binding | None:
    """`values` are the function's parameters. `frame` is its own, to look for a table of tools."""
    binding = _bind(signature, values, request.args)
    if binding is None and signature.name == request.name and signature in declared:
        return Binding(fits=False)
    if binding is None or signature.name == request.name:
        return binding
    if frame is not None and _is_registered(request.name, frame):
        return binding
    if request.name in known_names or not _may_be_guessed(signature, request):
        return None
    # No function has the name, so it is the one given exactly the arguments, or a dispatcher.
    rest = [values[name] for name in signature.required - {binding.whole, *binding.places.values()}]
    dispatches = any(type(value) is str and value == request.name for value in values.values())
    exact = bool(request.args) and not rest and len(binding.places) == len(request.args)
    binding.guessed = signature not in declared
    # After one guess, only a function with nothing else to its call can be a better one.
    return binding if exact or (dispatches and not (request.guess and rest[1:])) else None


def _may_be_guessed(signature: Signature, request: Pending) -> bool:
    if signature in declared:
        return True
    if any(request.args and request.args.keys() <= set(each.parameters) for each in declared):
        return False
    bystander = _BYSTANDER.match(signature.name)
    return signature.returns_value and not (bystander and bystander[1] not in request.name.lower())


def _bind(signature: Signature, values: dict[str, Any], args: dict[str, Any]) -> Binding | None:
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
    partial = not args or not signature.required.intersection(free)
    return _bind_whole(values, args) or (binding if partial else None)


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


def _same(wanted: Any, value: Any) -> bool:
    """Whether a JSON value is what a program would have converted to `value`."""
    cls = type(value)
    if issubclass(cls, Enum):
        return _same(wanted, value.value) or wanted == value.name
    if isinstance(wanted, dict):
        if issubclass(cls, dict):
            return len(value) == len(wanted) and _has_fields(wanted, value)
        is_model = hasattr(cls, "__dataclass_fields__") or hasattr(cls, "__pydantic_fields_set__")
        return is_model and _has_fields(
            wanted, {k: getattr(value, k) for k in wanted if hasattr(value, k)}
        )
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
        return bool(
            wanted == value or str(wanted).replace("Z", "+00:00") == text.replace("Z", "+00:00")
        )
    return False


_TEXT_LIKE = ("datetime", "decimal", "uuid", "pathlib")


def _has_fields(wanted: dict[str, Any], fields: dict[str, Any]) -> bool:
    return all(key in fields and _same(item, fields[key]) for key, item in wanted.items())


def _is_registered(name: str, frame: FrameType) -> bool:
    """Whether a table that the caller can see, such as `TOOLS`, lists the function by that name."""
    caller = frame.f_back
    if caller is None:
        return False
    own = caller.f_locals
    owner = getattr(own.get("self"), "__dict__", {})
    for namespace in (own, owner, caller.f_globals, frame.f_globals):
        for table in list(namespace.values()):
            if type(table) is dict and name in table and _holds(table[name], frame.f_code):
                return True
    return False


def _holds(entry: Any, code: CodeType, depth: int = 3) -> bool:
    """An entry is the function, a wrapper of it, or a record with it beside its schema."""
    if getattr(entry, "__code__", None) is code:
        return True
    if type(entry) in (tuple, list, dict):
        inner = entry.values() if type(entry) is dict else entry
    else:
        inner = [*getattr(entry, "__dict__", {}).values(), getattr(entry, "func", None)]
    return depth > 0 and any(_holds(each, code, depth - 1) for each in inner if each is not None)
