"""A subprocess that one call runs to its end, as a step. `popen.py` has all the others."""

import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from typing import Any

from agentdb.runtime.hooks.housekeeping import accountable_scope
from agentdb.runtime.hooks.processes.command import (
    name_of,
    note_if_python,
    real_folder,
    values_of,
)
from agentdb.runtime.scope.importer import when_imported
from agentdb.runtime.tools.tool_call import plain_call
from agentdb.source.project import hidden

Values = dict[str, Any]


def install() -> None:
    _patch_system()
    when_imported("subprocess", _patch_subprocess)
    if os.name == "posix":
        when_imported("subprocess", partial(_patch_by, "popen"))
        when_imported("ptyprocess.ptyprocess", partial(_patch_by, "terminal"))


def _patch_by(ours: str, module: Any) -> None:
    """Load one of our modules only once the program has need of it."""
    import_module(f"{__package__}.{ours}").patch(module)


def take_step(
    kind: str, name: str, values: Values, perform: Callable[[Values], Any]
) -> tuple[Any, bool]:
    """The outcome, and whether it stands in for `perform`, which gets the values as edited."""
    with hidden:
        scope = accountable_scope()
        if scope is None:
            return perform(values), False
        call = plain_call(scope, kind, name, values)
        result = call.run(lambda changed: perform(changed or values))
        return result, not call.has_own_result


def _process(command: Any, options: Values, start: Callable[[Any], Values]) -> tuple[Values, bool]:
    """Return a command's result, and whether it stands in for `start`, which runs the command.

    An edit of the step's input or folder is written into `options`.
    """
    scope = accountable_scope()
    if scope is None:
        with hidden:
            return start(command), False
    values = values_of(scope.run, command, options.get("cwd"))
    if options.get("input") is not None:
        values["input"] = options["input"]

    def perform(now: Values) -> Values:
        if "input" in now:
            options["input"] = now["input"]
        if now.get("cwd") != values.get("cwd"):
            options["cwd"] = real_folder(scope.run.project.root, now["cwd"])
        note_if_python(scope, now["command"])
        with hidden:
            return start(command if now["command"] == values["command"] else now["command"])

    with hidden:
        result, replaced = take_step("process", name_of(values["command"]), values, perform)
    # An edit may give just the output.
    given = result if isinstance(result, dict) else {"stdout": str(result)}
    return {"returncode": 0, **given}, replaced


def _is_redirected(options: Values) -> bool:
    """Whether the output goes to a file or pipe of the program's. `Popen` then takes the step."""
    # The negative numbers are PIPE, STDOUT and DEVNULL.
    others = (None, -1, -2, -3, sys.stdout, sys.stderr)
    return any(options.get(stream) not in others for stream in ("stdout", "stderr"))


def _patch_system() -> None:
    original = os.system

    @wraps(original)
    def system(command: Any) -> Any:
        options: Values = {}

        def start(command: Any) -> Values:
            if "cwd" in options:
                import shlex

                command = f"cd {shlex.quote(options['cwd'])} || exit; {os.fsdecode(command)}"
            with hidden:
                return {"returncode": original(command)}

        with hidden:
            return _process(command, options, start)[0]["returncode"]

    os.system = system


def _patch_subprocess(module: Any) -> None:
    """`check_output`, `check_call` and `getoutput` go through these two."""
    original_run, original_call = module.run, module.call

    @wraps(original_run)
    def run(*args: Any, **options: Any) -> Any:
        if _is_redirected(options):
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
        if _is_redirected(options):
            with hidden:
                return original_call(*args, **options)
        command = args[0] if args else options.pop("args", ())

        def start(command: Any) -> Values:
            with hidden:
                return {"returncode": original_call(command, *args[1:], **options)}

        with hidden:
            return _process(command, options, start)[0]["returncode"]

    module.run, module.call = run, call
