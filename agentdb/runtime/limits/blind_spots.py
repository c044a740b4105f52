"""Libraries that act from compiled code, where the fence cannot see them."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from agentdb.source.parsing import tree_of
from agentdb.source.project import Project

# Top-level package name: what it can do unseen.
BLIND_SPOTS: dict[str, str] = {
    "confluent_kafka": "sends messages",
    "curl_cffi": "makes requests",
    "deltalake": "writes to remote storage",
    "grpc": "makes calls",
    "lancedb": "writes to remote storage",
    "mysql": "writes databases",
    "polars": "writes to remote storage",
    "primp": "makes requests",
    "pyarrow": "writes to remote storage",
    "pycurl": "makes requests",
    "pyodbc": "writes databases",
    "uvloop": "opens connections and starts processes",
    "zmq": "sends messages",
}


def blind_spots_in(project: Project) -> dict[str, str]:
    """Those that are loaded and that a project file imports, each with the place where it does.

    One that only a library imported, as pandas does pyarrow, is left out.
    """
    loaded, places = [name for name in BLIND_SPOTS if name in sys.modules], dict[str, str]()
    for path in _project_files(project) if loaded else ():
        with suppress(OSError, ValueError):
            source = Path(path).read_bytes()
            if any(name.encode() in source for name in loaded):
                for line, name in sorted(_imports(source)):
                    if name in loaded:
                        places.setdefault(name, f"{project.name_of(path)}:{line}")
    return places


def _project_files(project: Project) -> list[str]:
    # Not through getattr, which would make a lazy module load itself.
    modules = [each for each in list(sys.modules.values()) if type(each) is ModuleType]
    paths = (vars(module).get("__file__") for module in modules)
    known = (path for path in (*paths, *project.known_files()) if isinstance(path, str))
    return [path for path in dict.fromkeys(known) if project.name_of(path)]


def _imports(source: bytes) -> Iterator[tuple[int, str]]:
    for node in ast.walk(tree_of(source)):
        match node:
            case ast.Import(names=names):
                yield from ((node.lineno, each.name.partition(".")[0]) for each in names)
            case (
                ast.ImportFrom(module=str(name), level=0)
                | ast.Call(
                    func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                    args=[ast.Constant(value=str(name))],
                )
            ):
                yield node.lineno, name.partition(".")[0]
