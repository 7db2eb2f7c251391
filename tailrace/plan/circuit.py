"""A circuit: operators that turn changes of their inputs into changes of their results. This is DBSP.

Columns go by number. An operator with `keys` takes that many leading columns of its input for the key. It compares
them as they are stored, so the planner gives it 1.0 and 1.00 in one form where they should be equal.

SQL reads ROWS, which has INDEX and its input's columns by `column_name`. It returns INDEX, and what it computes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple


def column_name(index: int) -> str:
    return f"c{index}"


class Direction(NamedTuple):
    is_descending: bool
    nulls_first: bool


ASCENDING = Direction(is_descending=False, nulls_first=False)


@dataclass(frozen=True)
class Read:
    """These columns of the changes of the circuit's source number `source`."""

    source: int
    names: tuple[str, ...]


@dataclass(frozen=True)
class Map:
    """Filters, computes and picks. Its `columns` count the input's, and then those that the SQL computes.

    `failing_sql` returns the INDEX of each row for which the SQL fails. One that is left to chance has a `tag`, so
    that it equals no other.
    """

    columns: tuple[int, ...]
    sql: str | None = None
    failing_sql: str | None = None
    tag: int | None = None


@dataclass(frozen=True)
class Union:
    """The sum of its inputs, each times its sign."""

    signs: tuple[int, ...]


@dataclass(frozen=True)
class Index:
    """Keeps its input by key, for joins to read. It leaves out rows with a NULL in the first `not_null` keys."""

    keys: int
    not_null: int


@dataclass(frozen=True)
class Join:
    """The pairs of rows of two indexes that have equal keys. Its `columns` count the left's, and then the right's."""

    columns: tuple[int, ...]


@dataclass(frozen=True)
class Threshold:
    """The rows whose first column is above, or else below, the one value of its second input.

    If that `only_rises`, it forgets the rows that the value has passed.
    """

    is_above: bool
    is_strict: bool
    only_rises: bool = False


@dataclass(frozen=True)
class Count:
    """How many values of a column are not NULL. With no column, how many rows there are."""

    column: int | None


@dataclass(frozen=True)
class Sum:
    column: int


@dataclass(frozen=True)
class Scatter:
    """Of doubles: their count times the sum of their squared deviations."""

    column: int


@dataclass(frozen=True)
class Pick:
    """The last of `columns`, in the row that they put first. Only rows count in which `when` is not NULL."""

    columns: tuple[int, ...]
    directions: tuple[Direction, ...]
    when: int


Accumulator = Count | Sum | Scatter | Pick


@dataclass(frozen=True)
class Aggregate:
    """A row for each key that any row has: the key, and then the value of each accumulator."""

    keys: int
    accumulators: tuple[Accumulator, ...]


@dataclass(frozen=True)
class First:
    """Each key's first `count` rows. `directions` are those of the columns after the key. The others settle ties."""

    keys: int
    directions: tuple[Direction, ...]
    count: int


@dataclass(frozen=True)
class Regroup:
    """Runs a Map's SQL on all rows of each key that changes, which GROUP numbers. The result begins with the key."""

    keys: int
    map: Map


Operation = Read | Map | Union | Index | Join | Threshold | Aggregate | First | Regroup


@dataclass(frozen=True)
class Bucket:
    """SQL that makes a value of the time of a source's row. No time's value is below that of a `margin` before it."""

    source: int
    time_type: str
    type: str
    sql: str
    margin: int


@dataclass(frozen=True)
class Horizon:
    """A row's value in the `column` is one of the `buckets` of each source row that it is made of.

    So only a row from behind a clock brings a change below the least of the clocks' buckets.
    """

    column: int
    buckets: tuple[Bucket, ...]

    @property
    def type(self) -> str:
        return self.buckets[0].type

    @property
    def sources(self) -> tuple[int, ...]:
        return tuple(each.source for each in self.buckets)

    @property
    def formulas(self) -> tuple[tuple[str, int], ...]:
        """What it is, whatever numbers its sources have."""
        return tuple((each.sql, each.margin) for each in self.buckets)


@dataclass(frozen=True)
class Step:
    """`inputs` are numbers of earlier steps, and `types` are DuckDB's for the columns of its result."""

    operation: Operation
    inputs: tuple[int, ...]
    types: tuple[str, ...]
    only_appends: bool
    """No row leaves its result, unless an archive is corrected."""
    text: str = field(default="", compare=False)
    """What it does, for EXPLAIN."""
    keys: tuple[frozenset[int], ...] = field(default=(), compare=False, kw_only=True)
    """Of the last step: sets of columns in which no two rows agree."""
    horizon: Horizon | None = None
    """An operator with keys forgets the rows below it. The last step has that of the result, for its reader to use."""


Circuit = tuple[Step, ...]
"""The last step gives the result."""


def leading_to(steps: Sequence[Step], lasts: Iterable[int]) -> tuple[Circuit, dict[int, int]]:
    """Return the steps that lead to some, and their new numbers by their old."""
    used = set(lasts)
    for number in range(max(used), -1, -1):
        used.update(steps[number].inputs if number in used else ())
    places = {number: place for place, number in enumerate(sorted(used))}
    return tuple(replace(steps[n], inputs=tuple(map(places.__getitem__, steps[n].inputs))) for n in places), places


def names_read(circuit: Circuit, source: int) -> list[str]:
    reads = (step.operation for step in circuit if isinstance(step.operation, Read))
    return list(dict.fromkeys(name for read in reads if read.source == source for name in read.names))
