"""What a function's bytecode says of the things that it may touch.

`reach.py` follows only the globals and attributes that a tool's code names, and need not compare
anything if no code on the way can write. Bytecode is read, and not source, because every function
has it. A name such as `getattr` means that the code may use what it does not name.
"""

import dis
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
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
        "setcontext",
        "setattr",
        "delattr",
        "__setattr__",
        "__setitem__",
        "__delitem__",
        "__iadd__",
        "__ior__",
    }
)
_ON_AN_OBJECT: Final = ("LOAD_ATTR", "LOAD_METHOD")
_MOST_FUNCTIONS: Final = 300  # of a library, behind one that the project calls


class Uses(NamedTuple):
    """What a function and those defined inside it use."""

    names: frozenset[str]  # of attributes, and all others
    variables: frozenset[str]  # the globals
    imports: tuple[str, ...]  # the modules in its own import statements
    writes: bool
    reflects: bool


@lru_cache(maxsize=4096)
def uses_of(code: CodeType) -> Uses:
    names: set[str] = set()
    variables: set[str] = set()
    imports: set[str] = set()
    writes = False
    for each in _with_inner(code):
        previous = ""
        for instruction in dis.get_instructions(each):
            operation, name = instruction.opname, instruction.argval
            # A constant's attribute is one of agentdb's own probes, or a method of a string.
            if instruction.opcode in dis.hasname and not (
                previous == "LOAD_CONST" and operation in _ON_AN_OBJECT
            ):
                names.add(name)
            if operation.endswith("_GLOBAL") or operation == "LOAD_NAME":
                variables.add(name)
            elif operation == "IMPORT_NAME":
                imports.add(name)
            writes = writes or _is_a_write(instruction)
            previous = previous if operation == "EXTENDED_ARG" else operation
    return Uses(
        frozenset(names),
        frozenset(filter(str.isidentifier, variables)),  # not those that pytest adds
        tuple(sorted(imports)),
        writes=writes or not _WRITING_NAMES.isdisjoint(names),
        reflects=not _REFLECTION.isdisjoint(names),
    )


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _with_inner(constant)


def _is_a_write(instruction: dis.Instruction) -> bool:
    """Setting a local variable is none, but `+=` may change the list that one holds."""
    operation = instruction.opname
    if operation == "BINARY_OP":
        return instruction.argrepr.endswith("=")
    is_local = "_FAST" in operation or operation.endswith("_NAME")
    return operation.startswith(("STORE_", "DELETE_")) and not is_local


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
        # Globals are not told from attributes here, as disassembling a library would take seconds.
        own = {name for code in _with_inner(each.__code__) for name in code.co_names}
        module = str(each.__globals__.get("__name__"))
        names |= own
        places: list[tuple[str, Mapping[str, Any], str]]
        places = [(module, each.__globals__, name) for name in sorted(own)]
        siblings = _modules_of(package, [each.__globals__.get(name) for name in own])
        for where, namespace in (*classes, *siblings):
            places += [(where, namespace, name) for name in sorted(own & namespace.keys())]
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
