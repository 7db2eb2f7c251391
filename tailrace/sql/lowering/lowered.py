"""What a lowering rule takes and returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from sqlglot import exp

from tailrace.duck.comparing import unpadded
from tailrace.duck.quoting import identifier
from tailrace.model import types
from tailrace.model.definitions import CQSEQ, ActiveTable, Column, Relation, Stream, SystemTable
from tailrace.plan.logical.blocks import Block
from tailrace.plan.logical.operators import Distinct, Project, TopN
from tailrace.plan.logical.sources import NOTHING_ALONG, Scan, Window
from tailrace.plan.partials import Grouping
from tailrace.plan.plans import GONE, KEY, Input, PaneSpec, Probing, Settings, Shared, Strategy
from tailrace.plan.predicates import ALIAS
from tailrace.plan.windows import LastRows
from tailrace.plan.windows import Window as WindowSpec
from tailrace.sql.bound import clauses, trees
from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.bound.relational import logical_plan
from tailrace.sql.lowering.results import Results
from tailrace.sql.rules.predicates import as_shared, for_each_row
from tailrace.sql.rules.rewriting import LAST_RULES, RULES

_LATEST_BY_KEY = WindowSpec(LastRows(1), partition=(KEY,))


class LogicalQuery:
    """A query that has been through the rules. What it feeds can look at its columns before it is lowered.

    Decisions are taken from `root`. DuckDB's SQL is printed from a copy of the `syntax` that it was built from.
    """

    def __init__(self, query: BoundQuery, planning: Planning) -> None:
        for rule in RULES:
            rule(query, planning)
        self.results = Results(query)
        query.tree = query.tree.copy()
        for rule in LAST_RULES:
            rule(query, planning)
        assert query.emit is not None
        self.bound, self.syntax, self.root = query, query.tree, logical_plan(query.tree)
        self.columns, self.time_type = self.results.columns, query.time_type
        self.emit, self.replaces = query.emit, planning.replaces
        self.settings = Settings(planning.context.max_state, planning.context.zone, planning.context.adaptive)

    @cached_property
    def windows(self) -> list[Window]:
        return sorted((node for node in self.root.walk() if isinstance(node, Window)), key=lambda each: each.input.rank)

    @cached_property
    def streams(self) -> tuple[Stream, ...]:
        """At equal times, a stream that is read only under NOW comes last, so that its row sees the others'."""
        kept = {each.stream for each in self.windows if not each.window.is_now}
        return tuple(sorted(dict.fromkeys(each.stream for each in self.windows), key=lambda stream: stream not in kept))

    @cached_property
    def stored(self) -> list[Scan]:
        """What it reads from the database."""
        scans = (node for node in self.root.walk() if isinstance(node, Scan) and not node.live)
        return sorted(scans, key=lambda scan: scan.rank)

    @cached_property
    def inputs(self) -> list[Window | Scan]:
        """What the runtime holds for it: its windows, and each REPLACE table that it follows."""
        followed = (scan for scan in self.stored if scan.is_followed)
        return [*self.windows, *(s for s in followed if isinstance(s.relation, ActiveTable) and s.relation.replace)]

    @cached_property
    def tables(self) -> tuple[Relation, ...]:
        """What its ticks read from the database."""
        return tuple({scan.relation: None for scan in self.stored if scan not in self.inputs})

    @cached_property
    def input_numbers(self) -> dict[str, int]:
        """By alias. A subquery that the binder has copied has its alias twice, and both copies read one input."""
        return {scan_under(node).alias: number for number, node in reversed(list(enumerate(self.inputs)))}

    @cached_property
    def block(self) -> Block | None:
        """The outermost SELECT, unless the query is a set operation."""
        node = self.root
        while isinstance(node, TopN | Distinct):
            node = node.input
        return Block.under(node) if isinstance(node, Project) else None

    @cached_property
    def window_block(self) -> Block | None:
        """The SELECT that has the query's only window in its FROM, unless an outer join may pad that."""
        if len(self.windows) > 1:
            return None
        blocks = (Block.under(node) for node in self.root.walk() if isinstance(node, Project))
        return next((each for each in blocks if each.requires(self.windows[0])), None)

    @property
    def aggregates_window(self) -> bool:
        return self.window_block is not None and self.window_block.aggregate is not None

    @property
    def has_limit(self) -> bool:
        """Does a LIMIT or OFFSET count the rows of all ticks together?"""
        return self.bound.offset is not None or self.bound.limit is not None

    @property
    def varies(self) -> bool:
        """Can the same rows give another result at another tick, but for columns that are a bound of the window?"""
        return any(node.varies for node in self.root.walk())

    @property
    def stands_apart(self) -> bool:
        """It shares no state if its ticks wait for a followed relation, or must be handed a tcq_ table."""
        return any(scan.is_followed or isinstance(scan.relation, SystemTable) for scan in self.stored)


