"""`yield from`, for a caller that must know each time that control passes through."""

from collections.abc import Callable, Generator, Iterable
from typing import Any

from agentdb.source.project import hidden


def relay(
    source: Iterable[Any], on_item: Callable[[Any], Any], on_resume: Callable[[], None]
) -> Generator[Any, Any, Any]:
    """Yield `on_item(item)` for each item, and call `on_resume` before the source goes on.

    Whatever the consumer sends or throws in reaches the source, as it does with `yield from`.
    """

    def body() -> Generator[Any, Any, Any]:
        with hidden:
            return (yield from source)

    inner = body()
    advance: Callable[[Any], Any] = inner.send
    given: Any = None
    with hidden:
        while True:
            try:
                item = advance(given)
            except StopIteration as done:
                return done.value
            try:
                advance, given = inner.send, (yield on_item(item))
            except BaseException as error:  # GeneratorExit too
                advance, given = inner.throw, error
            on_resume()
