"""`agentdb fork` as a subprocess, so that the agent never shares the server's streams."""

import asyncio
import json
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from agentdb.core.text import count, dollars, shorten

_KEPT_LINES: Final = 200


@dataclass(frozen=True)
class Outcome:
    result: dict[str, Any] | None  # what the command printed, unless it refused
    output: list[str]  # the end of its stderr, which has the program's output too

    @property
    def run_id(self) -> str | None:
        return self.result.get("run_id") if self.result else None

    @property
    def went_well(self) -> bool:
        return self.result is not None and self.result["exit_code"] == 0

    def __str__(self) -> str:
        result = self.result
        if result is None:
            starts = ("agentdb: refused", "error:")
            first = next((n for n, line in enumerate(self.output) if line.startswith(starts)), -5)
            why = " ".join(self.output[first:]).removeprefix("agentdb: ")
            return f"No fork was made: {shorten(why, 600) or 'it was interrupted.'}"
        parts = []
        if self.run_id:
            code = f", exit {result['exit_code']}" if result["exit_code"] else ""
            parts.append(
                f"Forked as {self.run_id}: {result['status']}{code}. "
                f"Inherited {count(result['inherited'], 'step')}, "
                f"billed {dollars(result['billed_usd'])}."
            )
        else:
            parts.append("The fork did not reach its position, and was not stored.")
        if stop := result["stopped"]:
            parts += [stop["message"], stop["hint"] or ""]
        elif first := result["first"]:
            step = first["b"] or first["a"]
            where = f"at step {step} ({first['kind']} {first['name']})" if step else "in its end"
            parts.append(f"It first differs from its parent {where}.")
        elif self.run_id:
            parts.append("Its steps and outcome are its parent's.")
        return shorten(" ".join([*parts, *result["warnings"]]), 800)


class ForkProcess:
    def __init__(self, store: Path, run_id: str, position: str, folder: Path) -> None:
        # -P keeps the project's own modules from standing in for ours. Never --trust.
        self._command = [sys.executable, "-P", "-m", "agentdb", "fork", "--json"]
        self._command += [f"--db={store}", f"--at={position}", "--", run_id]
        self._folder = folder
        self._process: asyncio.subprocess.Process | None = None

    async def run(self, report: Callable[[str], None]) -> Outcome:
        pipe = asyncio.subprocess.PIPE
        process = self._process = await asyncio.create_subprocess_exec(
            *self._command,
            cwd=self._folder,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
        )
        assert process.stdout and process.stderr
        try:
            printed, output = await asyncio.gather(
                process.stdout.read(), _tail(process.stderr, report)
            )
            await process.wait()
        finally:
            self.stop()  # a fork spends money, so it does not outlive the editor
        try:
            return Outcome(json.loads(printed), output)
        except ValueError:
            return Outcome(None, output)

    def stop(self) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                self._process.terminate()


async def _tail(stream: asyncio.StreamReader, report: Callable[[str], None]) -> list[str]:
    """By chunks, since a program may print a line of any length."""
    lines = deque([b""], _KEPT_LINES)
    while chunk := await stream.read(1 << 16):
        lines.extend((lines.pop()[-4096:] + chunk).split(b"\n"))
        if latest := next((line for line in reversed(lines) if line.strip()), None):
            report(shorten(latest.decode(errors="replace"), 80))
    return [line.decode(errors="replace").rstrip() for line in lines if line.strip()]
