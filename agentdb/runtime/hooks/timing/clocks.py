"""Project code's readings of the time and the date."""

import sys
import time
from typing import Any

from agentdb.core.objects import is_from_a_library
from agentdb.runtime.hooks.timing.taped import Reading
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope.scopes import Scope
from agentdb.runtime.tape.ambient import Ambient

_COUNTERS = ("time", "monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime")
# These read the clock unless they are given a time after this many arguments.
_CALENDAR = {"localtime": 0, "gmtime": 0, "ctime": 0, "asctime": 0, "strftime": 1}
DATES = ("now", "utcnow", "today")
OF_TIME = (*_COUNTERS, *(f"{name}_ns" for name in _COUNTERS), *_CALENDAR)


class Clock(Reading):
    def read(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, ambient = self._name, recorder_of(scope).ambient
        live = self.__wrapped__(*args, **kwargs)
        if name in _CALENDAR and args[_CALENDAR[name] :] not in ((), (None,)):
            return live
        clock = _clock_of(name, args)
        if ahead := ambient.clock_ahead(scope, clock):
            live = self._moved(live, ahead, args)
        parts = [*live, live.tm_zone, live.tm_gmtoff] if type(live) is time.struct_time else live
        source = f"{name} {args[0]}" if name.startswith(("strftime", "clock_gettime")) else name
        if name in DATES:  # as plain numbers, since its class and its zone may be anyone's
            parts = [getattr(live, field) for field in _FIELDS if hasattr(live, field)]
            source = f"{name} {len(parts)} {_zone_of(live)}"
        parts, served = self.taped(scope, source, parts)
        if not served:
            return live
        if name in DATES:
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
