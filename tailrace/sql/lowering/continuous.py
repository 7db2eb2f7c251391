"""Planning a continuous SELECT: from its bound tree to a QueryPlan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from tailrace.duck.connection import calculator
from tailrace.duck.quoting import assigned, identifier
from tailrace.model import types
from tailrace.model.definitions import ActiveTable, Column, Stream, SystemTable
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.permits import Permit
from tailrace.model.system import SYSTEM_TABLES
from tailrace.model.types import SqlType
from tailrace.plan.plans import Bound, Emit, PaneSpec, QueryPlan, Stamp, Strategy
from tailrace.plan.predicates import Predicate
from tailrace.sql.bound import shape, trees
from tailrace.sql.bound.scope import Context, Output
from tailrace.sql.bound.uses import Use, change_use, use_of
from tailrace.sql.lowering import strategies
from tailrace.sql.lowering.constants import lift_constants
from tailrace.sql.lowering.tick_sql import RESULT, TICK_END, Form, TickSql
from tailrace.sql.rules import estimates, liveness
from tailrace.sql.rules.ordering import expose_identity, expose_order, expose_sort_keys, leaves_ties_open, settle_ties
from tailrace.sql.rules.simplifying import distinct_as_grouping, flatten


def columns_of(outputs: list[Output]) -> tuple[Column, ...]:
    return tuple(Column(output.name, output.declared or types.from_duck(output.duck_type)) for output in outputs)


@dataclass(frozen=True)
class Bounded:
    """A query as the binder left it, with its live streams marked and OVER along them planned."""

    tree: exp.Expr
    outputs: list[Output]
    text: str
    emit: Emit | None
    time_type: SqlType
    needs: tuple[int, ...]


class ContinuousQuery:
    """What it feeds can look at its columns before asking for a plan."""

    def __init__(self, query: Bounded, context: Context, replaces: bool = False) -> None:
        self._query, self._context, self._replaces = query, context, replaces
        self._tree = tree = query.tree
        self.columns, self.time_type, self.zone = columns_of(query.outputs), query.time_type, context.zone
        self._tail = take_tail(tree)
        self._notices = (*liveness.widen_windowless(tree), *liveness.surprises(tree))
        self.emit = Emit.RSTREAM if replaces else query.emit or _default_emit(tree)
        flatten(tree)
        distinct_as_grouping(tree)
        self.live = sorted(shape.live_tables(tree), key=lambda table: use_of(table).position or 0)
        raw = [(table, _source_streams(use_of(table), context)) for table in self.live]
        self._shed_logs = estimates.count_shed(tree, context.catalog, raw)
        self.lineage = shape.ColumnLineage(tree)
        self._linear = shape.is_linear(tree)
        if self.emit is Emit.ISTREAM and self._linear and use_of(self.live[0]).window.is_now:
            self.emit = Emit.RSTREAM
        self._tables = self._mark_followed({oid for _, oids in raw for oid in oids})

    def bound_of(self, index: int) -> Bound | None:
        """Return the bound of the window that a column is, if it is one."""
        names = {node.name if isinstance(node, exp.Placeholder) else None for node in self.lineage.origins(index)}
        return Bound(name) if len(names) == 1 and (name := names.pop()) else None

    def is_padded_bound(self, index: int) -> bool:
        """Is a column a bound of the window that an outer join or a subtotal may make NULL?"""
        is_padded = any(map(shape.may_be_padded, self.lineage.origins(index)))
        return bool(self.bound_of(index)) and (is_padded or self.lineage.is_subtotalled(index))

    def timed_by(self, index: int) -> list[exp.Table]:
        """Return the live tables whose CQTIME a column passes on, if it is nothing else."""
        origins = self.lineage.origins(index)
        aliases = {node.text("table") for node in origins} if all(map(self.lineage.is_stream_time, origins)) else set()
        return [table for table in self.live if table.alias in aliases]

    @property
    def driving(self) -> list[exp.Table]:
        """The live tables on whose rows it can emit: one under NOW if every row of output needs that, or else all."""
        needed = [item for item, padded in shape.from_items(self._tree) if not padded]
        now = [table for table in self.live if use_of(table).window.is_now and any(table is item for item in needed)]
        always_emits = trees.is_grouped(self._tree) and not self._tree.args.get("group")
        return now[:1] if now and not always_emits and self.emit is not Emit.DSTREAM else self.live

    @property
    def emits_rows_once(self) -> bool:
        """Does a row come out at the first tick that sees it, or never?"""
        return self.emit is Emit.ISTREAM and self._linear and not (self._tables or strategies.varies(self._tree))

    def plan(self, columns: Sequence[Column] | None = None, stamp: Stamp | None = None) -> QueryPlan:
        """The results are converted to `columns`. One more than the query has takes the tick's time."""
        columns, tree = tuple(columns or self.columns), self._tree.copy()
        strata = estimates.weigh(tree)
        settle_ties(tree)
        choice = strategies.choose(tree, self.emit, self._replaces, bool(self._tail), self.zone)
        copies = strategies.copied_columns(choice, columns) if self.emit is Emit.RSTREAM else ()
        tick_sql = self._frame(choice, columns)
        bounds = [(index, bound) for index in range(len(self.columns)) if (bound := self.bound_of(index))]
        bounds += [(len(self.columns), Bound.END)] * (len(columns) > len(self.columns))
        form = choice.form
        bounds_fit = all(columns[index].type == self.time_type for index, _ in bounds)
        if choice.strategy is Strategy.SHARED and bounds_fit and shape.groups_plainly(tick_sql.tree):
            form = Form.GROUPED
        one_tick = form if form in (Form.UNTIMED, Form.GROUPED) else Form.ONE_TICK
        tick_sql.check(one_tick)
        has_open_ties = leaves_ties_open(tick_sql.tree)
        try:
            if form is not one_tick:
                tick_sql.check(form)
            many_ticks_sql = None if has_open_ties else tick_sql.sql(form)
        except SqlError:
            many_ticks_sql = None

        inner = {own.stream: own.plan for table in self.live if (own := use_of(table).inline)}
        relations = (use_of(table).relation for table in self._tables if use_of(table).is_followed)
        followed = {each: None for each in relations if isinstance(each, Stream | ActiveTable)}
        stored = (use_of(table).relation for table in self._tables)
        # Otherwise the clock of the stream that it fills is held back by the oldest row in its windows.
        is_prompt = stamp is None or stamp.bound is Bound.END or choice.inputs[stamp.input].window.is_now
        if isinstance(state := choice.state, PaneSpec):
            state = replace(state, zone=self.zone, adaptive=self._context.adaptive)
        plan = QueryPlan(
            text=self._query.text,
            strategy=choice.strategy,
            inputs=tuple(choice.inputs),
            streams=tick_sql.streams,
            followed=tuple(followed),
            tables=tuple({each: None for each in stored if not (each in followed and getattr(each, "replace", False))}),
            inner=tuple(inner.items()),
            columns=columns,
            time_type=self.time_type,
            one_tick_sql=tick_sql.sql(one_tick),
            many_ticks_sql=many_ticks_sql,
            emit=self.emit,
            compared=self._compared(range(len(columns), len(columns) + len(tick_sql.hidden))),
            bounds=tuple(bounds),
            lacks_bounds=form is Form.GROUPED,
            padded_bounds=tuple(index for index in range(len(self.columns)) if self.is_padded_bound(index)),
            leaves_ties_open=has_open_ties,
            copies=copies,
            reads_start=any(bound.name != Bound.END.value for bound in self._tree.find_all(exp.Placeholder)),
            state=state,
            predicate=Predicate(choice.conjuncts),
            adaptive=self._context.adaptive,
            constants=tick_sql.constants,
            probes=tuple(choice.probes),
            shares_windows=choice.shares_windows and is_prompt,
            replaces=self._replaces,
            can_fail=trees.query_can_fail(self._tree),
            offset=self._tail.get("offset", 0),
            limit=self._tail.get("limit"),
            stamp=stamp,
            max_state=self._context.max_state,
            zone=self.zone,
            needs=self._query.needs,
            notices=tuple(dict.fromkeys([*(each for plan in inner.values() for each in plan.notices), *self._notices])),
            strata=strata,
            shed_logs=self._shed_logs,
        )
        return replace(plan, permit=Permit.to_read(self._context.role, plan.oids_read))

    def _frame(self, choice: strategies.Choice, columns: tuple[Column, ...]) -> TickSql:
        tree, by_groups = choice.tree, choice.strategy is Strategy.GROUPS
        constants, lifted = lift_constants(tree) if choice.strategy is Strategy.SHARED else ((), {})
        for having in reversed(list(tree.find_all(exp.Having))):
            having.set("this", trees.guarded(having.this))
        identity = [] if by_groups else [f"{RESULT}.{identifier(label)}" for label in expose_identity(tree)]
        has_sets = any(isinstance(node, exp.Explode) or shape.is_function(node) for node in tree.walk())
        sort_keys = expose_order(tree) if has_sets and not by_groups else expose_sort_keys(tree)
        distinct = tree.args.get("distinct")
        if not shape.is_limited(tree) and not (isinstance(distinct, exp.Distinct) and distinct.args.get("on")):
            tree.set("order", None)
        values = {f"{RESULT}.{identifier(output.label)}": output.duck_type for output in self._query.outputs}
        # Unless something multiplies them, the input rows that made a row settle its order alone.
        multiplied = self._tables or tree.find(exp.Explode, exp.GenerateSeries, exp.Values, exp.Lateral)
        settled = identity and shape.is_row_wise(tree) and not multiplied
        order = [f"{RESULT}.{trees.to_sql(key)}" for key in sort_keys] + identity + list(values) * (not settled)
        shown = [lifted.get(output.label, value) for output, value in zip(self._query.outputs, values, strict=True)]
        targets = [self._unchecked(index, column) for index, column in enumerate(columns)]
        converted = [assigned(value, column) for value, column in zip([*shown, TICK_END], targets, strict=False)]
        hidden = identity
        if by_groups:
            compared = {sql: kind for i, (sql, kind) in enumerate(values.items()) if i in self._compared(range(0))}
            same = trees.key_bytes({} if self._replaces else compared)
            leading = [(f"{RESULT}.{trees.to_sql(key.this)}", key) for key in sort_keys]
            by_order = trees.key_bytes(compared, leading) if leading and not self._replaces else same
            hidden = [same, f"CAST(hash({same}) >> 1 AS BIGINT)", by_order]
        by_rank = sorted(self.live, key=lambda table: all(use_of(t).window.is_now for t in self._uses(table)))
        streams = tuple({use_of(table).stream: None for table in by_rank})
        inputs = [choice.columns_of(index) for index in range(len(choice.inputs))]
        driver = choice.probes[0].driver if choice.probes else 0
        return TickSql(tree, inputs, streams, self.time_type, converted, hidden, order, driver, constants)

    def _unchecked(self, index: int, column: Column) -> Column:
        """Text that is passed on from a column of the same type has had its length checked."""
        is_same = index < len(self.columns) and self.columns[index].type == column.type
        if is_same and column.type.max_characters and len(origins := self.lineage.origins(index)) == 1:
            return replace(column, type=column.type.unlimited) if isinstance(origins[0], exp.Column) else column
        return column

    def _uses(self, table: exp.Table) -> list[exp.Table]:
        return [each for each in self.live if use_of(each).stream == use_of(table).stream]

    def _compared(self, identity: range) -> tuple[int, ...]:
        """Columns that say only where the window is do not count."""
        indexes, depends_on = range(len(self.columns)), self.lineage.depends_on
        timed = [index for index in indexes if depends_on(index, shape.is_bound)]
        if identity and shape.is_row_wise(self._tree):
            ignored = [*timed, *(index for index in indexes if depends_on(index, trees.is_volatile))]
        else:
            identity, ignored = range(0), [index for index in timed if not self.lineage.depends_on_rows(index)]
        if self.emit is Emit.DSTREAM and not all(self.bound_of(index) for index in timed if index in ignored):
            feature = "in a DSTREAM, window_shed(), or this way of computing a column from the window's bounds"
            raise not_built(feature, "Select the bound itself, and compute the column in a query around this one.")
        return (*identity, *(index for index in indexes if index not in ignored))

    def _mark_followed(self, sources: set[int]) -> list[exp.Table]:
        """Return the uses of stored relations. Those that share one of its `sources` are read as of each tick."""
        catalog, windows = self._context.catalog, [use_of(table).window for table in self.live]
        tables = [table for table in self._tree.find_all(exp.Table) if Use.of(table) and not shape.is_live(table)]
        for table in tables:
            relation, position = use_of(table).relation, use_of(table).position
            if isinstance(relation, SystemTable) and relation not in SYSTEM_TABLES:
                raise not_built(f"in a continuous query, {relation.name}", position=position)
            is_followed = isinstance(relation, Stream | ActiveTable) and bool(
                sources & catalog.source_streams(relation)
            )
            change_use(table, is_followed=is_followed)
            if is_followed and any(window.has_start for window in windows):
                liveness.check_keeps_past(relation, position)
        return tables


