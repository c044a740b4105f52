"""Reading a stopped program: its variables, and expressions."""

import _thread
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from types import FrameType
from typing import Any, Final

from agentdb.core.errors import Refused, describe
from agentdb.core.objects import attributes_of
from agentdb.core.preview import is_definition, preview
from agentdb.core.redaction import Redactor
from agentdb.core.text import shorten
from agentdb.core.values import to_json
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.frames import evaluate, variables
from agentdb.runtime.scope.scopes import Scope

MOST_PARTS: Final = 500
MOST_TEXT: Final = 200_000
EVAL_SECONDS: Final = 10.0
_SEQUENCES = (list, tuple, set, frozenset, deque)


def _parts(value: Any, redactor: Redactor) -> list[tuple[str, Any]]:
    """Found without running any of the program's code."""
    cls = type(value)
    if issubclass(cls, dict):
        items = islice(dict.items(value), MOST_PARTS)
        return [(k if type(k) is str else preview(k, redactor), v) for k, v in items]
    if base := next((base for base in _SEQUENCES if issubclass(cls, base)), None):
        return [(str(n), v) for n, v in enumerate(islice(base.__iter__(value), MOST_PARTS))]
    if is_definition(value) or cls.__module__ == "builtins":
        return []
    return [(str(k), v) for k, v in attributes_of(value).items() if str(k)[:2] != "__"]


def _names_a_secret(name: str, redactor: Redactor) -> bool:
    """Return whether the redactor would hide an ordinary text that has this name."""
    ordinary = "x" * 20
    return bool(redactor.tree({name: ordinary})[name] != ordinary)


def list_variables(
    namespace: dict[str, Any], path: Sequence[str], redactor: Redactor
) -> list[dict[str, Any]]:
    """A frame's variables, or the parts of the one that `path` leads to."""
    parts = list(variables(namespace).items())
    secret = None
    for name in path:
        named = dict(parts)
        if name not in named:
            raise Refused(f"There is no {'.'.join(path)} here.")
        parts = _parts(named[name], redactor)
        if secret is None and _names_a_secret(name, redactor):
            secret = name  # so is all that lies inside it
    return [
        {
            "name": redactor.text(name),
            "value": preview(value, redactor, secret or name),
            "type": type(value).__name__,
            "has_parts": bool(_parts(value, redactor)),
        }
        for name, value in parts
    ]


def evaluate_safely(scope: Scope, expression: str, frames: list[FrameType]) -> dict[str, Any]:
    """In a thread of its own, so that one that never ends does not take the program with it."""
    recorder = recorder_of(scope)
    redactor, unrecorded = recorder.redactor, recorder.lines.unrecorded

    def compute() -> dict[str, Any]:
        scopes.active.set(scope._replace(in_transport=True))
        unrecorded.add(_thread.get_ident())
        try:
            value = evaluate(expression, frames)
            text = redactor.dump(value)
            shown = shorten_whole(redactor.text(repr(value)))
        finally:
            unrecorded.discard(_thread.get_ident())
        cut = to_json({"$py": "opaque", "why": f"more than {MOST_TEXT:,} characters"})
        return {"json": text if len(text) <= MOST_TEXT else cut, "shown": shown}

    return _within_time(compute, redactor)


def shorten_whole(text: str) -> str:
    return text if len(text) <= MOST_TEXT else f"{text[:MOST_TEXT]}…"


def _within_time(compute: Callable[[], dict[str, Any]], redactor: Redactor) -> dict[str, Any]:
    outcome: list[dict[str, Any] | BaseException] = []
    done = _thread.allocate_lock()
    done.acquire()

    def attempt() -> None:
        try:
            outcome.append(compute())
        except BaseException as error:
            outcome.append(error)
        done.release()

    thread = _thread.start_new_thread(attempt, ())
    if not done.acquire(timeout=EVAL_SECONDS):
        import ctypes

        interrupt = ctypes.py_object(KeyboardInterrupt)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), interrupt)
        raise Refused(f"The expression was given up after {EVAL_SECONDS:.0f} seconds.")
    if isinstance(result := outcome[0], BaseException):
        raise Refused(f"The expression raised {shorten(redactor.text(describe(result)), 2000)}")
    return result
