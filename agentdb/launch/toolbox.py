"""The tools and the model that stand in for a program, from a file with `TOOLS` and `MODEL`."""

import inspect
import json
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Final

from agentdb.core.errors import BadInput, describe
from agentdb.core.messages import Message, Reply, assistant_message, text_of, tool_requests
from agentdb.core.signatures import annotated_signature
from agentdb.core.text import shorten
from agentdb.providers.registry import dialect_named

TIMEOUT_SECONDS: Final = 600
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array"}


def _settled(value: Any) -> Any:
    import asyncio  # slow to import, and every fork loads this module

    return asyncio.run(value) if inspect.iscoroutine(value) else value


class Toolbox:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Executes the file."""
        self.name = os.fspath(path)
        if not os.path.isfile(path):
            raise BadInput(f"There is no file {self.name}.")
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
        self.tools: Mapping[str, Callable[..., Any]] = tools
        self._model: Callable[[list[Any]], Any] | None = names.get("MODEL")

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

    def check_model(self, model: str | None) -> None:
        if self._model is not None:
            return
        if not (os.environ.get("OPENAI_BASE_URL") or os.environ.get("OPENAI_API_KEY")):
            raise BadInput(
                f"A live fork needs a model, and {self.name} defines no MODEL(messages).",
                "Define one, set OPENAI_BASE_URL or OPENAI_API_KEY, or use --strategy playback.",
            )
        if model is None:
            raise BadInput("The trace does not say which model it used.", "Name one with --model.")

    def ask(self, model: str | None, messages: list[Message], tools: list[Any]) -> Reply:
        """A failure is a reply with an error."""
        wire = [_in_openai_form(message) for message in messages]
        try:
            if self._model is None:
                return _ask_endpoint(
                    {"model": model, "messages": wire, **({"tools": tools} if tools else {})}
                )
            return Reply(_as_message(_settled(self._model(wire))))
        except Exception as error:
            return Reply(None, error=describe(error))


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


def _in_openai_form(message: Message) -> dict[str, Any]:
    content = message.get("content")
    wire = {"role": message["role"], "content": text_of(content)}
    if message["role"] == "tool":
        wire["content"] = wire["content"] or ("" if content in (None, "") else json.dumps(content))
        wire |= {"tool_call_id": message.get("call_id")} | (
            {"name": message["name"]} if "name" in message else {}
        )
    elif calls := tool_requests(content):
        functions = (
            (call.id, {"name": call.name, "arguments": json.dumps(call.args)}) for call in calls
        )
        wire["tool_calls"] = [
            {"id": id_, "type": "function", "function": f} for id_, f in functions
        ]
    elif isinstance(content, list) and any(
        isinstance(p, dict) and "image_url" in p for p in content
    ):
        wire["content"] = content
    return wire


def _ask_endpoint(request: dict[str, Any]) -> Reply:
    import urllib.error  # slow to import, and every fork loads this module
    import urllib.request

    base = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    # Some providers turn away urllib's own User-Agent.
    headers = {"Content-Type": "application/json", "User-Agent": "agentdb"}
    url = f"{base.rstrip('/')}/chat/completions"
    post = urllib.request.Request(url, json.dumps(request).encode(), headers)
    if key := os.environ.get("OPENAI_API_KEY"):
        post.add_unredirected_header("Authorization", f"Bearer {key}")
    try:
        with urllib.request.urlopen(post, timeout=TIMEOUT_SECONDS) as response:
            return dialect_named("openai.chat").read_reply(json.load(response))
    except urllib.error.HTTPError as refusal:
        with refusal:
            text = refusal.read().decode(errors="replace")
        return Reply(None, error=f"HTTP {refusal.code}: {shorten(text, 300)}")
