"""What goes into a query and what comes out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

from agentdb.sql.cells import flat_cell, plain_cell

Parameters = Sequence[Any] | Mapping[str, Any]


class Result(Sequence[dict[str, Any]]):
    """A sequence of dicts. `columns` and `rows` hold the same data as names and tuples."""

    def __init__(self, columns: Iterable[str], rows: list[tuple[Any, ...]]) -> None:
        self.columns = _distinct(list(columns))
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> "Result": ...
    def __getitem__(self, index: int | slice) -> "dict[str, Any] | Result":
        if isinstance(index, slice):
            return Result(self.columns, self.rows[index])
        return dict(zip(self.columns, self.rows[index], strict=True))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self.columns, row, strict=True)) for row in self.rows)

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Result | list) else NotImplemented

    def __repr__(self) -> str:
        more = f" and {len(self) - 10:,} more" if len(self) > 10 else ""
        return f"<Result {list(self[:10])}{more}>"

    def plain(self) -> "Result":
        """The same result in values that JSON has, spelled alike whichever engine gave them."""
        return Result(self.columns, [tuple(map(plain_cell, row)) for row in self.rows])

    def flat(self) -> "Result":
        """As `plain`, for a table's cells: lists, objects and booleans become JSON text."""
        return Result(self.columns, [tuple(map(flat_cell, row)) for row in self.rows])

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame`."""
        from agentdb.sql import frames

        return frames.to_pandas(self.columns, self.rows)

    def to_polars(self) -> Any:
        """A `polars.DataFrame`."""
        from agentdb.sql import frames

        return frames.to_polars(self.columns, self.rows)

    def to_arrow(self) -> Any:
        """A `pyarrow.Table`."""
        from agentdb.sql import frames

        return frames.to_arrow(self.columns, self.rows)

    # DuckDB's names for the same.
    df = to_pandas
    pl = to_polars
    arrow = to_arrow


def _distinct(names: list[str]) -> list[str]:
    """A repeated name is numbered, as a dict would otherwise lose its column."""
    distinct: list[str] = []
    for name in names:
        chosen, number = name, 1
        while chosen in distinct or (number > 1 and chosen in names):
            number += 1
            chosen = f"{name}_{number}"
        distinct.append(chosen)
    return distinct
