"""Executing the user's program as `python` itself would."""

import os
import runpy
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from agentdb.runtime.importer import Compiler
from agentdb.runtime.plan import Program


def home_of(program: Program) -> Path:
    """The folder that goes first on `sys.path`."""
    if program.kind != "script":
        return Path.cwd()
    return (
        Path(program.target).absolute()
        if _is_bundle(program.target)
        else Path(program.target).resolve().parent
    )


def _is_bundle(path: str) -> bool:
    """A folder or zip file with a `__main__.py`."""
    return os.path.isdir(path) or path.endswith((".zip", ".pyz"))


def execute(
    program: Program, compiler: Compiler, serve: Callable[[Any], None] | None = None
) -> None:
    """`serve` is given an entry's function, which is otherwise just called."""
    home = home_of(program)
    if not sys.flags.safe_path:
        sys.path.insert(0, str(home))
        _make_way_for(home)
    flag = ["-m"] if program.kind == "module" else []
    sys.orig_argv[sys.orig_argv.index("-c") :] = [*flag, program.target, *program.args]
    sys.argv[:] = ["-m" if flag else program.target, *program.args]
    if program.kind == "module":
        runpy._run_module_as_main(program.target)  # type: ignore[attr-defined]
    elif program.kind == "entry":
        _call_entry(program.target, serve)
    elif _is_bundle(program.target):
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
    else:
        path = os.path.join(os.getcwd(), program.target)
        main = vars(sys.modules["__main__"])
        main.update(__file__=path, __loader__=SourceFileLoader("__main__", path))
        if sys.version_info < (3, 15):
            main["__cached__"] = None
        source = Path(path).read_bytes()
        exec(compiler(source, compile(source, path, "exec", dont_inherit=True)), main)


def _make_way_for(home: Path) -> None:
    """The program's own `secrets.py` or `json.py` must win over a module that only we imported."""
    try:
        entries = set(os.listdir(home))
    except OSError:
        return
    loaded = list(sys.modules)
    ours = loaded[loaded.index("agentdb.runtime") :]
    shadowed = {
        name
        for name in set(ours) - {"__main__", "agentdb"}
        if f"{name}.py" in entries or (name in entries and (home / name / "__init__.py").is_file())
    }
    for name in ours:
        if name.partition(".")[0] in shadowed:
            del sys.modules[name]


def _call_entry(entry: str, serve: Callable[[Any], None] | None) -> None:
    module, _, name = entry.partition(":")
    found: Any = import_module(module.removesuffix(".py").replace("/", "."))
    for part in name.split("."):
        found = getattr(found, part)
    result: Any = serve(found) if serve else found()
    if hasattr(result, "__await__"):
        import_module("asyncio").run(result)
