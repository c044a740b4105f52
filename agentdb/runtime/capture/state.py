"""Seeing whether a tool changed the program's own state, which serving it would leave out.

Before the body runs, a shallow copy is made of each container that it can reach: through its
arguments, and through the globals, attributes and project functions that its code names. None of
the program's code is run for that, and a tool whose code changes nothing is walked only once.
"""

import gc
import io
import os
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from itertools import chain, count, cycle, islice
from opcode import opmap
from operator import is_
from types import CellType, CodeType, FrameType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, Final

from agentdb.core.objects import attributes_of, own_dict
from agentdb.runtime import scope as scopes
from agentdb.runtime.blind_spots import BLIND_SPOTS
from agentdb.runtime.capture.libraries import WithLibraries
from agentdb.runtime.project import Project

MOST_OBJECTS: Final = 2000
MOST_ITEMS: Final = 5000  # of one container; past them, only a change in its length is seen

MUTATORS: Final = frozenset(
    "add append appendleft clear difference_update discard extend extendleft insert "  # noqa: SIM905
    "intersection_update move_to_end pop popitem popleft remove reverse rotate setdefault sort "
    "subtract update".split()
)
_WRITING_NAMES = MUTATORS | {
    *("setattr", "delattr", "next", "heappush", "heappop", "insort", "shuffle", "chdir"),
    *("put", "put_nowait", "get_nowait", "write", "execute", "executemany", "executescript"),
}
_WRITING_OPS = {
    number
    for name, number in opmap.items()
    if name.startswith(("STORE_", "DELETE_")) and not name.endswith(("_FAST", "_NAME"))
}
_IN_PLACE = range(13, 26)  # of BINARY_OP: +=, |= and so on
# Python calls these without the code naming them.
_IMPLICIT = frozenset(
    f"__{name}__" for name in ("call", "setitem", "delitem", "iadd", "enter", "exit", "setattr")
) | {"__pydantic_private__"}
_NAMESPACES = ("SimpleNamespace", "Namespace")
_CONTAINERS = (dict, list, set, deque, bytearray, UserDict, UserList)
ATOMS = frozenset((str, int, float, bool, bytes, type(None)))
_SEQUENCES = (list, set, deque, bytearray, tuple, frozenset)
_ITERATORS = (GeneratorType, cycle, type(iter([0])), type(iter((0,))), type(iter(range(0))))
_ABSENT = object()

# The tools, with the types of their arguments, that have turned out to change nothing.
_harmless: set[tuple[Any, ...]] = set()
# Those that can reach nothing that anyone could change.
_self_contained: set[tuple[Any, ...]] = set()


@lru_cache(maxsize=4096)
def _scan(code: CodeType) -> tuple[frozenset[str], bool]:
    """The names that the code uses, and whether it may change anything."""
    names, ops = set(code.co_names), list(zip(code.co_code[::2], code.co_code[1::2], strict=True))
    writes = any(
        op in _WRITING_OPS or (op == opmap["BINARY_OP"] and arg in _IN_PLACE) for op, arg in ops
    )
    for inner_names, inner_writes in (_scan(c) for c in code.co_consts if type(c) is CodeType):
        names, writes = names | inner_names, writes or inner_writes
    return frozenset(names), writes or not _WRITING_NAMES.isdisjoint(names)


def _key_of(project: Project, tool: Any, values: dict[str, Any]) -> tuple[Any, ...] | None:
    code = tool.f_code if type(tool) is FrameType else getattr(tool, "__code__", None)
    if type(code) is not CodeType or not project.name_of(code.co_filename):
        return None
    if isinstance(project, WithLibraries):  # which may write in ways that its code does not show
        return None
    return (id(code), code.co_qualname, *map(type, values.values()))


def watch_state(project: Project, tool: Any, values: dict[str, Any]) -> "Watch | None":
    """`tool` is a callable, or the frame of one that is starting. None if it changes nothing."""
    if (key := _key_of(project, tool, values)) in _harmless:
        return None
    try:
        watch = Watch(project, tool, values)
    except Exception:  # such as a container that another thread is changing
        return None
    if key and not watch.may_write:
        _harmless.add(key)
    return watch if watch.may_write else None


