"""A LiveKit worker's entrypoint as a chat: one job in this process, in text, with no room.

A worker would connect to a server and wait for a job. Here `run_app` is replaced by one that makes
up a job with LiveKit's own test doubles, waits for the agent's greeting, and then gives its session
one turn at a time. Speech models are made, since the program asks for them, but are never called.
"""

import asyncio
import logging
import os
import sys
from contextlib import suppress
from functools import partial, wraps
from importlib import import_module
from typing import Any, Final

from agentdb.runtime.chat.conversation import Conversation
from agentdb.runtime.chat.hosting import takes
from agentdb.source.project import hidden

# An entrypoint may never return, so a greeting is taken to be over after this much silence.
QUIET_SECONDS: Final = 1.0
_OF_THE_ROOM = ("room", "room_options", "room_input_options", "room_output_options")


def take_over(agents: Any, conversation: Conversation) -> None:
    cli = import_module("livekit.agents.cli")
    cli.run_app = cli.cli.run_app = partial(_serve, conversation=conversation)  # type: ignore[attr-defined]
    for model in (agents.inference.STT, agents.inference.TTS):
        model.__init__ = _without_credentials(model.__init__)


def _without_credentials(init: Any) -> Any:
    """Speech models are never called in text, but refuse to be made without a key."""

    @wraps(init)
    def lenient(self: Any, *args: Any, **options: Any) -> None:
        if not (os.environ.get("LIVEKIT_API_KEY") or os.environ.get("LIVEKIT_INFERENCE_API_KEY")):
            options = {"api_key": "unused", "api_secret": "unused", **options}
        with hidden:
            init(self, *args, **options)

    return lenient


def serve_declared(names: dict[str, Any], conversation: Conversation) -> None:
    """A worker file may only declare its server, and leave running it to `lk`."""
    kind = sys.modules["livekit.agents"].AgentServer
    if server := next((each for each in names.values() if isinstance(each, kind)), None):
        _serve(server, conversation)


def serve_if_agent(found: Any, conversation: Conversation) -> bool:
    """For a server, an Agent, or a class or function that makes one from no arguments."""
    agents = sys.modules["livekit.agents"]
    if isinstance(found, agents.AgentServer | agents.WorkerOptions):
        _serve(found, conversation)
        return True
    is_class = isinstance(found, type) and issubclass(found, agents.Agent)
    if not (is_class or isinstance(found, agents.Agent) or (takes(found) and not takes(found, ""))):
        return False

    async def entrypoint(_: Any) -> None:
        agent = found if isinstance(found, agents.Agent) else found()
        agent = await agent if asyncio.iscoroutine(agent) else agent
        if not isinstance(agent, agents.Agent):
            raise TypeError(f"{found.__name__} takes no text, and returns no LiveKit Agent")
        await agents.AgentSession(vad=None).start(agent)

    _serve(agents.WorkerOptions(entrypoint_fnc=entrypoint), conversation)
    return True


def _serve(server: Any, conversation: Conversation) -> None:
    agents = sys.modules["livekit.agents"]
    if not isinstance(server, agents.AgentServer):
        server = agents.AgentServer.from_server_options(server)
    if server._entrypoint_fnc is None:
        raise SystemExit("The AgentServer has no entrypoint. Mark one with @server.rtc_session().")
    conversation.prints_replies = False
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")
    with hidden:
        asyncio.run(_Job(agents, server, conversation).run())


