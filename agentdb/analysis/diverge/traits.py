"""Gathering observations over many runs into traits: things that a run either has or has not."""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Final

from agentdb.analysis.diverge.observations import Field, Observation

MAX_VALUES: Final = 1000  # distinct ones of a field that are followed; past that it is an id
MAX_FIELDS: Final = 20_000
MAX_OPTIONAL: Final = 200  # fields of one tool that only some calls have

_COUNTS = ("calls", "identical calls")


class Column:
    """Runs, each with the moment at which it showed something, and perhaps a number."""

    __slots__ = ("moments", "numbers", "runs")

    def __init__(self) -> None:
        self.runs, self.moments, self.numbers = array("I"), array("f"), array("d")

    def where(self) -> dict[int, float]:
        return dict(zip(self.runs, self.moments, strict=True))


@dataclass(slots=True)
class Trait:
    field: Field
    # =, >=, <=, present, or absent. With `negated`, a run has the trait if it lacks all that.
    test: str
    value: Any
    bad: int
    good: int
    # The runs that pass the test, with the moment at which they do.
    find: Callable[[], dict[int, float]]
    # Equal for traits of the very same runs. None for a threshold.
    pattern: int | None = None
    negated: bool = False


class Table:
    """Bad runs are numbered first, so a run is bad if its number is below `bad`."""

    def __init__(self, bad: int) -> None:
        self._bad = bad
        self._values: dict[Field, dict[Any, Column]] = {}
        self._highest: dict[Field, Column] = defaultdict(Column)
        self._lowest: dict[Field, Column] = defaultdict(Column)

    def add(self, run: int, observations: Iterable[Observation]) -> None:
        for field, value, moment in observations:
            values = self._values.get(field)
            if values is None:
                if len(self._values) >= MAX_FIELDS:
                    continue
                values = self._values[field] = {}
            column = values.get(value)
            if column is None and len(values) < MAX_VALUES:
                column = values[value] = Column()
            if column is not None and not (column.runs and column.runs[-1] == run):
                column.runs.append(run)
                column.moments.append(moment)
            if (type(value) is int or type(value) is float) and field.path not in _COUNTS:
                _keep_greatest(self._highest[field], run, value, moment)
                _keep_greatest(self._lowest[field], run, -value, moment)

    def traits(self) -> Iterator[Trait]:
        for field, values in self._values.items():
            if field.path.endswith(" fields"):
                yield from self._absences(field, values)
                continue
            for value, column in values.items():
                # A run that makes a third call has made a second, so a count's values nest.
                if field.path not in _COUNTS:
                    yield self._trait(field, "=", value, column.runs, column.where)
                elif value > 1 or field.path == "calls":
                    yield self._trait(field, ">=", value, column.runs, column.where)
            if field in self._highest and len(values) > 2:
                yield from self._thresholds(field, ">=", self._highest[field], 1)
                yield from self._thresholds(field, "<=", self._lowest[field], -1)

    def _trait(
        self,
        field: Field,
        test: str,
        value: Any,
        runs: Sequence[int],
        find: Callable[[], dict[int, float]],
    ) -> Trait:
        bad = bisect_left(runs, self._bad)
        return Trait(field, test, value, bad, len(runs) - bad, find, hash(tuple(runs)))

    def _absences(self, field: Field, shapes: dict[frozenset[str], Column]) -> Iterator[Trait]:
        """A field that some calls of a tool have and others have not."""
        everywhere = frozenset.intersection(*shapes)
        for path in (
            sorted(frozenset.union(*shapes) - everywhere)[:MAX_OPTIONAL]
            if len(shapes) < MAX_VALUES
            else ()
        ):
            for test in ("present", "absent"):
                columns = [
                    c for shape, c in shapes.items() if (path in shape) == (test == "present")
                ]

                def find(columns: list[Column] = columns) -> dict[int, float]:
                    pairs = (pair for column in columns for pair in column.where().items())
                    return dict(sorted(pairs, key=lambda pair: -pair[1]))

                runs = sorted({run for column in columns for run in column.runs})
                yield self._trait(field._replace(path=path), test, None, runs, find)

    def _thresholds(self, field: Field, test: str, column: Column, sign: int) -> Iterator[Trait]:
        ranked = sorted(zip(column.numbers, column.runs, strict=True), reverse=True)
        cuts, bad, good = [], 0, 0
        for number, group in groupby(ranked, key=lambda pair: pair[0]):
            for _, run in group:
                bad, good = bad + (run < self._bad), good + (run >= self._bad)
            cuts.append((number, bad, good))
        for number, bad, good in cuts[:-1]:

            def find(cut: float = number) -> dict[int, float]:
                rows = zip(column.runs, column.moments, column.numbers, strict=True)
                return {run: moment for run, moment, value in rows if value >= cut}

            value = sign * number
            yield Trait(field, test, int(value) if value.is_integer() else value, bad, good, find)


def _keep_greatest(column: Column, run: int, number: float, moment: float) -> None:
    if not (column.runs and column.runs[-1] == run):
        column.runs.append(run)
        column.numbers.append(number)
        column.moments.append(moment)
    elif number > column.numbers[-1]:
        column.numbers[-1], column.moments[-1] = number, moment