def reach_of(project: Project, tool: Any, values: dict[str, Any]) -> "Watch | None":
    """A watch of any tool. None if it can reach nothing that might change."""
    if (key := _key_of(project, tool, values)) in _self_contained:
        return None
    try:
        watch = Watch(project, tool, values)
    except Exception:
        return None
    if key and not (watch.mutables() or watch.has_unset_variables):
        _self_contained.add(key)
    return watch


class Watch:
    def __init__(self, project: Project, tool: Any, values: dict[str, Any]) -> None:
        self.may_write = isinstance(project, WithLibraries)
        self._unseen: str | None = None
        self._project = project
        self._views: list[tuple[str, Callable[[], list[Any]], list[Any]]] = []
        self._seen: dict[int, tuple[str, Any]] = {}
        self._names = set(_IMPLICIT)
        self._holders: list[tuple[str, Callable[[], Any], set[str]]] = []
        # In a large table, the entries that the arguments name are looked at first.
        given = chain(values.values(), *(v.values() for v in values.values() if type(v) is dict))
        self._keys = [each for each in islice(given, 50) if type(each) in (str, int)]
        self._queue: deque[tuple[str, Any, bool]] = deque()
        if type(tool) is FrameType:
            self._code(tool.f_code, tool.f_globals)
            for name in tool.f_code.co_freevars:
                self._variable(name, partial(lambda n: tool.f_locals.get(n, _ABSENT), name))
        else:
            self._follow("self", [tool])
        for name, value in values.items():
            self._follow(name, [value])
        while self._queue or self._follow_new_names():
            label, value, urgent = self._queue.popleft()
            if id(value) not in self._seen and len(self._seen) < MOST_OBJECTS:
                self._seen[id(value)] = (label, value)
                self._visit(label, value, urgent)

    @property
    def unseen(self) -> str | None:
        """Something within reach through which the tool could act without the fence seeing it."""
        imported_inside = self._names.intersection(BLIND_SPOTS, sys.modules)
        return self._unseen or min(imported_inside, default=None)

    @property
    def has_unset_variables(self) -> bool:
        return any(len(before) == 1 and before[0] is None for *_, before in self._views)

    def mutables(self) -> list[tuple[str, Any]]:
        """The data within reach, each with the name that leads to it, in an order that repeats."""

        def is_mutable(cls: type) -> bool:
            is_own = not issubclass(cls, type) and self._is_own(cls)
            return (
                is_own or issubclass(cls, _CONTAINERS) or cls.__name__ in ("Random", *_NAMESPACES)
            )

        kinds = set(filter(is_mutable, {type(value) for _, value in self._seen.values()}))
        return [each for each in self._seen.values() if type(each[1]) in kinds]

    def changed(self) -> str | None:
        """The name of the first thing that is not as it was."""
        for label, read, before in self._views:
            try:
                after = read()
            except Exception:
                return label
            if len(after) != len(before):
                return label
            if not all(map(is_, before, after)) and any(map(self._differs, before, after)):
                return label
        return None

    def _differs(self, old: Any, new: Any) -> bool:
        if old is new or (type(old) is type(new) and type(old) in ATOMS and old == new):
            return False
        # A client that is made at first use will be made again at the next.
        is_data = type(new) in ATOMS or isinstance(new, (dict, *_SEQUENCES)) or _holds_data(new)
        is_client = not is_data and type(new).__module__.partition(".")[0] not in _DATA_MODULES
        return not (old in (None, _ABSENT) if is_client and not self._is_own(type(new)) else False)

    def _view(self, label: str, read: Callable[[], list[Any]]) -> list[Any]:
        self._views.append((label, read, before := read()))
        return before

    def _variable(self, label: str, read: Callable[[], Any]) -> None:
        self._follow(label, self._view(label, lambda: [read()]))

    def _follow(self, label: str, values: Iterable[Any], urgent: bool = False) -> None:
        wanted = ((label, v, urgent) for v in values if type(v) not in ATOMS and v is not _ABSENT)
        (self._queue.extendleft if urgent else self._queue.extend)(islice(wanted, MOST_OBJECTS))

    def _code(self, code: CodeType, namespace: dict[str, Any]) -> None:
        names, writes = _scan(code)
        self._names |= names
        self.may_write |= writes
        for name in sorted(names):
            if name in namespace or (writes and name not in _BUILTINS):
                self._variable(name, partial(namespace.get, name, _ABSENT))
        if "environ" in names:
            self._view("os.environ", lambda: [*os.environ.values()])
        if "chdir" in names:
            self._view("the working folder", lambda: [os.getcwd()])

    def _follow_new_names(self) -> bool:
        """An attribute matters once some code within reach names it."""
        for label, read, followed in self._holders:
            names, present = self._names - followed, read()
            followed |= names
            if names:
                added = [name for name in names if name not in present]
                self._view(label, partial(_those_of, read, added))
            for name in sorted(names.intersection(present)):
                self._variable(f"{label}.{name}", partial(_one_of, read, name))
        return bool(self._queue)

    def _is_own(self, thing: Any) -> bool:
        module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
        file = own_dict(module).get("__file__") if module else None
        return isinstance(file, str) and self._project.name_of(file) is not None

    def _visit(self, label: str, value: Any, urgent: bool) -> None:
        cls = type(value)
        if issubclass(cls, dict):
            items = self._view(label, partial(_items_of, value, dict))
            self._follow(label, items, urgent)
            self._follow(label, (dict.get(value, key) for key in self._keys), True)
        elif base := next((base for base in _SEQUENCES if issubclass(cls, base)), None):
            self._follow(label, self._view(label, partial(_items_of, value, base)), urgent)
        elif issubclass(cls, UserDict | UserList | ChainMap):
            self._follow(label, map(own_dict(value).get, ("data", "maps")), urgent)
        elif cls is FunctionType:
            self._function(label, value)
        elif cls in (MethodType, staticmethod, classmethod, property, partial):
            parts = ("__func__", "__self__", "fget", "fset", "func", "args", "keywords")
            self._follow(label, [getattr(value, part, None) for part in parts], True)
        elif cls is cached_property:  # reading it writes, and what it makes is not yet in reach
            self.may_write = True
            self._follow(label, [value.func], True)
        elif issubclass(cls, ModuleType | type):
            self._definition(label, value)
        elif not self._is_own(cls):
            self._library_object(label, value)
        # A container of the project's own has methods and attributes as well as items.
        is_plain = cls in _SEQUENCES or cls is dict or issubclass(cls, type)
        if not is_plain and (self._is_own(cls) or cls.__name__ in _NAMESPACES):
            self._holders.append((label, partial(attributes_of, value), set()))
            self._follow(cls.__name__, [cls], True)

    def _function(self, label: str, function: FunctionType) -> None:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        if vars(function):
            self._holders.append((label, partial(vars, function), set()))
        if self._project.name_of(code.co_filename):
            self._code(code, function.__globals__)
            self._follow(label, function.__defaults__ or ())
            for name, cell in cells:
                self._variable(name, partial(_contents, cell))
        else:  # a library's, which may be a decorator's wrapper
            self._follow(label, [vars(function).get("__wrapped__")], True)

    def _definition(self, label: str, value: Any) -> None:
        for each in value.__mro__ if isinstance(value, type) else [value]:
            if self._is_own(each):
                self._holders.append((label, partial(vars, each), set()))
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] in BLIND_SPOTS:
            self._unseen = value.__name__

    def _library_object(self, label: str, value: Any) -> None:
        cls = type(value)
        package = cls.__module__.partition(".")[0]
        if package in BLIND_SPOTS:
            self._unseen = package
        elif cls is ContextVar:  # where a framework keeps the state of the current run
            self._variable(label, partial(value.get, _ABSENT))
        elif cls is count:
            self._view(label, lambda: [repr(value)])
        elif cls in _ITERATORS and "next" in self._names:
            self._view(label, lambda: [object()])  # how far it has got cannot be read
        elif cls.__name__ == "Event" and not self._names.isdisjoint(("set", "clear")):
            self.may_write = True
            self._view(label, lambda: [*map(own_dict(value).get, ("_flag", "_value"))])
        elif cls is type(_scan):  # a cached function, such as one that gives the only instance
            held = islice(gc.get_referents(value), 50)
            each = (islice(h.values(), 50) if type(h) is dict else [h] for h in held)
            self._follow(label, chain.from_iterable(each), True)
        elif cls in (io.StringIO, io.BytesIO):
            self._view(label, lambda: [value.tell()])
        elif _keeps_a_file(value):
            self.may_write = True
            self._view(label, lambda: [object()])  # what it has yet to write cannot be read
        elif issubclass(cls, io.IOBase):
            is_open = value not in (sys.stdout, sys.stderr) and not value.closed
            if is_open and value.writable() and not _is_private(value):
                self._unseen = f"the open file {label}"
        elif package == "_csv":  # it holds its file's `write` method
            self._follow(
                label, (getattr(e, "__self__", None) for e in gc.get_referents(value)), True
            )
        elif contents := _queued(value):
            self._follow(label, contents)
        elif _is_connection(value):
            self._view(label, lambda: [value.total_changes if _is_in_memory(value) else 0])
        else:
            self._follow(label, [own_dict(value).get("__wrapped__")], True)


