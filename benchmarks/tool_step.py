"""Time of a 1 KB tool step, against raw SQLite with a commit per event."""

from collections.abc import Iterator
from itertools import islice
from statistics import median

from benchmarks.harness import Ratio, scratch
from benchmarks.prose import passages

STEPS = 5000
REPEATS = 9


def measure() -> Iterator[Ratio]:
    pages = list(islice(passages(1024), STEPS))
    ours, raw = [], []
    # In turns, so that a busy spell on the machine falls on both.
    for _ in range(REPEATS):
        with scratch() as project:
            raw.append(float(project.python("raw_sqlite.py", pages)) / STEPS * 1e6)
            ours.append(float(project.record("tool_loop.py", pages, steps=STEPS)) / STEPS * 1e6)
    ratios = [a / b for a, b in zip(ours, raw, strict=True)]
    detail = (
        f"{median(ours):.0f} µs against {median(raw):.0f} µs; "
        f"repeats from {min(ratios):.2f}x to {max(ratios):.2f}x"
    )
    yield Ratio(f"median of {REPEATS} × {STEPS} steps", median(ratios), detail, at_most=4)
