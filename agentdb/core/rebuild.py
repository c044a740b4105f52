"""Tagged JSON back to Python values. Only a replay does this.

Classes are found in modules that the program has already imported, and no constructor of the
user's is run, so a stored value cannot start code of its own choosing.
"""

import base64
import builtins
import importlib
import re
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from types import SimpleNamespace
from typing import Any

from agentdb.core.classes import NotRebuildable as NotRebuildable
from agentdb.core.classes import class_name, find_class, find_type
from agentdb.core.fidelity import PYDANTIC_ZONE
from agentdb.core.notes import Note, notes_by_node
from agentdb.core.objects import native_base, own_dict, set_attribute, slots_of
from agentdb.core.set_order import Recipe, fill, follow
from agentdb.core.values import CHAIN, CLASS, NOTES, PYDANTIC_ERROR, TAG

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
MOST_ROOM = 2**24
_DTYPE = re.compile(r"[<>]?(?:U\d{1,7}|[a-z]+\d*)")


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
    tree: Any,
    restore: Callable[[str], str] = str,
    on_absent: Callable[[str], Any] = str,
    notes: Sequence[Note] = (),
    on_other_order: Callable[[], Any] = str,
) -> Any:
    """The value that `tree` encodes. `restore` puts secrets back into its text.

    `on_absent` is told why, if the program later uses a part of an error that was not stored.
    `on_other_order` is called for a set that is not walked as it was, as its members hash in
    another way in this process.
    """
    try:
        if isinstance(tree, dict) and tree.get(TAG) == "exception":
            notes = tree.get(NOTES, notes)
        return _Builder(restore, on_absent, notes_by_node(tree, notes), on_other_order).build(tree)
    except NotRebuildable:
        raise
    except Exception as error:
        raise NotRebuildable(f"its stored form no longer fits its class ({error!r})") from error


def unescape(text: str) -> str:
    """The string behind a `str` tag, lone surrogates included."""
    return text.encode("latin-1", "backslashreplace").decode("unicode_escape")


_UNFINISHED = object()


