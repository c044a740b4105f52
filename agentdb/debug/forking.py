"""Starting the fork that `continue` makes from the past, and learning why one was stopped."""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from agentdb.core.errors import Refused
from agentdb.debug.link import Ended, Link
from agentdb.debug.past import Past
from agentdb.launch.fork import Forker
from agentdb.launch.process import start_detached, stop_in
from agentdb.launch.request import ForkRequest
from agentdb.protocol.address import sockets_folder

GOING_LIVE_SECONDS: Final = 10.0  # after which a fork is followed while it is still replaying


def start_fork(
    past: Past, driver: str, hold: bool, breakpoints: list[dict[str, Any]]
) -> tuple[Link, Path]:
    """Returns its link and its log. Raises Refused if it is stopped before it goes live."""
    request = ForkRequest(past.position(), past.edits(), past.options)
    plan = Forker(past.recording, request).new_plan()
    log = sockets_folder() / f"{plan.run_id}.log"
    plan.driver, plan.verdict_file = driver, str(_verdict_beside(log))
    child = start_detached(plan, log)
    link = Link(child.pid, driver, plan.run_id)
    while child.poll() is None:
        with suppress(Ended):
            link.attach(hold=hold, pause=False)
            link.ask("breakpoints", breakpoints=breakpoints)
            link.ask("begin")
            break
        time.sleep(0.01)
    threading.Thread(target=child.wait, daemon=True).start()
    deadline = time.monotonic() + GOING_LIVE_SECONDS
    while time.monotonic() < deadline:
        is_over = child.returncode is not None
        if past.recording.store.has_run(plan.run_id):
            break
        if is_over:
            link.close()
            raise why_stopped(log) or Refused(
                "The fork ended before it came to this point.", f"Its output is in {log}."
            )
        time.sleep(0.02)
    return link, log


def _verdict_beside(log: Path) -> Path:
    return log.with_suffix(".verdict")


def why_stopped(log: Path) -> Refused | None:
    stop = stop_in(_verdict_beside(log))
    return Refused(stop.message, stop.hint) if stop else None
