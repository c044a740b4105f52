"""Deciding whether a function that is starting is the tool that a model has asked for."""

import json
import re
from dataclasses import dataclass, field
from enum import Enum
from types import CodeType, FrameType
from typing import Any

from agentdb.core.objects import own_dict
from agentdb.runtime.tools.requests import Evidence, Pending
from agentdb.runtime.tools.signature import Signature

# The names of the project's functions, and of decorated tools.
known_names: set[str] = set()
# The names of tools whose calls a framework's adapter makes steps of.
adapted_names: set[str] = set()
# The frameworks that have an adapter, which says what is a tool. No function of theirs is guessed
# to be one, since it may only validate an output.
adapted_packages: set[str] = set()
# The project's functions, by the name of the tool that each would be.
_by_name: dict[str, set[Signature]] = {}
# The functions that a decorator, --tool or the settings say are tools.
declared: set[Signature] = set()
# Functions that are given a tool's arguments on the way to it.
_BYSTANDER = re.compile(
    r"_*(valid|verif|check|allow|approv|authori|permit|confirm|should|can_|is_|needs|requires"
    r"|pars|saniti|normali|log_|audit|trace|describ)"
)
_VALIDATING_PACKAGES = ("pydantic", "marshmallow", "attr", "cattrs", "voluptuous")
_VALIDATOR_DEPTH = 5  # frames between such a package and a validator's helper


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


def introduce(signature: Signature) -> None:
    """Note a function that has a prologue or a decorator."""
    if signature.is_diverted:
        return
    known_names.add(signature.name)
    if not signature.is_factory:
        for name in (signature.name, signature.factory):
            _by_name.setdefault(name or signature.name, set()).add(signature)


def is_projects_own(request: Pending) -> bool:
    """Whether the project has a function of the tool's name, which could take the arguments."""
    return any(each.takes(request.args) for each in list(_by_name.get(request.name, ())))


def has_likely_guess(request: Pending) -> bool:
    """Whether any project function requires exactly the arguments that the model gave."""
    signatures = (each for same_name in list(_by_name.values()) for each in list(same_name))
    return bool(request.args) and any(each.required == request.args.keys() for each in signatures)


def match(
    signature: Signature,
    values: dict[str, Any],
    request: Pending,
    frame: FrameType | None,
    is_current: bool,
) -> Binding | None:
    """How a call answers the request, or None if it is not that tool.

    `values` are the function's parameters, and `frame` is its own. `is_current` is false for a
    run from before tools were sought by their registrations, whose steps must be found as then.
    """
    if not is_current:
        return _match_by_name_or_guess(signature, values, request, frame)
    is_declared = signature in declared
    if signature.is_factory and not is_declared:
        return None
    if signature.is_diverted and (request.is_adapted or request.name in adapted_names):
        return None

    found = request.found.get(id(frame.f_code)) if frame else None
    if found and _is_another_tools(values.get("self"), request, found.evidence):
        return None
    if found and _is_getter(signature, request):
        return None
    if found and (binding := _bind_found(signature, values, request, found.evidence)):
        return binding
    has_name = request.name in (signature.name, signature.factory)
    if is_declared:
        return _bind_declared(signature, values, request, frame, has_name or bool(found))
    if signature.is_diverted:
        return None
    if has_name:
        return _bind(signature, values, request.args)
    binding = _match_by_name_or_guess(signature, values, request, frame)
    if binding and binding.guessed and _is_bad_guess(values, request, frame):
        return None
    return binding


def _is_another_tools(owner: Any, request: Pending, evidence: Evidence) -> bool:
    """Objects of one class share their methods, and each may be a tool with a name of its own."""
    name = own_dict(owner).get("name")
    is_tool = evidence is Evidence.TOOL and "description" in own_dict(owner)
    return is_tool and type(name) is str and name != request.name


def _is_getter(signature: Signature, request: Pending) -> bool:
    """Whether it takes nothing, while a function that is registered beside it takes arguments.

    In `Spec(name="read", tool=lambda: schema, handler=read)`, only `read` is the tool.
    """

    def has_parameters(each: Signature) -> bool:
        return bool(set(each.parameters).difference(each.context))

    if not request.args or has_parameters(signature) or signature in declared:
        return False
    listed = (each for each in request.found.values() if each.evidence >= Evidence.TABLE)
    return any(has_parameters(each.signature) for each in listed)


