"""The stand-in for a function whose results are taped, such as `time.time`.

`readings.py` says which functions get one. `clocks.py` and `draws.py` say how each is read.
"""

from collections.abc import Callable
from typing import Any

from agentdb.core.rebuild import rebuild
from agentdb.core.values import encode
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.scopes import Scope
from agentdb.runtime.tape.ambient import MOST_READS
from agentdb.source.project import hidden


class Reference:
    """One place where project code names a function that may be taped."""

    def __init__(self, function: str) -> None:
        self.function = function  # the one that the place is in
        # The stand-in that it last gave for a function in a long loop, to save making it again.
        self.in_loop: Reading | None = None


class Reading:
    """Stands in for a function. It is no function itself, so a class does not bind it."""

    def __init__(self, function: Callable[..., Any], site: Reference) -> None:
        self.__wrapped__ = function
        self._site = site
        self._name: str = function.__name__
        self._owner: Any = getattr(function, "__self__", None)
        self.__doc__, self.__module__ = function.__doc__, function.__module__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)  # for isinstance(), and so for `inspect`

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == getattr(other, "__wrapped__", other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return (next, (iter([self.__wrapped__]),))  # another process gets the function itself

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        scope = scopes.current()
        try:
            if scope is None or scope.in_transport:
                return self.__wrapped__(*args, **kwargs)
            return self.read(scope, args, kwargs)
        except BaseException:
            with hidden:  # only now, as a loop may make millions of reads
                raise

    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def taped(self, scope: Scope, source: str, live: Any) -> tuple[Any, bool]:
        """The value to give the program, and whether it is from the tape."""
        ambient, function = recorder_of(scope).ambient, self._site.function
        nth = ambient.count(scope, function, source)
        read = ambient.taped(scope, function, source)
        if read is None and nth <= MOST_READS + 1:
            ambient.report_missing(scope, function, source, nth)
        if nth > MOST_READS:
            return live, False
        if nth > 1:
            self._site.in_loop = self
        ambient.note(scope, function, source, read.value if read else encode(live), read)
        return (rebuild(read.value, str), True) if read else (live, False)

    def source(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """A value that was drawn within other bounds is not this call's."""
        given = (*args, *kwargs.values())
        shown = (str(each) for each in given if type(each) is int and abs(each) < 2**64)
        return " ".join((self._name, *shown))
