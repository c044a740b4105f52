"""Project code's calls of the clock, `random`, `uuid`, `time.sleep` and `traceback.format_exc`.

`instrument/readings.py` passes each reference that might be one of these through a `ReadingSite`.
Libraries get the real functions. The real one is always called too, so that it checks its
arguments and a seeded generator moves on.
"""

import sys
import time
from collections.abc import Callable, MutableSequence, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, Final

from agentdb.core.events import digest
from agentdb.core.objects import is_from_a_library
from agentdb.core.rebuild import rebuild
from agentdb.core.text import storable
from agentdb.core.values import encode
from agentdb.runtime import scope as scopes
from agentdb.runtime.ambient import MOST_READS, Ambient
from agentdb.runtime.call import describe
from agentdb.runtime.generators import Stretch
from agentdb.runtime.project import hidden
from agentdb.runtime.scope import Scope
from agentdb.runtime.state.ties import state_of
from agentdb.runtime.timers import wait_in_turn

# Of one error, between two steps. A served step causes one, so any more have their own frames.
MOST_TRACEBACKS: Final = 20

_COUNTERS = ("time", "monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime")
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
# numpy's own names. It shares some of those above too.
_NUMPY_DRAWS = (
    *("rand", "randn", "random_sample", "integers", "permutation", "permuted", "normal"),
    *("standard_normal", "multivariate_normal", "lognormal", "binomial", "multinomial", "poisson"),
    *("exponential", "beta", "gamma", "dirichlet", "geometric", "laplace", "gumbel", "zipf"),
)
_PLAIN_ARGUMENTS = frozenset((int, float, list, tuple, range, type(None)))
_UUIDS = ("uuid1", "uuid4", "uuid6", "uuid7")
_TRACEBACKS = ("format_exc", "format_exception")
_OF_TIME = (*_COUNTERS, *(f"{name}_ns" for name in _COUNTERS), *_CALENDAR)
NAMES: Final = frozenset(
    (*_OF_TIME, "sleep", *_DATES, *_PICKS, *_DRAWS, *_NUMPY_DRAWS, *_UUIDS, *_TRACEBACKS)
)
MODULES: Final = ("time", "random", "uuid", "traceback", "numpy.random")


class ReadingSite:
    """One reference in project code."""

    def __init__(self, function: str) -> None:
        self.function = function
        # The stand-in that it last gave for a function in a long loop, to save making it again.
        self.in_loop: _Reading | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return (ReadingSite, (self.function,))  # cloudpickle sends code to other processes

    def of(self, value: Any) -> Any:
        cls = type(value)
        if not (cls is BuiltinFunctionType or cls is MethodType or cls is FunctionType):
            return value
        if cls is MethodType and not _is_plain_method(value):
            return value
        if (last := self.in_loop) is not None and last.__wrapped__ == value:
            return last
        kind = _kind_of(value)
        return kind(value, self) if kind else value


def _is_plain_method(method: Any) -> bool:
    """A method may be made of any object, whose attributes and `==` are the program's code."""
    cls = type(method.__func__)
    return cls is FunctionType or cls.__name__ == "cython_function_or_method"


def _kind_of(function: Any) -> "type[_Reading] | None":
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if owner is None:
        if name in _TRACEBACKS and function.__module__ == "traceback":
            return _Traceback
        return _Draw if name in _UUIDS and function.__module__ == "uuid" else None
    if owner is time:
        return _Sleep if name == "sleep" else _Clock if name in _OF_TIME else None
    if name in _DATES:
        is_date = issubclass(type(owner), type) and type(function) is BuiltinFunctionType
        dates = sys.modules.get("_datetime")
        return _Clock if is_date and dates and issubclass(owner, dates.date) else None
    random: Any = sys.modules.get("random")
    cls = type(owner)
    if cls.__module__ in ("numpy.random._generator", "numpy.random.mtrand"):
        return _NumpyDraw
    if not hasattr(random, "SystemRandom") or not issubclass(cls, random.Random):
        return None
    # SystemRandom makes keys and tokens, which must be neither stored nor given out twice.
    if issubclass(cls, random.SystemRandom):
        return None
    if type(function) is MethodType and function.__module__ != "random":
        return None  # a subclass's own method, which may return anything
    return _Pick if name in _PICKS else _Draw if name in _DRAWS else None