def _source_streams(use: Use, context: Context) -> set[int]:
    def of(stream: Stream, inner: QueryPlan | None) -> set[int]:
        if inner is None:
            return context.catalog.source_streams(stream)
        return {oid for each in inner.streams for oid in of(each, dict(inner.inner).get(each))}

    return of(use.stream, use.inline.plan if use.inline else None)


def _default_emit(tree: exp.Expr) -> Emit:
    outer = (item for select in shape.branches(tree) for item, _ in shape.from_items(select))
    if any(shape.is_live(item) and use_of(item).window.is_now for item in outer):
        return Emit.RSTREAM
    if all(use_of(table).window.is_eager for table in shape.live_tables(tree)):
        return Emit.ISTREAM
    return Emit.RSTREAM if any(map(shape.folds_rows, shape.live_queries(tree))) else Emit.ISTREAM


def take_tail(tree: exp.Expr) -> dict[str, int]:
    """Remove and return the top-level LIMIT and OFFSET that, with no ORDER BY, count the rows of all ticks together."""
    counts: dict[str, int] = {}
    for key in () if tree.args.get("order") else ("offset", "limit"):
        if clause := tree.args.get(key):
            if clause.find(exp.Select, exp.Placeholder):
                raise not_built(f"in a continuous query, a {key.upper()} that is not a constant")
            count = calculator().query(f"SELECT CAST({trees.to_sql(clause.expression)} AS BIGINT)")[0][0].as_py()
            if count is not None:
                counts[key] = count
            tree.set(key, None)
    if any(count < 0 for count in counts.values()):
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "LIMIT and OFFSET must not be negative")
    return counts