def _bind_found(
    signature: Signature, values: dict[str, Any], request: Pending, evidence: Evidence
) -> Binding | None:
    """The weaker the evidence for a function, the better its arguments must fit."""
    args = request.args
    binding = _bind(signature, values, args)
    if binding is None or (args and not binding.places and not binding.whole):
        binding = _bind_entire_call(values, request) or binding
    if binding is None or evidence is Evidence.TOOL:
        return binding
    unexplained = signature.required - {binding.whole, *binding.places.values()}
    is_complete = bool(binding.whole) or len(binding.places) == len(args)
    if evidence is Evidence.TABLE:
        return binding if args or not (signature.is_diverted and unexplained) else None
    if evidence is Evidence.NAME:
        is_by_name = all(name == place for name, place in binding.places.items())
        return binding if is_complete and is_by_name and not unexplained else None
    binding.guessed = True
    is_told_name = any(_is_text(values[each], request.name) for each in unexplained)
    return binding if args and is_complete and len(unexplained) <= is_told_name else None


def _bind_declared(
    signature: Signature,
    values: dict[str, Any],
    request: Pending,
    frame: FrameType | None,
    is_named_for_it: bool,
) -> Binding | None:
    """A function that is a step anyway must not leave its request to be listed as well."""
    binding = _bind(signature, values, request.args) or _bind_entire_call(values, request)
    if is_named_for_it or (frame and _is_registered(request.name, frame)):
        supplied = signature.supplied(values)
        # What the model did not name was injected, unless the parameters have other names.
        asked = {name: value for name, value in supplied.items() if name in request.args}
        is_renamed = bool(request.args) and not asked
        return binding or Binding(fits=False, args=None if is_renamed else asked)
    has_owner = is_projects_own(request) or request.name in adapted_names or is_listed(request)
    if binding is None or has_owner:
        return None
    if any(_is_text(value, request.name) for value in values.values()):
        return binding
    is_complete = bool(binding.whole) or len(binding.places) == len(request.args)
    return binding if request.args and is_complete else None


def is_listed(request: Pending) -> bool:
    """Whether a function is registered under the tool's name, and could take the arguments."""
    listed = (each for each in request.found.values() if each.evidence >= Evidence.TABLE)
    return any(each.signature.takes(request.args) for each in listed)


def _is_bad_guess(values: dict[str, Any], request: Pending, frame: FrameType | None) -> bool:
    if is_listed(request):  # this function is on the way to that one
        return True
    if any(_is_text(value, request.name) for value in values.values()):
        return False  # a dispatcher
    # Whatever is given a structured output is the program's own logic.
    return request.is_forced or _is_validating(frame)


def _is_validating(frame: FrameType | None) -> bool:
    """Whether the function was called to check or finish an object that is being built."""
    for _ in range(_VALIDATOR_DEPTH):
        if frame is None:
            break
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] in _VALIDATING_PACKAGES:
            return not module.endswith("_validate_call")  # which calls a tool, having checked
        if frame.f_code.co_name in ("__post_init__", "model_post_init"):
            return True
        frame = frame.f_back
    return False


def _is_text(value: Any, text: str | None) -> bool:
    return type(value) is str and value == text


def _match_by_name_or_guess(
    signature: Signature, values: dict[str, Any], request: Pending, frame: FrameType | None
) -> Binding | None:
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
    dispatches = any(_is_text(value, request.name) for value in values.values())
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


def _bind_entire_call(values: dict[str, Any], request: Pending) -> Binding | None:
    """Find a parameter that holds the arguments together with the call's id or the tool's name.

    That is `{"id": ..., "input": {"city": "Oslo"}}`, or `{"id": ..., "city": "Oslo"}`.
    """
    for name, value in values.items():
        parts = {} if name in ("self", "cls") else _parts_of(value)
        if not any(
            _is_text(part, request.id) or _is_text(part, request.name) for part in parts.values()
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
