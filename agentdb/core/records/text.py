"""The keys of `data` that hold text, whatever the kind of event."""

from collections.abc import Callable
from typing import Any, Final

from agentdb.core.events import Event

# These may hold the program's own text, and so its secrets.
_FREE_TEXT: Final = frozenset(
    ("error", "exception", "text", "span", "command", "program", "returned")
)
# The store's views show these as plain text.
SHOWN_KEYS: Final = ("command", "error", "finish_reason", "provider", "span", "text", "value")


def rewrite_free_text(event: Event, rewrite: Callable[[Any], Any]) -> None:
    """Replace each value of `data` that may hold the program's own text. A value may be a tree."""
    for name in _FREE_TEXT.intersection(event.data):
        event.data[name] = rewrite(event.data[name])
