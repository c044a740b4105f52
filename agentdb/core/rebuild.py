"""Tagged JSON back to Python values. Only a replay does this.

Classes are found in modules that the program has already imported, and no constructor of the
user's is run, so a stored value cannot start code of its own choosing.
"""

import base64
import importlib
import re
import sys
from collections import OrderedDict, deque
from collections.abc import Callable
from enum import Enum
from types import SimpleNamespace
from typing import Any

from agentdb.core.objects import native_base, own_dict, set_attribute, slots_of
from agentdb.core.values import CLASS, PYDANTIC_ERROR, TAG, class_name

_FROM_TEXT = {
    "Decimal": "decimal",
    "Fraction": "fractions",
    "UUID": "uuid",
    "complex": "builtins",
    "float": "builtins",
    **dict.fromkeys(("PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath"), "pathlib"),
}
_BASES: tuple[Any, ...] = (dict, list, set, tuple, frozenset, str, bytes, int, float)

# Only the forms that are written. In others, a few bytes can ask for any amount of time or memory.
_FRACTION = re.compile(r"-?\d+(?:/\d+)?")
_DTYPE = re.compile(r"[<>]?(?:U\d{1,7}|[a-z]+\d*)")


class NotRebuildable(Exception):
    """The stored form does not hold enough, or its class is not loaded."""


class Absent:
    """Stands where an error held something that was not stored, such as a live response."""

    def __init__(self, why: str, on_use: Callable[[str], Any]) -> None:
        self._why = why
        self._on_use = on_use

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._on_use(self._why)
        raise NotRebuildable(f"agentdb cannot replay .{name} of this error's detail: {self._why}")

    def __repr__(self) -> str:
        return "<not stored by agentdb>"


def rebuild(
    tree: Any, restore: Callable[[str], str] = str, on_absent: Callable[[str], Any] = str
) -> Any:
    """The value that `tree` encodes. `restore` puts secrets back into its text.

    `on_absent` is told why, if the program later uses a part of an error that was not stored.
    """
    try:
        return _Builder(restore, on_absent).build(tree)
    except NotRebuildable:
        raise
    except Exception as error:
        raise NotRebuildable(f"its stored form no longer fits its class ({error!r})") from error


def find_class(name: str) -> Any:
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(module)
    # Not getattr(), which makes a lazy module import things.
    for part in qualified.split("."):
        found = (vars(found) if issubclass(type(found), type) else own_dict(found)).get(part)
    return found if issubclass(type(found), type) else _unlisted_class(module, qualified)


def _unlisted_class(module: str, qualified: str) -> type:
    """The newest class of that name, for one that was made in a function or by a factory."""
    matches, seen, queue = [], set(), [object]
    while queue:
        for cls in type.__subclasses__(queue.pop()):
            if id(cls) not in seen:
                seen.add(id(cls))
                queue.append(cls)
                if cls.__qualname__ == qualified and cls.__module__ == module:
                    matches.append(cls)
    if not matches:
        raise NotRebuildable(f"the program has not loaded the class {module}:{qualified}")
    return matches[-1]


def unescape(text: str) -> str:
    """The string behind a `str` tag, lone surrogates included."""
    return text.encode("latin-1", "backslashreplace").decode("unicode_escape")


_UNFINISHED = object()


