"""Starting a bridge, and a session on it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from agentdb.adapters.registry import Adapter, find_adapter
from agentdb.config import load_config
from agentdb.core.errors import BadInput, Refused
from agentdb.core.values import JsonObject
from agentdb.debug.launching import follow, prepare
from agentdb.debug.session import Session
from agentdb.system.files import appending


def launch_with(
    db: str | Path | None,
    adapter_name: str,
    program: str,
    args: Sequence[str],
    driver: str,
    **settings: Any,
) -> Session:
    """`settings` are a run's `name`, and a driver's `hold` and `idle`."""
    adapter = find_adapter(load_config(), adapter_name)
    if not os.path.exists(program):
        raise BadInput(f"There is no program {program}.", "Give its path.")
    arguments = {"program": os.path.abspath(program), "args": list(args), "cwd": os.getcwd()}
    if adapter.name == "dlv" and (program.endswith(".go") or os.path.isdir(program)):
        arguments["mode"] = "debug"
    order = {"request": "launch", "arguments": adapter.launch | arguments}
    return _start(db, adapter, order, shlex.join([program, *args]), driver, **settings)


def attach_with(
    db: str | Path | None, adapter_name: str, pid: int, driver: str, **settings: Any
) -> Session:
    adapter = find_adapter(load_config(), adapter_name)
    try:
        os.kill(pid if pid > 0 else 2**31 - 1, 0)
    except PermissionError:
        raise Refused(f"Process {pid} is another user's.") from None
    except (OSError, OverflowError):
        raise Refused(f"There is no process {pid}.") from None
    # Without it, debugpy says nothing until the time is up. Python 3.14 has a way of its own.
    needs_gdb = adapter.name == "debugpy" and sys.platform == "linux" and sys.version_info < (3, 14)
    if needs_gdb and not shutil.which("gdb"):
        raise Refused(
            "debugpy needs gdb to enter a running process, and gdb was not found.",
            "Install gdb. A program under `agentdb run` needs neither: leave out --adapter.",
        )
    # Adapters have two names for it.
    order = {"request": "attach", "arguments": adapter.attach | {"pid": pid, "processId": pid}}
    return _start(db, adapter, order, f"process {pid}", driver, **settings)


def _start(
    db: str | Path | None,
    adapter: Adapter,
    order: JsonObject,
    command: str,
    driver: str,
    name: str | None = None,
    hold: bool = False,
    idle: float | None = None,
) -> Session:
    store, run_id, log = prepare(db, name)
    order |= {"adapter": asdict(adapter), "store": str(store.path), "run_id": run_id}
    order |= {"name": name, "command": command}
    with appending(log) as output:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", "agentdb.adapters.main"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
        )
    assert child.stdin and child.stdout
    try:
        with child.stdin, child.stdout:
            child.stdin.write(json.dumps(order, default=str).encode() + b"\n")
            child.stdin.flush()
            verdict = json.loads(child.stdout.readline() or '{"error": "The bridge died."}')
    except BaseException:
        child.terminate()
        raise
    if "error" in verdict:
        child.wait()
        said = log.read_text(errors="replace").strip().splitlines()[-3:]
        log.unlink()
        hints = [*(f"It said: {line[:300]}" for line in said), verdict.get("hint")]
        raise Refused(verdict["error"], "\n".join(filter(None, hints)) or None)
    return follow(child, Session(store, run_id, driver), log, hold, idle)