class Form(Enum):
    ONE_TICK = auto()
    """The query as written. Its inputs hold one tick."""
    LATERAL = auto()
    """The query once for each row of TICKS. DuckDB turns that into joins and groups by tick."""
    DIRECT = auto()
    """For a query that only filters and joins: over all ticks' rows at once, joining rows of the same tick."""
    UNTIMED = auto()
    """The same, unsorted, with stand-ins for the window's bounds, which the runtime fills in."""
    GROUPED = auto()
    """For a plain GROUP BY: the tick is one more key. It is sorted, and has those stand-ins too."""


@dataclass(frozen=True)
class Lowered:
    """`syntax` is what is left for DuckDB to evaluate at each tick. `input_numbers` are by the aliases in it."""

    strategy: Strategy
    syntax: exp.Expr
    inputs: tuple[Input, ...]
    input_numbers: Mapping[str, int]
    form: Form = Form.LATERAL
    routed: tuple[exp.Expr, ...] = ()
    """The conditions that became a Shared strategy's predicate."""

    @property
    def driver(self) -> int:
        """The input whose rows name the tick, in a direct form."""
        return self.strategy.probes[0].driver if isinstance(self.strategy, Probing) else 0

    def columns_of(self, index: int) -> list[Column]:
        """Return the columns that the runtime supplies for an input."""
        spec = self.inputs[index]
        if isinstance(self.strategy, Shared) and isinstance(self.strategy.state, PaneSpec):
            return list(self.strategy.state.columns)
        if spec.grouping:
            return [*spec.grouping.keys, *(column for column, _ in spec.grouping.partials)]
        if isinstance(spec.relation, ActiveTable):
            return [*spec.columns, Column(GONE, types.BOOLEAN)]
        return [*spec.read, CQSEQ, *spec.appended]


def scan_under(node: Window | Scan) -> Scan:
    return node.input if isinstance(node, Window) else node


def columns_in_view(scans: Sequence[Scan]) -> tuple[Column, ...]:
    """Return what any query might read of a stream. It is the same when it is planned again after ALTER STREAM."""
    labels = {label for scan in scans for label in scan.labels}
    return tuple(column for column in scans[0].relation.columns if column.name in labels)


def has_sets(syntax: exp.Expr) -> bool:
    return any(isinstance(node, exp.Explode) or clauses.is_function(node) for node in syntax.walk())


def sorts_by_time(window: WindowSpec, syntax: exp.Expr) -> bool:
    """Might the frame around the query put this window's rows in stream order?"""
    return not window.is_now and (window.ticks_by_time or has_sets(syntax))


def input_for(
    nodes: Sequence[Window | Scan],
    syntax: exp.Expr,
    hashes: Sequence[str] = (),
    grouping: Grouping | None = None,
    is_shared: bool = False,
) -> Input:
    """Describe the one input that supplies these nodes. If it `is_shared`, it keeps columns for other queries too."""
    node, scan = nodes[0], scan_under(nodes[0])
    relation, aliases = scan.relation, {scan_under(each).alias for each in nodes}
    assert isinstance(relation, Stream | ActiveTable)
    window, condition, along = _LATEST_BY_KEY, None, NOTHING_ALONG
    if isinstance(node, Window):
        window, condition, along = node.window, node.filter, node.along
    named = (column for part in filter(None, (syntax, condition)) for column in part.find_all(exp.Column))
    read = {column.name for column in named if column.table in aliases} | {*window.partition, *along.read}
    if isinstance(relation, Stream) and (syntax.find(exp.Placeholder) or sorts_by_time(window, syntax)):
        read.add(relation.time_column)
    shown = tuple(column for column in relation.columns if column.name in read)
    columns = columns_in_view([scan]) if is_shared else shown
    spec = Input(relation, window, columns, shown, along.running, grouping=grouping, rereads=along.rereads)
    if not (ways := node.partitioning).is_free:
        spec = replace(spec, keyed_by=frozenset(each.name for route in ways.routes for each in route.sources))
    if not (condition or window.needs_keys or hashes):
        return spec

    key, more = identifier(KEY), [KEY]
    if isinstance(relation, Stream):
        known = {column.name: column.type for column in (*relation.columns, CQSEQ)}
        parts = {f"{identifier(ALIAS)}.{identifier(name)}": known[name] for name in window.partition}
        key = trees.key_of((unpadded(sql, kind), kind.duck) for sql, kind in parts.items())
        more = [CQSEQ.name, *(column.name for each in along.running for column, _ in each.grouping.partials)]
    typed = [*columns, *(each.value for each in along.rereads)]
    where = as_shared(condition, scan.alias) if condition else None
    select_sql = for_each_row([key, *hashes] if window.needs_keys else hashes, typed, *more, where=where)
    hash_sql = for_each_row(hashes, typed, *more) if hashes else None
    return replace(spec, select_sql=select_sql, filtered=bool(condition), hashes=len(hashes), hash_sql=hash_sql)
