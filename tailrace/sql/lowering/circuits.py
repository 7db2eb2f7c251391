"""A query that would evaluate all that its windows hold at each tick, as a circuit over their changes."""

from collections.abc import Sequence

from sqlglot import exp

from tailrace.duck.comparing import key_sql, key_type
from tailrace.duck.quoting import identifier
from tailrace.model.definitions import ActiveTable, Column, Relation, Table
from tailrace.model.errors import SqlError, SqlState
from tailrace.plan.circuit import ASCENDING, Circuit, Direction, Index, Map, Step, column_name
from tailrace.plan.logical.operators import TopN
from tailrace.plan.partials import Fold
from tailrace.plan.plans import GONE, INDEX, ROWS, Evaluation, Incremental, IncrementalWithTables
from tailrace.plan.views import VALUE
from tailrace.sql.bound import clauses, kinds, printing, trees
from tailrace.sql.bound.uses import use_of
from tailrace.sql.incremental import relations, values
from tailrace.sql.incremental.queries import circuit_of
from tailrace.sql.incremental.ranking import direction_of
from tailrace.sql.lowering.lowered import LogicalQuery, Lowered
from tailrace.sql.lowering.tick_sql import RESULT, TICK_END, TickSql
from tailrace.sql.postgres.float_checks import read_sum
from tailrace.sql.rules.partials import Merges


def suits_circuit(query: LogicalQuery) -> bool:
    """Does a tick change few of its rows, and does its result change only when those do?

    Where a tick may well change most rows, it is quicker to read them all than to take them in and out.
    """
    windows, tables = [each.window for each in query.windows], query.tables
    if query.varies or values.is_unrepeatable(query.syntax) or any(each.ticks_by_key for each in windows):
        return False
    is_as_of_tick = any(scan.is_followed and scan not in query.inputs for scan in query.stored)
    if is_as_of_tick or not all(isinstance(each, Table | ActiveTable) and each.oid > 0 for each in tables):
        return False
    return any(each.is_eager for each in windows) or (query.replaces and query.root.is_linear and not tables)


def as_circuit(tick_sql: TickSql, evaluation: Evaluation, columns: tuple[Column, ...]) -> Incremental | None:
    """The columns that are a bound of the window get stand-ins, which the runtime fills in."""
    query, lowered, outputs = tick_sql.query, tick_sql.lowered, tick_sql.query.results.outputs
    bounds_fit = all(columns[index].type == query.time_type for index, _ in evaluation.bounds)
    if not (suits_circuit(query) and bounds_fit) or evaluation.leaves_ties_open:
        return None
    if (tree := _for_circuit(tick_sql)) is None:
        return None
    labels, tables = [each.alias for each in clauses.branches(tree)[0].expressions], query.tables
    given = [*(each.duck_type for each in outputs), *printing.describe(lowered.syntax)[len(outputs) :]]
    duck_types = ["VARCHAR" if kind == '"NULL"' else kind for kind in given]
    try:
        frame = _Frame(circuit_of(tree, duck_types, _Inputs(lowered, tables)), labels)
    except SqlError as error:
        if error.state in (SqlState.FEATURE_NOT_SUPPORTED, SqlState.INVALID_LIMIT):
            return None
        raise
    identity = [frame.value(sql) for sql in tick_sql.hidden]
    keys = [(frame.sort_key(key.this.name), direction_of(key)) for key in tick_sql.sort_keys]
    keys += [(number, ASCENDING) for number in (*identity, *map(frame.tie_breaker, range(len(outputs))))]
    order: dict[int, Direction] = {}
    for number, direction in keys:
        order.setdefault(number, direction)
    converted = (sql.replace(TICK_END, tick_sql.stand_in) for sql in tick_sql.columns)
    shown = [*map(frame.value, converted, (column.type.duck for column in columns)), *identity]
    picked = list(dict.fromkeys([*order, *shown]))
    circuit, directions, places = frame.ending_in(picked), tuple(order.values()), tuple(map(picked.index, shown))
    if tables:
        # A join with no key would pair each row with all of a table's.
        has_keys = all(step.operation.keys for step in circuit if isinstance(step.operation, Index))
        return IncrementalWithTables(circuit, directions, places) if has_keys else None
    # A table keeps its rows in the order in which they are written, and a bound changes them all.
    by_key = query.replaces and not (isinstance(query.root, TopN) or evaluation.bounds or query.has_limit)
    return Incremental(circuit, directions, places, by_key)


