"""The HTTP side. One worker thread decodes, commits and builds, so the loop always answers."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Final

from aiohttp import web
from aiohttp.http import HttpProcessingError

from agentdb.core.errors import StoreError
from agentdb.server import otlp
from agentdb.server.access import Refusal, check_request
from agentdb.server.collector import Collector

PATH: Final = "/v1/traces"
MAX_REQUESTS: Final = 32  # each may hold a whole body in memory
_BODY_SECONDS: Final = 30.0
_STOP_SECONDS: Final = 5.0
_TICK_SECONDS: Final = 0.2
_RETRY: Final = {"Retry-After": "1"}


class Receiver:
    def __init__(
        self, collector: Collector, token: str | None, max_body: int, say: Callable[[str], None]
    ) -> None:
        self._collector, self._token, self._max_body, self._say = collector, token, max_body, say
        self._worker = ThreadPoolExecutor(1)
        self._requests = 0
        # Whether the latest attempt to write runs failed.
        self._stuck = False
        self._said: set[int] = set()

    def run(self, listener: socket.socket) -> None:
        """Until SIGINT or SIGTERM. Requests that are under way are then answered."""
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        with self._worker:
            asyncio.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def on_signal(number: int, frame: object) -> None:
            signal.signal(number, signal.SIG_DFL)  # a second one kills, which loses nothing
            if not loop.is_closed():
                loop.call_soon_threadsafe(stop.set)

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)
        app = web.Application(client_max_size=self._max_body)
        app.router.add_route("*", "/{path:.*}", self._answer)
        runner = web.AppRunner(
            app, access_log=None, auto_decompress=False, shutdown_timeout=_STOP_SECONDS
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            host, port = listener.getsockname()[:2]
            self._say(f"Listening on http://{f'[{host}]' if ':' in host else host}:{port}{PATH}")
            while not stop.is_set():
                if not await self._build():
                    await asyncio.sleep(_TICK_SECONDS)
        finally:
            await runner.cleanup()

    async def _build(self) -> bool:
        try:
            more = await asyncio.wrap_future(self._worker.submit(self._collector.build_due))
        except StoreError as error:
            if not self._stuck:
                self._say(f"warning: {error.message} Exporters are told to try again.")
            self._stuck = True
            return False
        if self._stuck:
            self._say("The store can be written again.")
        self._stuck = False
        return more

    async def _answer(self, request: web.Request) -> web.Response:
        kind = otlp.PROTOBUF if request.content_type == otlp.PROTOBUF else otlp.JSON
        try:
            zipped = self._check(request)
            self._requests += 1
            try:
                job = self._worker.submit(self._take, await self._body(request), kind, zipped)
                export = await asyncio.wrap_future(job)
            finally:
                self._requests -= 1
        except Refusal as refusal:
            self._say_once(refusal.status, f"Answered {refusal.status}: {refusal.message}")
            body = otlp.failure(refusal.message, kind)
            return web.Response(
                status=refusal.status, body=body, content_type=kind, headers=refusal.headers
            )
        if export.problem:
            self._say_once(200, export.problem)
        return web.Response(body=export.reply(kind), content_type=kind)

    def _say_once(self, status: int, text: str) -> None:
        """Many exporters hide errors, and one that is set up wrongly repeats them for ever."""
        if status not in self._said:
            self._said.add(status)
            self._say(f"warning: {text}")

    def _check(self, request: web.Request) -> bool:
        """All that can be refused without the body. Returns whether that is gzipped."""
        check_request(request.headers, self._token)
        if request.path != PATH:
            raise Refusal(404, f"Only traces are received, at {PATH}.")
        if request.method != "POST":
            raise Refusal(405, f"{PATH} takes only POST.", {"Allow": "POST"})
        # A page can send neither type to another site without asking first, which is refused.
        if request.content_type not in (otlp.PROTOBUF, otlp.JSON):
            raise Refusal(415, f"The Content-Type must be {otlp.PROTOBUF} or {otlp.JSON}.")
        encoding = request.headers.get("Content-Encoding", "").strip().lower()
        if encoding not in ("", "identity", "none", "gzip"):
            message = "The Content-Encoding must be gzip, or left out."
            raise Refusal(415, message, {"Accept-Encoding": "gzip"})
        if (request.content_length or 0) > self._max_body:
            raise otlp.too_large(self._max_body)
        if self._stuck:
            raise Refusal(503, "The store is locked, full or cannot be written.", _RETRY)
        if self._requests >= MAX_REQUESTS:
            raise Refusal(429, f"{MAX_REQUESTS} requests are under way already.", _RETRY)
        return encoding == "gzip"

    async def _body(self, request: web.Request) -> bytes:
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                return await request.read()
        except web.HTTPRequestEntityTooLarge:
            raise otlp.too_large(self._max_body) from None
        except TimeoutError:
            raise Refusal(408, f"The body took over {_BODY_SECONDS:.0f} seconds to come.") from None
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            raise Refusal(400, "The body was cut short.") from None

    def _take(self, body: bytes, kind: str, zipped: bool) -> otlp.Export:
        export = otlp.read_export(otlp.unzipped(body, self._max_body) if zipped else body, kind)
        try:
            self._collector.receive(export.spans)
        except RecursionError:
            raise Refusal(400, "Cannot read the body: it is nested too deeply.") from None
        except StoreError as error:
            self._say_once(507, error.message)  # the path is not for whoever sent this
            raise Refusal(503, "The spans cannot be stored just now.", _RETRY) from None
        return export


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for each request that is not valid HTTP, as well as answering it."""
    error = record.exc_info and record.exc_info[1]
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)
