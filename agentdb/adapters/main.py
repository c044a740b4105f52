"""The bridge's process. It reads its order on stdin, and says on stdout whether it has begun."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Final

from agentdb.adapters.bridge import Bridge
from agentdb.adapters.client import AdapterProcess, Broken
from agentdb.adapters.registry import Adapter
from agentdb.adapters.verbs import BridgeResponder
from agentdb.config import load_config
from agentdb.core.errors import AgentdbError, Refused, describe
from agentdb.core.records.runs import RunStarted
from agentdb.core.values import JsonObject
from agentdb.protocol.address import LAUNCHER
from agentdb.runtime.live import listener
from agentdb.runtime.live.offers import offer_of
from agentdb.runtime.run.recorder import Recorder
from agentdb.source.project import Project
from agentdb.store.store import Store
from agentdb.system.remarks import say

_GRACE_SECONDS: Final = 2.0
_ERRORS: Final = {"terminate": "Ended by a driver", "idle": "Ended, as its session was left idle"}


def main() -> None:
    order = json.loads(sys.stdin.readline())
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    launched, why, failure = order["request"] == "launch", "terminate", None
    process = bridge = None
    try:
        config, program = load_config(), order["arguments"].get("program")
        project = Project(config.root, config.exclude, [Path(program).parent] if program else [])
        recorder = Recorder(Store(order["store"]), order["run_id"], config, project, None)
        process = AdapterProcess(Adapter(**order["adapter"]))
        offer_of(recorder).debugger = bridge = Bridge(recorder, process, launched)
        bridge.begin(order["request"], order["arguments"])
        _open(bridge, order)
        _report({})
        why = bridge.run()
    except KeyboardInterrupt:
        why = "terminate" if launched else "leave"
    except AgentdbError as error:
        failure = error
    except Exception as error:  # a message of the right form, with the wrong things in it
        failure = Broken(f"The adapter sent what agentdb cannot follow: {describe(error)}")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    ends_program = launched or (why == "terminate" and not failure)
    is_sound = bridge is not None and _disconnect(bridge, ends_program)
    if process:
        process.end(_GRACE_SECONDS if is_sound else 0)
    if bridge:
        bridge.hear_the_rest()
    if bridge and offer_of(bridge.recorder).about:
        _finish(bridge, why, failure)
    elif failure:
        _report({"error": failure.message, "hint": failure.hint})
    listener.close()
    os._exit(0)  # threads may still be reading from the adapter


def _open(bridge: Bridge, order: JsonObject) -> None:
    listener.responder_type = BridgeResponder
    with bridge.changed:
        bridge.join(LAUNCHER)
    started = RunStarted(source="adapter", name=order["name"], adapter=order["adapter"]["name"])
    started.command, started.store = order["command"], order["store"]
    bridge.recorder.begin(started)
    if why := listener.offer(bridge.recorder, order["name"], order["command"]):
        raise Refused(f"The program cannot be debugged. {why}")


def _report(verdict: JsonObject) -> None:
    with suppress(OSError):
        os.write(1, json.dumps(verdict).encode() + b"\n")
    os.dup2(2, 1)


def _disconnect(bridge: Bridge, ends_program: bool) -> bool:
    """Returns whether the adapter took it well."""
    try:
        for client in dict.fromkeys((bridge.client, bridge.first_client)):
            client.ask("disconnect", _GRACE_SECONDS, terminateDebuggee=ends_program)
    except AgentdbError:
        pid = bridge.program_pid
        if ends_program and bridge.exit_code is None and isinstance(pid, int) and pid > 1:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        return False
    return True


def _finish(bridge: Bridge, why: str, failure: AgentdbError | None) -> None:
    if failure:
        say(str(failure))
    bridge.scribe.flush()
    bridge.recorder.finish(bridge.exit_code, failure.message if failure else _ERRORS.get(why))


if __name__ == "__main__":
    main()
