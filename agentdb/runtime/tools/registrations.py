"""The functions that a program has handed over as tools, found by the names that a model uses.

Frameworks and hand-written loops register a tool in one of a few ways:

    {"refund": send_money}                    # in a table
    Tool(name="refund", func=send_money)      # on an object that has the name
    class Refund(Tool): name = "refund"       # as a method of such an object, such as `run`
    tools = [refund]                          # under the function's own name

Objects are only looked at. None of the program's code is run, not even a property.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from inspect import iscoroutinefunction
from itertools import takewhile
from types import FunctionType, MethodType, ModuleType
from typing import Any, Final

from agentdb.core.objects import attributes_of, own_dict
from agentdb.runtime.state.kinds import ATOMS
from agentdb.runtime.tools.requests import Evidence, Registration

_NAME_FIELDS: Final = ("name", "tool_name", "_name", "_tool_name")
_DESCRIPTIONS: Final = ("description", "_description", "desc")
# Where an object may keep its name and description together, as in `tool.metadata.name`.
_SPEC_FIELDS: Final = ("metadata", "_metadata", "spec", "schema", "definition", "function")
_MOST_WRAPPERS: Final = 10

# The patterns are compiled at their first use, which spares every program's start.
_VERB = r"a?(run|execute|exec|invoke|call|forward|handle|dispatch)"
_NOUN = r"(func|function|fn|callable|coroutine|entrypoint|handler|impl|implementation|method|tool)"
_ADJECTIVE = r"(async|sync|real|original|wrapped)"
# Such as `_run`, `execute_tool` and `__call__`, but not `run_checks`.
_RUNS = rf"_*({_ADJECTIVE}_)?{_VERB}(_({_ADJECTIVE}|impl|tool|call|action|command))*_*"
# Such as `func`, `_tool_func` and `async_fn`, but not `cache_function` or `pre_hook`.
_HOLDS = rf"(_*({_VERB}|{_NOUN}|{_ADJECTIVE}|action|callback))+_*"


def registered(names: Collection[str], objects: Iterable[Any]) -> Iterator[Registration]:
    """Each function that one of the objects registers under one of the names."""
    for each in objects:
        try:
            yield from list(_registered_by(each, names))
        except Exception:  # such as a table that another thread is changing
            continue


def _registered_by(holder: Any, names: Collection[str]) -> Iterator[Registration]:
    cls = type(holder)
    if cls is FunctionType or cls is MethodType:
        for function in _unwrapped(holder):
            if function.__name__ in names:
                yield function.__name__, function, Evidence.NAME
        return
    if issubclass(cls, list | tuple) and not hasattr(cls, "_fields"):
        functions = (item for item in holder if type(item) in (FunctionType, MethodType))
        for name, function, _ in registered(names, functions):
            yield name, function, Evidence.TABLE
        return
    if issubclass(cls, dict) and not _is_namespace(holder):
        for name in names:
            for function in _behind(dict.get(holder, name), name):
                yield name, function, Evidence.TABLE
    for label in _labels(holder):
        for field in _NAME_FIELDS:
            given = _field(label, field)
            if type(given) is str and given in names:
                is_described = any(_field(label, key) for key in _DESCRIPTIONS)
                evidence = Evidence.TOOL if is_described else Evidence.TABLE
                yield from ((given, function, evidence) for function in _behind(holder, given))
                return


def _is_namespace(table: dict[Any, Any]) -> bool:
    """Whether it holds the variables of a module or a class, which nobody listed as tools."""
    return dict.__contains__(table, "__name__") or dict.__contains__(table, "__module__")


def _labels(holder: Any) -> Iterator[Any]:
    """The places where a tool's name may be written."""
    yield holder
    own = holder if type(holder) is dict else own_dict(holder)
    for field in _SPEC_FIELDS:
        if type(spec := own.get(field)) not in ATOMS:
            yield spec


def _field(holder: Any, name: str) -> Any:
    """An item or an attribute, if reading it runs no code."""
    cls = type(holder)
    if issubclass(cls, dict):
        return dict.get(holder, name)
    if name in (own := own_dict(holder)):
        return own[name]
    for base in holder.__mro__ if issubclass(cls, type) else cls.__mro__:
        if name in vars(base):
            value = vars(base)[name]
            return value if type(value) is str else _fields(holder).get(name)
    return None


