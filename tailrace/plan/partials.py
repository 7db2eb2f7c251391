"""Partial aggregates that operators keep up to date themselves, row by row."""

from dataclasses import dataclass
from enum import Enum, auto

from tailrace.model.definitions import Column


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
