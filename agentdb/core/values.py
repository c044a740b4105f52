"""Python values to tagged JSON. `rebuild.py` is the way back.

Plain JSON stays plain. Anything else becomes an object whose `$py` key names its type. A value
that cannot be rebuilt becomes `{"$py": "opaque"}`, so that it is never mistaken for the real one.
"""

import base64
import json
import math
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from enum import Enum
from types import SimpleNamespace
from typing import Any, Final

TAG: Final = "$py"
CLASS: Final = "$class"
MAX_DEPTH: Final = 100
MAX_CONTAINERS: Final = 2_000_000

_SURROGATE = re.compile("[\ud800-\udfff]")
_HEAP_TYPE = 1 << 9
_BUILTIN_BASES = (dict, list, tuple, set, frozenset, str, bytes, int, float)

# Looked up by name, so that encoding imports none of these modules.
_AS_TEXT: dict[str, Callable[[Any], str]] = {
    "date": lambda value: value.isoformat(),
    "time": lambda value: value.isoformat(),
    "Decimal": str,
    "Fraction": str,
    "UUID": str,
    "complex": str,
    **dict.fromkeys(("PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath"), str),
}
_TEXT_MODULES = ("datetime", "decimal", "fractions", "uuid", "builtins", "pathlib")

to_json: Callable[[Any], str] = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), check_circular=False, allow_nan=False
).encode


def class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def opaque_parts(tree: Any) -> list[str]:
    """The classes of everything in an encoded value that cannot be rebuilt."""
    if isinstance(tree, dict):
        if tree.get(TAG) == "opaque":
            return [tree[CLASS]]
        tree = list(tree.values())
    return [name for item in tree for name in opaque_parts(item)] if isinstance(tree, list) else []


def encode(value: Any, scrub: Callable[[str], str] = str) -> Any:
    """The value as a JSON tree. `scrub` sees text that the tree will hold in a disguised form."""
    try:
        return _Encoder(scrub).encode(value)
    except _TooLarge:
        return _opaque(value, f"more than {MAX_CONTAINERS:,} containers")
    except Exception as error:  # such as a dict that another thread is changing
        return _opaque(value, type(error).__name__)


def _opaque(value: Any, why: str | None = None) -> dict[str, Any]:
    return {TAG: "opaque", CLASS: class_name(type(value)), **({"why": why} if why else {})}


def _is_plain_key(key: Any) -> bool:
    if type(key) is not str or key in (TAG, CLASS):
        return False
    return key.isascii() or not _SURROGATE.search(key)


class _TooLarge(Exception):
    pass


