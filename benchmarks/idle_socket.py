"""What it costs that a run can be attached to, while nobody does."""

import time
from collections.abc import Iterator
from itertools import islice
from statistics import median

from benchmarks.harness import Ratio, scratch
from benchmarks.prose import passages
from tests.support.model_server import ModelServer, call

ROUNDS = 20
REPEATS = 31


def measure() -> Iterator[Ratio]:
    with ModelServer(lambda _: [call("search", query="more")]) as server:
        pairs = []
        for nth in range(REPEATS):
            order = (1, -1)[nth % 2]  # whichever goes second finds the caches warm
            pairs.append([agent_seconds(server.url, off) for off in "01"[::order]][::order])
    detail = "{:.3f} s against {:.3f} s with AGENTDB_NO_ATTACH=1".format(
        *map(median, zip(*pairs, strict=True))
    )
    yield Ratio("an agent whose model is instant", median(a / b for a, b in pairs), detail, 1.02)


def agent_seconds(url: str, no_attach: str) -> float:
    task = {"url": url, "rounds": ROUNDS, "texts": list(islice(passages(1024), ROUNDS + 1))}
    with scratch() as project:
        project.env["AGENTDB_NO_ATTACH"] = no_attach
        began = time.perf_counter()
        project.record("talker.py", task, steps=2 * ROUNDS)
        return time.perf_counter() - began
