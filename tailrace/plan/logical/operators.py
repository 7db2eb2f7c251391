"""The relational operators of a logical plan, but for joins."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from sqlglot import exp

from tailrace.plan.logical.node import Key, Node, Partitioning, Route, Show, Unary, all_of, column


@dataclass(frozen=True, eq=False)
class Filter(Unary):
    """The rows that meet all `conditions`: WHERE, HAVING, or WITH TIES."""

    conditions: tuple[exp.Expr, ...]

    def describe(self, show: Show) -> str:
        return f"Filter: {all_of(self.conditions, show)}"


@dataclass(frozen=True, eq=False)
class Project(Unary):
    """A select list. The query around it knows the `values` as the columns `labels` of `alias`."""

    values: tuple[exp.Expr, ...]
    alias: str
    labels: tuple[str, ...]

    def describe(self, show: Show) -> str:
        return f"Project: {', '.join(label for label in self.labels if not label.startswith('#'))}"

    @property
    def keys(self) -> tuple[Key, ...]:
        if any(value.find(exp.Explode) for value in self.values):
            return ()
        kept = (key for key in self.input.keys if key <= self._columns.keys())
        return tuple(frozenset(self._columns[each] for each in key) for key in kept)

    @property
    def only_appends(self) -> bool:
        """A column that is just a bound of the window does not count as varying, but it changes every row."""
        return super().only_appends and not any(value.find(exp.Placeholder) for value in self.values)

    @property
    def partitioning(self) -> Partitioning:
        below, routes = self.input.partitioning, []
        for sources, columns in below.routes:
            routes.append(Route(sources, columns | {self._columns[each] for each in columns & self._columns.keys()}))
        return Partitioning(tuple(routes), below.is_free)

    @cached_property
    def _columns(self) -> dict[exp.Expr, exp.Expr]:
        return {value: column(self.alias, label) for value, label in zip(self.values, self.labels, strict=True)}


class GroupBy(Enum):
    NOTHING = auto()
    """There is one group, even of no rows."""
    KEYS = auto()
    LISTS = auto()
    """Its keys are not spelled one by one, as in GROUP BY (a, b)."""
    SUBTOTALS = auto()
    """ROLLUP, CUBE or GROUPING SETS."""


@dataclass(frozen=True, eq=False)
class Aggregate(Unary):
    calls: tuple[exp.Expr, ...]
    by: GroupBy
    group_keys: tuple[exp.Expr, ...]
    combines_rows = True

    def describe(self, show: Show) -> str:
        by = f" by {show(self.group_keys)}" if self.group_keys else ""
        return f"Aggregate{by}" + (f": {show(self.calls)}" if self.calls else "")

    @property
    def may_have_empty_group(self) -> bool:
        return self.by in (GroupBy.NOTHING, GroupBy.SUBTOTALS)

    @property
    def keys(self) -> tuple[Key, ...]:
        return (frozenset(self.group_keys),) if self.by in (GroupBy.NOTHING, GroupBy.KEYS) else ()

    @property
    def only_appends(self) -> bool:
        return self.by is GroupBy.KEYS and not (self.calls or self.varies) and self.input.only_appends

    @property
    def partitioning(self) -> Partitioning:
        return self.input.partitioning.keeping_together(self.group_keys if self.by is GroupBy.KEYS else ())


@dataclass(frozen=True, eq=False)
class Over(Unary):
    """Window functions within one tick. Those along a stream belong to its Window."""

    calls: tuple[exp.Expr, ...]
    combines_rows = True

    def describe(self, show: Show) -> str:
        return f"Over: {show(self.calls)}"

    @property
    def partitioning(self) -> Partitioning:
        found = self.input.partitioning
        for call in self.calls:
            found = found.keeping_together(call.args.get("partition_by") or [])
        return found


@dataclass(frozen=True, eq=False)
class Distinct(Unary):
    """One row for each value of `on`. DISTINCT ON `picks` it from rows that differ in other columns."""

    on: tuple[exp.Expr, ...]
    picks: bool = False
    combines_rows = True

    def describe(self, show: Show) -> str:
        return f"Distinct on {show(self.on)}" if self.picks else "Distinct"

    @property
    def keys(self) -> tuple[Key, ...]:
        return tuple(dict.fromkeys((*self.input.keys, frozenset(self.on))))

    @property
    def only_appends(self) -> bool:
        return not self.picks and self.input.only_appends

    @property
    def partitioning(self) -> Partitioning:
        return self.input.partitioning.keeping_together(self.on)


@dataclass(frozen=True, eq=False)
class TopN(Unary):
    """ORDER BY within a tick. With no `limit` and no `offset`, it only sorts."""

    order: tuple[exp.Expr, ...]
    limit: exp.Expr | None = None
    offset: exp.Expr | None = None

    def describe(self, show: Show) -> str:
        top = f"Top {show([self.limit])}" if self.limit else "Sort"
        top += f" after {show([self.offset])}" if self.offset else ""
        return top + (f" by {show(self.order)}" if self.order else "")

    @property
    def combines_rows(self) -> bool:
        return self.limit is not None or self.offset is not None

    @property
    def keys(self) -> tuple[Key, ...]:
        """A set-returning function multiplies rows in ORDER BY too."""
        return () if any(key.find(exp.Explode) for key in self.order) else self.input.keys


@dataclass(frozen=True, eq=False)
class Union(Node):
    """UNION ALL. Both sides give their columns the same names."""

    left: Node
    right: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.left, self.right

    def describe(self, show: Show) -> str:
        return "Union"

    @property
    def only_appends(self) -> bool:
        return self.left.only_appends and self.right.only_appends

    @property
    def partitioning(self) -> Partitioning:
        if not (self.left.is_live and self.right.is_live):
            # Every partition would put out the table's rows.
            return Partitioning()
        left, right = self.left.partitioning, self.right.partitioning
        pairs = ((one, other) for one in left.routes for other in right.routes if one.columns & other.columns)
        routes = tuple(Route(one.sources | other.sources, one.columns & other.columns) for one, other in pairs)
        return Partitioning(routes, left.is_free and right.is_free)


@dataclass(frozen=True, eq=False)
class Recompute(Node):
    """What has no node of its own, and so can only be evaluated anew at each tick."""

    what: str
    inputs: tuple[Node, ...] = ()
    combines_rows: bool = False

    def describe(self, show: Show) -> str:
        return f"Recompute: {self.what}"