class _Reading:
    """Stands in for a function. It is no function itself, so a class does not bind it."""

    def __init__(self, function: Callable[..., Any], site: ReadingSite) -> None:
        self.__wrapped__ = function
        self._site = site
        self._stretch: Stretch | None = None
        self._name: str = function.__name__
        self._owner: Any = getattr(function, "__self__", None)
        self._is_of_random = type(self._owner).__module__ == "random"  # and not of a subclass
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
        ambient, function = scope.recorder.ambient, self._site.function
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

    def stretch(
        self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Stretch | None:
        """The stretch that this draw is part of. Its twin is given the arguments a second time."""
        if not self._is_of_random:
            return None
        if (args or kwargs) and not {*map(type, (*args, *kwargs.values()))} <= _PLAIN_ARGUMENTS:
            return None
        stretch = self._stretch
        if stretch is None or stretch.scope is not scope or not stretch.is_current:
            stretch = scope.recorder.ambient.generators.stretch_of(scope, self._owner)
            self._stretch = stretch
        return stretch

    def note_generator(self, scope: Scope) -> None:
        """Tell each step around a draw where its generator stood, for when that step is served."""
        generator, recorder = self._owner, scope.recorder
        for number in recorder.bodies_around(scope.step)[:-1] if self._is_of_random else ():
            step = recorder.open_steps.get(number or 0)
            if step and generator not in (drawn := step.call.generators) and len(drawn) < 10:
                drawn[generator] = state_of(generator)

    def source(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """A value that was drawn within other bounds is not this call's."""
        given = (*args, *kwargs.values())
        shown = (str(each) for each in given if type(each) is int and abs(each) < 2**64)
        return " ".join((self._name, *shown))


class _Draw(_Reading):
    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        stretch = self.stretch(scope, args, kwargs)
        if stretch is None:
            self.note_generator(scope)
        live = self.__wrapped__(*args, **kwargs)
        if stretch:
            twins = getattr(stretch.twin, self._name)(*args, **kwargs)
            if stretch.take(live, twins):
                return twins
        return self.taped(scope, self.source(args, kwargs), live)[0]


class _Pick(_Reading):
    """The positions are taped, since the items may be anything."""

    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.note_generator(scope)
        name = self._name
        if not args and _PICKS[name] in kwargs:
            args = (kwargs.pop(_PICKS[name]),)
        items: Any = args[0] if args else None
        if not _can_pick_from(items, name):
            return self.__wrapped__(*args, **kwargs)
        picked = self._positions(scope, len(items), args[1:], kwargs)
        if name == "choice":
            return items[picked]
        chosen = [items[place] for place in picked]
        if name != "shuffle":
            return chosen
        for place, item in enumerate(chosen):
            items[place] = item
        return None

    def _positions(
        self, scope: Scope, size: int, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        name = self._name

        def pick(method: Callable[..., Any]) -> Any:
            places = list(range(size)) if name == "shuffle" else range(size)
            picked = method(places, *args, **kwargs)
            return places if name == "shuffle" else picked

        stretch = self.stretch(scope, args, kwargs)
        live = pick(self.__wrapped__)
        if stretch:
            twins = pick(getattr(stretch.twin, name))
            if stretch.take(live, twins):
                return twins
        return self.taped(scope, self.source((size, *args), kwargs), live)[0]


def _can_pick_from(items: Any, name: str) -> bool:
    """Whether to pick positions does just what the call itself would."""
    cls = type(items)
    if cls is range and items[sys.maxsize :]:
        return False
    if name == "shuffle":
        return issubclass(cls, MutableSequence)
    is_array = cls is getattr(sys.modules.get("numpy"), "ndarray", None) and items.ndim > 0
    return issubclass(cls, Sequence) or (is_array and name != "sample")


class _NumpyDraw(_Reading):
    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._site.in_loop = self
        scope.recorder.ambient.generators.before_numpy_draw(scope, self._owner)
        return self.__wrapped__(*args, **kwargs)


class _Clock(_Reading):
    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, ambient = self._name, scope.recorder.ambient
        live = self.__wrapped__(*args, **kwargs)
        if name in _CALENDAR and args[_CALENDAR[name] :] not in ((), (None,)):
            return live
        clock = _clock_of(name, args)
        if ahead := ambient.clock_ahead(scope, clock):
            live = self._moved(live, ahead, args)
        parts = [*live, live.tm_zone, live.tm_gmtoff] if type(live) is time.struct_time else live
        source = f"{name} {args[0]}" if name.startswith(("strftime", "clock_gettime")) else name
        if name in _DATES:  # as plain numbers, since its class and its zone may be anyone's
            parts = [getattr(live, field) for field in _FIELDS if hasattr(live, field)]
            source = f"{name} {len(parts)} {_zone_of(live)}"
        parts, served = self.taped(scope, source, parts)
        if not served:
            return live
        if name in _DATES:
            value = live.replace(**dict(zip(_FIELDS, parts, strict=False)))
        else:
            value = time.struct_time(parts) if type(live) is time.struct_time else parts
        if clock:
            self._set_clock(ambient, clock, value)
        return value

    def _moved(self, live: Any, ahead: float, args: tuple[Any, ...]) -> Any:
        name = self._name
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
        name = self._name
        if name.startswith(_COUNTERS):
            ambient.set_clock(clock, value / 1e9 if name.endswith("_ns") else value)
        elif name == "utcnow":
            ambient.set_clock(clock, value.replace(tzinfo=sys.modules["datetime"].UTC).timestamp())
        elif hasattr(value, "timestamp"):
            ambient.set_clock(clock, value.timestamp())


def _clock_of(name: str, args: tuple[Any, ...]) -> str:
    """The clock that a live reading carries on from. It is empty for one such as CPU time."""
    if name.startswith("clock_gettime"):
        return {time.CLOCK_REALTIME: "time", time.CLOCK_MONOTONIC: "monotonic"}.get(args[0], "")
    if name.startswith(("process_time", "thread_time")):
        return ""
    return name.removesuffix("_ns") if name.startswith(_COUNTERS) else "time"


def _zone_of(moment: Any) -> str:
    """A time zone of the program's own goes by its class, as its text may hold an address."""
    zone = getattr(moment, "tzinfo", None)
    return str(zone) if is_from_a_library(type(zone)) else type(zone).__name__


_FIELDS = ("year", "month", "day", "hour", "minute", "second", "microsecond", "fold")


class _Traceback(_Reading):
    """A served step's exception has none of the frames that it had, and agents quote them."""

    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        live, redactor = self.__wrapped__(*args, **kwargs), scope.recorder.redactor
        given = (each for each in (*args, *kwargs.values()) if isinstance(each, BaseException))
        if (error := next(given, sys.exception())) is None:
            return live
        source = f"{self._name} {digest(storable(redactor.text(describe(error))))}"
        text = redactor.text(live if isinstance(live, str) else "\0".join(live))
        if not scope.recorder.ambient.admit(scope, self._site, source, MOST_TRACEBACKS):
            return live
        text, served = self.taped(scope, source, text)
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