class _Job:
    def __init__(self, agents: Any, server: Any, conversation: Conversation) -> None:
        self._agents, self._server, self._conversation = agents, server, conversation
        self._session: Any = None
        self._started = asyncio.Event()
        self._closed = self._has_failed = False
        self._described: dict[str, Any] = {}

    async def run(self) -> None:
        server, http = self._server, self._agents.utils.http_context
        room = import_module("livekit.agents.ipc.mock_room").create_mock_room()
        self._keep_to_text()
        with import_module("livekit.agents.testing").fake_job_context(room=room) as context:
            context._on_shutdown = self._close
            http._new_session_ctx()
            if server.setup_fnc:
                server.setup_fnc(context.proc)
            entry = asyncio.create_task(server._entrypoint_fnc(context))
            try:
                await self._await_greeting(entry)
                entry.add_done_callback(self._report_failure)
                await self._converse()
            finally:
                entry.cancel()
                if self._session:
                    await self._session.aclose()
                if server._session_end_fnc:
                    await server._session_end_fnc(context)
                for callback in context._shutdown_callbacks:
                    await callback("the chat is over")
                await http._close_http_ctx()

    def _keep_to_text(self) -> None:
        kind = self._agents.AgentSession
        start = kind.start

        @wraps(start)
        async def start_without_room(session: Any, *args: Any, **options: Any) -> Any:
            options = {name: value for name, value in options.items() if name not in _OF_THE_ROOM}
            if is_first := self._session is None:
                self._watch(session, args[0] if args else options["agent"])
            with hidden:
                result = await start(session, *args, **{**options, "record": False})
            if is_first:
                self._started.set()
            return result

        kind.start = start_without_room
        kind._text_only = True  # what LiveKit's text simulations set, to leave speech models out
        self._agents.llm.LLM.prewarm = lambda *_, **__: None  # a request that races the first turn

    def _watch(self, session: Any, agent: Any) -> None:
        self._session = session
        self._conversation.record("handoff", to=agent.id)
        session.on("conversation_item_added", self._on_item)
        session.on("error", self._on_error)
        session.on("close", self._close)

    def _on_item(self, event: Any) -> None:
        if getattr(item := event.item, "role", None) == "assistant":
            more = {"interrupted": True} if item.interrupted else {}
            self._conversation.reply(item.text_content or "", **more)

    def _on_error(self, event: Any) -> None:
        if not getattr(event.error, "recoverable", False):
            self._has_failed = True
            self._conversation.fail(getattr(event.error, "error", event.error))

    def _report_failure(self, entry: "asyncio.Task[None]") -> None:
        if not entry.cancelled() and (error := entry.exception()):
            self._conversation.fail(error)

    def _close(self, _: object) -> None:
        self._closed = True

    async def _await_greeting(self, entry: "asyncio.Task[None]") -> None:
        started = asyncio.create_task(self._started.wait())
        await asyncio.wait([entry, started], return_when=asyncio.FIRST_COMPLETED)
        if entry.done():
            entry.result()
            await asyncio.wait([started], timeout=QUIET_SECONDS)  # it may have left that to a task
        if self._session is None:
            raise RuntimeError("The entrypoint returned without starting an AgentSession")
        await started
        while not self._closed:
            entering = getattr(self._session._activity, "_on_enter_task", None)
            await asyncio.wait(filter(None, (entry, entering)), timeout=QUIET_SECONDS)
            is_speaking = self._session.current_speech is not None
            await self._settle()
            if not is_speaking:
                break
        if entry.done():
            entry.result()

    async def _settle(self) -> None:
        closing = import_module("livekit.agents.voice.agent_activity").ActivityClosedError
        with suppress(closing, RuntimeError):
            await self._session.wait_for_idle()
        self._closed |= self._session._is_closing()

    async def _converse(self) -> None:
        while not self._closed:
            self._describe()
            if (text := await self._conversation.next_turn_async()) is None:
                return
            self._has_failed = False
            try:
                await self._session.run(user_input=text)
            except Exception as error:
                if not self._has_failed:
                    self._conversation.fail(error)
            await self._settle()

    def _describe(self) -> None:
        """Record the active agent, and how it has changed if it is still the same one."""
        agent, before = self._session.current_agent, self._described
        tools = self._agents.llm.ToolContext([*self._session.tools, *agent.tools]).function_tools
        now = {"agent": agent.id, "tools": list(tools), "instructions": str(agent.instructions)}
        if now == before:
            return
        self._described = now
        self._conversation.record("agent", **now)
        if before.get("agent") == agent.id:
            changes = ["instructions updated"] * (now["instructions"] != before["instructions"])
            changes += (f"tool added: {name}" for name in tools if name not in before["tools"])
            changes += (f"tool removed: {name}" for name in before["tools"] if name not in tools)
            if changes:
                self._conversation.record("config", changes=changes)
