"""Deciding whether a function that is starting is the tool that a model has asked for.

From the strongest evidence to the weakest, a function is the tool if:

1. it is registered under the tool's name (`seeking.py` has found it), and the arguments fit;
2. it is declared to be a tool, or has the tool's name, and the arguments fit;
3. no function has that name, and this one is given exactly the arguments, or is a dispatcher that
   is also given the name. That is a *guess*, which `claims.py` may later take back.

The tables here describe the code that the process has loaded, so all of its runs share them.
"""

import re
from types import CodeType, FrameType
from typing import Any

from agentdb.core.objects import own_dict
from agentdb.runtime.tools.binding import Binding, bind, bind_entire_call, is_text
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
    if found:
        if _is_another_tools(values.get("self"), request, found.evidence):
            return None
        if _is_getter(signature, request):
            return None
        if binding := _bind_found(signature, values, request, found.evidence):
            return binding

    has_name = request.name in (signature.name, signature.factory)
    if is_declared:
        return _bind_declared(signature, values, request, frame, has_name or bool(found))
    if signature.is_diverted:
        return None
    if has_name:
        return bind(signature, values, request.args)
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
    binding = bind(signature, values, args)
    if binding is None or (args and not binding.places and not binding.whole):
        binding = bind_entire_call(values, request) or binding
    if binding is None or evidence is Evidence.TOOL:
        return binding
    unexplained = binding.unexplained(signature)
    if evidence is Evidence.TABLE:
        fits = bool(args) or not (signature.is_diverted and unexplained)
    elif evidence is Evidence.NAME:
        is_by_name = all(name == place for name, place in binding.places.items())
        fits = binding.places_all(args) and is_by_name and not unexplained
    else:  # an executor, which may take one thing more: the tool's name
        binding.guessed = True
        takes_no_more = len(unexplained) <= 1 and all(
            is_text(values[each], request.name) for each in unexplained
        )
        fits = bool(args) and binding.places_all(args) and takes_no_more
    return binding if fits else None


def _bind_declared(
    signature: Signature,
    values: dict[str, Any],
    request: Pending,
    frame: FrameType | None,
    is_named_for_it: bool,
) -> Binding | None:
    """A function that is a step anyway must not leave its request to be listed as well."""
    binding = bind(signature, values, request.args) or bind_entire_call(values, request)
    if is_named_for_it or (frame and _is_registered(request.name, frame)):
        supplied = signature.supplied(values)
        # What the model did not name was injected, unless the parameters have other names.
        asked = {name: value for name, value in supplied.items() if name in request.args}
        is_renamed = bool(request.args) and not asked
        return binding or Binding(fits=False, args=None if is_renamed else asked)
    has_owner = is_projects_own(request) or request.name in adapted_names or is_listed(request)
    if binding is None or has_owner:
        return None
    if _is_dispatcher(values, request) or (request.args and binding.places_all(request.args)):
        return binding
    return None


def _is_dispatcher(values: dict[str, Any], request: Pending) -> bool:
    """Return whether a function is given the tool's name, as in `run_tool(name, args)`."""
    return any(is_text(value, request.name) for value in values.values())


def is_listed(request: Pending) -> bool:
    """Whether a function is registered under the tool's name, and could take the arguments."""
    listed = (each for each in request.found.values() if each.evidence >= Evidence.TABLE)
    return any(each.signature.takes(request.args) for each in listed)


def _is_bad_guess(values: dict[str, Any], request: Pending, frame: FrameType | None) -> bool:
    if is_listed(request):  # this function is on the way to that one
        return True
    if _is_dispatcher(values, request):
        return False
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


def _match_by_name_or_guess(
    signature: Signature, values: dict[str, Any], request: Pending, frame: FrameType | None
) -> Binding | None:
    binding = bind(signature, values, request.args)
    if binding is None and signature.name == request.name and signature in declared:
        return Binding(fits=False)
    if binding is None or signature.name == request.name:
        return binding
    if frame is not None and _is_registered(request.name, frame):
        return binding
    if request.name in known_names or not _may_be_guessed(signature, request):
        return None
    # No function has the name, so it is the one given exactly the arguments, or a dispatcher.
    binding.guessed = signature not in declared
    unexplained = binding.unexplained(signature)
    if request.args and not unexplained and len(binding.places) == len(request.args):
        return binding
    # After one guess, only a function with nothing else to its call can be a better one.
    is_no_better = request.guess and len(unexplained) > 1
    return binding if _is_dispatcher(values, request) and not is_no_better else None


def _may_be_guessed(signature: Signature, request: Pending) -> bool:
    if signature in declared:
        return True
    if any(request.args and request.args.keys() <= set(each.parameters) for each in declared):
        return False
    # `check_args` is no tool, but `check_stock` may be the one that is called `stock_check`.
    prefix = _BYSTANDER.match(signature.name)
    is_bystander = prefix is not None and prefix[1] not in request.name.lower()
    return signature.returns_value and not is_bystander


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
