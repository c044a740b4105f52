"""How a typed record reads and writes the event that it stands for.

    trip = GuardTrip.from_event(event)
    trip.ticket                              # event.data["turn"]
    Note(text="retrying").to_event()         # Event("note", data={"text": "retrying"})

A record holds its event and nothing else, and each field reads or writes one column or one key of
that event. This has three consequences:

- Nothing is lost on a round trip. Keys that this version does not know stay where they were.
- `from_event` and `to_event` copy nothing, so they are cheap enough for every step of a long run.
- Setting a field changes the event. Call `copy` first if the event belongs to a recording.

Type checkers see records as dataclasses with keyword arguments. They are not built by `dataclasses`
because that would add half a millisecond for each kind to the start of every program.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any, ClassVar, Final, Self, dataclass_transform

from agentdb.core.events import Event

_REQUIRED: Final[Any] = object()


def column(name: str, if_null: Any = None, /, *, default: Any = _REQUIRED) -> Any:
    """Declare a field that is stored in the column `name`.

    A null reads as `default`. A field without a default must be given when a record is built, but
    an imported event may still lack it, and then it reads as `if_null`.
    """
    fallback = if_null if default is _REQUIRED else default
    stored = attrgetter(f"_event.{name}")

    def read(fields: "Fields") -> Any:
        value = stored(fields)
        return fallback if value is None else value

    def write(fields: "Fields", value: Any) -> None:
        setattr(fields._event, name, value)

    return property(stored if fallback is None else read, write)


def key(
    name: str, if_absent: Any = None, /, *, default: Any = _REQUIRED, always: bool = False
) -> Any:
    """Declare a field that is stored under the key `name` of `data`.

    To keep events small, setting a field to None or to its default removes the key, unless it is
    `always` stored. A field without a default is always stored, and reads as `if_absent` in an
    imported event that lacks it.
    """
    is_always_stored = always or default is _REQUIRED
    fallback = if_absent if default is _REQUIRED else default

    def read(fields: "Fields") -> Any:
        return fields._event.data.get(name, fallback)

    def write(fields: "Fields", value: Any) -> None:
        if is_always_stored or (value is not None and value != fallback):
            fields._event.data[name] = value
        else:
            fields._event.data.pop(name, None)

    return property(read, write)


def flag(name: str, /, *, default: bool, stored_as: bool | int = True) -> Any:
    """Declare a field that is true when the key `name` is set, and is left out when false."""

    def read(fields: "Fields") -> bool:
        return bool(fields._event.data.get(name, default))

    def write(fields: "Fields", is_set: bool) -> None:
        if is_set:
            fields._event.data[name] = stored_as
        else:
            fields._event.data.pop(name, None)

    return property(read, write)


def computed(read: Callable[[Event], Any], write: Callable[[Event, Any], None], **_: Any) -> Any:
    """Declare a field whose stored form differs from its value. It may be given a `default`."""
    return property(
        lambda fields: read(fields._event), lambda fields, value: write(fields._event, value)
    )


class _Slotted(type):
    """Gives every record empty slots, so that setting a misspelled field raises an error."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> "_Slotted":
        namespace.setdefault("__slots__", ())
        return super().__new__(cls, name, bases, namespace)


@dataclass_transform(kw_only_default=True, field_specifiers=(column, key, flag, computed))
class Fields(metaclass=_Slotted):
    """Some typed fields of one event: a whole record, or a group of a record's fields."""

    __slots__ = ("_event",)
    KIND: ClassVar[str] = ""

    def __init__(self, **values: Any) -> None:
        self._event = Event(self.KIND)
        for name, value in values.items():
            setattr(self, name, value)

    @classmethod
    def from_event(cls, event: Event) -> Self:
        """Return the typed view of `event`. The two share their contents."""
        fields = object.__new__(cls)
        fields._event = event
        return fields

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        """Return the typed view of an event's `data` alone, for a reader that has no more."""
        return cls.from_event(Event(cls.KIND, data=data))

    def copy(self) -> Self:
        """Return a record whose fields can be set without changing this one."""
        return self.from_event(replace(self._event, data=dict(self._event.data)))

    def update(self, other: "Fields") -> None:
        """Take over every key that is set in `other`, which was built by itself."""
        self._event.data.update(other._event.data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other._event == self._event

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._event!r})"


def _set_inherited(event: Event, is_inherited: bool) -> None:
    event.inherited = int(is_inherited)


class Record(Fields):
    """The fields that any event may have. An event of an unknown kind can be read as this."""

    at: float | None = column("at", default=None)  # seconds since the epoch
    file: str | None = column("file", default=None)
    line: int | None = column("line", default=None)
    # JSON text. The store moves a long value out of the event, so read it with `Store.value`.
    value: str | None = column("value", default=None)
    # Whether a fork took it over from its parent.
    inherited: bool = computed(lambda event: bool(event.inherited), _set_inherited, default=False)
    # Whether it holds more than the run's own doings, such as a tool's history in the user's home
    # folder. No export has such events.
    is_local: bool = flag("local", default=False)

    @classmethod
    def describes(cls, event: Event) -> bool:
        """Return whether `event` is one of these. A few kinds are shared by two records."""
        return event.kind == cls.KIND

    def to_event(self) -> Event:
        return self._event

    @property
    def seq(self) -> int:
        """Its place among the run's events, once it has been read from a store."""
        return self._event.seq

    @property
    def content(self) -> str | None:
        """The address of its value, if the store has moved that out of the event."""
        return self._event.content


class BetweenSteps(Record):
    """Something that happened between two steps, or in the body of one."""

    latest_step: int = column("step", default=0)  # the last that had started
    inside: int | None = column("parent_step", default=None)  # the step whose body was running
