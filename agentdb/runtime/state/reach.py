"""Following a tool's code to all that it could change.

The project's code is followed by name: to the globals that it loads, and to the attributes and
methods that any code within reach mentions. What those hold is copied whole, by `contents.py`.
A library's function is followed to its package's globals, and counts as code that may write.
"""

import gc
import sys
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain, islice
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, Final

from agentdb.core.objects import attributes_of, own_dict
from agentdb.runtime.limits.blind_spots import BLIND_SPOTS
from agentdb.runtime.state.code import function_in, library_uses, modules_imported, uses_of
from agentdb.runtime.state.contents import ABSENT, Contents, Origin, Survey
from agentdb.runtime.state.kinds import (
    ATOMS,
    SEQUENCES,
    Kind,
    compiled_base,
    is_machinery,
    is_standard,
    module_of,
    package_of,
)
from agentdb.source.project import Project

_LARGE: Final = 500  # references
_CONSTRUCTORS: Final = frozenset(("__init__", "__new__", "__post_init__"))
_WRITING_DUNDERS: Final = frozenset(
    f"__{name}__" for name in ("delitem", "iadd", "setattr", "setitem")
)
_CACHED_FUNCTION: Final = type(lru_cache(len))
_USING_ANY_GLOBAL: Final = ("globals", "eval", "exec")
# Their functions change no argument. The few that do, such as `setattr`, are known by name.
_ONLY_READING: Final = frozenset(
    """_json agentdb base64 builtins calendar copy dataclasses datetime decimal difflib fnmatch
    genericpath hashlib html json math posixpath re statistics string textwrap time typing uuid
    """.split()  # noqa: SIM905 - a list would take a line for each
)
# The large containers that held nothing but data, by address and length, with the code among it.
# Code that writes nothing cannot change such a table, so a lookup need not copy it each time.
_tables: dict[tuple[int, int], tuple[list[Any], set[type]]] = {}


@dataclass(slots=True)
class Holder:
    """A namespace, each of whose entries matters once some code within reach names it."""

    origin: Origin
    read: Callable[[], Mapping[str, Any]]
    # The names that count. None for any attribute that is named anywhere.
    names: frozenset[str] | None = None
    is_own: bool = True
    instance: Any = None  # if it is one, its class's library methods may name more
    is_shallow: bool = False  # its values are compared, but not followed
    before: dict[str, Any] = field(default_factory=dict)

    def origin_of(self, name: str) -> Origin:
        return self.origin._replace(label=f"{self.origin.label}.{name}".lstrip("."))


