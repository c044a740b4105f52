"""Counting a library's code as the program's own, while one of that library's tools is watched."""

import os
import sys
from collections.abc import Iterable
from functools import cache
from types import FunctionType
from typing import Any

from agentdb.core.objects import own_dict
from agentdb.runtime.project import Project


class WithLibraries(Project):
    """The project, with the package of a tool and those of the objects that it is given.

    A tool such as `transfer_to_agent` does its work by changing its framework's objects. Serving
    it would leave that out, so those objects are watched as the project's own are.
    """

    def __init__(self, project: Project, tool: FunctionType, given: Iterable[Any]) -> None:
        super().__init__(project.root)
        self._project = project
        files = {tool.__code__.co_filename, *(file_of(type(value)) for value in given)}
        self._packages = tuple(_package_around(file) for file in files if file)

    def name_of(self, filename: str) -> str | None:
        return filename if filename.startswith(self._packages) else self._project.name_of(filename)


def file_of(cls: type) -> str | None:
    """The file that defines a class. None for the standard library's."""
    if cls.__module__.partition(".")[0] in sys.stdlib_module_names:
        return None
    file = own_dict(sys.modules.get(cls.__module__)).get("__file__")
    return file if isinstance(file, str) else None


@cache
def _package_around(file: str) -> str:
    """The outermost folder of the file's package, or the file itself if it is in none."""
    package, folder = file, os.path.dirname(file)
    while folder != os.path.dirname(folder) and os.path.isfile(os.path.join(folder, "__init__.py")):
        package, folder = folder + os.sep, os.path.dirname(folder)
    return package
