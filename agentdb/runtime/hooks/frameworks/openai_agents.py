"""The OpenAI Agents SDK: function tools are steps, agents are spans, and handoffs are notes."""

import json
from copy import copy
from functools import wraps
from importlib import import_module
from typing import Any

from agentdb.runtime.hooks.frameworks.calls import (
    Arguments,
    FrameworkCall,
    acknowledge,
    declare,
    note_handoff,
    parse_arguments,
    replace_function,
    require,
)
from agentdb.runtime.scope.spans import span
from agentdb.source.project import hidden


def patch(module: Any) -> None:
    if not hasattr(module, "set_default_openai_key"):
        return  # someone else's `agents`
    tool, loop = import_module("agents.tool"), import_module("agents.run_internal.run_loop")
    require(tool._FailureHandlingFunctionToolInvoker, "invoke_tool_impl")
    invoke = tool._invoke_function_tool_with_metadata
    patches = [
        (invoke, _invoking, ("function_tool", "context", "arguments")),
        (loop.execute_function_tool_calls, _acknowledging, ("tool_runs",)),
        (loop.execute_handoffs, _handing_off, ("public_agent", "run_handoffs")),
        (loop.run_single_turn, _in_span, ("bindings",)),
        (loop.run_single_turn_streamed, _in_span, ("bindings",)),
        (loop.resolve_interrupted_turn, _in_span, ("bindings",)),
    ]
    for function, _, parameters in patches:
        require(function, *parameters)
    for function, wrap, _ in patches:
        replace_function(function, wraps(function)(wrap(function)))


def _invoking(original: Any) -> Any:
    async def invoke(*, function_tool: Any, context: Any, **rest: Any) -> Any:
        tool = copy(function_tool)
        if hasattr(invoker := function_tool.on_invoke_tool, "_invoke_tool_impl"):
            # Below the failure handler, which turns an exception into a text for the model.
            tool.on_invoke_tool = copy(invoker)
            step = _as_step(invoker._invoke_tool_impl, function_tool, context)
            tool.on_invoke_tool._invoke_tool_impl = step
        else:
            tool.on_invoke_tool = _as_step(invoker, function_tool, context)
        with hidden:
            return await original(function_tool=tool, context=context, **rest)

    return invoke


def _as_step(invoke: Any, tool: Any, context: Any) -> Any:
    function = getattr(tool, "__wrapped__", invoke)
    origin = getattr(tool._tool_origin, "type", None)

    @wraps(invoke)  # the SDK reads from the annotations which context to pass
    async def step(given: Any, text: str) -> Any:
        call = FrameworkCall(
            tool.name,
            parse_arguments(text),
            context.tool_call_id,
            None if origin in ("mcp", "agent_as_tool") else function,
            {"ctx.context": context.context, "ctx.usage": context.usage},
            # An agent's own steps are served instead, so its usage, hooks and approvals repeat.
            reenter=origin == "agent_as_tool",
        )

        def perform(args: Arguments) -> Any:
            if args is call.args:
                return invoke(given, text)
            context._function_tool_arguments = None  # as parsed for an approval
            return invoke(given, json.dumps(args))

        with hidden:
            return await call.run_async(perform)

    return step


def _acknowledging(original: Any) -> Any:
    async def execute(**options: Any) -> Any:
        for run in options["tool_runs"]:
            declare(run.tool_call.name)
            acknowledge(run.tool_call.name, run.tool_call.call_id)
        with hidden:
            return await original(**options)

    return execute


def _handing_off(original: Any) -> Any:
    async def execute(**options: Any) -> Any:
        for run in options["run_handoffs"]:
            acknowledge(run.tool_call.name, run.tool_call.call_id)
        with hidden:
            result = await original(**options)
        if target := getattr(result.next_step, "new_agent", None):
            note_handoff(options["public_agent"].name, target.name)
        return result

    return execute


def _in_span(original: Any) -> Any:
    async def one_round(*args: Any, **options: Any) -> Any:
        agent = (options.get("bindings") or args[1]).public_agent
        for tool in agent.tools:
            if hasattr(tool, "params_json_schema"):
                declare(tool.name)
        with hidden, span(agent.name):
            return await original(*args, **options)

    return one_round
