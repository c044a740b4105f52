"""A key press in the terminal UI, on a run of 100,000 steps against one of 100."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from textual import events

from agentdb.debug.session import Session
from agentdb.store.recording import Recording
from agentdb.store.runs import resolve
from agentdb.store.store import Store
from agentdb.tui.app import Debugger, Delivery
from benchmarks.harness import Ratio, scratch
from benchmarks.synthetic import ToolUse, run, tool_loop, write_runs

PRESSES = 30
KEYS = {"step back": "left", "step forward": "right"}


class _Watched(Debugger):
    arrived: asyncio.Event

    def on_delivery(self, delivery: Delivery) -> None:  # Textual calls the app's own as well
        self.arrived.set()


async def _press(app: _Watched, key: str) -> float:
    """Milliseconds of CPU, until every panel has been rendered at the new point."""
    assert app.picture
    before, started = app.picture.moment, time.process_time()
    app.post_message(events.Key(key, None))
    while app.picture.moment == before:
        app.arrived.clear()
        await app.arrived.wait()
    for panel in app.panels.values():
        panel.render_lines(panel.region.reset_offset)
    return (time.process_time() - started) * 1000


async def _time(path: Path) -> tuple[float, dict[str, float]]:
    with Store(path) as store:
        recording, started = Recording(store, resolve(store)), time.process_time()
        app = _Watched(lambda: Session.open(recording, "benchmark"))
        app.arrived = asyncio.Event()
        async with app.run_test(size=(160, 48)):
            # At the end, where the conversation is longest.
            app.operator.submit(lambda desk: desk.go_to("end"))
            while not (app.picture and app.picture.where["reason"] == "end"):
                if app.operator.failure:
                    raise app.operator.failure
                await asyncio.sleep(0.1)
            opened = time.process_time() - started
            times = {
                label: median([await _press(app, key) for _ in range(PRESSES)])
                for label, key in KEYS.items()
            }
        app.operator.finish(cleanly=True)
    return opened, times


def measure() -> Iterator[Ratio]:
    found = []
    for steps in (100, 100_000):
        with scratch() as project:
            calls = (ToolUse("get_order", {"id": n}, {"total": n}) for n in range(steps // 2))
            write_runs(path := project.folder / "run.db", [run("long", tool_loop("Go.", calls))])
            found.append(asyncio.run(_time(path)))
    (opened_small, small), (opened, large) = found
    for label in KEYS:
        detail = f"{large[label]:.1f} ms against {small[label]:.1f} ms"
        yield Ratio(label, large[label] / small[label], detail, at_most=2)
    yield Ratio("opening", opened / opened_small, f"{opened:.1f} s against {opened_small:.1f} s")
