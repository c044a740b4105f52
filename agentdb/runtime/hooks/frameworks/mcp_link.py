"""A connection to an MCP server that is made only once a request has to be performed."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from contextvars import Context
from functools import partial
from importlib import import_module
from typing import Any, Self

from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.scopes import Lane, Scope, within

anyio: Any = import_module("anyio")  # the SDK's dependency, not ours


class Link:
    def __init__(self, transport: Any, scope: Scope) -> None:
        """`transport` is the SDK's context manager, not yet entered."""
        self._transport = transport
        # The server's process and the transport's own requests belong to the steps that they carry.
        self._quiet = scope._replace(lane=Lane(), in_transport=True)
        self._lock, self._opened, self._closed = anyio.Lock(), anyio.Event(), anyio.Event()
        self._tasks: Any = None
        self._failure: Exception | None = None
        self.streams: Any = None
        # What the server would have been told by now, had it been there.
        self.backlog: list[Callable[[], Awaitable[Any]]] = []
        # The contexts of the requests that are being performed.
        self.asking: list[Context] = []

    async def __aenter__(self) -> None:
        with within(self._quiet):
            self.streams = await self._transport.__aenter__()
        self._opened.set()

    async def __aexit__(self, *exception: Any) -> Any:
        with within(self._quiet):
            return await self._transport.__aexit__(*exception)

    async def put_off(self, stack: AsyncExitStack) -> None:
        """The task that enters a transport must also leave it, so it will need one of its own."""
        self._tasks = await stack.enter_async_context(anyio.create_task_group())
        stack.callback(self._closed.set)

    async def connect(self) -> None:
        if self.streams and not self.backlog:
            return
        async with self._lock:
            with within(self._quiet):
                if tasks := self._tasks:
                    self._tasks = None
                    tasks.start_soon(self._hold)
                await self._opened.wait()
                if self._failure:
                    raise self._failure
                while self.backlog:
                    await self.backlog[0]()
                    del self.backlog[0]

    async def _hold(self) -> None:
        try:
            async with self:
                await self._closed.wait()
        except Exception as error:
            if self.streams:
                raise
            self._failure = error
            self._opened.set()

    async def send(self, item: Any) -> None:
        method = getattr(item.message, "method", None)
        if method and hasattr(item.message, "id") and not self.asking:
            # No step stands for it: it is a subscription, or the program has wrapped the streams.
            self.notice(method)
            await self.connect()
        if self.streams:
            with within(self._quiet):  # the transport sends in the sender's context
                await self.streams[1].send(item)
        else:
            self.backlog.append(partial(self.send, item))

    def notice(self, what: str) -> None:
        if (scope := scopes.current()) and not scope.in_transport:
            recorder_of(scope).fence.notice(scope, "network", f"mcp:{what}")

    async def receive(self) -> Any:
        await self._opened.wait()
        if self._failure:  # the request that met it reports it
            await self._closed.wait()
            raise anyio.EndOfStream
        return await self.streams[0].receive()


class End:
    """What a session is given in place of the transport's read stream (0) or write stream (1)."""

    def __init__(self, link: Link, index: int) -> None:
        self.link, self._index = link, index
        self.send, self.receive = link.send, link.receive

    @property
    def last_context(self) -> Context | None:
        """The session handles a message in this, so a sampling callback is part of its tool."""
        return self.link.asking[-1].copy() if self.link.asking else None

    def __getattr__(self, name: str) -> Any:
        if self.link.streams is None:
            raise AttributeError(name)
        return getattr(self.link.streams[self._index], name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        if self.link.streams:
            await self.link.streams[self._index].aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
