"""Compiling a project file with agentdb's additions, and noting its source in the run."""

import ast
import warnings
from collections.abc import Iterable
from importlib.util import decode_source
from types import CodeType

from agentdb.core.events import SOURCE, Event
from agentdb.runtime import scope as scopes
from agentdb.runtime.instrument.prologue import add_prologues
from agentdb.runtime.instrument.sites import Sites
from agentdb.runtime.project import Project


class Compiler:
    def __init__(self, project: Project, tools: Iterable[str]) -> None:
        """`tools` are functions that are always tools, each as MODULE:FUNC, FILE:FUNC or FUNC."""
        self._project = project
        self._tools = list(tools)
        self.unused_tools = set(self._tools)

    def load(self, source: bytes, plain: CodeType) -> CodeType:
        """The code to execute, in place of `plain`, for a file that the program is loading."""
        path = plain.co_filename
        name = self._project.name_of(path)
        if name is None:
            return plain
        if scope := scopes.current():
            recorder = scope.recorder
            text = recorder.redactor.dump(decode_source(source))
            recorder.record(Event(SOURCE, file=name, value=text))
        try:
            return self.instrumented(source, path, name)
        except (SyntaxError, RecursionError) as error:  # nested to the compiler's limit already
            if scope:
                scope.recorder.warn(f"{name} runs as it is, and its tools are not seen: {error}")
            return plain

    def instrumented(self, source: bytes, path: str, name: str) -> CodeType:
        sites = Sites()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source, path)
            add_prologues(tree, sites, lambda function: self._is_tool(name, function))
            code = compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)
        return sites.link(code)

    def _is_tool(self, file: str, function: str) -> bool:
        module = "." + file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        for tool in self._tools:
            where, _, name = tool.rpartition(":")
            dotted = "." + where.removesuffix(".py").replace("/", ".")
            if name == function and (where in ("", "__main__") or module.endswith(dotted)):
                self.unused_tools.discard(tool)
                return True
        return False
