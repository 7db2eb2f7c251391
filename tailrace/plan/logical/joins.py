"""The joins of a logical plan."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from sqlglot import exp

from tailrace.plan.logical.node import Key, Node, Partitioning, Route, Show, Unary, all_of
from tailrace.plan.logical.operators import Project
from tailrace.plan.logical.sources import Scan

# A join has a key for each pair of its sides' keys. The shortest few are enough.
_MOST_KEYS = 4


class JoinKind(Enum):
    COMMA = "Join"
    INNER = "Inner join"
    LEFT = "Left join"
    RIGHT = "Right join"
    FULL = "Full join"

    @property
    def pads_left(self) -> bool:
        return self in (JoinKind.RIGHT, JoinKind.FULL)

    @property
    def pads_right(self) -> bool:
        return self in (JoinKind.LEFT, JoinKind.FULL)


@dataclass(frozen=True, eq=False)
class Join(Node):
    left: Node
    right: Node
    kind: JoinKind
    on: tuple[exp.Expr, ...]
    equal: tuple[tuple[exp.Column, exp.Column], ...]
    """Pairs of columns that ON or the Filter above makes equal in all joined rows. Each is there both ways."""
    is_nested: bool = False
    """It is written in parentheses, or as a side of another join."""

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.left, self.right

    def describe(self, show: Show) -> str:
        return self.kind.value + (f" on {all_of(self.on, show)}" if self.on else "")

    @property
    def is_linear(self) -> bool:
        side = self._only_live_side
        return side is not None and side.is_linear

    @cached_property
    def keys(self) -> tuple[Key, ...]:
        if self.kind is JoinKind.FULL:
            return ()
        left, right = self.left.keys, self.right.keys
        found = [one | other for one in left for other in right]
        # A side keeps its keys if each of its rows has at most one partner.
        if not self.kind.pads_left and any(key <= {theirs for _, theirs in self._equated} for key in right):
            found += left
        if not self.kind.pads_right and any(key <= {ours for ours, _ in self._equated} for key in left):
            found += right
        least = (key for key in dict.fromkeys(found) if not any(other < key for other in found))
        return tuple(sorted(least, key=len)[:_MOST_KEYS])

    @property
    def only_appends(self) -> bool:
        is_inner = not (self.kind.pads_left or self.kind.pads_right)
        return is_inner and not self.varies and self.left.only_appends and self.right.only_appends

    @cached_property
    def partitioning(self) -> Partitioning:
        if side := self._only_live_side:
            return side.partitioning
        if not (self.left.is_live and self.right.is_live):
            # Every partition would pad the rows of the table that it has no partner for.
            return Partitioning()
        routes, left, right = [], self.left.partitioning.routes, self.right.partitioning.routes
        for ours, theirs in self._equated:
            for one in (route for route in left if ours in route.columns):
                for other in (route for route in right if theirs in route.columns):
                    # A column that may be padded with NULL no longer says which partition has its row.
                    columns = frozenset() if self.kind.pads_left else one.columns
                    columns |= frozenset() if self.kind.pads_right else other.columns
                    routes.append(Route(one.sources | other.sources, columns))
        return Partitioning(tuple(dict.fromkeys(routes)))

    @property
    def _only_live_side(self) -> Node | None:
        """The side that reads streams, if the other reads none and this one is never padded."""
        if self.left.is_live == self.right.is_live:
            return None
        side, is_padded = (self.left, self.kind.pads_left) if self.left.is_live else (self.right, self.kind.pads_right)
        return None if is_padded else side

    @cached_property
    def _equated(self) -> list[tuple[exp.Expr, exp.Expr]]:
        """The equal pairs of a left column and a right one."""
        left, right = ({n.alias for n in side.walk() if isinstance(n, Scan | Project)} for side in self.inputs)
        return [(one, other) for one, other in self.equal if one.table in left and other.table in right]


@dataclass(frozen=True, eq=False)
class Apply(Unary):
    """Each row of its input once, with the `queries` that expressions above it read: subqueries, and WITH queries."""

    queries: tuple[Node, ...]
    only_appends = False

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input, *self.queries)

    def describe(self, show: Show) -> str:
        return "Apply: subqueries to each row of the first input"

    @property
    def is_linear(self) -> bool:
        return not any(query.is_live for query in self.queries) and self.input.is_linear

    @property
    def partitioning(self) -> Partitioning:
        return Partitioning() if any(query.is_live for query in self.queries) else self.input.partitioning
