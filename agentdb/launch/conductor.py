"""Forking a run that has no program: agentdb drives the conversation itself."""

import os
import time
from dataclasses import replace
from typing import IO, Any, Final

from agentdb.config import load_config
from agentdb.core import events as kinds
from agentdb.core.edits import OF_A_STEP, OF_REQUESTS, Edit
from agentdb.core.errors import BadInput, describe
from agentdb.core.events import Event, new_run_id
from agentdb.core.messages import Message, Reply, Usage, assistant_message
from agentdb.core.redaction import Redactor
from agentdb.formats.sink import Sink
from agentdb.launch.fitting import check_one_edit_a_step, fitted_to_step
from agentdb.launch.fork import Fork, Forker, playback_cautions
from agentdb.launch.incomplete import check_complete
from agentdb.launch.request import ForkRequest
from agentdb.launch.script import Call, Script, Turn, result_message, with_calls
from agentdb.launch.toolbox import Toolbox
from agentdb.protocol.plan import STOPPED, Stop, Stopped
from agentdb.store.liveness import Lease
from agentdb.store.recording import Recording

MAX_STEPS: Final = 50  # of a live fork, unless it is told otherwise
_OF_STEPS = (
    kinds.STEP_STARTED,
    kinds.STEP_ASKED,
    kinds.STEP_ENDED,
    kinds.STEP_PRICED,
    kinds.MESSAGE,
)


class Conductor(Forker):
    """A fork that has been checked, and can be made any number of times."""

    def __init__(self, parent: Recording, request: ForkRequest) -> None:
        assert request.tools is not None
        self._request = request
        at, edits, tools, max_steps = request.at, request.edits, request.tools, request.max_steps
        name, tags, strategy = request.name, request.tags, request.strategy
        parent.store.check_writable()
        check_complete(parent)
        self.parent, self.at = parent, parent.step(int(at))
        if self.at.kind not in ("model", "tool"):
            raise BadInput(f"With --tools a fork begins at a model or tool call, not at {self.at}.")
        self.name, self.tags, self.strategy = name, dict(tags or {}), strategy
        self.max_steps = max_steps or (MAX_STEPS if strategy == "live" else len(parent.steps))
        self.edits = [self._fitted(replace(edit, step=self.at.number)) for edit in edits]
        check_one_edit_a_step(self.edits)
        self.script = Script(parent, self.at)
        self.toolbox = Toolbox(tools)

        recorded = next((turn.model.name for turn in self.script.turns if turn.model), "unknown")
        chosen = [edit.detail["model"] for edit in self.edits if edit.op == "set-model"]
        self.model = chosen[-1] if chosen else None if recorded == "unknown" else recorded
        if strategy == "live":
            self.toolbox.check_model(self.model)
        if missing := [name for name in self._tools_to_run() if name not in self.toolbox.tools]:
            raise BadInput(
                f"The fork would call {', '.join(missing)}, which TOOLS in {tools} lacks."
            )
        for edit in self.edits:
            if edit.op == "remove-tool" and edit.detail["tool"] not in self.toolbox.tools:
                raise BadInput(f"TOOLS in {tools} has no tool called {edit.detail['tool']!r}.")

    def _fitted(self, edit: Edit) -> Edit:
        if edit.op not in ("set-result", "set-error", "set-args", *OF_REQUESTS):
            raise BadInput(f"The edit {edit.op} needs a program, and with --tools there is none.")
        if edit.op == "set-args" and self.at.kind == "model":
            raise BadInput(f"With --tools, --args is for a tool call, and this is {self.at}.")
        return fitted_to_step(self.at, edit) if edit.op in OF_A_STEP else edit

    def _tools_to_run(self) -> list[str]:
        """As far as the recording tells."""
        turns = self.script.turns
        if self.strategy == "live":
            turns = turns[:1] if self.at.kind == "tool" else []
        first = self.at.number + any(edit.op in ("set-result", "set-error") for edit in self.edits)
        return list(
            dict.fromkeys(s.name for turn in turns for s in turn.tools if s.number >= first)
        )

    def cautions(self) -> list[str]:
        return playback_cautions(self._tools_to_run()) if self.strategy == "playback" else []

    def fork(self, stdout: IO[bytes] | int | None = None) -> Fork:
        """The tools run in this process, so `stdout` has no say in where they print."""
        run_id, store = new_run_id(), self.parent.store
        lease = Lease(store.path, run_id)
        try:
            exit_code, stop = _Performance(self, run_id).give()
        finally:
            lease.release()
        return Fork(self.parent, Recording(store, run_id), exit_code, stop, [])


