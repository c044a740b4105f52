"""Finding dates and times in a text, and telling whether one could be a reading of the clock."""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Final, NamedTuple

_MONTHS: Final = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_WEEKDAYS: Final = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_SECONDS: Final = 86_400


def _any_of(names: tuple[str, ...]) -> str:
    return "|".join((*names, *(name[:3] for name in names)))


_MONTH = rf"\b(?:{_any_of(_MONTHS)}|sept)\b\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?(?![\d:])"
_YEAR = r"20\d\d(?!\d)"
_ZONE = r"(?-i: ?(?:Z|UTC|GMT|[A-Z]{1,2}[SD]T|[CEW]ET)\b)?(?: ?[+-]\d\d:?\d\d(?![\d:]))?"
_HALF = r"\s?[ap]\.?m\b"
_FORMS: Final = {
    # 14:05, 2:05:09 PM, 14:05:09.123+01:00, and the 14-05-09 of a file's name.
    "time": rf"(?<![\d:])\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?!\d)(?:{_HALF})?{_ZONE}"
    rf"|(?<=\d[T_ ])\d\d-\d\d-\d\d(?!\d)|(?<=\d{{8}}[T_-])\d{{6}}(?!\d)|\b\d\d?{_HALF}"
    r"|\d\d?[时時]\d\d?分(?:\d\d?秒)?",
    # 2031-03-09, 9/3/31, 09.03.2031, 2031年3月9日 and 20310309.
    "date": r"(?<!\d)(?:\d{4}|\d\d?)[-/.年]\d\d?[-/.月](?:\d{4}|\d\d?)(?!\d)"
    r"|(?<![0-9a-f])20\d{6}(?![0-9a-f])",
    # March 9th, 2031; 9 Mar 2031; March 2031.
    "named": rf"(?:{_MONTH} +{_DAY}|\b{_DAY}(?: of)?[ -]{_MONTH}(?! +{_DAY})|{_MONTH})"
    rf"(?:,?[ -]{_YEAR})?",
    "weekday": rf"\b(?:{_any_of(_WEEKDAYS)})\b",
    # Seconds, or thousandths, millionths or billionths of one, since 1970. They may be part of a
    # name, as in END_1930831509 and run-1930831509.log.
    "epoch": r"(?<![0-9a-z.])[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?(?![0-9a-z])",
    "year": rf"(?<![\w.-]){_YEAR}(?![\w-])",
}
_STAMP: Final = re.compile("|".join(f"(?P<{k}>{form})" for k, form in _FORMS.items()), re.I)


class Period(NamedTuple):
    """From when to when a clock may have been read, in seconds since 1970."""

    start: float
    end: float

    def days(self, offset: int) -> Iterator[date]:
        """Its dates in the zone that is `offset` seconds ahead of UTC."""
        first, last = (int((moment + offset) // _DAY_SECONDS) for moment in self)
        return (date(1970, 1, 1) + timedelta(days) for days in range(first, last + 1))


class Stamp(NamedTuple):
    kind: str
    text: str
    start: int
    end: int

    @property
    def shape(self) -> str:
        """Its format: what stays the same when the clock moves on."""
        shape = re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", self.text))
        return " ".join(shape.replace("+", "-").split())

    @property
    def is_precise(self) -> bool:
        """Whether it gives a time to the second, and no round one such as a person would write."""
        return self.kind == "time" and self._time_of_day()[0] % 60 != 0

    def falls_in(self, period: Period, offset: int) -> bool:
        """Whether a clock `offset` seconds ahead of UTC showed this at some time in the period."""
        if self.kind == "epoch":
            return period.start - 1 <= int(self.text[:10]) <= period.end
        if self.kind == "time":
            seconds, precision = self._time_of_day()
            since_start = (seconds + precision - period.start - offset) % _DAY_SECONDS
            return since_start <= period.end - period.start + precision
        return any(map(self._names, period.days(offset)))

    def _time_of_day(self) -> tuple[int, int]:
        """The seconds since midnight, and for how many seconds a clock shows this."""
        clock = re.split(r"[.,+\sa-z]", self.text.lower())[0]
        if ":" in clock:
            clock = clock.partition("-")[0]  # without a zone that is behind UTC
        parts = [int(part) for part in re.findall(r"\d\d?", clock)]
        if half := re.search(r"\d\s?([ap])\.?m\b", self.text.lower()):
            parts[0] = parts[0] % 12 + 12 * (half[1] == "p")
        units = (3600, 60, 1)[: len(parts)]
        return sum(part * unit for part, unit in zip(parts, units, strict=True)), units[-1]

    def _names(self, day: date) -> bool:
        text = self.text.lower()
        numbers = [int(digits) for digits in re.findall(r"\d+", text)]
        if self.kind == "weekday":
            return _WEEKDAYS[day.weekday()].startswith(text)
        if self.kind == "year":
            return numbers == [day.year]
        if self.kind == "named":
            return _MONTHS[day.month - 1][:3] in text and set(numbers) <= {day.day, day.year}
        if len(numbers) == 1:
            return text == f"{day:%Y%m%d}"
        return any(
            numbers in ([y, day.month, day.day], [day.day, day.month, y], [day.month, day.day, y])
            for y in (day.year, day.year % 100)
        )


def stamps_in(text: str) -> list[Stamp]:
    return [
        Stamp(found.lastgroup or "", found[0], *found.span()) for found in _STAMP.finditer(text)
    ]
