"""Looking inside an object, and at its class, without running any of its code."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any

_HEAP_TYPE = 1 << 9
_BOOKKEEPING = ("__dict__", "__weakref__", "__suppress_context__")


def native_base(cls: type) -> Any:
    """The nearest base that is written in C, and so decides what an instance can hold."""
    while cls.__flags__ & _HEAP_TYPE and type(vars(cls).get("__new__")) is not BuiltinFunctionType:
        cls = cls.__base__ or object
    return cls


def _find_slots(cls: type) -> dict[str, MemberDescriptorType]:
    """Both `__slots__` and the fields of built-in classes, such as an OSError's `filename`."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and name not in _BOOKKEEPING
    }


slots_of: Callable[[type], dict[str, MemberDescriptorType]] = lru_cache(maxsize=512)(_find_slots)


def own_dict(value: Any) -> dict[Any, Any]:
    try:
        return object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
    except AttributeError:  # a compiled class, such as asyncio's Future, may not expose it
        return {}


def attributes_of(value: Any) -> dict[Any, Any]:
    attributes = dict(own_dict(value))
    for name, slot in slots_of(type(value)).items():
        with suppress(AttributeError):
            item = slot.__get__(value)
            # A built-in field that was never set reads as None, but is not the same.
            if item is not None or slot.__objclass__.__flags__ & _HEAP_TYPE:
                attributes[name] = item
    return attributes


def set_attribute(value: Any, name: Any, item: Any) -> None:
    if slot := slots_of(type(value)).get(name):
        slot.__set__(value, item)
    else:
        object.__getattribute__(value, "__dict__")[name] = item


def is_users_own(cls: type) -> bool:
    """Whether a class and its bases come from outside the standard library and site-packages."""
    for base in cls.__mro__[:-1]:
        if base.__module__ in ("abc", "typing", "collections.abc"):
            continue
        file = getattr(sys.modules.get(base.__module__), "__file__", None) or ""
        foreign = (
            base.__module__.partition(".")[0] in sys.stdlib_module_names or "-packages" in file
        )
        if foreign and not hasattr(base, "__attrs_attrs__"):
            return False
    return cls is not object