_BUILTINS = vars(sys.modules["builtins"])
_DATA_MODULES = ("datetime", "decimal", "fractions", "uuid", "pathlib", "numpy", "pandas")


def _keeps_a_file(value: Any) -> bool:
    """Whether it is something like a shelf, an archive or a compressor, open for writing."""
    if type(value).__module__.partition(".")[0] in ("shelve", "dbm", "_dbm", "_gdbm"):
        return True
    is_file = issubclass(type(value), io.IOBase)
    held = [value] if is_file else list(own_dict(value).values())
    files = [each for each in held if issubclass(type(each), io.IOBase) and _is_private(each)]
    if not files or type(value).__module__.partition(".")[0] == "logging":
        return False
    from agentdb.workspace.handles import is_plain

    return not (is_file and is_plain(value))


def _is_private(file: Any) -> bool:
    """Whether a replay can let the tool write there again. A pipe or a socket is not."""
    scope = scopes.current()
    try:
        return scope is not None and scope.recorder.files.follows(file.fileno())
    except (OSError, ValueError):
        return False


def _items_of(container: Any, base: Any) -> list[Any]:
    items = chain.from_iterable(dict.items(container)) if base is dict else base.__iter__(container)
    return [base.__len__(container), *islice(items, MOST_ITEMS)]


