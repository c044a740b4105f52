"""What recording a whole process costs under agentdb and its peers, against plain Python."""

import resource
import shutil
import time
from collections.abc import Iterator, Sequence
from statistics import median

from benchmarks.harness import Ratio, scratch
from benchmarks.peer_replay import ledger_entries, refunds
from benchmarks.recorders import AGENT, AGENTDB, AGENTS, REELTIME, TIMEFORK, execute, versions
from tests.support.model_server import ModelServer

REFUNDS = (2, 50)
REPEATS = 5


def measure() -> Iterator[Ratio]:
    print(f"  {versions()}")
    recorders = (AGENTDB, REELTIME, TIMEFORK)
    commands = [["python", AGENT], *(recorder.record for recorder in recorders)]
    for orders in REFUNDS:
        repeats = [[seconds(words, orders) for words in commands] for _ in range(REPEATS)]
        plain, *recorded = zip(*repeats, strict=True)
        for recorder, taken in zip(recorders, recorded, strict=True):
            pairs = list(zip(taken, plain, strict=True))
            cpu, wall = (median(a[clock] / b[clock] for a, b in pairs) for clock in (0, 1))
            ours, base = (median(each[0] for each in side) for side in (taken, plain))
            detail = f"{ours:.2f} s of CPU against {base:.2f} s; wall time {wall:.2f}x"
            yield Ratio(f"{orders} refunds: {recorder.name}", cpu, detail)


def seconds(words: Sequence[str], orders: int) -> tuple[float, float]:
    """The CPU time of the command with its children, and its wall time."""
    with ModelServer(refunds(orders)) as server, scratch() as project:
        shutil.copy(AGENTS / "refund.py", project.folder / AGENT)
        used, began = _children_cpu(), time.perf_counter()
        execute(words, project, server)
        taken = _children_cpu() - used, time.perf_counter() - began
        if ledger_entries(project) != orders:
            raise RuntimeError(f"{words} made {ledger_entries(project)} of {orders} refunds.")
        return taken


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
