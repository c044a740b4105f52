"""LangChain's tools, whoever calls them: an agent, a ToolNode or the program.

`BaseTool.run` validates the input, fires callbacks and handles errors around `_run`, whose value is
the tool's own. So `run` is given a copy of the tool in which `_run` is the step.
"""

import copy
import gc
from functools import wraps
from typing import Any

from agentdb.runtime.hooks.frameworks.calls import (
    Arguments,
    FrameworkCall,
    acknowledge,
    declare,
    require,
)
from agentdb.runtime.hooks.frameworks.langgraph import Interrupts
from agentdb.runtime.scope import scopes
from agentdb.source.project import hidden


def patch(module: Any) -> None:
    base = module.BaseTool
    init, run, arun = base.__init__, base.run, base.arun
    for method in (run, arun):
        require(method, "tool_input", "config", "tool_call_id")
    require(base._to_args_and_kwargs, "tool_input", "tool_call_id")
    require(base._filter_injected_args, "tool_input")

    @wraps(init)
    def init_and_declare(tool: Any, /, *args: Any, **fields: Any) -> None:
        with hidden:
            init(tool, *args, **fields)
        declare(tool.name)

    @wraps(run)
    def run_as_step(tool: Any, /, tool_input: Any, *args: Any, **options: Any) -> Any:
        with hidden:
            if scopes.current():
                tool = _Invocation(tool, tool_input, options, base).stand_in()
            return run(tool, tool_input, *args, **options)

    @wraps(arun)
    async def arun_as_step(tool: Any, /, tool_input: Any, *args: Any, **options: Any) -> Any:
        with hidden:
            if scopes.current():
                tool = _Invocation(tool, tool_input, options, base).async_stand_in()
            return await arun(tool, tool_input, *args, **options)

    base.__init__, base.run, base.arun = init_and_declare, run_as_step, arun_as_step
    if base.__subclasses__():  # tools may have been made before `agentdb.record()`
        for found in gc.get_objects():
            if type.__subclasscheck__(base, type(found)) and "name" in vars(found):
                declare(found.name)


class _Invocation:
    """One call of `run` or `arun`."""

    def __init__(self, tool: Any, given: Any, options: dict[str, Any], base: Any) -> None:
        self._tool = tool
        self._base = base
        self._is_text = not isinstance(given, dict)
        args = {"input": given} if self._is_text else tool._filter_injected_args(given)
        self._injected = {} if self._is_text else {k: given[k] for k in given if k not in args}
        context = {**_configured(options.get("config")), **self._injected}
        self._call = FrameworkCall(tool.name, args, options.get("tool_call_id"), context=context)
        acknowledge(tool.name, self._call.call_id)  # its input may yet be found invalid

    def stand_in(self) -> Any:
        call, body = self._call, self._tool._run
        call.function = getattr(self._tool, "func", None) or body

        @wraps(body)  # LangChain reads the signature to see what to inject
        def run(*positional: Any, **named: Any) -> Any:
            def perform(args: Arguments) -> Any:
                interrupts.are_live()
                with hidden:
                    return self._apply(body, args, positional, named)

            with hidden, Interrupts(call) as interrupts:
                return call.run(perform)

        return self._copy_with(_run=run)

    def async_stand_in(self) -> Any:
        tool, call, body = self._tool, self._call, self._tool._arun
        method = tool._run if type(tool)._arun is self._base._arun else body
        call.function = getattr(tool, "coroutine", None) or getattr(tool, "func", None) or method

        @wraps(body)
        async def run(*positional: Any, **named: Any) -> Any:
            async def perform(args: Arguments) -> Any:
                interrupts.are_live()
                with hidden:
                    return await self._apply(body, args, positional, named)

            with hidden, Interrupts(call) as interrupts:
                return await call.run_async(perform)

        return self._copy_with(_arun=run)

    def _copy_with(self, **methods: Any) -> Any:
        twin = copy.copy(self._tool)
        vars(twin).update(methods)
        return twin

    def _apply(self, body: Any, args: Arguments, positional: Any, named: Arguments) -> Any:
        with hidden:
            if args is not self._call.args:  # edited, so they are validated and converted afresh
                given = args["input"] if self._is_text else {**args, **self._injected}
                positional, parsed = self._tool._to_args_and_kwargs(given, self._call.call_id)
                named = {**named, **parsed}
            return body(*positional, **named)


def _configured(config: Any) -> Arguments:
    """What the program put in the config, without LangGraph's own machinery."""
    values = (config or {}).get("configurable") or {}
    own = {k: v for k, v in values.items() if not str(k).startswith(("__", "checkpoint_"))}
    return {"config": own} if own else {}