class _Failed(Exception):
    """The model gave no reply."""


class _Performance:
    def __init__(self, conductor: Conductor, run_id: str) -> None:
        self._plan = plan = conductor
        config = load_config()
        sink = Sink(plan.parent.store, config, Redactor(os.environ, config.secrets), {})
        start = Event(kinds.RUN_STARTED, time.time(), type="fork", name=plan.name)
        start.data["command"] = f"--tools {plan.toolbox.name}"
        fork = Event(kinds.FORK, step=plan.at.number, name=plan.parent.run_id)
        fork.data = {"position": str(plan.at.number), "strategy": plan.strategy}
        earlier = (e for e in plan.parent.events(*_OF_STEPS) if (e.step or 0) < plan.at.number)
        self._run = run = sink.begin(
            run_id, [start, fork, *(replace(e, inherited=1) for e in earlier)]
        )
        run.tag(plan.tags)
        for number, edit in enumerate(plan.edits, 1):
            run.add(
                Event(
                    kinds.EDIT,
                    step=edit.step,
                    name=edit.op,
                    number=number,
                    value=run.dump(edit.detail),
                )
            )
        self._next = plan.at.number
        self._unapplied = dict(enumerate(plan.edits, 1))
        self._messages: list[Message] = plan.script.opening()

    def give(self) -> tuple[int, Stop | None]:
        exit_code, stop, error = 0, None, None
        try:
            self._play()
            for edit in self._unapplied.values():
                raise Stopped(Stop("edit", f"The edit {edit} never applied: no request followed."))
        except Stopped as stopped:
            exit_code, stop, error = STOPPED, stopped.stop, stopped.stop.message
        except _Failed as failure:
            exit_code, error = 1, str(failure)
        except KeyboardInterrupt:
            exit_code, error = -2, "KeyboardInterrupt"
        self._run.outcome(
            "error" if exit_code else "ok", error=error, exit_code=exit_code, at=time.time()
        )
        self._run.close()
        return exit_code, stop

    def _play(self) -> None:
        plan, turns = self._plan, list(self._plan.script.turns)
        if plan.at.kind == "tool":
            turn = turns.pop(0)
            reply, calls = plan.script.reply(turn, self._next)
            self._messages.append(reply)
            for step, call in zip(turn.tools, calls, strict=True):
                if step.number < plan.at.number:
                    self._messages.append(
                        result_message(call, plan.parent.result(step), step.error)
                    )
                else:
                    self._call(call)
        if plan.strategy == "live":
            while calls := self._ask(None):
                for call in calls:
                    self._call(call)
            return
        for turn in turns:
            if turn.model is not plan.at:
                self._messages += plan.script.said_before(turn)
            for call in self._ask(turn):
                self._call(call)

    def _begin_step(self, *ops: str) -> tuple[str, list[Edit]]:
        """The step's key, and the edits of these kinds that hold at it."""
        plan, number = self._plan, self._next
        if number - plan.at.number >= plan.max_steps:
            message = f"The fork was stopped after {plan.max_steps} steps of its own."
            raise Stopped(
                Stop("unfinished", message, "To let it go further: --max-steps N", number)
            )
        self._next += 1
        due = [e for e in plan.edits if e.op in ops and (e.op not in OF_A_STEP or e.step == number)]
        for nth, edit in list(self._unapplied.items()):
            if edit in due:
                del self._unapplied[nth]
                self._run.add(Event(kinds.EDIT_APPLIED, step=number, number=nth))
                if edit.op == "append-message":
                    self._messages.append({"role": "user", "content": edit.detail["text"]})
        return f"{self._run.run_id} {number}", due

    def _ask(self, recorded: Turn | None) -> list[Call]:
        plan, began, number = self._plan, time.time(), self._next
        key, edits = self._begin_step(*OF_A_STEP, *OF_REQUESTS)
        given = {edit.op: edit.detail for edit in edits}
        if system := given.get("set-system"):
            rest = [message for message in self._messages if message["role"] != "system"]
            self._messages = [{"role": "system", "content": system["text"]}, *rest]
        tools = self._tools({edit.detail["tool"] for edit in edits if edit.op == "remove-tool"})

        served: str | None = "edit"
        cost: float | None = 0.0
        calls: list[Call] | None = None
        if "set-error" in given:
            reply = Reply(None, error=given["set-error"]["text"])
        elif "set-result" in given:
            reply = Reply(assistant_message(given["set-result"]["value"]), usage=Usage(0, 0))
        elif recorded and recorded.model:
            (message, calls), end = (
                plan.script.reply(recorded, number),
                recorded.model.end or Event(""),
            )
            usage = Usage(end.input_tokens, end.output_tokens, end.cached_tokens)
            reply, served, cost = (
                Reply(message, end.data.get("finish_reason"), usage),
                "playback",
                None,
            )
        else:
            reply, served, cost = plan.toolbox.ask(plan.model, self._messages, tools), None, None
        if calls is None and reply.message:
            message, calls = with_calls(reply.message, number)
            reply = replace(reply, message=message)
        settings = {"tools": tools} if plan.strategy == "live" else self._settings_of(recorded)
        self._run.model(
            key,
            plan.model,
            reply,
            messages=list(self._messages),
            settings=settings,
            cost_usd=cost,
            at=began,
            ended_at=time.time(),
            served=served,
        )
        self._run.commit()
        if reply.message is None:
            raise _Failed(reply.error or "The model's reply was empty.")
        self._messages.append(reply.message)
        return calls or []

    def _settings_of(self, turn: Turn | None) -> Any:
        value = self._plan.parent.store.value(turn.model.start) if turn and turn.model else None
        return (value or {}).get("settings")

    def _tools(self, removed: set[str]) -> list[Any]:
        plan = self._plan
        recorded = {spec["function"].get("name"): spec for spec in plan.script.tool_specs()}
        steps = {step.name: step for step in plan.parent.steps.values() if step.kind == "tool"}

        def spec(name: str) -> Any:
            example = plan.parent.store.value(steps[name].start) if name in steps else {}
            return recorded.get(name) or plan.toolbox.spec(name, example)

        return [spec(name) for name in plan.toolbox.tools if name not in removed]

    def _call(self, call: Call) -> None:
        key, edits = self._begin_step(*OF_A_STEP)
        given = {edit.op: edit.detail for edit in edits}
        args = {**call.args, **given.get("set-args", {}).get("args", {})}
        step = self._run.tool(key, call.name, args, call_id=call.id, at=time.time())
        if args != call.args:
            asked = Event(kinds.STEP_ASKED, step=step, type="tool", name=call.name)
            asked.value = self._run.dump(call.args)
            self._run.add(asked)
        self._run.commit()
        result, error = None, None
        served: str | None = "edit"
        if "set-result" in given:
            result = given["set-result"]["value"]
        elif "set-error" in given:
            error = given["set-error"]["text"]
        else:
            served = None
            try:
                result = self._plan.toolbox.call(call.name, args)
            except Exception as raised:
                error = describe(raised)
        self._run.finish(step, result, error=error, at=time.time(), served=served)
        self._run.commit()
        self._messages.append(result_message(call, result, error))
