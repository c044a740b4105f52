"""What a function's bytecode says of the things that it may touch."""

import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from opcode import EXTENDED_ARG, opmap
from types import CodeType, FunctionType, ModuleType
from typing import Any, Final, NamedTuple

from agentdb.runtime.state.kinds import package_of
from agentdb.source.syntax import MUTATORS

# With one of these, code can use an attribute or a global that it does not name.
_REFLECTION: Final = frozenset(
    """__dict__ __getattribute__ attrgetter eval exec getattr getmembers globals import_module
    methodcaller vars""".split()  # noqa: SIM905
)
_WRITING_NAMES: Final = (
    MUTATORS
    | _REFLECTION
    | {
        "shuffle",
        "setattr",
        "delattr",
        "__setattr__",
        "__setitem__",
        "__delitem__",
        "__iadd__",
        "__ior__",
    }
)
_WRITING_OPS: Final = frozenset(
    number
    for name, number in opmap.items()
    if name.startswith(("STORE_", "DELETE_")) and not name.endswith(("_FAST", "_NAME"))
)
_IN_PLACE: Final = range(13, 26)  # the arguments of BINARY_OP for +=, |= and so on
_BINARY_OP, _IMPORT_NAME, _LOAD_GLOBAL = map(opmap.get, ("BINARY_OP", "IMPORT_NAME", "LOAD_GLOBAL"))
_OTHER_GLOBAL_OPS: Final = frozenset(map(opmap.get, ("STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME")))
_MOST_FUNCTIONS: Final = 300  # of a library, behind one that the project calls


class Uses(NamedTuple):
    """What a function and those defined inside it use."""

    names: frozenset[str]  # of attributes, and all others
    variables: frozenset[str]  # the globals
    imports: tuple[str, ...]  # the modules in its own import statements
    writes: bool
    reflects: bool


@lru_cache(maxsize=8192)
def uses_of(code: CodeType) -> Uses:
    names, variables, imports, writes = set(code.co_names), set(), set(), False
    for op, argument in _instructions(code):
        if op == _LOAD_GLOBAL:
            variables.add(code.co_names[argument >> 1])
        elif op in _OTHER_GLOBAL_OPS:
            variables.add(code.co_names[argument])
        elif op == _IMPORT_NAME:
            imports.add(code.co_names[argument])
        writes = writes or op in _WRITING_OPS or (op == _BINARY_OP and argument in _IN_PLACE)
    for inner in (uses_of(each) for each in code.co_consts if type(each) is CodeType):
        names.update(inner.names)
        variables.update(inner.variables)
        imports.update(inner.imports)
        writes = writes or inner.writes
    variables = {name for name in variables if name.isidentifier()}  # not pytest's additions
    return Uses(
        frozenset(names),
        frozenset(variables),
        tuple(sorted(imports)),
        writes=writes or not _WRITING_NAMES.isdisjoint(names),
        reflects=not _REFLECTION.isdisjoint(names),
    )


def _instructions(code: CodeType) -> Iterator[tuple[int, int]]:
    """`dis` would give the same, at twenty times the cost."""
    high, raw = 0, code.co_code
    for op, low in zip(raw[::2], raw[1::2], strict=True):
        yield op, high | low
        high = (high | low) << 8 if op == EXTENDED_ARG else 0


def modules_imported(uses: Uses, namespace: Mapping[str, Any]) -> Iterator[str]:
    """The names that a function's import statements may stand for, relative ones included."""
    package = namespace.get("__package__") or ""
    parents = [package.rsplit(".", up)[0] for up in range(package.count(".") + 1) if package]
    for name in uses.imports:
        yield from filter(None, (name, package_of(name)))
        yield from (f"{parent}.{name}".rstrip(".") for parent in parents)


class Library(NamedTuple):
    """What a library's function uses, with the functions of its package that it calls."""

    names: frozenset[str]
    # Its data that outlives the call: a module's or class's name, its namespace, and names there.
    variables: tuple[tuple[str, Mapping[str, Any], frozenset[str]], ...]


@lru_cache(maxsize=1024)
def library_uses(function: FunctionType, owner: type | None) -> Library:
    """`owner` is the class of its `self`, if it is a method."""
    package = package_of(str(function.__globals__.get("__name__")))
    classes = (
        [(f"{cls.__module__}.{cls.__name__}", vars(cls)) for cls in owner.__mro__[:-1]]
        if owner
        else []
    )
    functions, names = [function], set[str]()
    variables: dict[str, tuple[Mapping[str, Any], set[str]]] = {}
    for each in functions:  # which grows
        uses, module = uses_of(each.__code__), str(each.__globals__.get("__name__"))
        names |= uses.names
        places: list[tuple[str, Mapping[str, Any], str]]
        places = [(module, each.__globals__, name) for name in sorted(uses.variables)]
        siblings = _modules_of(package, [each.__globals__.get(name) for name in uses.variables])
        for where, namespace in (*classes, *siblings):
            places += [(where, namespace, name) for name in sorted(uses.names & namespace.keys())]
        for where, namespace, name in places:
            value = namespace.get(name)
            if name not in namespace or name.startswith("__"):
                continue
            if inner := function_in(value):
                is_kin = package_of(str(inner.__globals__.get("__name__"))) == package
                if is_kin and inner not in functions and len(functions) < _MOST_FUNCTIONS:
                    functions.append(inner)
            elif package_of(where) not in sys.stdlib_module_names and _is_data(value):
                variables.setdefault(where, (namespace, set()))[1].add(name)
    found = ((where, space, frozenset(used)) for where, (space, used) in variables.items())
    return Library(frozenset(names), tuple(found))


def _modules_of(package: str, values: list[Any]) -> list[tuple[str, Mapping[str, Any]]]:
    modules = (each for each in values if type(each) is ModuleType)
    return [(m.__name__, vars(m)) for m in modules if package_of(m.__name__) == package]


def _is_data(value: Any) -> bool:
    """A library's own memoised functions hold nothing that it could not work out again."""
    cls = type(value)
    return not (issubclass(cls, type | ModuleType) or hasattr(cls, "__get__"))


def function_in(member: Any) -> FunctionType | None:
    """The Python function that a class's member or a global stands for."""
    if type(member) is property:
        member = member.fget
    elif type(member) in (staticmethod, classmethod):
        member = member.__func__
    return member if type(member) is FunctionType else None
