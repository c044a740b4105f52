"""One call of a tool, in a process of its own, which can be ended whatever it is doing.

The request is a line on stdin, and the reply a file. Stdout and stderr are left to the program.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, Final

from agentdb.core.errors import AgentdbError
from agentdb.core.wording import Audience, addressing
from agentdb.mcp.bounding import bounded, tail
from agentdb.mcp.tools import TOOLS
from agentdb.store.naming import db_argument

_LONGEST_ERROR: Final = 4_000


def answer(name: str, db: Path, arguments: dict[str, Any], output: Path) -> dict[str, str]:
    """The `result` as JSON text, or an `error`."""
    tool = TOOLS[name]
    part, offset = arguments.pop("part", None) or (), arguments.pop("offset", 0)
    try:
        with addressing(Audience("mcp", db_argument(db))):
            result = tool.function(db, **arguments)
        if name in ("replay", "fork"):
            with output.open("rb") as printed:
                result |= tail(printed)
        return {"result": bounded(result, tool.rest, part, offset)}
    except AgentdbError as error:
        parts = (error.message, error.hint)
        cut = (p[:_LONGEST_ERROR] + "…[cut]" * (len(p) > _LONGEST_ERROR) for p in parts if p)
        return {"error": "\n".join(cut).encode(errors="backslashreplace").decode()}


def _end_with_server(pipe: int, folder: Path) -> None:
    """However the server ends, its end of the pipe closes."""
    os.read(pipe, 1)
    shutil.rmtree(folder, ignore_errors=True)
    if sys.platform != "win32":
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    folder = Path(request["folder"])
    threading.Thread(target=_end_with_server, args=(os.dup(0), folder), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    tempfile.tempdir = str(folder)  # which the server removes, even if this process is killed
    reply = answer(request["tool"], Path(request["db"]), request["arguments"], folder / "output")
    (folder / "reply").write_text(json.dumps(reply))


if __name__ == "__main__":
    main()
