"""The debug adapters that agentdb knows, and those of `[tool.agentdb.adapters]`."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, Final

from agentdb.config import Config
from agentdb.core.errors import BadInput, Refused
from agentdb.core.values import JsonObject


@dataclass(frozen=True)
class Adapter:
    name: str
    # With {port} in it, the adapter listens on loopback. Otherwise it speaks on stdio.
    command: list[str]
    languages: str = ""
    install: str = "Check its command in [tool.agentdb.adapters]."
    # More arguments for those requests.
    launch: JsonObject = field(default_factory=lambda: {"stopOnEntry": True})
    attach: JsonObject = field(default_factory=dict)
    # A function to stop in first, where the adapter's own entry is in the loader.
    entry: str | None = None
    timeout: float = 15.0  # seconds, for each answer


_DEBUGPY: Final = [sys.executable, "-m", "debugpy.adapter"]
_KNOWN: Final = (
    Adapter(
        "debugpy",
        _DEBUGPY,
        "Python",
        "pip install debugpy",
        {"stopOnEntry": True, "console": "internalConsole", "subProcess": False},
    ),
    Adapter(
        "gdb",
        ["gdb", "-q", "-i", "dap"],
        "C, C++, Rust",
        "Install gdb 15 or later, such as with: conda install -c conda-forge gdb",
        {"stopAtBeginningOfMainSubprogram": True},
    ),
    Adapter(
        "lldb-dap",
        ["lldb-dap"],
        "C, C++, Rust, Swift",
        "It comes with LLVM and Xcode, or: conda install -c conda-forge lldb",
        {},
        {"stopOnEntry": True},
        entry="main",
    ),
    Adapter(
        "dlv",
        ["dlv", "dap", "--listen", "127.0.0.1:{port}"],
        "Go",
        "go install github.com/go-delve/delve/cmd/dlv@latest",
        {"mode": "exec", "outputMode": "remote", "showGlobalVariables": True},
        {"mode": "local", "showGlobalVariables": True},
        entry="main.main",
    ),
)
_SETTINGS: Final[dict[str, Any]] = {
    **dict.fromkeys(("languages", "install", "entry"), str),
    "command": list,
    "launch": dict,
    "attach": dict,
    "timeout": int | float,
}


def adapters_of(config: Config) -> dict[str, Adapter]:
    """A setting adds an adapter, or changes a known one."""
    found = {each.name: each for each in _KNOWN}
    for name, table in config.adapters.items():
        where = f"tool.agentdb.adapters.{name}"
        for key, value in table.items():
            if not isinstance(value, _SETTINGS.get(key, ())):
                raise BadInput(
                    f"{where}.{key} is not a setting, or is of the wrong type.",
                    "command is a list, launch and attach are tables, timeout is in seconds, "
                    "and entry, languages and install are strings.",
                )
        known = found.get(name, Adapter(name, []))
        more = {key: getattr(known, key) | table.get(key, {}) for key in ("launch", "attach")}
        found[name] = adapter = replace(known, **(table | more))
        if not adapter.command or not all(isinstance(word, str) for word in adapter.command):
            raise BadInput(f"{where} needs a command.", 'For example: command = ["my-adapter"]')
        if not 0 < adapter.timeout <= 3600:
            raise BadInput(f"{where}.timeout must be above 0 and at most 3600 seconds.")
        if os.sep in (program := os.path.expanduser(adapter.command[0])):
            adapter.command[0] = str(config.root / program)
    return found


def why_missing(adapter: Adapter) -> str | None:
    if adapter.command == _DEBUGPY:
        return None if find_spec("debugpy") else "debugpy is not installed"
    if (program := shutil.which(adapter.command[0])) is None:
        return f"{adapter.command[0]} was not found"
    if adapter.name == "gdb":
        with suppress(OSError, subprocess.SubprocessError):
            said = subprocess.run([program, "--version"], capture_output=True, timeout=5).stdout
            if (found := re.match(rb"GNU gdb .* (\d+)\.\d", said)) and int(found[1]) < 15:
                return f"gdb {int(found[1])} is too old"
    return None


def list_adapters(config: Config) -> list[JsonObject]:
    return [
        {"name": each.name, "languages": each.languages, "command": each.command}
        | {"installed": not (why := why_missing(each)), "problem": why, "install": each.install}
        for each in adapters_of(config).values()
    ]


def find_adapter(config: Config, name: str) -> Adapter:
    if name not in (known := adapters_of(config)):
        raise BadInput(
            f"There is no adapter called {name!r}.",
            f"There are {', '.join(known)}. Add others in [tool.agentdb.adapters].",
        )
    if why := why_missing(known[name]):
        raise Refused(f"Cannot use the adapter {name}: {why}.", known[name].install)
    return known[name]
