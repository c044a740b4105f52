"""One module for each thing that is intercepted."""

from functools import cache
from importlib import import_module

_MODULES = (
    "aiohttp",
    "done_sets",
    "effects",
    "frameworks",
    "futures",
    "httpx",
    "jobs",
    "lanes",
    "prompts",
    "stdin",
    "system",
    "timeouts",
    "urllib",
    "urllib3",
)


@cache
def install() -> None:
    """Put every hook in place, once. A hook does nothing where no run is being recorded."""
    for name in _MODULES:
        import_module(f"{__name__}.{name}").install()
