"""The MCP SDK's client: a tool call is a tool step, and any other request an http step."""

import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import copy_context
from functools import partial, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentdb.runtime.hooks.frameworks.calls import Arguments, FrameworkCall, require, running_call
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.scopes import Scope
from agentdb.runtime.tools.detection import adapted_names
from agentdb.source.project import hidden

if TYPE_CHECKING:
    from agentdb.runtime.hooks.frameworks.mcp_link import Link

_TRANSPORTS = {
    "stdio": "stdio_client",
    "streamable_http": "streamable_http_client",
    "sse": "sse_client",
}
# Requests that set a session up, which a server that joins late must hear too.
_SETTING_UP = ("initialize", "logging/setLevel", "resources/subscribe", "resources/unsubscribe")
# These change with the SDK's version and with tracing, and do not change the answer.
_UNMATCHED = ("_meta", "clientInfo")


def patch(module: Any) -> None:
    if not hasattr(module, "ClientSession"):
        return  # someone else's `mcp`
    links = import_module(f"{__package__}.mcp_link")
    dispatcher = import_module("mcp.shared.jsonrpc_dispatcher").JSONRPCDispatcher
    original = dispatcher.send_raw_request
    require(original, "method", "params")
    require(dispatcher, "write_stream")
    cells = {}
    for transport, name in _TRANSPORTS.items():
        # Programs import these by name, so the generator inside each is what has to be replaced.
        opener = getattr(import_module(f"mcp.client.{transport}"), name)
        cells[transport] = opener.__closure__[opener.__code__.co_freevars.index("func")]

    @wraps(original)
    async def send_raw_request(self: Any, method: str, params: Any, *args: Any, **rest: Any) -> Any:
        def send(params: Any) -> Any:
            return original(self, method, params, *args, **rest)

        with hidden:
            # A subscription has no one outcome to serve.
            if not isinstance(self._write_stream, links.End) or method == "subscriptions/listen":
                return await send(params)
            return await _request(self._write_stream.link, method, params, send)

    dispatcher.send_raw_request = send_raw_request
    for transport, cell in cells.items():
        cell.cell_contents = _linking(cell.cell_contents, transport, links)


def _linking(generator: Any, transport: str, links: Any) -> Any:
    original = asynccontextmanager(generator)

    @wraps(generator)
    async def connect(*args: Any, **options: Any) -> AsyncIterator[Any]:
        scope, real = scopes.current(), original(*args, **options)
        with hidden:
            async with AsyncExitStack() as stack:
                if scope is None or scope.in_transport or _recorded_without_adapter(scope):
                    yield await stack.enter_async_context(real)
                    return
                link = links.Link(real, scope)
                call = _http("connect", {"transport": transport})
                await call.run_async(lambda _: stack.enter_async_context(link))
                if link.streams is None:
                    await link.put_off(stack)
                yield links.End(link, 0), links.End(link, 1)

    return connect


def _recorded_without_adapter(scope: Scope) -> bool:
    tape = recorder_of(scope).tape
    if tape is None or not recorder_of(scope).prefix.is_serving:
        return False
    return all(step.name != "mcp connect" for step in tape.recording.steps.values())


def _http(method: str, params: Arguments) -> FrameworkCall:
    body = {key: value for key, value in params.items() if key not in _UNMATCHED}
    return FrameworkCall(f"mcp {method}", {"method": method, "body": body}, kind="http")


async def _request(link: "Link", method: str, params: Any, send: Any) -> Any:
    sent = False

    async def perform(params: Any) -> Any:
        nonlocal sent
        sent, context = True, copy_context()
        link.asking.append(context)
        try:
            with hidden:
                await link.connect()
                return await send(params)
        finally:
            link.asking[:] = [each for each in link.asking if each is not context]

    with hidden:
        if method == "tools/call":
            result = await _call_tool(link, params, perform)
            return result if sent else _as_tool_result(result)
        call = _http(method, params or {})
        result = await call.run_async(
            lambda now: perform(params if now is call.args else {**(params or {}), **now["body"]})
        )
    if method == "tools/list":  # so that a framework's wrapper of a call is no second step
        adapted_names.update(tool.get("name") for tool in result.get("tools", ()))
    if not sent and method in _SETTING_UP:
        link.backlog.append(partial(send, params))
    return result


async def _call_tool(link: "Link", params: Any, perform: Any) -> Any:
    call = FrameworkCall(params["name"], params.get("arguments") or {})

    def perform_with(args: Arguments) -> Any:
        link.notice(call.name)  # so that nothing runs the step's body again unasked
        return perform(params if args is call.args else {**params, "arguments": args})

    with hidden:
        # A framework's tool that has no function behind it is this very call, and a step already.
        if (outer := running_call()) and outer.function is None and not outer.reenter:
            return await perform_with(call.args)
        return await call.run_async(perform_with)


def _as_tool_result(value: Any) -> Any:
    """An edit may give just the tool's value, which is wrapped as the SDK's server wraps one."""
    if isinstance(value, dict) and "resultType" in value:
        return value
    if not (isinstance(value, dict) and isinstance(value.get("content"), list)):
        text = value if isinstance(value, str) else json.dumps(value)
        structured = value if isinstance(value, dict) else {"result": value}
        value = {"content": [{"type": "text", "text": text}], "structuredContent": structured}
    return {**value, "resultType": "complete"}
