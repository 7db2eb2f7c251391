"""Where a logical plan's rows come from."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlglot import exp

from tailrace.model.definitions import CQSEQ, Relation, Stream, Table
from tailrace.plan import windows
from tailrace.plan.logical.node import Key, Node, Partitioning, Route, Show, Unary, column
from tailrace.plan.plans import QueryPlan, Running
from tailrace.plan.rereads import Reread


@dataclass(frozen=True)
class Planned:
    """A logical plan, with the plan that it was lowered to."""

    root: Node
    plan: QueryPlan
    input_numbers: Mapping[str, int]
    """By a Scan's alias, which of the plan's inputs supplies its rows."""
    routed: tuple[exp.Expr, ...] = ()
    """The conditions that left their Filter for the plan's predicate."""


@dataclass(frozen=True, eq=False)
class Scan(Node):
    """All rows of a table, or all that a stream has released."""

    relation: Relation
    alias: str
    labels: tuple[str, ...]
    rank: int = 0
    """Its place among the query's scans, which is the order of the inputs in stored state."""
    is_followed: bool = False
    """It is an archive or active table that is read as of each tick."""
    inline: Planned | None = None
    """The query of an inline derived stream."""

    def describe(self, show: Show) -> str:
        kind = "inline stream" if self.inline else self.relation.kind
        if isinstance(self.relation, Stream) and not self.live:
            kind = "the archive of stream"
        return f"Scan {kind} {self.relation.name}" + (", as of each tick" if self.is_followed else "")

    @property
    def keys(self) -> tuple[Key, ...]:
        if self.live:
            return (frozenset({column(self.alias, CQSEQ.name)}),)
        constraints = self.relation.constraints if isinstance(self.relation, Table) else ()
        primary = (each.columns for each in constraints if each.kind == "PRIMARY KEY")
        return tuple(frozenset(column(self.alias, name) for name in names) for names in primary)

    @property
    def only_appends(self) -> bool:
        return self.live

    @property
    def partitioning(self) -> Partitioning:
        columns = (frozenset({column(self.alias, label)}) for label in self.labels)
        return Partitioning(tuple(Route(each, each) for each in columns), is_free=True)


@dataclass(frozen=True)
class Along:
    """OVERs along a stream, and what the runtime appends to each row for them. They `read` these columns."""

    calls: tuple[exp.Expr, ...] = ()
    running: tuple[Running, ...] = ()
    rereads: tuple[Reread, ...] = ()
    read: frozenset[str] = frozenset()


NOTHING_ALONG = Along()


@dataclass(frozen=True, eq=False)
class Window(Unary):
    """The rows of a live stream that a tick sees. Those that fail CQL's `filter` never enter."""

    input: Scan
    window: windows.Window
    filter: exp.Expr | None = None
    along: Along = NOTHING_ALONG
    is_linear = True

    @property
    def stream(self) -> Stream:
        assert isinstance(self.input.relation, Stream)
        return self.input.relation

    def describe(self, show: Show) -> str:
        return f"Window {self.window}" + (f" where {show([self.filter])}" if self.filter else "")

    @property
    def keys(self) -> tuple[Key, ...]:
        extent = self.window.extent
        holds_one = self.window.is_now or (isinstance(extent, windows.LastRows) and extent.count == 1)
        return (self._partition, *self.input.keys) if holds_one else self.input.keys

    @property
    def only_appends(self) -> bool:
        return self.window.keeps_all and not self.window.ticks_by_key

    @property
    def partitioning(self) -> Partitioning:
        found = self.input.partitioning
        for call in self.along.calls:
            found = found.keeping_together(call.args.get("partition_by") or [])
        if isinstance(self.window.extent, windows.LastRows) or self.window.ticks_by_key:
            return found.keeping_together(self._partition)
        return found

    @property
    def _partition(self) -> frozenset[exp.Expr]:
        return frozenset(column(self.input.alias, name) for name in self.window.partition)


@dataclass(frozen=True, eq=False)
class Match(Node):
    """The matches of EVENT or MATCH_RECOGNIZE. `partition` has each scan's values of PARTITION BY."""

    text: str
    partition: tuple[tuple[exp.Expr, ...], ...]
    inputs: tuple[Scan, ...] = ()
    combines_rows = True
    only_appends = True

    def describe(self, show: Show) -> str:
        return f"Match: {self.text}"

    @property
    def partitioning(self) -> Partitioning:
        return Partitioning(tuple(Route(frozenset(each), frozenset()) for each in zip(*self.partition, strict=True)))
