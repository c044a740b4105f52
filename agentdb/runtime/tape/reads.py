"""One taped read of the clock or of chance, and what keeps such reads."""

from typing import Any, NamedTuple, Protocol

from agentdb.runtime.scope.scopes import Scope


class Read(NamedTuple):
    value: Any  # as a JSON tree
    after: int  # the latest step that had started


class Reads(Protocol):
    """The part of `Ambient` that generators are taped through."""

    def count(self, scope: Scope, function: Any, source: str) -> int: ...

    def taped(self, scope: Scope, function: str, source: str) -> Read | None: ...

    def note(
        self, scope: Scope, function: str, source: str, value: Any, like: Read | None
    ) -> None: ...

    def note_at(self, inside: int | None, place: tuple[Any, ...], value: Any) -> None: ...
