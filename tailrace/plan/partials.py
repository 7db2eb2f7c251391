"""Partial aggregates that operators keep up to date themselves, row by row."""

from dataclasses import dataclass, field
from enum import Enum, auto

from tailrace.model.definitions import Column
from tailrace.model.types import MAX_PRECISION, NUMERIC, SqlType

STREAM_ORDER = Column("#stream order", SqlType(NUMERIC.name, MAX_PRECISION, 0))
"""A row's time and then its cqseq, as one number. The name of a partial that is the least or greatest ends in this."""
RANK = "#rank"
Uses = tuple[tuple[str, ...], ...]
"""The names of partials in order of first use: one alone, or the sum, squares and count of an exact variance.

Format 1 had one partial for each use. A plan has None if those may have been in another order.
"""


class Fold(Enum):
    COUNT = auto()
    SUM = auto()
    MIN = auto()
    MAX = auto()
    FIRST = auto()
    LAST = auto()
    MOMENTS = auto()


@dataclass(frozen=True)
class Grouping:
    """Keep each group's partial aggregates up to date as rows come and go.

    For each row of ROWS that counts, `measure_sql` returns INDEX, KEY, the keys, each partial's argument, and any RANK.
    """

    keys: tuple[Column, ...]
    partials: tuple[tuple[Column, Fold], ...]
    measure_sql: str
    has_empty_group: bool = False
    uses: Uses | None = field(default=None, compare=False)
    picks_by: str | None = None
    """The stream's column that is RANK. FIRST and LAST go by that, and then by arrival."""

    @property
    def time_column(self) -> str | None:
        """If `measure_sql` reads STREAM_ORDER, the column to make it of."""
        return self.picks_by if any(is_stream_order(column) for column, _ in self.partials) else None


def is_stream_order(partial: Column) -> bool:
    return partial.name.endswith(STREAM_ORDER.name)
