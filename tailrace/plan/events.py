"""The plan of an EVENT clause. Variables go by their numbers, and a binding gives some of them a row each."""

from collections.abc import Iterator
from dataclasses import dataclass

from tailrace.model.definitions import Column


def bound_name(variable: int, column: str) -> str:
    """The column of ROWS that a condition reads, where each row is a binding."""
    return f"{variable}.{column}"


@dataclass(frozen=True)
class Follows:
    """`later` is after `earlier` in stream order, and at most `within` later."""

    earlier: int
    later: int
    within: int


@dataclass(frozen=True)
class Condition:
    """`sql` returns INDEX for each binding in ROWS that passes. `reads` are pairs of a variable and a column."""

    sql: str
    reads: tuple[tuple[int, str], ...]


@dataclass(frozen=True)
class Step:
    """Bind one more variable: to each of its rows whose `key` equals the `source_key` of `source`'s row.

    `orders` and `condition` relate it to the variables that are bound already. `equal` has the pairs of a source's
    column and one of its own that are in those keys as they are.
    """

    variable: int
    key: int
    source: int
    source_key: int
    orders: tuple[Follows, ...]
    condition: Condition | None
    equal: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Search:
    """It finds something for a binding that meets `orders`, and that `steps` extend to one where no absence does."""

    orders: tuple[Follows, ...]
    steps: tuple[Step, ...]
    absences: tuple["Search", ...]


Deadline = tuple[tuple[int, int], ...]
"""The last time at which an absent row could come: the least of these variables' times, each plus its interval."""


@dataclass(frozen=True)
class Branch:
    """One way to satisfy the clause. `drives` has the steps from each variable that can be a binding's last."""

    orders: tuple[Follows, ...]
    drives: tuple[tuple[int, tuple[Step, ...]], ...]
    absences: tuple[Search, ...]
    deadlines: tuple[Deadline, ...]


@dataclass(frozen=True)
class Variable:
    """`passes` and `keys` are columns of its stream's `intake_sql`, after INDEX. None lets all pass, or be equal.

    Its rows can be of use for `keep` after their time, or else for ever.
    `intake_sql` has the same columns as its stream's, but evaluates only what this variable needs.
    """

    name: str
    stream: int
    columns: tuple[Column, ...]
    passes: int | None
    keys: tuple[int | None, ...]
    keep: int | None
    intake_sql: str | None


@dataclass(frozen=True)
class EventPattern:
    """`shown` has the variable and column of each result column but the last, which is the tick's time."""

    text: str
    variables: tuple[Variable, ...]
    bound: tuple[int, ...]
    branches: tuple[Branch, ...]
    intake_sql: tuple[str | None, ...]
    shown: tuple[tuple[int, str], ...]

    @property
    def steps(self) -> Iterator[Step]:
        for branch in self.branches:
            yield from (step for _, own in branch.drives for step in own)
            yield from _steps_of(branch.absences)

    @property
    def has_deadlines(self) -> bool:
        return any(branch.deadlines for branch in self.branches)

    @property
    def reach(self) -> int | None:
        """How long before a tick a row can be that has a say in it."""
        keeps = [variable.keep for variable in self.variables if variable.keep is not None]
        return max(keeps) if len(keeps) == len(self.variables) else None


def _steps_of(searches: tuple[Search, ...]) -> Iterator[Step]:
    for search in searches:
        yield from (*search.steps, *_steps_of(search.absences))
