"""Partial aggregates that operators keep up to date themselves, row by row."""

from dataclasses import dataclass, field
from enum import Enum, auto

from tailrace.model.definitions import Column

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

    For each row of ROWS that counts, `measure_sql` returns INDEX, KEY, the keys, and each partial's argument.
    """

    keys: tuple[Column, ...]
    partials: tuple[tuple[Column, Fold], ...]
    measure_sql: str
    has_empty_group: bool = False
    uses: Uses | None = field(default=None, compare=False)
