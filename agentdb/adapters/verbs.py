"""The verbs that differ when the program is an adapter's. The rest are `runtime/live/verbs.py`."""

from collections.abc import Callable
from typing import Any

from agentdb.adapters.bridge import Bridge
from agentdb.adapters.view import View, as_data
from agentdb.core.edits import Moment, parse_edit
from agentdb.core.errors import Refused
from agentdb.core.values import JsonObject, to_json
from agentdb.runtime.live.verbs import Responder, read_breakpoints


class BridgeResponder(Responder):
    _debugger: Bridge

    def _view(self, branch: int | None = None) -> View:
        self._debugger.stopped()
        if branch is not None:
            raise Refused("A program under an adapter has no steps, and so no branches.")
        return self._debugger.view

    def do_status(self, wait: float = 0, shown: bool = False) -> JsonObject:
        status = super().do_status(wait, shown)
        bridge = self._debugger
        status["offers"]["only"] = ["set-local"] if status["state"] == "stopped" else []
        remarks = bridge.recorder.journal.warnings[bridge.warned :]
        return status | {"adapter": bridge.client.adapter.name, "remarks": remarks}

    def do_terminate(self) -> None:
        self._debugger.tell("terminate")

    def do_variables(
        self, frame: int = 0, scope: str = "locals", path: Any = (), branch: int | None = None
    ) -> list[JsonObject]:
        return self._view(branch).variables(frame, scope, path)

    def do_eval(
        self, expression: str, frame: int = 0, branch: int | None = None
    ) -> Callable[[], JsonObject]:
        view = self._view(branch)

        def evaluate() -> JsonObject:
            shown = view.evaluate(str(expression), frame)
            return {"json": to_json(as_data(shown)), "shown": shown}

        return evaluate

    def do_edit(self, edit: Any, stop: int | None = None) -> None:
        self._check_is_current(stop)
        if (parsed := parse_edit(edit)).op != "set-local":
            raise Refused(
                f"{parsed.op} needs agentdb inside the program, and an adapter sees no steps.",
                "`set NAME VALUE` is the one edit that it takes.",
            )
        undo = self._view().assign(parsed.detail["name"], parsed.detail["value"])
        parsed.moment = Moment()  # so that it is recorded as applied
        self._debugger.stopped().pending.append((parsed, undo))

    def do_breakpoints(self, breakpoints: list[JsonObject]) -> None:
        self._debugger.traps.sets[self._driver.name] = read_breakpoints(breakpoints)
