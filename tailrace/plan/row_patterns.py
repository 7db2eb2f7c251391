"""The plan of a MATCH_RECOGNIZE clause. Pattern variables go by their numbers."""

from dataclasses import dataclass
from enum import Enum, auto

from tailrace.plan.partials import Grouping

VARIABLE = "#variable"
"""The variable that a row is mapped to, or is tested for."""
EMPTY, UNMATCHED = -1, -2
"""In place of a variable: the row at which an empty match starts, and one that is in no match."""
PLACE = "#place"
"""A row's place in its match."""
SHOWN = "#shown"
MATCH_NUMBER = "#match"


def lagged_name(column: str, rows_back: int) -> str:
    """Each row is kept with the columns that PREV reads of the rows before it. NEXT counts back negatively."""
    return f"#{rows_back}.{column}" if rows_back else column


def picked_name(pick: int, column: str) -> str:
    return f"#pick{pick}.{column}"


@dataclass(frozen=True)
class State:
    """Where an attempt stands after it has mapped a row to `variable`. State 0 is before the first row.

    It prefers its `successors` in order, and last, if it `accepts`, to end the match here.
    """

    variable: int
    successors: tuple[int, ...]
    accepts: bool
    excluded: bool = False


def first_start(states: tuple[State, ...]) -> int:
    """Return the state in which the attempt at a partition's first row starts. Only ^ makes that other than 0."""
    return len(states) - 1 if states[-1].variable == EMPTY else 0


@dataclass(frozen=True)
class Pick:
    """One of the rows so far that are mapped to these variables, or with `final`, of all in the match."""

    variables: frozenset[int]
    from_end: bool = True
    offset: int = 0
    final: bool = False


Picks = tuple[tuple[Pick, tuple[str, ...]], ...]
"""Each with the columns that are read of it, under their `picked_name`."""


@dataclass(frozen=True)
class Total:
    """A running aggregate in DEFINE, as partials over the rows so far that are mapped to these variables."""

    variables: frozenset[int]
    grouping: Grouping


@dataclass(frozen=True)
class Tests:
    """For each row of ROWS, `sql` returns INDEX and whether it meets each of these variables' definitions."""

    variables: tuple[int, ...]
    sql: str


@dataclass(frozen=True)
class Definitions:
    """Those that look only at one row and the rows before it are `fixed`: they are the same in every attempt.

    The others read `columns` of the row at hand, `picks` and `totals`. `sql` returns INDEX for each row of ROWS that
    meets its VARIABLE's.
    """

    fixed: tuple[Tests, ...]
    varying: frozenset[int]
    sql: str
    columns: tuple[str, ...]
    picks: Picks
    totals: tuple[Total, ...]


class Skip(Enum):
    PAST_LAST_ROW = auto()
    TO_NEXT_ROW = auto()
    TO_VARIABLE = auto()


class Rows(Enum):
    ONE = auto()
    ALL = auto()
    ALL_BUT_EMPTY = auto()
    ALL_AND_UNMATCHED = auto()


@dataclass(frozen=True)
class Measures:
    """What the plan's SQL reads for each row of a match, besides PLACE, VARIABLE, SHOWN and MATCH_NUMBER.

    Unless it `aggregates`, it gets only the rows that are shown.
    """

    rows: Rows
    columns: tuple[str, ...]
    picks: Picks
    aggregates: bool
    numbers_matches: bool


@dataclass(frozen=True)
class RowPattern:
    """`lags` are the columns that PREV reads, and how far back. It can reach `lookback` rows before a match.

    `leads` are those that NEXT reads, and how far ahead.
    """

    text: str
    states: tuple[State, ...]
    within: int | None
    partition: tuple[str, ...]
    key_sql: str | None
    lags: tuple[tuple[str, int], ...]
    leads: tuple[tuple[str, int], ...]
    lookback: int
    definitions: Definitions
    skip: Skip
    skip_to: Pick | None
    measures: Measures

    @property
    def lookahead(self) -> int:
        """An attempt takes a row once this many more of its key are there, or its deadline has passed."""
        return max((ahead for _, ahead in self.leads), default=0)

    @property
    def has_deadlines(self) -> bool:
        return self.within is not None

    @property
    def reach(self) -> None:
        """Where a match may start depends on all matches before it."""
