"""Websockets and other upgrades, which have no one outcome to serve, and so stay effects."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Final
from urllib.parse import urlsplit

from agentdb.runtime.hooks.effects.sockets import Upgrade, upgrade
from agentdb.runtime.scope.importer import when_imported
from agentdb.source.project import hidden

# By module: the class, the method that connects, and its URL given the same arguments.
_CLIENTS: Final[dict[str, tuple[str, str, Callable[..., Any]]]] = {
    "websockets.asyncio.client": ("connect", "connect", lambda self: self.uri),
    "websockets.sync.client": ("reconnect", "connect", lambda self: self.uri),
    "websocket": ("WebSocket", "connect", lambda self, url, **_: url),
}


class upgrading:
    """Around a request that is no step. `protocol` is its Upgrade header, if it has one."""

    def __init__(self, url: object, protocol: str | None = "websocket") -> None:
        name = protocol and _host_and_port(str(url))
        self._asked = Upgrade(name, str(protocol).lower() == "websocket") if name else None

    def __enter__(self) -> None:
        self._outer = upgrade.get()
        upgrade.set(self._asked or self._outer)

    def __exit__(self, *exception: object) -> None:
        upgrade.set(self._outer)


def _host_and_port(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        return f"{parts.hostname}:{parts.port or (443 if parts.scheme in ('wss', 'https') else 80)}"
    except ValueError:  # the library is about to say so
        return None


def install() -> None:
    for name, client in _CLIENTS.items():
        when_imported(name, partial(_patch, *client))


def _patch(owner: str, method: str, url_of: Callable[..., Any], module: Any) -> None:
    original: Any = getattr(getattr(module, owner, None), method, None)
    if original is None:  # in another version, it is still seen as a connection
        return

    @wraps(original)
    def connect(*args: Any, **options: Any) -> Any:
        with hidden, upgrading(url_of(*args, **options)):
            return original(*args, **options)

    @wraps(original)
    async def connect_async(*args: Any, **options: Any) -> Any:
        with hidden, upgrading(url_of(*args, **options)):
            return await original(*args, **options)

    patched = connect_async if inspect.iscoroutinefunction(original) else connect
    setattr(getattr(module, owner), method, patched)
