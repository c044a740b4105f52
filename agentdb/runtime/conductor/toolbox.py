"""The tools and the model that stand in for a program, from a file with `TOOLS` and `MODEL`."""

import inspect
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from agentdb.core.errors import BadInput, describe
from agentdb.core.messages import Message, assistant_message
from agentdb.core.signatures import annotated_signature
from agentdb.core.text import shorten
from agentdb.runtime.tools import decorator

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array"}


def _settled(value: Any) -> Any:
    if not inspect.iscoroutine(value):
        return value
    import asyncio  # slow to import

    return asyncio.run(value)


class Toolbox:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Executes the file."""
        self.name = os.fspath(path)
        sys.path.insert(0, str(Path(path).absolute().parent))
        try:
            names = runpy.run_path(self.name, run_name=Path(path).stem)
        except (Exception, SystemExit) as error:
            raise BadInput(f"Loading {self.name} failed: {describe(error)}") from None
        tools = names.get("TOOLS")
        if isinstance(tools, list | tuple):
            tools = {getattr(each, "__name__", ""): each for each in tools}
        if not isinstance(tools, Mapping) or not all(map(callable, tools.values())):
            raise BadInput(
                f"{self.name} has no table of tools.", 'For example: TOOLS = {"search": search}'
            )
        self.tools = {name: _undecorated(function) for name, function in tools.items()}
        self.model: Callable[[list[Any]], Any] | None = names.get("MODEL")

    def call(self, name: str, args: dict[str, Any]) -> Any:
        if name not in self.tools:
            raise LookupError(f"there is no tool called {name}")
        function = self.tools[name]
        return _settled(function(args) if _takes_a_dict(function, args) else function(**args))

    def spec(self, name: str, example: dict[str, Any]) -> dict[str, Any]:
        """A tool in OpenAI's form, from its signature, or else from a recorded call of it."""
        function = self.tools[name]
        kinds = {key: type(value) for key, value in example.items()}
        if not _takes_a_dict(function, example):
            plain = (
                p for p in _parameters(function) if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            )
            kinds |= {p.name: _type_of(p) or kinds.get(p.name, dict) for p in plain}
        properties = {
            k: {"type": _JSON_TYPES[t]} if t in _JSON_TYPES and t is not list else {}
            for k, t in kinds.items()
        }
        described = {"name": name, "description": inspect.getdoc(function) or ""}
        parameters = {"type": "object", "properties": properties}
        return {"type": "function", "function": {**described, "parameters": parameters}}

    def ask(self, messages: list[dict[str, Any]]) -> Message:
        """Return what MODEL replies to messages in OpenAI's form."""
        assert self.model is not None
        return _as_message(_settled(self.model(messages)))


def _undecorated(function: Any) -> Any:
    """Take off `@agentdb.tool`, or each call would be a step inside a step."""
    code = getattr(function, "__code__", None)
    return function.__wrapped__ if code and code.co_filename == decorator.__file__ else function


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(annotated_signature(function).parameters.values())
    except ValueError:
        return []


def _type_of(parameter: inspect.Parameter) -> type | None:
    """Under `from __future__ import annotations`, an annotation is the type's name."""
    return next((t for t in _JSON_TYPES if parameter.annotation in (t, t.__name__)), None)


def _takes_a_dict(function: Callable[..., Any], args: dict[str, Any]) -> bool:
    """Whether it is written as `lambda args: ...`, rather than with a parameter for each."""
    if len(parameters := _parameters(function)) != 1:
        return False
    [only] = parameters
    if _type_of(only):
        return False
    return (
        only.kind is not only.VAR_KEYWORD and only.name not in args and only.default is only.empty
    )


def _as_message(said: Any) -> Message:
    """MODEL may return text, a message, `{"tool": ..., "args": ...}`, or a list of those calls."""
    said = said.model_dump() if hasattr(said, "model_dump") else said
    calls = said if isinstance(said, list) else [said]
    if all(isinstance(call, dict) and "tool" in call for call in calls):
        text = "".join(call.get("text") or "" for call in calls)
        said = {"content": text, "tool_calls": [{**call, "name": call["tool"]} for call in calls]}
    try:
        return assistant_message(said)
    except ValueError as why:
        raise ValueError(f"MODEL returned {shorten(repr(said), 80)}, and {why}") from None
