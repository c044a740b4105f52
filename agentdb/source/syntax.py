"""The functions in a syntax tree. It imports none of the recorder, so commands can use it."""

import ast
from collections.abc import Iterator, Sequence
from typing import Final

Function = ast.FunctionDef | ast.AsyncFunctionDef

# The methods that change a built-in container.
MUTATORS: Final = frozenset(
    """add append appendleft clear difference_update discard extend extendleft insert
    intersection_update move_to_end pop popitem popleft remove reverse rotate setdefault sort
    subtract symmetric_difference_update update""".split()  # noqa: SIM905
)
# These compile a function from its bytecode, and would choke on ours.
_COMPILERS = {"jit", "njit", "vectorize", "guvectorize", "cfunc", "stencil", "kernel", "compile"}


def is_compiled(function: Function) -> bool:
    decorators = (getattr(each, "func", each) for each in function.decorator_list)
    return any(getattr(d, "attr", getattr(d, "id", None)) in _COMPILERS for d in decorators)


def functions_in(node: ast.AST, prefix: str = "") -> Iterator[tuple[Function, str]]:
    """Each function that may be rewritten, with its qualified name, inner ones first."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Function):
            if not is_compiled(child):
                yield from functions_in(child, f"{prefix}{child.name}.<locals>.")
                yield child, prefix + child.name
        elif isinstance(child, ast.ClassDef):
            yield from functions_in(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from functions_in(child, prefix)


def factories_in(tree: ast.Module) -> dict[Function, Function]:
    """Each function that another defines and ends by returning, with that other function."""
    factories = {}
    for function, _ in functions_in(tree):
        last = function.body[-1]
        if isinstance(last, ast.Return) and isinstance(last.value, ast.Name):
            for inner in function.body:
                if isinstance(inner, Function) and inner.name == last.value.id:
                    factories[inner] = function
    return factories


def own_nodes(function: Function | ast.Module) -> Iterator[ast.AST]:
    """Yield what executes in the function's own frame, and not in one that it defines."""
    stack: list[ast.AST] = list(function.body)
    while stack:
        node = stack.pop()
        yield node
        skipped: Sequence[ast.AST] = ()
        if isinstance(node, Function | ast.ClassDef):
            skipped = node.body
        elif isinstance(node, ast.Lambda):
            skipped = [node.body]
        stack += (child for child in ast.iter_child_nodes(node) if child not in skipped)


def parameters_of(function: Function) -> list[str]:
    args = function.args
    every = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
    return [arg.arg for arg in every if arg]


def split_docstring(body: list[ast.stmt]) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """Return the docstring's statement, in a list that may be empty, and the rest of the body."""
    match body:
        case [ast.Expr(ast.Constant(str())), *rest]:
            return body[:1], rest
    return [], list(body)