def _for_circuit(tick_sql: TickSql) -> exp.Expr | None:
    """Return the lowered syntax, with stand-ins for the bounds and plain aggregates to merge partials."""
    tree, grouping = tick_sql.lowered.syntax.copy(), tick_sql.lowered.inputs[0].grouping
    if grouping and not grouping.keys:
        # A tick reads one row of partials, and so can cost no less.
        return None
    for node in list(tree.find_all(exp.Placeholder, exp.AnonymousAggFunc)):
        if isinstance(node, exp.Placeholder):
            node.replace(trees.cast(trees.raw(tick_sql.stand_in), tick_sql.query.time_type.duck))
        elif merges := Merges.of(node):
            if merges.call is None:
                return None
            node.replace(merges.call.copy())
    return tree


class _Inputs:
    """The sources of a circuit: the lowered inputs by their numbers, then one row, and then the tables."""

    def __init__(self, lowered: Lowered, tables: Sequence[Relation]) -> None:
        self._lowered, self._tables = lowered, tables

    def one_row(self) -> relations.Relation:
        columns = {VALUE: values.new_column("BOOLEAN", "true")}
        return relations.Source(len(self._lowered.inputs), "one row", columns, [set()], only_appends=True)

    def table(self, table: exp.Expr) -> tuple[relations.Relation, dict[str, exp.Expr]]:
        lowered, use = self._lowered, use_of(table)
        if (number := lowered.input_numbers.get(table.alias)) is None:
            return _source(len(lowered.inputs) + 1 + self._tables.index(use.relation), table, use.relation.columns)
        spec = lowered.inputs[number]
        # Rows that only append are aggregated before a join, and one that the join discards must not be able to fail.
        only_appends = spec.window.keeps_all and not spec.grouping and not lowered.syntax.find(exp.Join)
        rows, columns = _source(number, table, lowered.columns_of(number), only_appends)
        if spec.grouping:
            # A float sum notes an overflow in the bits of a NaN, which a circuit does not keep.
            sums = [each.name for each, fold in spec.grouping.partials if fold is Fold.SUM and each.type.is_float]
            checked = {name: values.column_for(columns[name]) for name in sums}
            rows = relations.Project.extending(rows, [(checked[each], read_sum(columns[each].copy())) for each in sums])
            return rows, columns | checked
        return rows if use.is_live else relations.Filter(rows, [exp.not_(columns[GONE])]), columns

    def varying(self, value: exp.Expr) -> tuple[relations.Relation, exp.Expr]:
        raise AssertionError("what varies is evaluated whole")


def _source(
    number: int, table: exp.Expr, given: Sequence[Column], only_appends: bool = False
) -> tuple[relations.Relation, dict[str, exp.Expr]]:
    columns = {
        each.name: kinds.declare(values.new_column(each.type.duck, f"{table.alias}.{each.name}"), each.type)
        for each in given
    }
    return relations.Source(number, str(use_of(table).relation.name), columns, [], only_appends), columns


class _Frame:
    """One more step for a circuit, with SQL over RESULT. Its methods return numbers of columns, as a Map has them."""

    def __init__(self, circuit: Circuit, labels: list[str]) -> None:
        self._circuit, self._labels = circuit, labels
        self._values = [
            (f"{RESULT}.{identifier(label)}", kind) for label, kind in zip(labels, circuit[-1].types, strict=True)
        ]

    def value(self, sql: str, duck_type: str | None = None) -> int:
        """Without a type, it must be one of the result's own columns."""
        for number, (own, kind) in enumerate(self._values):
            if sql in (own, f"CAST({own} AS {kind})") and duck_type in (None, kind):
                return number
        assert duck_type
        self._values.append((sql, duck_type))
        return len(self._values) - 1

    def sort_key(self, label: str) -> int:
        """Equal values must tie, as -0 and 0 do."""
        sql, kind = self._values[self._labels.index(label)]
        key = f"{sql} + 0" if kind in ("FLOAT", "DOUBLE") else trees.sortable(key_sql(sql, kind), kind)
        return self.value(key, key_type(kind))

    def tie_breaker(self, number: int) -> int:
        sql, kind = self._values[number]
        return self.value(trees.sortable(sql, kind), kind)

    def ending_in(self, columns: list[int]) -> Circuit:
        last, index = self._circuit[-1], identifier(INDEX)
        typed = [
            f"CAST({column_name(number)} AS {kind}) AS {identifier(label)}"
            for number, (label, kind) in enumerate(zip(self._labels, last.types, strict=True))
        ]
        source = f"(SELECT {index}, {', '.join(typed)} FROM {identifier(ROWS)}) AS {RESULT}"
        computed = [f"CAST({sql} AS {kind})" for sql, kind in self._values[len(typed) :]]
        operation = Map(tuple(columns), f"SELECT {index}, {', '.join(computed)} FROM {source}" if computed else None)
        duck_types = tuple(self._values[number][1] for number in columns)
        return (*self._circuit, Step(operation, (len(self._circuit) - 1,), duck_types, last.only_appends))
