"""One module for each thing that is intercepted."""

from functools import cache


@cache
def install() -> None:
    """Put every hook in place, once. A hook does nothing where no run is being recorded."""
    from agentdb.runtime.capture import effects, httpx, lanes, system

    for module in (effects, httpx, lanes, system):
        module.install()
