"""Project code's calls of the clock, `random`, `uuid`, `time.sleep` and `traceback.format_exc`.

`instrument/readings.py` passes each reference that might be one of these through a `ReadingSite`.
Libraries get the real functions. The real one is always called too, so that it checks its
arguments and a seeded generator moves on.
"""

import sys
import time
from collections import deque
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, Final

from agentdb.core.events import digest
from agentdb.core.rebuild import rebuild
from agentdb.core.text import storable
from agentdb.core.values import encode
from agentdb.runtime import scope as scopes
from agentdb.runtime.ambient import Ambient
from agentdb.runtime.call import describe
from agentdb.runtime.project import hidden
from agentdb.runtime.scope import Scope
from agentdb.runtime.state.ties import state_of
from agentdb.runtime.timers import wait_in_turn

# Taped for one function and lane, between two steps. The rest are live.
MOST_CLOCK_READS: Final = 1000
MOST_DRAWS: Final = 10_000
MOST_TRACEBACKS: Final = 20  # of one error

_COUNTERS = ("time", "monotonic", "perf_counter")
# These read the clock unless they are given a time after this many arguments.
_CALENDAR = {"localtime": 0, "gmtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}
_DATES = ("now", "utcnow", "today")
# With the parameter that takes the items.
_PICKS = {"choice": "seq", "choices": "population", "sample": "population", "shuffle": "x"}
_DRAWS = (
    *("random", "randint", "randrange", "uniform", "getrandbits", "randbytes", "triangular"),
    *("gauss", "normalvariate", "lognormvariate", "expovariate", "betavariate", "gammavariate"),
    *("binomialvariate", "paretovariate", "weibullvariate", "vonmisesvariate"),
)
_UUIDS = ("uuid1", "uuid4", "uuid6", "uuid7")
_TRACEBACKS = ("format_exc", "format_exception")
_OF_TIME = (*_COUNTERS, *(f"{name}_ns" for name in _COUNTERS), *_CALENDAR)
NAMES: Final = frozenset((*_OF_TIME, "sleep", *_DATES, *_PICKS, *_DRAWS, *_UUIDS, *_TRACEBACKS))
MODULES: Final = ("time", "random", "uuid", "traceback")


class ReadingSite:
    """One reference in project code."""

    def __init__(self, function: str) -> None:
        self.function = function
        self.is_full = False

    def of(self, value: Any) -> Any:
        cls = type(value)
        if self.is_full or not (
            cls is BuiltinFunctionType or cls is MethodType or cls is FunctionType
        ):
            return value
        kind = _kind_of(value)
        return kind(value, self) if kind else value


def _kind_of(function: Any) -> "type[_Reading] | None":
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if owner is None:
        if name in _TRACEBACKS and function.__module__ == "traceback":
            return _Traceback
        return _Draw if name in _UUIDS and function.__module__ == "uuid" else None
    if owner is time:
        return _Sleep if name == "sleep" else _Clock if name in _OF_TIME else None
    if name in _DATES:
        is_date = isinstance(owner, type) and type(function) is BuiltinFunctionType
        dates = sys.modules.get("_datetime")
        return _Clock if is_date and dates and issubclass(owner, dates.date) else None
    random = sys.modules.get("random")
    # SystemRandom makes keys and tokens, which must be neither stored nor given out twice.
    if type(owner) is getattr(random, "Random", None):
        return _Pick if name in _PICKS else _Draw if name in _DRAWS else None
    return None


class _Reading:
    """Stands in for a function. It is no function itself, so a class does not bind it."""

    def __init__(self, function: Callable[..., Any], site: ReadingSite) -> None:
        self.__wrapped__ = function
        self._site = site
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
        with hidden:
            if scope is None or scope.in_transport:
                return self.__wrapped__(*args, **kwargs)
            return self.read(scope, args, kwargs)

    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def taped(self, scope: Scope, source: str, live: Any, most: int) -> tuple[Any, bool]:
        """The value to give the program, and whether it is from the tape."""
        ambient, function = scope.recorder.ambient, self._site.function
        if not ambient.admit(scope, function, source, most):
            if most == MOST_DRAWS:  # a clock must go on being moved
                ambient.rest(self._site)
            return live, False
        read = ambient.taped(scope, function, source)
        if read is None:
            ambient.warn_if_unseen(scope, function, source)
        ambient.note(scope, function, source, read.value if read else encode(live), read)
        return (rebuild(read.value, str), True) if read else (live, False)

    def note_generator(self, scope: Scope) -> None:
        """Tell each step around a draw where its generator stood, for when that step is served."""
        generator, recorder = getattr(self.__wrapped__, "__self__", None), scope.recorder
        for number in recorder.bodies_around(scope.step)[:-1] if generator else ():
            step = recorder.open_steps.get(number or 0)
            if step and generator not in (drawn := step.call.generators) and len(drawn) < 10:
                drawn[generator] = state_of(generator)

    def source(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """A value that was drawn within other bounds is not this call's."""
        given = (*args, *kwargs.values())
        shown = (str(each) for each in given if type(each) is int and abs(each) < 2**64)
        return " ".join((self.__name__, *shown))


class _Draw(_Reading):
    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.note_generator(scope)
        live = self.__wrapped__(*args, **kwargs)
        return self.taped(scope, self.source(args, kwargs), live, MOST_DRAWS)[0]


class _Pick(_Reading):
    """The positions are taped, since the items may be anything."""

    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.note_generator(scope)
        name = self.__name__
        if not args and _PICKS[name] in kwargs:
            args = (kwargs.pop(_PICKS[name]),)
        items: Any = args[0] if args else None
        sequences = (list,) if name == "shuffle" else (list, tuple, str, bytes, range, deque)
        if type(items) not in sequences or (type(items) is range and items[sys.maxsize :]):
            return self.__wrapped__(*args, **kwargs)
        places: Any = list(range(len(items))) if name == "shuffle" else range(len(items))
        live = self.__wrapped__(places, *args[1:], **kwargs)
        source = self.source((len(items), *args[1:]), kwargs)
        picked, _ = self.taped(scope, source, places if live is None else live, MOST_DRAWS)
        if name == "choice":
            return items[picked]
        chosen = [items[place] for place in picked]
        if name == "shuffle":
            items[:] = chosen
            return None
        return chosen


class _Clock(_Reading):
    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, ambient = self.__name__, scope.recorder.ambient
        live = self.__wrapped__(*args, **kwargs)
        if name in _CALENDAR and args[_CALENDAR[name] :] not in ((), (None,)):
            return live
        clock = name.removesuffix("_ns") if name.startswith(_COUNTERS) else "time"
        if ahead := ambient.clock_ahead(scope, clock):
            live = self._moved(live, ahead, args)
        parts = [*live, live.tm_zone, live.tm_gmtoff] if type(live) is time.struct_time else live
        source = f"{name} {args[0]}" if name == "strftime" else name
        if name in _DATES:  # as plain numbers, since its class and its zone may be anyone's
            parts = [getattr(live, field) for field in _FIELDS if hasattr(live, field)]
            source = f"{name} {len(parts)} {getattr(live, 'tzinfo', None)}"
        parts, served = self.taped(scope, source, parts, MOST_CLOCK_READS)
        if not served:
            return live
        if name in _DATES:
            value = live.replace(**dict(zip(_FIELDS, parts, strict=False)))
        else:
            value = time.struct_time(parts) if type(live) is time.struct_time else parts
        self._set_clock(ambient, clock, value)
        return value

    def _moved(self, live: Any, ahead: float, args: tuple[Any, ...]) -> Any:
        name = self.__name__
        if name.startswith(_COUNTERS):
            return live + (round(ahead * 1e9) if name.endswith("_ns") else ahead)
        moment = time.time() + ahead
        if name in _CALENDAR:
            given = time.localtime(moment) if name in ("asctime", "strftime") else moment
            return self.__wrapped__(*args[: _CALENDAR[name]], given)
        if name == "today":
            return type(live).fromtimestamp(moment)
        return live + sys.modules["datetime"].timedelta(seconds=ahead)

    def _set_clock(self, ambient: Ambient, clock: str, value: Any) -> None:
        name = self.__name__
        if name.startswith(_COUNTERS):
            ambient.set_clock(clock, value / 1e9 if name.endswith("_ns") else value)
        elif name == "utcnow":
            ambient.set_clock(clock, value.replace(tzinfo=sys.modules["datetime"].UTC).timestamp())
        elif hasattr(value, "timestamp"):
            ambient.set_clock(clock, value.timestamp())


_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond", "fold")


class _Traceback(_Reading):
    """A served step's exception has none of the frames that it had, and agents quote them."""

    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        live, redactor = self.__wrapped__(*args, **kwargs), scope.recorder.redactor
        given = (each for each in (*args, *kwargs.values()) if isinstance(each, BaseException))
        if (error := next(given, sys.exception())) is None:
            return live
        source = f"{self.__name__} {digest(storable(redactor.text(describe(error))))}"
        text = redactor.text(live if isinstance(live, str) else "\0".join(live))
        text, served = self.taped(scope, source, text, MOST_TRACEBACKS)
        if not served:
            return live
        text = redactor.restore(text)
        return text if isinstance(live, str) else text.split("\0")


class _Sleep(_Reading):
    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if kwargs or len(args) != 1:
            return self.__wrapped__(*args, **kwargs)
        wait_in_turn(scope, args[0], lambda seconds: bool(self.__wrapped__(seconds)))
        return None
