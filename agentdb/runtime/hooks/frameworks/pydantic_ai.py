"""Pydantic AI: each tool call is a step, inside the framework's hooks, retries and approvals."""

import json
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import replace
from functools import wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from agentdb.runtime.hooks.frameworks.calls import (
    Arguments,
    FrameworkCall,
    acknowledge,
    declare,
    parse_arguments,
    require,
)
from agentdb.source.project import hidden


def patch(_: Any) -> None:
    manager = import_module("pydantic_ai.tool_manager").ToolManager
    processor = import_module("pydantic_ai._tool_execution")._ToolCallProcessor
    execute, sort_calls = manager._raw_execute, processor.__post_init__
    require(execute, "validated")
    require(processor, "tool_manager", "tool_calls")

    @wraps(sort_calls)
    def sort_and_acknowledge(self: Any) -> None:
        with hidden:
            sort_calls(self)
        for call in self.tool_calls:
            kind = getattr(self.tool_manager.get_tool_def(call.tool_name), "kind", None)
            # The program answers an external call itself, and may have a function for an output.
            if kind != "external":
                acknowledge(call.tool_name, call.tool_call_id)
            if kind in ("function", "unapproved"):
                declare(call.tool_name)

    @wraps(execute)
    async def execute_as_step(self: Any, validated: Any, **options: Any) -> Any:
        if tool := _with_step(validated.tool, validated):
            validated = replace(validated, tool=tool)
        else:
            toolset, self = self.toolset, copy(self)
            self.toolset = _stepping(toolset, validated)
        with hidden:
            return await execute(self, validated, **options)

    manager._raw_execute, processor.__post_init__ = execute_as_step, sort_and_acknowledge


def _with_step(tool: Any, validated: Any) -> Any:
    """A copy of a function's tool in which just the function is the step. None for other tools."""
    if hasattr(tool, "source_tool"):
        source = _with_step(tool.source_tool, validated)
        return source and replace(tool, source_tool=source)
    if not hasattr(tool, "call_func"):
        return None
    function = getattr(getattr(tool.call_func, "__self__", None), "function", tool.call_func)

    def call_func(args: Arguments, context: Any) -> Awaitable[Any]:
        return _step(validated, function, args, lambda args: tool.call_func(args, context))

    return replace(tool, call_func=call_func)


def _stepping(toolset: Any, validated: Any) -> Any:
    """Stands in for a toolset that has no function to show, such as an MCP server."""

    def call_tool(name: str, args: Arguments, *rest: Any) -> Awaitable[Any]:
        return _step(validated, None, args, lambda args: toolset.call_tool(name, args, *rest))

    return SimpleNamespace(call_tool=call_tool)


def _step(
    validated: Any, function: Any, args: Arguments, invoke: Callable[[Arguments], Awaitable[Any]]
) -> Awaitable[Any]:
    """`args` are the model's arguments after validation, which edited ones go through too."""
    asked, context = validated.call, validated.ctx
    supplied = parse_arguments(asked.args)
    given = {"ctx.deps": context.deps, "ctx.usage": context.usage}
    call = FrameworkCall(asked.tool_name, supplied, asked.tool_call_id, function, given)

    def perform(now: Arguments) -> Awaitable[Any]:
        if now is supplied:
            return invoke(args)
        validate = validated.tool.args_validator.validate_json
        return invoke(validate(json.dumps(now), context=context.validation_context))

    return call.run_async(perform)
