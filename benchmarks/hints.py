"""The first hints for a 1,000-line file, in a store of a million events against a thousand."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from agentdb.analysis.annotations.viewer import Viewer
from agentdb.core.events import Event, new_run_id
from agentdb.core.records.base import Record
from agentdb.core.records.looking import LineValues, SourceText
from agentdb.core.records.runs import RunEnded, RunStarted
from agentdb.core.records.steps import StepEnded, StepStarted
from agentdb.store.store import Store
from benchmarks.harness import Ratio, scratch

FUNCTIONS = 125
FILES_PER_RUN = 5
REPEATS = 15

_FUNCTION = """\
def total_{n}(limit):
    total = {n}
    for item in range(limit):
        total += item
    label = f"total {{total}}"
    return label

result_{n} = total_{n}(20)
"""


def _other_run(size: int, script: str) -> list[Event]:
    files = [script, *(f"other/{n}.py" for n in range(FILES_PER_RUN - 1))]
    records: list[Record] = [RunStarted(source="run")]
    records += [SourceText(file=file, value='""') for file in files]
    for step in range(1, size):
        values = [[3, "result", step, "{'status': 'shipped'}"]]
        records += [
            StepStarted(step=step, kind="tool", name="look_up", value="{}"),
            StepEnded(step=step, status="ok", value='{"status": "shipped"}'),
            LineValues(latest_step=step, file="other/0.py", values=values),
        ]
    end = RunEnded(status="ok", exit_code=0)
    return [record.to_event() for record in (*records[: size - 1], end)]


def _fill(path: Path, total: int, run_size: int, script: str) -> None:
    events = _other_run(run_size, script)
    with Store(path, create=True) as store, store.transaction():
        for _ in range(total // run_size):
            store.append(new_run_id(), events)


def _record(file: Path, store: Path) -> None:
    command = [sys.executable, "-m", "agentdb", "run", "--db", str(store), "--quiet", file.name]
    subprocess.run(command, cwd=file.parent, check=True)


def _first_hints_ms(store: Path, file: Path) -> float:
    """With a new viewer, so nothing is cached. The protocol would add the same to both sides."""
    text = file.read_text()
    started = time.perf_counter()
    hints = Viewer(store).annotate(file, text).hints
    elapsed = time.perf_counter() - started
    if len(hints) != 7 * FUNCTIONS:
        raise RuntimeError(f"Expected hints on {7 * FUNCTIONS} lines, and found {len(hints)}.")
    return elapsed * 1000


def _compare(label: str, large: Path, small: Path, file: Path) -> Ratio:
    pairs = [(_first_hints_ms(large, file), _first_hints_ms(small, file)) for _ in range(REPEATS)]
    ours, baseline = (median(side) for side in zip(*pairs, strict=True))
    detail = f"{ours:.1f} ms against {baseline:.1f} ms"
    return Ratio(label, median(a / b for a, b in pairs), detail, at_most=2)


def measure() -> Iterator[Ratio]:
    # The file's run is the oldest when all later ones are of another script.
    for age, run_size in (("oldest", 1000), ("oldest", 100), ("newest", 100)):
        with scratch() as project:
            file = project.folder / "agent.py"
            file.write_text("".join(_FUNCTION.format(n=n) for n in range(FUNCTIONS)))
            large, small = project.folder / "large.db", project.folder / "small.db"
            for store, events in ((large, 1_000_000), (small, 1000)):
                if age == "oldest":
                    _record(file, store)
                    _fill(store, events, run_size, "another.py")
                else:
                    _fill(store, events, run_size, file.name)
                    _record(file, store)
            yield _compare(f"the {age} of {1_000_000 // run_size:,} runs", large, small, file)
