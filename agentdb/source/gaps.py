"""Source code with its data left out, and comparing such code with today's.

An export's source has `"[left out]"` where a module spelled out data that the run did not use. Any
recorded source may also have placeholders, whose labels depend on the machine.
"""

import ast
import re
from collections.abc import Callable, Iterator
from typing import Any, Final

from agentdb.core.secret_labels import PLACEHOLDER
from agentdb.source.parsing import tree_of

LEFT_OUT: Final = "[left out]"

_DISPLAYS = (ast.Dict, ast.List, ast.Tuple, ast.Set)
_CODE = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def without_data(source: str, is_used: Callable[[str], bool]) -> str:
    """Leave out each literal outside a function that has text which the run did not use.

    Every line keeps its number.
    """
    lines = source.encode().splitlines(keepends=True)  # the parser's columns count bytes
    unused = [node for node in _literals(tree_of(source)) if not all(map(is_used, _texts(node)))]
    for node in sorted(unused, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
        gap = f'"{LEFT_OUT}"' if first == last else f'("{LEFT_OUT}"' + "\n" * (last - first) + ")"
        whole = lines[first][: node.col_offset] + gap.encode() + lines[last][node.end_col_offset :]
        lines[first : last + 1] = whole.splitlines(keepends=True)
    return b"".join(lines).decode()


def _literals(node: ast.AST) -> Iterator[ast.expr]:
    """The outermost containers, and the strings that are given a name."""
    is_assignment = isinstance(node, ast.Assign | ast.AnnAssign)
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _DISPLAYS) and isinstance(getattr(child, "ctx", None), ast.Store):
            continue
        if isinstance(child, _DISPLAYS) or (is_assignment and isinstance(child, ast.Constant)):
            yield child
        elif not isinstance(child, (*_CODE, ast.JoinedStr)):
            yield from _literals(child)


def _texts(node: ast.AST) -> Iterator[str]:
    constants = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return (value for value in constants if isinstance(value, str))


def with_gaps_filled(recorded: str, today: str) -> str:
    """Return the recorded source, with today's statements where only its gaps set them apart.

    The result is for comparing meanings. Its lines may have moved.
    """
    if LEFT_OUT not in recorded and "[secret:" not in recorded:
        return recorded
    lines, todays_lines = recorded.split("\n"), today.split("\n")
    candidates = tree_of(today).body
    for statement in reversed(tree_of(recorded).body):
        span = _lines_of(statement)
        text = "\n".join(lines[span])
        if LEFT_OUT in text or "[secret:" in text:
            same = next((each for each in candidates if _fits(statement, each)), None)
            if same is not None:
                lines[span] = todays_lines[_lines_of(same)]
    return "\n".join(lines)


def _lines_of(statement: ast.stmt) -> slice:
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return slice(first - 1, statement.end_lineno)


def _fits(recorded: Any, today: Any) -> bool:
    if isinstance(recorded, ast.Constant) and recorded.value == LEFT_OUT:
        return True
    if type(recorded) is not type(today):
        return False
    if isinstance(recorded, ast.AST):
        return all(_fits(item, getattr(today, name)) for name, item in ast.iter_fields(recorded))
    if isinstance(recorded, list):
        return len(recorded) == len(today) and all(map(_fits, recorded, today))
    if isinstance(recorded, str) and "[secret:" in recorded:
        around = PLACEHOLDER.split(recorded)[:: PLACEHOLDER.groups + 1]
        return re.fullmatch(".+".join(map(re.escape, around)), today, re.S) is not None
    return bool(recorded == today)
