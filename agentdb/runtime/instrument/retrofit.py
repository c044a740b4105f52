"""Instrumenting functions that were loaded before recording began, for `agentdb.record()`."""

import ast
import gc
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType

from agentdb.runtime.instrument.compiler import Compiler, Parser
from agentdb.source.project import Project
from agentdb.system.locks import process_lock

_seeking = process_lock()  # no run may call a tool while another is still seeking it


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _key(code: CodeType) -> tuple[str, int]:
    return code.co_qualname, code.co_firstlineno


@lru_cache(maxsize=4096)
def _replacements(
    compiler: Compiler, path: str, name: str, parse: Parser
) -> dict[CodeType, CodeType]:
    """Code objects compare by content, so one from an older version of the file finds nothing."""
    try:
        source = Path(path).read_bytes()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            plain = compile(parse(source, path), path, "exec", dont_inherit=True)
        instrumented = compiler.instrumented(source, path, name, parse=parse)
        new = {_key(code): code for code in _nested(instrumented)}
    except (OSError, SyntaxError, ValueError, RecursionError):
        return {}
    alike = Counter(map(_key, _nested(plain)))  # two lambdas on one line cannot be told apart
    functions = (c for c in _nested(plain) if c.co_name[0] != "<" or c.co_name == "<lambda>")
    return {c: new[_key(c)] for c in functions if _key(c) in new and alike[_key(c)] == 1}


class Retrofit:
    """Walking the heap is slow, so it is done once, and again for each new tool name."""

    def __init__(self, project: Project, tools: tuple[str, ...]) -> None:
        self.project = project
        self._compiler = Compiler(tools)
        self._sought: set[str] = set()
        self._replace_code()

    def look_for(self, name: str) -> None:
        with _seeking:
            if name not in self._sought and len(self._sought) < 1000:
                self._replace_code()
                self._sought.add(name)

    def _parser_of(self, function: FunctionType) -> Parser:
        """What gave the tree that the function was compiled from."""
        return ast.parse

    def _replace_code(self) -> None:
        for function in gc.get_objects():
            if type(function) is FunctionType:
                code = function.__code__
                if name := self.project.name_of(code.co_filename):
                    parse = self._parser_of(function)
                    found = _replacements(self._compiler, code.co_filename, name, parse)
                    function.__code__ = found.get(code, code)
