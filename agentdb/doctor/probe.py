"""Run with MODULE and a function's OWNER:NAME, this exits with 0 if the function gets hooked."""

import pkgutil
import sys
from importlib import import_module
from typing import Any

from agentdb.core.errors import describe
from agentdb.runtime import hooks
from agentdb.runtime.start.installing import install_hooks


def _stay_offline(event: str, _: Any) -> None:
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise OSError("agentdb doctor makes no requests")


def _why_not_hooked(module: str, function: str) -> str | None:
    sys.addaudithook(_stay_offline)
    install_hooks()
    try:
        import_module(module)
    except Exception as error:
        return f"It cannot be imported ({describe(error)})."
    try:
        # Its globals, since a wrapper takes on the original's `__module__`.
        if pkgutil.resolve_name(function).__globals__["__name__"].startswith(hooks.__name__):
            return None
    except (ImportError, AttributeError):
        pass
    return "Its hook does not take hold."


if __name__ == "__main__":
    sys.exit(_why_not_hooked(*sys.argv[1:]))
