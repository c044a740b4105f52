"""The share of replays that are right and repeat nothing, under agentdb and its peers."""

import re
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from difflib import ndiff
from itertools import count
from typing import Any, NamedTuple

from benchmarks.harness import Ratio, Scratch, scratch
from benchmarks.recorders import (
    AGENT,
    AGENTDB,
    AGENTS,
    DECORATED,
    REELTIME,
    TIMEFORK,
    Recorder,
    execute,
    versions,
)
from tests.support.model_server import ModelServer, call

TRIALS = 3
_arrivals = count()


def fresh(seen: Any) -> str:
    """Never the same twice, so only a recording can give it again."""
    return f"Done: {[result for _, result in seen.results]}, reference {uuid.uuid4().hex[:8]}."


def refunds(orders: int) -> Callable[[Any], Any]:
    def script(seen: Any) -> Any:
        done = len(seen.results)
        return fresh(seen) if done == orders else [call("refund", order=done)]

    return script


def bookings(seen: Any) -> Any:
    wanted = ("flight", "hotel", "car")
    return fresh(seen) if seen.results else [call("book", what=what) for what in wanted]


def shopping(seen: Any) -> Any:
    return fresh(seen) if seen.results else [call("add_to_cart", item="tea")]


def first_is_slowest(seen: Any) -> str:
    time.sleep(0.2 * (2 - next(_arrivals) % 3))
    return fresh(seen)


class Case(NamedTuple):
    name: str
    file: str
    script: Callable[[Any], Any]
    # Those with an effect outside the process, which are the ones worth a decorator.
    tools: Sequence[str] = ()
    reads_clock: bool = False
    change: tuple[str, str] | None = None


CASES = (
    Case("refund loop", "refund.py", refunds(2), ["refund"]),
    Case("parallel tools", "parallel_tools.py", bookings, ["book"]),
    Case("identical requests", "samples.py", first_is_slowest),
    Case("streamed reply", "stream.py", fresh),
    Case("clock and UUID", "clock.py", fresh, reads_clock=True),
    Case("changed prompt", "stream.py", fresh, change=("polite", "curt")),
    Case("tool with state", "cart.py", shopping),
)


class Trial(NamedTuple):
    verdict: str  # right, wrong or failed
    lines: int
    model_calls: int
    effects: int


def measure() -> Iterator[Ratio]:
    print(f"  {versions()}")
    for recorder in (AGENTDB, REELTIME, DECORATED, TIMEFORK):
        repeats = [[attempt(recorder, case) for case in CASES] for _ in range(TRIALS)]
        trials = [trial for each in repeats for trial in each]
        clean = sum(t.verdict == "right" and not (t.model_calls or t.effects) for t in trials)
        lines = sum(trial.lines for trial in repeats[0])
        yield Ratio(recorder.name, clean / len(trials), f"{lines} lines changed; {tally(trials)}")
        for case, column in zip(CASES, zip(*repeats, strict=True), strict=True):
            print(f"    {case.name:<20} {tally(column)}")


def tally(trials: Sequence[Trial]) -> str:
    verdicts = Counter(trial.verdict for trial in trials)
    return (
        ", ".join(f"{times} {verdict}" for verdict, times in verdicts.items())
        + f"; repeated {sum(trial.model_calls for trial in trials)} model calls"
        + f" and {sum(trial.effects for trial in trials)} effects"
    )


def attempt(recorder: Recorder, case: Case) -> Trial:
    """Record and replay in a new folder. The server stays up, to count what reaches it."""
    original = (AGENTS / case.file).read_text()
    source = recorder.adapt(original, case.tools)
    lines = sum(line[0] in "+-" for line in ndiff(original.splitlines(), source.splitlines()))
    prefix = recorder.clock_prefix if case.reads_clock else ()
    with ModelServer(case.script) as server, scratch() as project:
        (project.folder / AGENT).write_text(source)
        recorded = execute([*prefix, *recorder.record], project, server)
        if not said(recorded.stdout):
            raise RuntimeError(f"{case.name} printed no reply under {recorder.name}: {recorded}")
        requests, entries = len(server.requests), ledger_entries(project)
        if case.change:
            (project.folder / AGENT).write_text(source.replace(*case.change))
        if case.reads_clock and recorder.clock_command:
            execute(recorder.clock_command, project, server)
        replayed = execute([*prefix, *recorder.replay], project, server, check=False)
        repeats = len(server.requests) - requests, ledger_entries(project) - entries

    objected = re.search(recorder.objection, replayed.stdout + replayed.stderr)
    if case.change and objected:
        verdict = "right"
    elif objected or replayed.returncode:
        verdict = "failed"
    elif case.change or said(replayed.stdout) != said(recorded.stdout):
        verdict = "wrong"
    else:
        verdict = "right"
    return Trial(verdict, lines, *repeats)


def said(output: str) -> list[str]:
    """The agent's own lines. timefork puts its remarks on stdout too."""
    return [line for line in output.splitlines() if line.startswith("agent: ")]


def ledger_entries(project: Scratch) -> int:
    ledger = project.folder / "ledger.txt"
    return len(ledger.read_text().splitlines()) if ledger.exists() else 0
