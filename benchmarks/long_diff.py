"""`diff` of two runs that loop: its time against redbg's, and its memory."""

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import cycle, islice
from pathlib import Path

from agentdb.core.records.base import Record
from benchmarks.commands import Command, agentdb, alternately, take
from benchmarks.harness import Ratio, scratch
from benchmarks.prose import passages
from benchmarks.synthetic import ToolUse, run, tool_loop, tool_steps, write_runs

TIMED, WEIGHED = 10_000, 100_000  # steps of each run
MEMORY_MB = 500
_LOOP = ("read_file", "edit_file", "run_tests")

Steps = Callable[[Iterable[ToolUse]], Iterable[Record]]


def measure() -> Iterator[Ratio]:
    with scratch() as project:
        # To redbg only tool calls are steps, so these are the same steps to both.
        store = write_pair(project.folder / "timed.db", tool_steps, TIMED)
        files = [str(project.folder / f"{name}.jsonl") for name in "ab"]
        for name, file in zip("ab", files, strict=True):
            take(agentdb(store, "export", name, "--to", "redbg", "-o", file, says=""))
        redbg = str(Path(sys.executable).with_name("redbg"))
        theirs = Command([redbg, "diff", *files], f"A: {TIMED} steps")
        ratio, ours, peer = alternately(diff(store), theirs, times=3)
        detail = f"{ours:.2f} s against {peer:.1f} s: {1 / ratio:.1f} times faster"
        yield Ratio(f"{TIMED:,} steps: agentdb to redbg", ratio, detail, at_most=1 / 10)

        for label, steps, calls in (
            ("tools", tool_steps, WEIGHED),
            ("with a model", lambda calls: tool_loop("Make the tests pass.", calls), WEIGHED // 2),
        ):
            taken = take(diff(write_pair(project.folder / f"{calls}.db", steps, calls)))
            detail = f"{taken.megabytes:.0f} MB and {taken.seconds:.1f} s for {WEIGHED:,} steps"
            share = taken.megabytes / MEMORY_MB
            yield Ratio(f"{label}: memory of {MEMORY_MB} MB", share, detail, at_most=1)


def diff(store: Path) -> Command:
    return agentdb(store, "diff", "a", "b", says="First divergence", exit_code=1)


def write_pair(store: Path, steps: Steps, calls: int) -> Path:
    """Both runs cycle through three calls. Halfway, one call of B has another argument."""
    texts = passages(200)
    loop = [ToolUse(name, {"path": "app.py"}, {"output": next(texts)}) for name in _LOOP]
    a = list(islice(cycle(loop), calls))
    b = a.copy()
    b[calls // 2] = b[calls // 2]._replace(args={"path": "other.py"})
    write_runs(store, [run("a", steps(a)), run("b", steps(b))])
    return store