class _Builder:
    def __init__(self, restore: Callable[[str], str], on_absent: Callable[[str], Any]) -> None:
        self._on_absent = on_absent
        self._restore = restore
        # The containers being built, for cycles. A mutable one is listed before it is filled.
        self._path: list[Any] = []

    def build(self, tree: Any) -> Any:
        if isinstance(tree, str):
            return self._restore(tree)
        if not isinstance(tree, list | dict):
            return tree
        if isinstance(tree, dict) and tree.get(TAG) == "cycle":
            if (ancestor := self._path[-tree["up"]]) is _UNFINISHED:
                raise NotRebuildable("it contains itself through an immutable container")
            return ancestor
        self._path.append(_UNFINISHED)
        try:
            if isinstance(tree, list):
                return self._fill(self._begin([]), tree)
            if tree.get(TAG, "dict") == "dict":
                return self._fill(self._begin({}), tree)
            return self._instance(tree) if CLASS in tree else self._standard(tree[TAG], tree)
        finally:
            self._path.pop()

    def _begin(self, value: Any) -> Any:
        self._path[-1] = value
        return value

    def _all(self, items: list[Any]) -> list[Any]:
        return [self.build(item) for item in items]

    def _pairs(self, tree: dict[str, Any]) -> list[tuple[Any, Any]]:
        return [(self.build(key), self.build(item)) for key, item in _entries(tree)]

    def _fill(self, target: Any, tree: Any) -> Any:
        if isinstance(target, dict):
            base = OrderedDict if isinstance(target, OrderedDict) else dict
            for key, item in self._pairs(tree):
                base.__setitem__(target, key, item)
        elif isinstance(target, list):
            list.extend(target, self._all(tree))
        else:
            set.update(target, self._all(tree["items"]))
        return target

    def _standard(self, tag: str, tree: dict[str, Any]) -> Any:
        text = self.build(tree.get("text"))
        if tag in _FROM_TEXT:
            _require(isinstance(text, str) and (tag != "Fraction" or _FRACTION.fullmatch(text)))
            return getattr(importlib.import_module(_FROM_TEXT[tag]), tag)(text)
        if tag in ("date", "time", "datetime"):
            return self._moment(tag, text, tree)
        if tag in ("bytes", "bytearray"):
            if text is None:
                if "[secret:" in (encoded := self._restore(tree["base64"])):
                    raise NotRebuildable("it holds a binary secret, which was not stored")
                text = self._restore(base64.b64decode(encoded).decode(errors="surrogateescape"))
            raw = text.encode(errors="surrogateescape")
            return raw if tag == "bytes" else bytearray(raw)
        if tag == "str":
            return self._restore(unescape(tree["text"]))
        if tag == "int":
            return int(text, 0)
        if tag == "deque":
            queue = self._begin(deque(maxlen=tree["maxlen"]))
            queue.extend(self._all(tree["items"]))
            return queue
        if tag == "numpy":
            items = self.build(tree["value"])
            _require(_DTYPE.fullmatch(tree["dtype"]) and _is_grid(items))
            array = sys.modules["numpy"].array(items, dtype=tree["dtype"])
            return array[()] if tree["shape"] is None else array.reshape(tree["shape"])
        if tag == "timedelta":
            return importlib.import_module("datetime").timedelta(*tree["items"])
        if tag == "range":
            return range(*self._all(tree["items"]))
        if tag == "set":
            return self._fill(self._begin(set()), tree)
        if make := {"tuple": tuple, "frozenset": frozenset}.get(tag):
            return make(self._all(tree["items"]))
        raise NotRebuildable(f"this version does not know values tagged {tag!r}")

    def _moment(self, tag: str, text: str, tree: dict[str, Any]) -> Any:
        datetime = importlib.import_module("datetime")
        moment = getattr(datetime, tag).fromisoformat(text)
        if zone := tree.get("zone"):
            moment = moment.replace(tzinfo=importlib.import_module("zoneinfo").ZoneInfo(zone))
        elif "label" in tree:
            named = datetime.timezone(moment.utcoffset(), self.build(tree["label"]))
            moment = moment.replace(tzinfo=named)
        return moment.replace(fold=1) if tree.get("fold") else moment

    def _instance(self, tree: dict[str, Any]) -> Any:
        tag = tree[TAG]
        if tag == "opaque":
            why = f" ({tree['why']})" if "why" in tree else ""
            raise NotRebuildable(f"it holds a {tree[CLASS]}, which could not be stored{why}")
        cls = find_class(tree[CLASS])
        if tag == "enum" and issubclass(cls, Enum):
            name = self.build(tree["name"])
            return cls[name] if name in cls.__members__ else cls(self.build(tree["value"]))
        if tag == "exception" and issubclass(cls, BaseException):
            return self._exception(cls, tree)
        if tag == "http" and cls.__module__.partition(".")[0] in ("httpx", "httpx2"):
            if "method" in tree:
                return cls(tree["method"], self.build(tree["url"]))
            headers, body, request = self._all(
                [tree[key] for key in ("headers", "body", "request")]
            )
            return cls(tree["status"], headers=headers, content=body, request=request)
        if tag == "subclass":
            return self._subclass(cls, tree)
        fields = {name: item for name, item in tree.items() if not name.startswith("$")}
        if tag == "namedtuple" and fields.keys() == set(cls._fields):
            return tuple.__new__(cls, self._all([fields[name] for name in cls._fields]))
        if tag not in ("dataclass", "object", "pydantic"):
            raise NotRebuildable(f"the class {tree[CLASS]} no longer fits the stored {tag}")
        base = SimpleNamespace if issubclass(cls, SimpleNamespace) else object
        value = self._set(self._begin(base.__new__(cls)), fields)
        if tag == "pydantic":
            self._finish_pydantic(value, tree)
        return value

    def _set(self, value: Any, attributes: dict[str, Any]) -> Any:
        # One at a time: in a cycle, a later attribute may need the object's hash.
        for name, item in _entries(attributes):
            set_attribute(value, self.build(name), self.build(item))
        return value

    def _finish_pydantic(self, value: Any, tree: dict[str, Any]) -> None:
        extra, private = (
            dict(self._pairs(tree[key])) if key in tree else None for key in ("$extra", "$private")
        )
        given = {*own_dict(value), *(extra or ())} - set(self._all(tree.get("$unset", [])))
        for name, item in (("extra", extra), ("private", private), ("fields_set", given)):
            slots_of(type(value))[f"__pydantic_{name}__"].__set__(value, item)

    def _subclass(self, cls: Any, tree: dict[str, Any]) -> Any:
        base = next(base for base in _BASES if issubclass(cls, base))
        data = tree["value"]
        if base in (dict, list, set):
            value = self._fill(self._begin(base.__new__(cls)), data)
        else:
            plain = self._all(data["items"]) if base in (tuple, frozenset) else self.build(data)
            _require(isinstance(plain, bytes if base is bytes else list | str | int | float))
            value = self._begin(base.__new__(cls, plain))
        if factory := tree.get("factory"):
            made = find_class(factory) if isinstance(factory, str) else self.build(factory)
            set_attribute(value, "default_factory", made)
        return self._set(value, tree.get("attributes", {}))

    def _exception(self, cls: Any, tree: dict[str, Any]) -> Any:
        base, attributes = native_base(cls), list(_entries(tree.get("attributes", {})))
        args = tree["args"]
        if class_name(base) == PYDANTIC_ERROR:
            error, args = self._begin(base.from_exception_data(*self._all(args))), ()
        else:
            parts = []
            if issubclass(base, BaseExceptionGroup):  # these two cannot be set afterwards
                own = ("message", "exceptions")
                given = {name: item for name, item in attributes if name in own}
                attributes = [entry for entry in attributes if entry[0] not in own]
                parts = self._all([given[name] for name in own])
            error = self._begin(base.__new__(cls, *parts))
        vars(BaseException)["args"].__set__(error, map(self._or_absent, args))
        for name, item in attributes:
            set_attribute(error, self.build(name), self._or_absent(item))
        if isinstance(cause := self._or_absent(tree.get("cause")), BaseException):
            vars(BaseException)["__cause__"].__set__(error, cause)
        return error

    def _or_absent(self, tree: Any) -> Any:
        # An error often carries a live object, such as a response. It is still worth raising.
        try:
            return self.build(tree)
        except NotRebuildable as why:
            return Absent(str(why), self._on_absent)


def _require(is_sound: object) -> None:
    if not is_sound:
        raise NotRebuildable("its stored form is malformed")


def _is_grid(items: Any) -> bool:
    if isinstance(items, list):
        return all(map(_is_grid, items))
    return isinstance(items, int | float | complex | str)


def _entries(mapping: dict[str, Any]) -> Any:
    return mapping["items"] if TAG in mapping else mapping.items()
