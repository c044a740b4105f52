"""Turning a file's text into a syntax tree, for code that only reads the tree.

Trees are cached by their text and shared, so nobody may change one. The instrumenter, which
rewrites its tree, parses afresh.

Text that is not valid Python gives an empty tree. A reader meets such text all the time: a file
in an editor, or the source of a program in another language.
"""

import ast
import warnings
from functools import lru_cache

from agentdb.core.errors import UNPARSABLE


@lru_cache(maxsize=32)
def tree_of(source: str | bytes) -> ast.Module:
    """Return the shared tree of a file. Bytes are decoded as Python decodes a source file."""
    return private_tree_of(source)


def private_tree_of(source: str | bytes) -> ast.Module:
    """Return a tree that is the caller's own to change."""
    try:
        # Python warns of things like `"\d"` when it runs the file. Reading it is no cause to.
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except UNPARSABLE:
        return ast.Module([], [])
