"""Looking inside an object, and at its class, without running any of its code.

Recording must not change what a program does, and `getattr`, `isinstance` and `==` can all run a
property, a metaclass or a proxy. These functions use only Python's own descriptors.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import BuiltinFunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

_HEAP_TYPE = 1 << 9
_BOOKKEEPING = ("__dict__", "__weakref__", "__suppress_context__")


def native_base(cls: type) -> Any:
    """The nearest base that is written in C, and so decides what an instance can hold."""
    while cls.__flags__ & _HEAP_TYPE and type(vars(cls).get("__new__")) is not BuiltinFunctionType:
        cls = cls.__base__ or object
    return cls


def class_attribute(cls: type, name: str) -> Any:
    """Return what the class or a base defines, or None. `getattr` would ask its metaclass too."""
    for base in cls.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return None


def hashes_without_program(value: Any) -> bool:
    """Whether to put it in a set calls no `__hash__` or `__eq__` of the program's."""
    cls = type(value)
    if cls is str or cls is int:
        return True
    for base in cls.__mro__:
        defines = "__hash__" in vars(base) or "__eq__" in vars(base)
        if defines and base.__module__.partition(".")[0] not in sys.stdlib_module_names:
            return False
    if issubclass(cls, tuple):
        return all(map(hashes_without_program, tuple.__iter__(value)))
    return True  # a frozenset's hash is made of those that it has kept


def _find_slots(cls: type) -> dict[str, MemberDescriptorType]:
    """Both `__slots__` and the fields of built-in classes, such as an OSError's `filename`."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and name not in _BOOKKEEPING
    }


slots_of: Callable[[type], dict[str, MemberDescriptorType]] = lru_cache(maxsize=512)(_find_slots)


def _find_dict_reader(cls: type) -> Callable[[Any], Any] | None:
    """Python's own way to an instance's `__dict__`. A proxy puts a property in front of that."""
    for base in cls.__mro__:
        found = vars(base).get("__dict__")
        if type(found) is GetSetDescriptorType or type(found) is MemberDescriptorType:
            return found.__get__
    return None  # a compiled class, such as asyncio's Future, may not expose it


_dict_reader: Callable[[type], Any] = lru_cache(maxsize=512)(_find_dict_reader)


def own_dict(value: Any) -> dict[Any, Any]:
    cls = type(value)
    read = _dict_reader(cls) if cls.__dictoffset__ else None
    try:
        return read(value) if read else {}
    except AttributeError:
        return {}


def hides_its_dict(cls: type) -> bool:
    return bool(cls.__dictoffset__) and _dict_reader(cls) is None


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


def is_from_a_library(cls: type) -> bool:
    """Whether the class itself is defined in the standard library or in site-packages."""
    if cls.__module__.partition(".")[0] in sys.stdlib_module_names:
        return True
    return "-packages" in (own_dict(sys.modules.get(cls.__module__)).get("__file__") or "")


def is_users_own(cls: type) -> bool:
    """Whether a class and its bases come from outside the standard library and site-packages."""
    for base in cls.__mro__[:-1]:
        if base.__module__ in ("abc", "typing", "collections.abc"):
            continue
        if is_from_a_library(base) and class_attribute(base, "__attrs_attrs__") is None:
            return False
    return cls is not object
