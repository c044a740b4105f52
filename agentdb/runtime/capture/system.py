"""Steps that the standard library takes: a subprocess run to its end.

A bare `Popen` has no one outcome to serve, nor has a process that writes to the program's files.
Both stay effects for the fence.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from agentdb.runtime import scope as scopes
from agentdb.runtime.capture.detection import Signature
from agentdb.runtime.capture.effects.processes import is_python
from agentdb.runtime.capture.housekeeping import accountable_scope
from agentdb.runtime.capture.tools import ToolCall, result_of
from agentdb.runtime.importer import when_imported
from agentdb.runtime.project import hidden
from agentdb.runtime.waiting import drive

Values = dict[str, Any]


def install() -> None:
    _patch_system()
    when_imported("subprocess", _patch_subprocess)


def take_step(
    kind: str, name: str, values: Values, perform: Callable[[Values], Any]
) -> tuple[Any, bool]:
    """The outcome, and whether it stands in for `perform`, which gets the values as edited."""
    with hidden:
        scope = accountable_scope()
        if scope is None:
            return perform(values), False
        call = ToolCall(
            scope, Signature(name, tuple(values), frozenset(), None), values, None, kind
        )
        drive(call.begin(False))
        if call.replaced:
            return result_of(drive(call.outcome())), True
        with call:
            return call.returning(perform(call.changed or values)), False
        return call.result, True


def _process(command: Any, options: Values, start: Callable[[Any], Values]) -> tuple[Values, bool]:
    """`start` runs a command. The environment is left out, as it is full of secrets."""
    words = list(command) if isinstance(command, list | tuple) else [command]
    words = [os.fsdecode(w) if isinstance(w, bytes | os.PathLike) else w for w in words]
    values = {"command": words if isinstance(command, list | tuple) else words[0]}
    if options.get("input") is not None:
        values["input"] = options["input"]
    first = str(words[0] if words else "")
    first = first if isinstance(command, list | tuple) else next(iter(first.split()), "")

    is_step = accountable_scope() is not None

    def perform(now: Values) -> Values:
        if "input" in now:
            options["input"] = now["input"]
        with suppress(TypeError):  # subprocess will say what is wrong with the command
            if is_step and is_python(now["command"]) and (scope := scopes.current()):
                scope.recorder.fence.note_child(scope)
        with hidden:
            return start(command if now["command"] == values["command"] else now["command"])

    with hidden:
        result, replaced = take_step("process", os.path.basename(first), values, perform)
    # An edit may give just the output.
    given = result if isinstance(result, dict) else {"stdout": str(result)}
    return {"returncode": 0, **given}, replaced


def _writes_to_a_file(options: Values) -> bool:
    # The negative numbers are PIPE, STDOUT and DEVNULL.
    others = (None, -1, -2, -3, sys.stdout, sys.stderr)
    return any(options.get(stream) not in others for stream in ("stdout", "stderr"))


def _patch_system() -> None:
    original = os.system

    @wraps(original)
    def system(command: Any) -> Any:
        with hidden:
            return _process(command, {}, lambda c: {"returncode": original(c)})[0]["returncode"]

    os.system = system


def _patch_subprocess(module: Any) -> None:
    """`check_output`, `check_call` and `getoutput` go through these two."""
    original_run, original_call = module.run, module.call

    @wraps(original_run)
    def run(*args: Any, **options: Any) -> Any:
        if _writes_to_a_file(options):
            with hidden:
                return original_run(*args, **options)
        command = args[0] if args else options.pop("args", ())
        completed = None

        def start(command: Any) -> Values:
            nonlocal completed
            with hidden:
                completed = original_run(command, *args[1:], **options)
            return {name: getattr(completed, name) for name in ("returncode", "stdout", "stderr")}

        with hidden:
            result, replaced = _process(command, options, start)
            if not replaced:
                return completed
            as_text = any(map(options.get, ("text", "universal_newlines", "encoding", "errors")))
            streams = [result.get("stdout"), result.get("stderr")]
            if not as_text:  # JSON, in which an edit is given, has no bytes
                streams = [each.encode() if isinstance(each, str) else each for each in streams]
            completed = module.CompletedProcess(command, result["returncode"], *streams)
            if options.get("check"):
                completed.check_returncode()
            return completed

    @wraps(original_call)
    def call(*args: Any, **options: Any) -> Any:
        if _writes_to_a_file(options):
            with hidden:
                return original_call(*args, **options)
        command = args[0] if args else options.pop("args", ())

        def start(command: Any) -> Values:
            with hidden:
                return {"returncode": original_call(command, *args[1:], **options)}

        with hidden:
            return _process(command, options, start)[0]["returncode"]

    module.run, module.call = run, call
