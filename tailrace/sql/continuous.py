"""Planning a SELECT: deciding whether it is continuous, and if so, how it ticks."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from tailrace.catalog.catalog import Catalog
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import assigned, identifier
from tailrace.model import types
from tailrace.model.definitions import CQSEQ, Column, Relation, Stream, SystemTable, arrow_schema, derivation_of
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.plans import TICK, Bound, BufferSpec, Emit, QueryPlan, Stamp, StateSpec
from tailrace.model.windows import NowWindow, TimeWindow, Window
from tailrace.sql import shape, trees
from tailrace.sql.binder import Binder
from tailrace.sql.frames import RESULT, TICK_END, Form, Frame
from tailrace.sql.ordering import expose_identity, expose_sort_keys, settle_ties
from tailrace.sql.panes import plan_panes
from tailrace.sql.parse_query import WINDOW_HINT
from tailrace.sql.scope import Output
from tailrace.sql.syntax import Select


def columns_of(outputs: list[Output]) -> tuple[Column, ...]:
    return tuple(Column(output.name, output.declared or types.from_duck(output.duck_type)) for output in outputs)


def relations_in(tree: exp.Expr) -> tuple[Relation, ...]:
    found = (table.meta["relation"] for table in tree.find_all(exp.Table) if "relation" in table.meta)
    return tuple({relation.oid: relation for relation in found}.values())


def mark_live(tree: exp.Expr, needs_stream: bool) -> list[exp.Table]:
    """Decide which uses of streams are live, give each a window, and return them."""
    streams = [table for table in tree.find_all(exp.Table, bfs=False) if isinstance(table.meta.get("relation"), Stream)]
    live = [table for table in streams if "window" in table.meta or not table.meta["relation"].archived]
    if needs_stream and not live:
        if not streams:
            hint = "Name a stream in FROM. CREATE TABLE AS keeps the result of a one-time query."
            raise SqlError(
                SqlState.WRONG_OBJECT_TYPE, "this needs a continuous query, but it reads no stream", hint=hint
            )
        live = streams
    for table in live:
        table.meta["windowless"] = "window" not in table.meta
        table.meta.setdefault("window", NowWindow())
    return live


def check_one_time(tree: exp.Expr) -> None:
    if bound := tree.find(exp.Placeholder):
        message = f"{bound.meta['function']} needs a stream with a window"
        raise SqlError(SqlState.WINDOWING_ERROR, message, hint=WINDOW_HINT, position=bound.meta["position"])


@dataclass(frozen=True)
class Tail:
    """The top-level LIMIT and OFFSET that, with no ORDER BY, count the rows of all ticks together."""

    offset: int = 0
    limit: int | None = None


class ContinuousQuery:
    """A bound continuous SELECT. What it feeds can look at its columns before asking for a plan."""

    def __init__(self, select: Select, catalog: Catalog, stream: Stream, force_emit: Emit | None = None) -> None:
        self._text = select.text
        self._tree, self._outputs = Binder(catalog, stream).query(select.tree.copy())
        live = mark_live(self._tree, needs_stream=True)
        self.stream = stream
        self.window: Window = live[0].meta["window"]
        self.columns = columns_of(self._outputs)
        self._tail = _take_tail(self._tree)
        _check_single_input(self._tree, live)
        self.tables = tuple(_tables_read(self._tree, stream, catalog))
        self._lineage = shape.Lineage(self._tree)
        self._linear = shape.is_linear(self._tree)
        self.emit = force_emit or select.emit or self._default_emit()
        if self.emit is Emit.ISTREAM and self._linear and isinstance(self.window, NowWindow):
            self.emit = Emit.RSTREAM

    def bound_of(self, index: int) -> Bound | None:
        """Return the bound of the window that a column is, if it is one."""
        names = {node.name if isinstance(node, exp.Placeholder) else None for node in self._lineage.origins(index)}
        return Bound(name) if len(names) == 1 and (name := names.pop()) else None

    def is_stream_time(self, index: int) -> bool:
        return all(map(self._lineage.is_stream_time, self._lineage.origins(index)))

    @property
    def emits_rows_once(self) -> bool:
        """Does a row come out at the first tick that sees it, or never?"""
        filters = (node for query in shape.live_queries(self._tree) for node in query.find_all(exp.Where, exp.Join))
        varies = any(_is_bound(node) or trees.is_volatile(node) for each in filters for node in each.walk())
        plain = not any(
            self._lineage.depends_on(i, _is_bound) for i in range(len(self.columns)) if not self.bound_of(i)
        )
        nested = any(bound.parent_select is not self._tree for bound in self._tree.find_all(exp.Placeholder))
        return self.emit is Emit.ISTREAM and self._linear and plain and not (self.tables or varies or nested)

    def plan(self, columns: Sequence[Column] | None = None, stamp: Stamp | None = None) -> QueryPlan:
        """The results are converted to `columns`. One more than the query has takes the tick's time."""
        columns = tuple(columns or self.columns)
        tree, state = self._choose_state()
        identity = [f"{RESULT}.{identifier(label)}" for label in expose_identity(tree)]
        keys = [f"{RESULT}.{trees.to_sql(key)}" for key in expose_sort_keys(tree)]
        distinct = tree.args.get("distinct")
        if not shape.is_limited(tree) and not (isinstance(distinct, exp.Distinct) and distinct.args.get("on")):
            tree.set("order", None)
        values = [f"{RESULT}.{identifier(output.label)}" for output in self._outputs]
        # One stream row makes at most one result row here, so its cqseq settles the order alone.
        settled = self._linear and not tree.find(exp.Join, exp.Explode, exp.GenerateSeries)
        order = keys + identity + values * (not settled)
        converted = [assigned(value, column) for value, column in zip([*values, TICK_END], columns, strict=False)]

        by_row = self._linear and isinstance(self.window, NowWindow) and _bounds_see_stream(tree)
        stored = self.stream.columns if isinstance(state, BufferSpec) else state.columns
        aliases = {table.alias for table in shape.live_tables(tree)}
        read = {column.name for column in tree.find_all(exp.Column) if column.table in aliases}
        if by_row and tree.find(exp.Placeholder):
            read.add(self.stream.time_column)
        inputs = [column for column in stored if column.name in read or not isinstance(state, BufferSpec)]
        names = tuple(column.name for column in inputs)
        frame = Frame(tree, self.stream, names, not isinstance(state, BufferSpec), converted, order, identity)
        schema = arrow_schema([*inputs, CQSEQ, Column(TICK, types.BIGINT)])
        frame.check(Form.ONE_TICK, schema)
        many_ticks: Form | None = Form.BY_ROW if by_row else Form.LATERAL
        try:
            frame.check(Form.BY_ROW if by_row else Form.LATERAL, schema)
        except SqlError:
            many_ticks = None

        bounds = [(index, bound) for index in range(len(self.columns)) if (bound := self.bound_of(index))]
        bounds += [(len(self.columns), Bound.END)] * (len(columns) > len(self.columns))
        return QueryPlan(
            text=self._text,
            stream=self.stream,
            window=self.window,
            tables=self.tables,
            columns=columns,
            state=state,
            inputs=names,
            one_tick_sql=frame.sql(Form.ONE_TICK),
            many_ticks_sql=frame.sql(many_ticks) if many_ticks else None,
            emit=self.emit,
            compared=self._compared(range(len(columns), len(columns) + len(identity))),
            bounds=tuple(bounds),
            offset=self._tail.offset,
            limit=self._tail.limit,
            stamp=stamp,
        )

    def _choose_state(self) -> tuple[exp.Expr, StateSpec]:
        tree = self._tree.copy()
        settle_ties(tree)
        return (isinstance(self.window, TimeWindow) and plan_panes(tree, self.window)) or (tree, BufferSpec())

    def _default_emit(self) -> Emit:
        if isinstance(self.window, NowWindow):
            items = (item for select in shape.branches(self._tree) for item, _ in shape.from_items(select))
            return Emit.RSTREAM if any(map(shape.is_live, items)) else Emit.ISTREAM
        return Emit.RSTREAM if any(map(shape.folds_rows, shape.live_queries(self._tree))) else Emit.ISTREAM

    def _compared(self, identity: range) -> tuple[int, ...]:
        indexes = range(len(self.columns))
        of_window = [index for index in indexes if self._lineage.depends_on(index, _is_bound)]
        if self.emit is Emit.DSTREAM and not all(map(self.bound_of, of_window)):
            raise not_built("in a DSTREAM, a column computed from a bound of the window")
        values = [index for index in indexes if index not in of_window]
        if not (identity and shape.is_row_wise(self._tree)):
            return tuple(values)
        return (*identity, *(index for index in values if not self._lineage.depends_on(index, trees.is_volatile)))


