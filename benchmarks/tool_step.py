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
    raw: list[float] = []
    ours: dict[tuple[str, ...], list[float]] = {("--no-lines",): [], (): []}
    # In turns, so that a busy spell on the machine falls on all of them.
    for _ in range(REPEATS):
        with scratch() as project:
            raw.append(float(project.python("raw_sqlite.py", pages)) / STEPS * 1e6)
        for flags, times in ours.items():
            with scratch() as project:
                seconds = project.record("tool_loop.py", pages, *flags, steps=STEPS)
                times.append(float(seconds) / STEPS * 1e6)
    for flags, times in ours.items():
        ratios = [a / b for a, b in zip(times, raw, strict=True)]
        detail = (
            f"{median(times):.0f} µs against {median(raw):.0f} µs; "
            f"repeats from {min(ratios):.2f}x to {max(ratios):.2f}x"
        )
        label = "the step alone (--no-lines)" if flags else "with the values at its three lines"
        yield Ratio(label, median(ratios), detail, at_most=4 if flags else None)
