"""One module for each thing that is intercepted."""

from functools import cache


@cache
def install() -> None:
    """Put every hook in place, once. A hook does nothing where no run is being recorded."""
    from agentdb.runtime.capture import aiohttp, effects, httpx, lanes, system, urllib, urllib3

    for module in (aiohttp, effects, httpx, lanes, system, urllib, urllib3):
        module.install()
