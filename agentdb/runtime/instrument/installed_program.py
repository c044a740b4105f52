"""Taping the clock and chance of a program that is installed, such as the one behind a command.

Its package is library code: it gets no probes, and its source is not stored. But it is the agent
too. It names sessions at random, and tells the model its id or how long it has been at work. So its
readings go through a `ReadingSite`, as a project's do. Its sleeps are left alone.

A package may have hundreds of files. Each is rewritten once, and kept in `__pycache__` under a name
that plain Python does not read.
"""

import ast
import marshal
import os
import re
import sys
import warnings
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source, source_hash
from types import CodeType
from typing import Final

from agentdb.runtime.hooks.timing.readings import NAMES, ReadingSite
from agentdb.runtime.instrument.readings import add_readings
from agentdb.runtime.probes.sites import Sites
from agentdb.runtime.scope.importer import Rewriter, compiled_plainly

_CACHE_TAG: Final = "agentdb2"  # raise the number when the rewritten code changes
_TAPED: Final = NAMES - {"sleep"}
_IMPORTS_A_SOURCE: Final = rb"(?:import|from) [\w ,.]*?\b(?:time|datetime|random|uuid|traceback)\b"

# The file's plain code, its new code before the sites are linked in, and each site's function.
Unlinked = tuple[CodeType | None, CodeType, list[str]]


def with_readings(source: bytes, plain: CodeType, /, rewrite: Rewriter | None = None) -> CodeType:
    """The code to execute, in place of `plain`, for a file of the program's package."""
    if not re.search(_IMPORTS_A_SOURCE, source):
        return plain
    try:
        expected, code, functions = _cached_or_rewritten(source, plain.co_filename)
    except (RecursionError, SyntaxError):  # nested to the limit already, or another loader's
        return plain
    if not functions or plain != expected:  # another loader's rewriting must not be lost
        return plain
    sites = Sites()
    for function in functions:
        sites.add(ReadingSite(function))
    return sites.link(code)


def _cached_or_rewritten(source: bytes, path: str) -> Unlinked:
    cache = cache_from_source(path, optimization=f"{_CACHE_TAG}o{sys.flags.optimize}")
    loader = SourceFileLoader("", path)
    key = source_hash(os.fsencode(path) + source)
    with suppress(OSError, EOFError, ValueError, TypeError):  # it is missing or damaged
        cached = loader.get_data(cache)
        if cached.startswith(key):
            expected, code, functions = marshal.loads(cached[len(key) :])
            return expected, code, functions
    unlinked = _rewritten(source, path)
    if not sys.dont_write_bytecode:
        loader.set_data(cache, key + marshal.dumps(unlinked))  # quietly fails if it is read-only
    return unlinked


def _rewritten(source: bytes, path: str) -> Unlinked:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # compiling the plain code has given them
        tree = ast.parse(source, path)
        functions = add_readings(tree, Sites(), _TAPED)
        code = compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)
    return compiled_plainly(source, path), code, functions
