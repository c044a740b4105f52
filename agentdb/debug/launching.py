"""Starting a program in the background, stopped at its entry, with a session on it."""

import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final

from agentdb.config import load_config
from agentdb.core.errors import BadInput, Refused
from agentdb.core.events import new_run_id
from agentdb.debug.session import Session
from agentdb.launch.commands.python_options import NotPython
from agentdb.launch.commands.reading import program_from
from agentdb.launch.process import start_detached
from agentdb.launch.starting import check_name
from agentdb.protocol.address import LAUNCHER, attach_is_off, sockets_folder
from agentdb.protocol.plan import Plan
from agentdb.store.store import Store

ENTRY_SECONDS: Final = 20.0  # for a program to get to its first statement


def prepare(db: str | Path | None, name: str | None) -> tuple[Store, str, Path]:
    """The store, id and output file of a run that is about to begin."""
    if attach_is_off():
        raise Refused("Nothing can be debugged while AGENTDB_NO_ATTACH is set.")
    check_name(name)
    store, run_id = Store(db, create=True), new_run_id()
    store.check_writable()
    return store, run_id, sockets_folder() / f"{run_id}.log"


def follow(
    child: "subprocess.Popen[bytes]", ended: Session, log: Path, hold: bool, idle: float | None
) -> Session:
    """A session on the process once it listens, or `ended` if it is over before that."""
    session = ended
    while session is ended and child.poll() is None:
        with suppress(Refused):
            session = Session.attach(child.pid, ended.driver, hold=hold, pause=False, idle=idle)
        time.sleep(0.01)
    threading.Thread(target=child.wait, daemon=True).start()
    session.log = str(log)
    return session


def launch_python(
    db: str | Path | None,
    target: str,
    args: Sequence[str],
    driver: str,
    *,
    is_module: bool = False,
    name: str | None = None,
    hold: bool = False,
    idle: float | None = None,
) -> Session:
    """As `agentdb run --debug` would, from the working folder."""
    try:
        program = program_from([target, *args], is_module=is_module)
    except NotPython as error:
        hint = "Name its debugger with --adapter. `agentdb session adapters` lists them."
        raise BadInput(error.message, hint) from None
    load_config()
    store, run_id, log = prepare(db, name)
    plan = Plan("run", str(store.path), program, run_id, name)
    plan.driver, plan.stops_at_entry = LAUNCHER, True
    return follow(start_detached(plan, log), Session(store, run_id, driver), log, hold, idle)