def _fields(holder: Any) -> dict[Any, Any]:
    cls = type(holder)
    if issubclass(cls, dict):
        return dict(dict.items(holder))
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return dict(zip(cls._fields, tuple.__iter__(holder), strict=True))
    return {} if issubclass(cls, type) else attributes_of(holder)


def _behind(entry: Any, name: str, depth: int = 4) -> list[FunctionType]:
    """The functions that do a tool's work. A sync and an async one may stand side by side."""
    cls = type(entry)
    if cls in ATOMS or issubclass(cls, ModuleType):
        return []
    if functions := _unwrapped(entry):
        # A tool object's own `run` may be listed. It counts and checks, around the real function.
        if cls is MethodType and _has_name(entry.__self__, name) and is_running(functions[0]):
            return _behind(entry.__self__, name, depth - 1) or functions
        return functions
    if depth <= 0:
        return []
    if cls in (tuple, list):  # such as a function beside its schema
        return [function for part in entry[:4] for function in _unwrapped(part)]
    held = []
    for field, value in _fields(entry).items():
        if type(field) is str and re.fullmatch(_HOLDS, field):
            held += _behind(value, name, depth - 1)
        else:
            held += (function for function in _unwrapped(value) if function.__name__ == name)
    return held or running_methods(entry if issubclass(cls, type) else cls)


def _has_name(holder: Any, name: str) -> bool:
    """A framework may offer the tool "Get Order" to the model as `get_order`."""
    given = _field(holder, "name")
    return type(given) is str and _letters(given) == _letters(name)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def is_running(function: FunctionType) -> bool:
    """Whether it has a name such as `run` or `execute_tool`."""
    return bool(re.fullmatch(_RUNS, function.__name__))


def running_methods(cls: type) -> list[FunctionType]:
    """Methods such as `run`, from the most derived class that has any.

    A base class's `__call__` or `run` usually validates and logs, and then calls the subclass's
    own method. Only that one is the tool.
    """
    for base in cls.__mro__:
        members = (member for name, member in vars(base).items() if re.fullmatch(_RUNS, name))
        if methods := [function for member in members for function in _unwrapped(member)]:
            return methods
    return []


def _unwrapped(callable_: Any) -> list[FunctionType]:
    """The function inside any decorators, partials and bindings. Empty if there is none."""
    layers = takewhile(lambda layer: layer is not None, _layers(callable_))
    functions = [layer for layer in layers if type(layer) is FunctionType]
    if not functions:
        return []
    # A decorator that does not use `functools.wraps` keeps the function in its closure.
    innermost = functions[-1]
    cells = zip(innermost.__code__.co_freevars, innermost.__closure__ or (), strict=True)
    for variable, cell in cells:
        if re.fullmatch(r"f|fn|func|function", variable) and _only_forwards(innermost):
            held = cell.cell_contents
            if type(held) in (FunctionType, MethodType) and held is not innermost:
                return _unwrapped(held)
    return _awaited_by(innermost) or [innermost]


def _awaited_by(function: FunctionType) -> list[FunctionType]:
    """In `lambda args: fetch(**args)`, an async `fetch` does its work after the lambda returns."""
    if function.__name__ != "<lambda>":
        return []
    named = map(function.__globals__.get, function.__code__.co_names)
    return [each for each in named if type(each) is FunctionType and iscoroutinefunction(each)]


def _only_forwards(function: FunctionType) -> bool:
    code = function.__code__
    return code.co_argcount == code.co_kwonlyargcount == 0


def _layers(layer: Any) -> Iterator[Any]:
    for _ in range(_MOST_WRAPPERS):
        yield layer
        cls = type(layer)
        if cls in (MethodType, staticmethod, classmethod):
            layer = layer.__func__
        elif cls is partial:
            layer = layer.func
        elif "py_func" in own_dict(layer):  # Numba compiles it from its bytecode
            return
        else:
            layer = own_dict(layer).get("__wrapped__")