def _one_of(read: Callable[[], Any], name: str) -> Any:
    return read().get(name, _ABSENT)


def _those_of(read: Callable[[], Any], names: list[str]) -> list[Any]:
    present = read()
    return [present.get(name, _ABSENT) for name in names]


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _holds_data(value: Any) -> bool:
    """Whether a library's new object is more than a client, so that a fresh one would not do."""
    cls = type(value)
    if _is_connection(value):
        return _is_in_memory(value)
    if contents := _queued(value):
        return any(contents)
    return cls in (count, io.StringIO, io.BytesIO, *_ITERATORS) or cls.__name__ in _NAMESPACES


def _queued(value: Any) -> list[Any]:
    """Where a queue may keep its items. Empty for anything else."""
    cls = type(value)
    if cls.__name__.endswith("Queue") and cls.__module__.partition(".")[0] in ("queue", "asyncio"):
        return [*map(own_dict(value).get, ("queue", "_queue"))]
    return []


def _is_connection(value: Any) -> bool:
    cls = type(value)
    return cls.__name__ == "Connection" and cls.__module__.partition(".")[0] == "sqlite3"


def _is_in_memory(connection: Any) -> bool:
    """What is written to a file is an effect instead."""
    sqlite3 = sys.modules["sqlite3"]
    try:
        return not sqlite3.Cursor(connection).execute("PRAGMA database_list").fetchone()[2]
    except sqlite3.Error:
        return False