class _Builder:
    """Rebuilds one value. The tree may be someone else's, so its parts are checked before use."""

    def __init__(
        self,
        restore: Callable[[str], str],
        on_absent: Callable[[str], Any],
        notes: dict[int, Note],
        on_other_order: Callable[[], Any],
    ) -> None:
        self._on_absent = on_absent
        self._on_other_order = on_other_order
        self._restore = restore
        self._notes = notes
        # The objects that appear more than once, by the number of their group.
        self._shared: dict[int, Any] = {}
        self._classes: dict[str, type] = {}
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
        group = self._note(tree).get("same") if self._notes else None
        if group is None:
            return self._build_anew(tree)
        if group not in self._shared:
            self._shared[group] = self._build_anew(tree)
        return self._shared[group]

    def _note(self, tree: Any) -> Note:
        return self._notes.get(id(tree), {})

    def _build_anew(self, tree: Any) -> Any:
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
        """Say which object is being filled, so that its parts can point back at it."""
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
            members = self._all(tree["items"])
            fill(target, self._recipe(tree), members)
            self._check_order(set.__iter__(target), members)
        return target

    def _frozen(self, cls: type, tree: dict[str, Any]) -> Any:
        members = self._all(tree["items"])
        made = follow(self._recipe(tree), members, cls)
        self._check_order(frozenset.__iter__(made), members)
        return made

    def _recipe(self, tree: dict[str, Any]) -> Recipe:
        note, positions = self._note(tree), list(range(len(tree["items"])))
        recipe = Recipe(note.get("room", 0), note.get("order", positions))
        _require(sorted(recipe.order) == positions and recipe.room <= MOST_ROOM)
        return recipe

    def _check_order(self, walked: Iterable[Any], members: list[Any]) -> None:
        if list(map(id, walked)) != list(map(id, members)):
            self._on_other_order()

    def _standard(self, tag: str, tree: dict[str, Any]) -> Any:
        """Build a value whose tag alone gives its type."""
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
            if tree["shape"] is None:
                return array[()]
            array = array.reshape(tree["shape"])
            array.flags.writeable = "read_only" not in self._note(tree)
            return array
        if tag == "timedelta":
            return importlib.import_module("datetime").timedelta(*tree["items"])
        if tag == "range":
            return range(*self._all(tree["items"]))
        if tag == "set":
            return self._fill(self._begin(set()), tree)
        if tag == "frozenset":
            return self._frozen(frozenset, tree)
        if tag == "tuple":
            return tuple(self._all(tree["items"]))
        raise NotRebuildable(f"this version does not know values tagged {tag!r}")

    def _moment(self, tag: str, text: str, tree: dict[str, Any]) -> Any:
        datetime = importlib.import_module("datetime")
        moment = getattr(datetime, tag).fromisoformat(text)
        if zone := tree.get("zone"):
            moment = moment.replace(tzinfo=importlib.import_module("zoneinfo").ZoneInfo(zone))
        elif "label" in tree:
            named = datetime.timezone(moment.utcoffset(), self.build(tree["label"]))
            moment = moment.replace(tzinfo=named)
        elif self._note(tree).get("zone") == PYDANTIC_ZONE:
            seconds = moment.utcoffset().total_seconds()
            moment = moment.replace(tzinfo=find_class(PYDANTIC_ZONE)(seconds))
        return moment.replace(fold=1) if tree.get("fold") else moment

    def _instance(self, tree: dict[str, Any]) -> Any:
        """Build a value that names its class, without calling that class's constructor."""
        tag = tree[TAG]
        if tag == "opaque":
            why = f" ({tree['why']})" if "why" in tree else ""
            raise NotRebuildable(f"it holds a {tree[CLASS]}, which could not be stored{why}")
        cls = self._class_of(tree)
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

    def _class_of(self, tree: dict[str, Any]) -> Any:
        if generic := self._note(tree).get("generic"):
            return find_type(generic)
        name = tree[CLASS]
        if name not in self._classes:
            try:
                self._classes[name] = find_class(name)
            except NotRebuildable:
                if "base" not in tree or tree[TAG] != "exception":
                    raise
                self._classes[name] = _stand_in(name, tree["base"])
        return self._classes[name]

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
        elif base is frozenset:
            value = self._begin(self._frozen(cls, data))
        else:
            plain = self._all(data["items"]) if base is tuple else self.build(data)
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
        cause = self._link(tree.get("cause"))
        context = cause if tree.get("context") == "cause" else self._link(tree.get("context"))
        is_suppressed = tree.get("suppress_context", cause is not None)
        for name, item in zip(CHAIN, (cause, context, is_suppressed), strict=True):
            vars(BaseException)[name].__set__(error, item)
        return error

    def _link(self, tree: Any) -> BaseException | None:
        """An error's cause or context. One that was not stored at least keeps its name."""
        link = self._or_absent(tree)
        if not isinstance(link, Absent):
            return link  # type: ignore[no-any-return]
        cls = _stand_in(tree[CLASS], "Exception", __getattr__=lambda _, name: getattr(link, name))
        return cls(link)

    def _or_absent(self, tree: Any) -> Any:
        # An error often carries a live object, such as a response. It is still worth raising.
        try:
            return self.build(tree)
        except NotRebuildable as why:
            return Absent(str(why), self._on_absent)


def _stand_in(name: str, base: str, **methods: Any) -> type[BaseException]:
    """A class for an error inside another, which only the body of the served step would import."""
    module, _, qualified = name.partition(":")
    parent = vars(builtins)[base]
    _require(issubclass(parent, BaseException))
    # Its qualified name is not the real class's, so that `find_class` never takes it for that.
    names = {"__module__": module, "__qualname__": f"{qualified} (not loaded)"}
    return type(qualified.rpartition(".")[2], (parent,), {**names, **methods})


def _require(is_sound: object) -> None:
    if not is_sound:
        raise NotRebuildable("its stored form is malformed")


def _is_grid(items: Any) -> bool:
    if isinstance(items, list):
        return all(map(_is_grid, items))
    return isinstance(items, int | float | complex | str)


def _entries(mapping: dict[str, Any]) -> Any:
    return mapping["items"] if TAG in mapping else mapping.items()