class Reach:
    def __init__(self, project: Project, tool: Any, values: Mapping[str, Any]) -> None:
        """`tool` is a callable, or the frame of one that is starting.

        `values` are its arguments. One with a dotted name counts if the code names its last part.
        """
        self.survey = Survey(project)
        self.may_write = False
        self.holders: list[Holder] = []
        self.contents: list[Contents] = []
        self.functions: list[CodeType] = []  # the project's, but for those that a library holds
        self.classes: list[type] = []  # likewise
        self.roots: list[tuple[str, Any]] = []  # the data that the code names
        self.not_imported: set[str] = set()  # the modules that the body is yet to import
        # The packages of the tool and of its arguments, such as its framework.
        self.packages = {package_of(module_of(type(value))) for value in values.values()}
        if type(tool) in (FunctionType, MethodType):
            self.packages.add(package_of(module_of(tool)))
        self._arguments = values
        self._project = project
        self._names = {"__pydantic_private__", "__pydantic_extra__"}  # which hold attributes
        self._reflects = False
        self._is_in_library = False
        self._named: deque[tuple[Origin, Any]] = deque()
        self._put_off: list[tuple[Origin, Any]] = []
        # For each class, the methods that have been followed, and the attributes which those of
        # a library use.
        self._classes: dict[type, tuple[Origin, set[FunctionType], set[str]]] = {}
        self._constructed: set[type] = set()
        try:
            self._start(tool, values)
            while self._advance():
                pass
        except Exception:  # such as a container that another thread is changing
            self.may_write = True
            self.survey.doubt(Origin("what it can reach"))

    @property
    def keys(self) -> list[str | int]:
        """The arguments that could be keys of a table."""
        values = self._arguments.values()
        given = chain(values, *(each.values() for each in values if type(each) is dict))
        return [each for each in islice(given, 50) if type(each) in (str, int)]

    def _start(self, tool: Any, values: Mapping[str, Any]) -> None:
        if type(tool) is FrameType:
            self._code(tool.f_code, tool.f_globals)
            if free := tool.f_code.co_freevars:
                self.holders.append(Holder(Origin(""), lambda: tool.f_locals, frozenset(free)))
        elif type(tool) is FunctionType and "__wrapped__" not in vars(tool):
            self._own_function(Origin("self"), tool)
        else:
            self._named.append((Origin("self"), tool))
        for name, value in values.items():
            if "." in name:
                context, _, attribute = name.rpartition(".")
                self.holders.append(Holder(Origin(context), {attribute: value}.copy))
            elif type(value) not in ATOMS:
                self._named.append((Origin(name), value))

    def _advance(self) -> bool:
        """Do the most pressing piece of work. False when there is none left.

        The program's own data comes before any library's, which may lead to the same objects.
        """
        if self._named:
            self._visit(*self._named.popleft())
        elif self._follow_new_names():
            pass
        elif self._put_off and self.may_write:
            self._copy(*self._put_off.pop())
        elif self.survey.in_libraries:
            self._is_in_library = True
            self._copy(*self.survey.in_libraries.popleft())
        else:
            return False
        return True

    # Names

    def wanted(self, holder: Holder, present: Mapping[str, Any]) -> set[str]:
        """The entries of a namespace that code within reach may use."""
        if holder.names is not None:
            return present.keys() & holder.names
        if self._reflects and holder.is_own:
            return {name for name in list(present) if type(name) is str and name[:2] != "__"}
        known = self._classes.get(type(holder.instance))
        inherited = known[2] if known else ()
        return present.keys() & self._names.union(inherited)

    def _follow_new_names(self) -> bool:
        for cls in list(self._classes):
            self._follow_members(cls)
        for holder in self.holders:
            present = holder.read()
            for name in sorted(self.wanted(holder, present) - holder.before.keys()):
                value = holder.before[name] = present[name]
                if type(value) not in ATOMS and not holder.is_shallow:
                    self._named.append((holder.origin_of(name), value))
        return bool(self._named)

    def _follow_members(self, cls: type) -> None:
        """Follow the methods that are named, and those that Python calls unnamed."""
        origin, followed, attributes = self._classes[cls]
        constructs = cls in self._constructed
        for base in cls.__mro__[:-1]:
            members, is_own = vars(base), self.survey.is_own(base)
            names = {name for name in members if name in self._names or name[:2] == "__"}
            for name in sorted(names if constructs else names - _CONSTRUCTORS):
                method = function_in(members[name])
                if method is None or method in followed:
                    continue
                followed.add(method)
                is_called = name in self._names or name in _CONSTRUCTORS
                if is_own and (is_called or self._is_projects(method)):
                    self._named.append((origin, method))
                elif not is_own and (is_called or name in _WRITING_DUNDERS):
                    attributes |= self._library_function(origin, method, cls, writes=is_called)

    def _code(self, code: CodeType, namespace: dict[str, Any]) -> None:
        uses = uses_of(code)
        if not self._is_in_library and self._project.name_of(code.co_filename):
            self.functions.append(code)
        self._names |= uses.names
        self._reflects |= uses.reflects
        self.may_write |= uses.writes
        if uses.variables:
            names = uses.variables if uses.variables.isdisjoint(_USING_ANY_GLOBAL) else None
            self.holders.append(Holder(Origin(""), lambda: namespace, names))
        if not uses.names.isdisjoint(("import_module", "__import__")):
            self.may_write = True
            self.survey.doubt(Origin("a module that it chooses"), is_held=False)
        for name in modules_imported(uses, namespace) if uses.imports else ():
            if name in sys.modules:
                self._named.append((Origin(name), sys.modules[name]))
            else:
                self.not_imported.add(name)
                self._library(name, writes=True)

    # Values

    def _visit(self, origin: Origin, value: Any) -> None:
        survey, cls = self.survey, type(value)
        if cls in ATOMS or id(value) in survey.seen:
            return
        kind, is_own = survey.kind(cls), survey.is_own(cls)
        if kind in (Kind.CODE, Kind.WRAPPER):
            survey.seen[id(value)] = value
            self._callable(origin, value, kind)
        elif kind is Kind.FIXED:
            survey.pass_over(value)
            if is_machinery(module_of(cls)) and origin.is_direct:  # as for `client.api_key = key`
                self.holders.append(
                    Holder(origin, partial(own_dict, value), is_own=False, is_shallow=True)
                )
        elif cls is _CACHED_FUNCTION:
            self._cached_function(origin, value)
        elif not origin.is_direct:
            self._copy(origin, value)
        else:
            self.roots.append((origin.label, value))
            if cls is not dict and cls not in SEQUENCES:
                self._class(origin, cls)
            if is_own and compiled_base(cls) is object:
                survey.seen[id(value)] = value
                self.holders.append(Holder(origin, partial(attributes_of, value), instance=value))
            elif self._is_of_the_framework(cls):
                self._framework_object(origin, value)
            else:
                self._copy_unless_known(origin, value)

    def _cached_function(self, origin: Origin, function: Any) -> None:
        """What it has returned may be state, such as an only instance. Filling it is minor."""
        self.survey.seen[id(function)] = function
        self.may_write = True
        self.survey.read(origin.into("functools", is_remote=True), partial(_size_of, function))
        for held in gc.get_referents(function):
            results = held.values() if type(held) is dict else [held]
            self._named += ((origin, each) for each in results if type(each) not in ATOMS)

    def _is_of_the_framework(self, cls: type) -> bool:
        package = package_of(module_of(cls))
        return (
            package in self.packages and not is_standard(package) and compiled_base(cls) is object
        )

    def _framework_object(self, origin: Origin, value: Any) -> None:
        """Of a context that the tool is given, what its code leads to by name counts as state.

        The rest is the framework's, which goes on changing while tools run in parallel.
        """
        cls = type(value)
        self.may_write = True
        if not any(holder.instance is value for holder in self.holders):
            self.holders.append(
                Holder(origin, partial(attributes_of, value), is_own=False, instance=value)
            )
            rest = origin.into(package_of(module_of(cls)), is_remote=True)
            self.survey.in_libraries.append((rest, value))

    def _copy_unless_known(self, origin: Origin, value: Any) -> None:
        is_table = type(value) is dict or type(value) in SEQUENCES
        key = (id(value), len(value) if is_table else 0)
        if key in _tables and not self.may_write:
            self._put_off.append((origin, value))
            self._follow_contents(origin, *_tables[key])
            return
        contents = self._copy(origin, value)
        if is_table and contents.is_plain and contents.size > _LARGE:
            if len(_tables) > 100:
                _tables.clear()
            _tables[key] = (contents.code, contents.classes)

    def _copy(self, origin: Origin, value: Any) -> Contents:
        contents = Contents(self.survey, origin, value)
        self.contents.append(contents)
        self.may_write |= not contents.is_plain
        self._follow_contents(origin, contents.code, contents.classes)
        return contents

    def _follow_contents(self, origin: Origin, code: list[Any], classes: set[type]) -> None:
        self._named += ((origin, each) for each in code)
        for cls in classes:
            self._class(origin, cls)

    # Code

    def _callable(self, origin: Origin, value: Any, kind: Kind) -> None:
        if type(value) is FunctionType and self._is_projects(value, or_made=True):
            self._own_function(origin, value)
        elif type(value) is FunctionType:
            if origin.is_direct:
                self._library_function(origin, value, None, writes=True)
                self.holders.append(Holder(origin, partial(vars, value), is_own=False))
            # A decorator's wrapper holds the function that it wraps, and the decorator's state.
            inner = origin.into(package_of(module_of(value)), is_remote=True)
            self._named.append((origin, vars(value).get("__wrapped__")))
            if not is_machinery(module_of(value)):
                self._named += ((inner, _in(cell)) for cell in value.__closure__ or ())
        elif kind is Kind.WRAPPER:
            self._wrapper(origin, value)
        elif isinstance(value, ModuleType):
            is_own = self.survey.is_own(value)
            if is_own or origin.is_direct:
                self.holders.append(Holder(origin, partial(own_dict, value), is_own=is_own))
            if origin.is_direct and not is_own:
                self._library(str(own_dict(value).get("__name__")), writes=False)
        elif self.survey.is_own(value) or origin.is_direct:
            self._constructed.add(value)
            self._class(origin, value)
            if not self.survey.is_own(value):
                self._library(module_of(value), writes=True)

    def _wrapper(self, origin: Origin, value: Any) -> None:
        """Follow a bound method, a `partial` or a property to its function and its object."""
        bound = getattr(value, "__self__", None)
        if isinstance(bound, ModuleType):  # a compiled function
            self._library(bound.__name__, writes=origin.is_direct)
            return
        if bound is not None:
            self._names.add(getattr(value, "__name__", ""))
            self.may_write = True
        self.may_write |= type(value).__name__ == "cached_property"  # reading it writes
        parts = [*gc.get_referents(value), *own_dict(value).values()]
        self._named += ((origin, each) for each in parts if each is not type(value))

    def _class(self, origin: Origin, cls: type) -> None:
        if cls in self._classes or not (origin.is_direct or self.survey.is_own(cls)):
            return
        named = Origin(cls.__name__)
        if not self._is_in_library:
            self.classes += filter(self.survey.is_own, cls.__mro__[:-1])
        self._classes[cls] = (named, set(), set())
        for base in filter(self.survey.is_own, cls.__mro__[:-1]):
            self.holders.append(Holder(named, partial(vars, base)))

    def _own_function(self, origin: Origin, function: FunctionType) -> None:
        self.survey.seen[id(function)] = function
        code = function.__code__
        self._code(code, function.__globals__)
        if vars(function):
            self.holders.append(Holder(origin, partial(vars, function)))
            self._named.append((origin, vars(function).get("__wrapped__")))
        if function.__closure__:
            cells = dict(zip(code.co_freevars, function.__closure__, strict=True))
            self.holders.append(Holder(Origin(""), partial(_closure, cells), frozenset(cells)))
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._named += ((origin, each) for each in defaults if type(each) not in ATOMS)

    def _library_function(
        self, origin: Origin, function: FunctionType, owner: type | None, *, writes: bool
    ) -> frozenset[str]:
        """Follow it to its package's globals. Returns the attributes that it names."""
        module = module_of(function)
        self._library(module, writes=writes)
        uses = library_uses(function, owner) if not is_machinery(module) else None
        if uses and writes and not is_standard(module):
            package = package_of(module)
            for where, namespace, names in uses.variables:
                home = Origin(where).into(package, is_remote=package not in self.packages)
                self.holders.append(Holder(home, lambda found=namespace: found, names))  # type: ignore[misc]
        return uses.names if uses else frozenset()

    def _library(self, module: str, *, writes: bool) -> None:
        package = package_of(module)
        self.may_write |= writes and package not in _ONLY_READING
        if package in BLIND_SPOTS:
            self.survey.unseen = package

    def _is_projects(self, function: FunctionType, *, or_made: bool = False) -> bool:
        """With `or_made`, one that `exec` made counts too."""
        file = function.__code__.co_filename
        is_made = or_made and file.startswith("<") and not file.startswith("<frozen")
        return is_made or self._project.name_of(file) is not None


def _size_of(cached_function: Any) -> int:
    return int(cached_function.cache_info().currsize)


def _in(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _closure(cells: dict[str, CellType]) -> dict[str, Any]:
    return {name: _in(cell) for name, cell in cells.items()}