class _Encoder:
    __slots__ = ("_containers", "_path", "_scrub")

    def __init__(self, scrub: Callable[[str], str]) -> None:
        self._scrub = scrub
        self._path: list[Any] = []
        self._containers = 0

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if cls is str:
            return value if value.isascii() or not _SURROGATE.search(value) else self._str(value)
        if value is None or cls is bool:
            return value
        if cls is int:
            return value if -(2**63) <= value < 2**63 else _big_int(value)
        if cls is float:
            return value if math.isfinite(value) else {TAG: "float", "text": repr(value)}

        path = self._path
        for up, ancestor in enumerate(reversed(path), 1):
            if ancestor is value:
                return {TAG: "cycle", "up": up}
        if len(path) >= MAX_DEPTH:
            return _opaque(value, f"nested more than {MAX_DEPTH} deep")
        self._containers += 1
        if self._containers > MAX_CONTAINERS:
            raise _TooLarge
        path.append(value)
        try:
            return self._builtin(value, cls) if cls in _BUILTIN_BASES else self._other(value, cls)
        finally:
            path.pop()

    def _all(self, items: Iterable[Any]) -> list[Any]:
        return [self.encode(item) for item in items]

    def _str(self, value: str) -> dict[str, Any]:
        escaped = self._scrub(value).replace("\\", "\\\\").encode(errors="backslashreplace")
        return {TAG: "str", "text": escaped.decode()}

    def _mapping(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        pairs = list(pairs)
        if all(_is_plain_key(key) for key, _ in pairs):
            return {key: self.encode(item) for key, item in pairs}
        return {TAG: "dict", "items": [self._all(pair) for pair in pairs]}

    def _builtin(self, value: Any, base: type) -> Any:
        """The data that `value` holds as a `base`, whatever a subclass overrides."""
        if base is dict:
            return self._mapping(dict.items(value))
        if base is list:
            return self._all(list.__iter__(value))
        if base is tuple:
            return {TAG: "tuple", "items": self._all(tuple.__iter__(value))}
        if base in (set, frozenset):
            return {TAG: base.__name__, "items": self._all(value)}
        if base is bytes:
            return self._bytes(bytes(memoryview(value)), "bytes")
        plain = {str: str.__str__, int: int.__int__, float: float.__float__}[base]
        return self.encode(plain(value))

    def _bytes(self, data: bytes, tag: str) -> dict[str, Any]:
        try:
            return {TAG: tag, "text": data.decode()}
        except UnicodeDecodeError:
            scrubbed = self._scrub(data.decode("latin-1")).encode("latin-1")
            return {TAG: tag, "base64": base64.b64encode(scrubbed).decode()}

    def _other(self, value: Any, cls: type) -> Any:
        name, package = cls.__name__, cls.__module__.partition(".")[0]
        if package in _TEXT_MODULES and name in _AS_TEXT:
            return {TAG: name, "text": self.encode(_AS_TEXT[name](value))}
        if package == "datetime" and name == "datetime":
            zone = getattr(value.tzinfo, "key", None)
            extra = {"zone": zone, "fold": value.fold} if zone or value.fold else {}
            return {TAG: name, "text": value.isoformat(), **extra}
        if package == "datetime" and name == "timedelta":
            return {TAG: name, "items": [value.days, value.seconds, value.microseconds]}
        if cls is range:
            return {TAG: name, "items": self._all((value.start, value.stop, value.step))}
        if cls is bytearray:
            return self._bytes(bytes(value), name)
        if cls is deque:
            return {TAG: name, "items": self._all(value), "maxlen": value.maxlen}
        if package == "numpy" and getattr(getattr(value, "dtype", None), "kind", "?") in "biufU":
            shape = list(value.shape) if name == "ndarray" else None
            items = self.encode(value.tolist())
            return {TAG: "numpy", "dtype": str(value.dtype), "shape": shape, "value": items}
        return self._instance(value, cls)

    def _instance(self, value: Any, cls: type) -> Any:
        head = {CLASS: class_name(cls)}
        if isinstance(value, Enum):
            return {TAG: "enum", **head, "name": value.name, "value": self.encode(value.value)}
        if isinstance(value, BaseException):
            return {TAG: "exception", **head, **self._exception(value)}
        if isinstance(value, tuple) and hasattr(cls, "_fields"):
            return self._fields("namedtuple", head, zip(cls._fields, value, strict=True))
        if (
            base := next((base for base in _BUILTIN_BASES if isinstance(value, base)), None)
        ) is not None:
            return self._subclass(value, base, head)
        if hasattr(cls, "__pydantic_fields_set__"):
            return self._pydantic(value, head)
        if hasattr(cls, "__dataclass_fields__"):
            return self._fields("dataclass", head, _attributes(value).items())
        if cls is SimpleNamespace or _is_ordinary(cls):
            encoded = self._fields("object", head, _attributes(value).items())
            # Half of a client or a connection is of no use, and might be large.
            return _opaque(value) if opaque_parts(encoded) else encoded
        return _opaque(value)

    def _fields(self, tag: str, head: dict[str, Any], pairs: Iterable[tuple[str, Any]]) -> Any:
        """Fields sit beside the tag, so that `->>` reads an object as it does a dict."""
        return {TAG: tag, **head, **{name: self.encode(item) for name, item in pairs}}

    def _subclass(self, value: Any, base: type, head: dict[str, Any]) -> dict[str, Any]:
        ordered = isinstance(value, OrderedDict)
        data = self._mapping(OrderedDict.items(value)) if ordered else self._builtin(value, base)
        encoded = {TAG: "subclass", **head, "value": data}
        if isinstance(value, defaultdict) and (factory := value.default_factory) is not None:
            encoded["factory"] = class_name(factory) if type(factory) is type else _opaque(factory)
        if type(value) is not Counter and (attributes := _attributes(value)):
            encoded["attributes"] = self._mapping(attributes.items())
        return encoded

    def _pydantic(self, value: Any, head: dict[str, Any]) -> Any:
        fields, extra = vars(value), value.__pydantic_extra__
        if unset := sorted(fields.keys() - value.__pydantic_fields_set__):
            head["$unset"] = unset
        if extra is not None:
            head["$extra"] = self._mapping(extra.items())
        if value.__pydantic_private__ is not None:
            head["$private"] = self._mapping(value.__pydantic_private__.items())
        return self._fields("pydantic", head, fields.items())

    def _exception(self, error: BaseException) -> dict[str, Any]:
        # An OSError keeps its file name, and a UnicodeError its position, outside `args`.
        native = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
        args = native.__reduce__(error)[1]  # type: ignore[call-arg]
        encoded: dict[str, Any] = {"args": self._all(args)}
        if attributes := _attributes(error):
            encoded["attributes"] = self._mapping(attributes.items())
        if error.__cause__ is not None:
            encoded["cause"] = self.encode(error.__cause__)
        return encoded


def _big_int(value: int) -> dict[str, Any]:
    # SQLite would read it as a float. Python refuses to write very long ones in decimal.
    return {TAG: "int", "text": str(value) if value.bit_length() < 2000 else hex(value)}


def _attributes(value: Any) -> dict[str, Any]:
    """An object's own dictionary and slots, read without running its code."""
    state: Any = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, None)
    return {**(own or {}), **(slots or {})}


def _is_ordinary(cls: type) -> bool:
    """Whether a class is the user's own, written in Python, with all of its state in attributes."""
    for base in cls.__mro__[:-1]:
        if base.__module__ in ("abc", "typing"):
            continue
        file = getattr(sys.modules.get(base.__module__), "__file__", None) or ""
        foreign = (
            base.__module__.partition(".")[0] in sys.stdlib_module_names or "-packages" in file
        )
        if not base.__flags__ & _HEAP_TYPE or (foreign and not hasattr(base, "__attrs_attrs__")):
            return False
    return cls is not object