def _is_bound(node: exp.Expr) -> bool:
    return isinstance(node, exp.Placeholder)


def _bounds_see_stream(tree: exp.Expr) -> bool:
    """Under NOW each bound is the row's time, where that column is in view."""
    select = shape.live_tables(tree)[0].parent_select
    bounds = tree.find_all(exp.Placeholder)
    return all(bound.parent_select is select and not bound.find_ancestor(exp.Join) for bound in bounds)


def _take_tail(tree: exp.Expr) -> Tail:
    if tree.args.get("order"):
        return Tail()
    counts = {}
    for key in ("offset", "limit"):
        if clause := tree.args.get(key):
            if clause.find(exp.Select, exp.Placeholder):
                raise not_built(f"in a continuous query, a {key.upper()} that is not a constant")
            count = calculator().query(f"SELECT CAST({trees.to_sql(clause.expression)} AS BIGINT)")[0][0].as_py()
            if count is not None:
                counts[key] = count
            tree.set(key, None)
    if any(count < 0 for count in counts.values()):
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "LIMIT and OFFSET must not be negative")
    return Tail(**counts)


def _check_single_input(tree: exp.Expr, live: list[exp.Table]) -> None:
    first = live[0].meta
    for table in live:
        position = table.meta["position"]
        if table.meta["relation"] != first["relation"]:
            raise not_built("a query over several live streams", position=position)
        if table.meta["window"] != first["window"]:
            raise not_built("a query with several different windows", position=position)
        if table.meta["windowless"]:
            hint = f"Give it a window: {first['relation'].name} {TimeWindow(60_000_000, 5_000_000)}."
            above = [query for query in shape.live_queries(tree) if any(each is table for each in query.walk())]
            if any(map(shape.folds_rows, shape.live_queries(tree))) and first["windowless"]:
                raise not_built("aggregating a stream that has no window", hint, position)
            if any(map(shape.has_over, above)):
                raise not_built("OVER along a stream that has no window", hint, position)
            if any(isinstance(query, exp.Select) and _joins_windowless(query) for query in above):
                raise not_built("joining live streams that have no window", hint, position)


def _joins_windowless(select: exp.Expr) -> bool:
    parts = [item for item, _ in shape.from_items(select)]
    if (
        len(parts) == 1
        and len(shape.live_tables(parts[0])) == len(shape.live_tables(select))
        and not select.find(exp.Join)
    ):
        return False
    return sum(table.meta["windowless"] for table in shape.live_tables(select)) > 1


def _tables_read(tree: exp.Expr, stream: Stream, catalog: Catalog) -> list[Relation]:
    source = _source_stream(stream, catalog)
    tables = {}
    for table in tree.find_all(exp.Table):
        if (relation := table.meta.get("relation")) and not shape.is_live(table):
            position = table.meta["position"]
            if isinstance(relation, SystemTable):
                raise not_built(f"{relation.name} in a continuous query", position=position)
            if _source_stream(relation, catalog) == source:
                what = f'reading {relation.kind} "{relation.name}" as of each tick of a query on its own source stream'
                raise not_built(what, position=position)
            tables[relation.oid] = relation
    return list(tables.values())


def _source_stream(relation: Relation, catalog: Catalog) -> int:
    while derivation := derivation_of(relation):
        relation = next(each for each in catalog if each.oid == derivation.stream and isinstance(each, Relation))
    return relation.oid
