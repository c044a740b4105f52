"""LiveKit Agents: function tools are steps, and handoffs are notes."""

import inspect
from contextlib import suppress
from copy import copy
from functools import wraps
from importlib import import_module
from types import MethodType
from typing import Any

from agentdb.runtime.hooks.frameworks.calls import (
    Arguments,
    FrameworkCall,
    acknowledge,
    declare,
    note_handoff,
    require,
    steering,
)
from agentdb.source.project import hidden

# What a tool can do to its session, which no stored result would do again.
_STEERING = {
    "AgentSession": ("update_agent", "_update_activity", "say", "generate_reply"),
    "Agent": ("update_instructions", "update_tools", "update_chat_ctx"),
    "AgentTask": ("complete",),
    "RunContext": ("update",),
}


def patch(module: Any) -> None:
    executors = import_module("livekit.agents.voice.tool_executor")
    execute, emit = executors._ToolExecutor.execute, module.AgentSession.emit
    prepare = executors.prepare_function_arguments
    require(execute, "tool", "run_ctx", "raw_arguments")
    require(prepare, "fnc", "json_arguments", "call_ctx")
    require(module.llm.FunctionTool, "func", "instance")
    require(emit, "event", "arg")
    owners = [(getattr(module, cls), name) for cls, names in _STEERING.items() for name in names]
    methods = [(owner, name, _steering(getattr(owner, name))) for owner, name in owners]

    @wraps(execute)
    async def execute_as_step(self: Any, *, tool: Any, run_ctx: Any, **rest: Any) -> Any:
        asked = run_ctx.function_call
        declare(asked.name)
        acknowledge(asked.name, asked.call_id)

        async def step(*args: Any, **keywords: Any) -> Any:
            call = _call_of(tool, run_ctx, dict(rest["raw_arguments"]))
            call.shown = lambda result: _without_agents(result, module.Agent)

            async def perform(now: Arguments) -> Any:
                given = args, keywords
                with hidden:
                    if now is not call.args:
                        given = prepare(fnc=tool, json_arguments=now, call_ctx=run_ctx)
                    result = await tool(*given[0], **given[1])
                # An agent cannot be stored, so only the body can make it again.
                call.reenter |= any(isinstance(each, module.Agent) for each in _parts(result))
                return result

            with hidden:
                return await call.run_async(perform)

        twin = copy(tool)
        twin._func, twin._instance = step, None
        with hidden:
            return await execute(self, tool=twin, run_ctx=run_ctx, **rest)

    @wraps(emit)
    def emit_and_note(self: Any, event: str, arg: Any) -> None:
        if event == "conversation_item_added" and getattr(arg.item, "old_agent_id", None):
            note_handoff(arg.item.old_agent_id, arg.item.new_agent_id)
        with hidden:
            emit(self, event, arg)

    executors._ToolExecutor.execute, module.AgentSession.emit = execute_as_step, emit_and_note
    for owner, name, method in methods:
        setattr(owner, name, method)


def _call_of(tool: Any, context: Any, args: Arguments) -> FrameworkCall:
    function = tool._func if tool._instance is None else MethodType(tool._func, tool._instance)
    call = FrameworkCall(context.function_call.name, args, context.function_call.call_id)
    if getattr(function, "__module__", None) != "livekit.agents.llm.mcp":
        call.function = function
    with suppress(ValueError):  # the session has none
        call.context["session.userdata"] = context.userdata
    return call


def _parts(result: Any) -> list[Any]:
    return list(result) if isinstance(result, list | tuple | set | frozenset) else [result]


def _without_agents(result: Any, agent: Any) -> Any:
    if not any(isinstance(each, agent) for each in _parts(result)):
        return result
    parts = [{"handoff": each.id} if isinstance(each, agent) else each for each in _parts(result)]
    return parts if len(parts) > 1 else parts[0]


def _steering(method: Any) -> Any:
    def steer(*args: Any, **options: Any) -> Any:
        with hidden, steering():
            return method(*args, **options)

    async def steer_async(*args: Any, **options: Any) -> Any:
        with hidden, steering():
            return await method(*args, **options)

    return wraps(method)(steer_async if inspect.iscoroutinefunction(method) else steer)
