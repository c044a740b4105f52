"""Spans: names for parts of a run, which nest as in `triage/billing`."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentdb.core.text import storable
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.block import Block
from agentdb.runtime.scope.scopes import within


def span(name: str) -> Block[None]:
    """Name the steps made inside the block, such as those of one sub-agent."""
    return Block(_span(name))


@contextmanager
def _span(name: str) -> Iterator[None]:
    scope, name = scopes.current(), storable(str(name))
    if scope is None:
        yield
        return
    path = f"{scope.span}/{name}" if scope.span else name
    with within(scope._replace(span=path)):
        yield
