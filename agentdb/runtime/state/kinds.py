"""Sorting objects by where they keep their state, from their class alone.

A class that is not known here is taken to hide its state. The lists below only say what is known
to be safe, so a missing entry makes a tool run again, and never makes a replay wrong.
"""

import io
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from enum import Enum, auto
from functools import cached_property, lru_cache, partial, partialmethod
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Final

from agentdb.core.objects import native_base, own_dict
from agentdb.runtime.limits.blind_spots import BLIND_SPOTS
from agentdb.source.project import Project

ATOMS: Final = frozenset((str, int, float, complex, bool, bytes, type(None)))
SEQUENCES: Final = frozenset((list, tuple, set, frozenset, deque))
_IMMUTABLE_TYPE: Final = 1 << 8


class Kind(Enum):
    FIXED = auto()  # it cannot change, or what changes in it is no state of the program's
    CODE = auto()  # a function, class or module
    WRAPPER = auto()  # a bound method or the like, which only leads to code and its data
    OPEN = auto()  # all of its state is the objects that it refers to
    FILE = auto()
    BLIND = auto()  # a connection of a library that the fence cannot see through
    CLOSED = auto()  # compiled code keeps some of its state out of sight


def _prefixes(modules: str) -> tuple[str, ...]:
    return tuple(f"{module}." for module in modules.split())


# Values that never change, and descriptions of types.
_CONSTANTS: Final = _prefixes(
    """_abc _struct annotationlib dataclasses datetime decimal enum fractions ipaddress operator
    pathlib pydantic.fields pydantic._internal pydantic_core pytz re _regex regex string tiktoken
    typing typing_extensions uuid yarl zoneinfo dateutil.tz numpy.dtypes"""
)
# What carries requests, logs and jobs. A replay's own copies of these work as well as the run's.
# Generators of random numbers are here because `ties.py` moves them on.
_MACHINERY: Final = _prefixes(
    """_asyncio _random _socket _ssl _thread agentdb aiohttp.connector anthropic anyio asyncio
    botocore concurrent google.genai._api_client greenlet httpcore httpcore2 httpx._transports
    httpx2._transports logging loguru mcp multiprocessing ollama openai opentelemetry random
    requests.adapters select selectors socket ssl subprocess threading urllib3 weakref _weakrefset
    """
)
# Classes of those modules that do hold the program's state.
_HOLDERS: Final = frozenset(("Event", "Queue", "LifoQueue", "PriorityQueue", "_local"))
_C_CALLS: Final = ("CDLL", "_FuncPtr")
_FIXED_BUILTINS: Final = frozenset(
    """CodeType NotImplementedType UnionType GenericAlias classmethod_descriptor code ellipsis frame
    getset_descriptor member_descriptor method_descriptor range slice traceback wrapper_descriptor
    _tuplegetter BlockValuesRefs PyCapsule CoreBPE dtype ufunc cython_function_or_method
    fused_cython_function
    """.split()  # noqa: SIM905 - a list would take a line for each
)
_WRAPPERS: Final = (
    MethodType,
    MethodWrapperType,
    BuiltinFunctionType,
    staticmethod,
    classmethod,
    property,
    cached_property,
    partial,
    partialmethod,
)
_OPEN_BASES: Final = frozenset(
    (*ATOMS, *SEQUENCES, object, dict, OrderedDict, defaultdict, SimpleNamespace, CellType)
) | {MappingProxyType, type({}.keys()), type({}.values()), type({}.items())}
# Compiled classes that show the garbage collector all that they hold.
_OPEN_MODULES: Final = _prefixes("_csv _queue _thread functools multidict pandas propcache")


def module_of(thing: Any) -> str:
    """The module that defines a class or a function."""
    module = thing.__module__
    return module if type(module) is str else ""


def is_own(project: Project, thing: Any) -> bool:
    """Whether the project defines a class or a module."""
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(module_of(thing))
    file = own_dict(module).get("__file__") if module is not None else None
    return type(file) is str and project.name_of(file) is not None


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_standard(module: str) -> bool:
    return package_of(module) in sys.stdlib_module_names


def is_machinery(module: str) -> bool:
    return f"{module}.".startswith(_MACHINERY)


def _compiled_base(cls: type) -> type:
    """The nearest base that is written in C, whether or not it has a constructor of its own."""
    base = native_base(cls)
    return next(c for c in cls.__mro__ if c is base or c.__flags__ & _IMMUTABLE_TYPE)


def _kind_of(cls: type, is_own: bool) -> Kind:
    """`is_own` is whether the project defines it. Its module may have any name, such as `mcp`."""
    module = "" if is_own else module_of(cls)
    if cls is FunctionType or issubclass(cls, type | ModuleType):
        return Kind.CODE
    if issubclass(cls, _WRAPPERS):
        return Kind.WRAPPER
    if package_of(module) in BLIND_SPOTS or (module == "ctypes" and cls.__name__ in _C_CALLS):
        return Kind.BLIND
    is_idle = is_machinery(module) and cls.__name__ not in _HOLDERS
    if is_idle or f"{module}.".startswith(_CONSTANTS) or _is_constant(cls, is_own):
        return Kind.FIXED
    if issubclass(cls, io.IOBase) and not is_own:
        return Kind.FILE
    base = compiled_base(cls)
    is_open = base in _OPEN_BASES or f"{module_of(base)}.".startswith(_OPEN_MODULES)
    if is_open or issubclass(base, BaseException):
        return Kind.OPEN
    return Kind.FIXED if module_of(base) in ("datetime", "decimal", "_random") else Kind.CLOSED


def _is_constant(cls: type, is_own: bool) -> bool:
    is_enum = any(module_of(base) == "enum" for base in cls.__mro__)
    return is_enum or cls is object or (cls.__name__ in _FIXED_BUILTINS and not is_own)


compiled_base: Callable[[type], type] = lru_cache(maxsize=4096)(_compiled_base)
kind_of: Callable[[type, bool], Kind] = lru_cache(maxsize=4096)(_kind_of)
