"""What every node of a logical plan derives. Each default is the answer that promises nothing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

Key = frozenset[exp.Expr]
"""Columns in which no two rows agree, with NULL as a value. The empty key says that there is at most one row."""
Show = Callable[[Iterable[exp.Expr]], str]
"""Spells a list of expressions for EXPLAIN."""


def column(alias: str, label: str) -> exp.Expr:
    return exp.column(label, alias or None, quoted=True)


def all_of(conditions: Iterable[exp.Expr], show: Show) -> str:
    return " AND ".join(show([each]) for each in conditions)


class Route(NamedTuple):
    """Each stream's rows go to a partition by their value in `sources`. The result has that value in its `columns`."""

    sources: frozenset[exp.Expr]
    columns: frozenset[exp.Expr]


@dataclass(frozen=True)
class Partitioning:
    """The ways to split the streams' rows so that the results for the parts, put together, are the whole result.

    Every partition gets all ticks and all tables. Any one of the `routes` will do, and if it `is_free`, any split.
    """

    routes: tuple[Route, ...] = ()
    is_free: bool = False

    def keeping_together(self, keys: Iterable[exp.Expr]) -> "Partitioning":
        """Return the ways that never part rows with equal `keys`."""
        wanted = set(keys)
        return Partitioning(tuple(route for route in self.routes if route.columns & wanted))


@dataclass(frozen=True, eq=False)
class Node:
    varies: bool = field(default=False, kw_only=True)
    """Its own expressions can differ from tick to tick for the same rows, as now() and window_end() do."""
    live: bool = field(default=False, kw_only=True)
    """It reads a live stream itself: it is a Scan, or stands for a WITH query whose plan is elsewhere in the tree."""

    @property
    def inputs(self) -> tuple["Node", ...]:
        return ()

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all below it, each before its inputs."""
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += reversed(node.inputs)

    def describe(self, show: Show) -> str:
        raise NotImplementedError

    @cached_property
    def is_live(self) -> bool:
        """Do its rows depend on a live stream?"""
        return any(node.live for node in self.walk())

    @property
    def combines_rows(self) -> bool:
        """Can a row of its own result depend on several rows of one input?"""
        return False

    @cached_property
    def is_row_wise(self) -> bool:
        """Does it only filter, project, join and concatenate its streams?"""
        return not any(node.combines_rows and node.is_live for node in self.walk())

    @property
    def is_linear(self) -> bool:
        """Does it read one window, and is its result for many rows just the results for each row, put together?"""
        return False

    @property
    def keys(self) -> tuple[Key, ...]:
        return ()

    @property
    def only_appends(self) -> bool:
        """Does every row of one tick's relation stay in those of all later ticks?"""
        return False

    @property
    def partitioning(self) -> Partitioning:
        return Partitioning()


@dataclass(frozen=True, eq=False)
class Unary(Node):
    """A node with one input. Unless it combines rows, it has its input's properties."""

    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    @property
    def is_linear(self) -> bool:
        return not self.combines_rows and self.input.is_linear

    @property
    def keys(self) -> tuple[Key, ...]:
        return self.input.keys

    @property
    def only_appends(self) -> bool:
        return not (self.combines_rows or self.varies) and self.input.only_appends

    @property
    def partitioning(self) -> Partitioning:
        return Partitioning() if self.combines_rows else self.input.partitioning
