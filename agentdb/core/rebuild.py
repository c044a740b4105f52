"""Tagged JSON back to Python values. Only a replay does this.

Classes are found in modules that the program has already imported, and no constructor of the
user's is run, so a stored value cannot start code of its own choosing.
"""

import base64
import importlib
import sys
from collections import OrderedDict, deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from agentdb.core.values import CLASS, TAG

_FROM_TEXT = {
    "Decimal": "decimal",
    "Fraction": "fractions",
    "UUID": "uuid",
    "complex": "builtins",
    "float": "builtins",
    **dict.fromkeys(("PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath"), "pathlib"),
}
_BASES = (OrderedDict, dict, list, set, tuple, frozenset, str, bytes, int, float)


class NotRebuildable(Exception):
    """The stored form does not hold enough, or its class is not loaded."""


def rebuild(tree: Any, restore: Callable[[str], str] = str) -> Any:
    """The value that `tree` encodes. `restore` puts secrets back into its text."""
    try:
        return _Builder(restore).build(tree)
    except NotRebuildable:
        raise
    except Exception as error:
        raise NotRebuildable(f"its stored form no longer fits its class ({error!r})") from error


def find_class(name: str) -> Any:
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(module)
    if found is not None and "<locals>" in qualified:
        return _local_class(module, qualified)
    for part in qualified.split("."):
        found = getattr(found, part, None)
    if found is None and "[" in qualified:
        return _local_class(module, qualified)
    if not isinstance(found, type):
        raise NotRebuildable(f"the program has not loaded the class {name}")
    return found


def _local_class(module: str, qualified: str) -> type:
    """The newest class of that name, for one made in a function or by subscripting a generic."""
    matches, seen, queue = [], set(), [object]
    while queue:
        for cls in type.__subclasses__(queue.pop()):
            if cls not in seen:
                seen.add(cls)
                queue.append(cls)
                if cls.__qualname__ == qualified and cls.__module__ == module:
                    matches.append(cls)
    if not matches:
        raise NotRebuildable(f"the program has not defined the class {module}:{qualified}")
    return matches[-1]


def unescape(text: str) -> str:
    """The string behind a `str` tag, lone surrogates included."""
    return text.encode("latin-1", "backslashreplace").decode("unicode_escape")


_UNFINISHED = object()


class _Builder:
    def __init__(self, restore: Callable[[str], str]) -> None:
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
        pairs = tree["items"] if TAG in tree else tree.items()
        return [(self.build(key), self.build(item)) for key, item in pairs]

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
            return getattr(importlib.import_module(_FROM_TEXT[tag]), tag)(text)
        if tag in ("date", "time", "datetime"):
            moment = getattr(importlib.import_module("datetime"), tag).fromisoformat(text)
            if zone := tree.get("zone"):
                moment = moment.replace(tzinfo=importlib.import_module("zoneinfo").ZoneInfo(zone))
            return moment.replace(fold=1) if tree.get("fold") else moment
        if tag in ("bytes", "bytearray"):
            if text is None:
                data = self._restore(base64.b64decode(tree["base64"]).decode("latin-1"))
                raw = data.encode("latin-1")
            else:
                raw = text.encode()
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
            array = sys.modules["numpy"].array(self.build(tree["value"]), dtype=tree["dtype"])
            return array[()] if tree["shape"] is None else array.reshape(tree["shape"])
        if tag == "timedelta":
            return importlib.import_module("datetime").timedelta(*tree["items"])
        if tag == "range":
            return range(*self._all(tree["items"]))
        if make := {"tuple": tuple, "set": set, "frozenset": frozenset}.get(tag):
            return make(self._all(tree["items"]))
        raise NotRebuildable(f"this version does not know values tagged {tag!r}")

    def _instance(self, tree: dict[str, Any]) -> Any:
        tag = tree[TAG]
        if tag == "opaque":
            why = f" ({tree['why']})" if "why" in tree else ""
            raise NotRebuildable(f"it holds a {tree[CLASS]}, which could not be stored{why}")
        cls = find_class(tree[CLASS])
        if tag == "enum":
            return cls.__members__.get(tree["name"]) or cls(self.build(tree["value"]))
        if tag == "exception":
            return self._exception(cls, tree)
        if tag == "subclass":
            return self._subclass(cls, tree)
        fields = {name: item for name, item in tree.items() if not name.startswith("$")}
        if tag == "namedtuple":
            return tuple.__new__(cls, self._all(list(fields.values())))
        value = self._begin(SimpleNamespace() if cls is SimpleNamespace else object.__new__(cls))
        if tag != "pydantic":
            return self._set(value, fields)
        extra, private = (tree.get(key) for key in ("$extra", "$private"))
        state = {
            "__dict__": dict(self._pairs(fields)),
            "__pydantic_extra__": None if extra is None else dict(self._pairs(extra)),
            "__pydantic_private__": None if private is None else dict(self._pairs(private)),
            "__pydantic_fields_set__": {*fields, *(extra or ())} - set(tree.get("$unset", ())),
        }
        for name, item in state.items():
            object.__setattr__(value, name, item)
        return value

    def _set(self, value: Any, attributes: dict[str, Any]) -> Any:
        for name, item in self._pairs(attributes):
            if hasattr(value, "__dict__") and not hasattr(
                getattr(type(value), name, 0), "__objclass__"
            ):
                vars(value)[name] = item
            else:
                object.__setattr__(value, name, item)
        return value

    def _subclass(self, cls: Any, tree: dict[str, Any]) -> Any:
        base: Any = next(base for base in _BASES if issubclass(cls, base))
        data = tree["value"]
        if base in (OrderedDict, dict, list, set):
            value = self._fill(self._begin(base.__new__(cls)), data)
        else:
            plain = self._all(data["items"]) if base in (tuple, frozenset) else self.build(data)
            value = base.__new__(cls, plain)
        if factory := tree.get("factory"):
            value.default_factory = (
                find_class(factory) if isinstance(factory, str) else self.build(factory)
            )
        return self._set(value, tree.get("attributes", {}))

    def _exception(self, cls: Any, tree: dict[str, Any]) -> BaseException:
        # An error often carries a live object, such as a response. It is still worth raising.
        args = [self._or_none(item) for item in tree["args"]]
        native = next(base for base in cls.__mro__ if base.__module__ == "builtins")
        error: BaseException = self._begin(native.__new__(cls, *args))
        native.__init__(error, *args)
        for name, item in tree.get("attributes", {}).items():
            vars(error)[name] = self._or_none(item)
        if "cause" in tree:
            error.__cause__ = self._or_none(tree["cause"])
        return error

    def _or_none(self, tree: Any) -> Any:
        try:
            return self.build(tree)
        except NotRebuildable:
            return None
