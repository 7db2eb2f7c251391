"""The SQL that frames a bound query, so that it reads the runtime's Arrow tables (see `plan.plans`)."""

from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp

from tailrace.duck.connection import calculator
from tailrace.duck.quoting import identifier, typed_rows
from tailrace.model.definitions import CQSEQ, ActiveTable, Column, Stream, arrow_schema
from tailrace.model.types import BIGINT, TEXT
from tailrace.plan.plans import CAUSE, GONE, ORDER, TICK, TICKS, Bound, constant_name, recent_name, rows_name, seen_name
from tailrace.sql.bound import clauses, printing, trees
from tailrace.sql.bound.uses import Use, use_of
from tailrace.sql.lowering.lowered import Form, LogicalQuery, Lowered

RESULT = identifier("#result")
THIS_TICK = identifier("#this")
TICK_END = f"{THIS_TICK}.{Bound.END.value}"
_TICK = identifier(TICK)
_WITH_STAND_INS = (Form.UNTIMED, Form.GROUPED)


@dataclass(frozen=True)
class TickSql:
    """`columns`, `hidden` and `order` are SQL over RESULT, which is the lowered syntax."""

    query: LogicalQuery
    lowered: Lowered
    columns: list[str]
    hidden: list[str]
    order: list[str]
    sort_keys: list[exp.Expr]
    """Those that the order begins with, by the labels of RESULT."""
    constants: tuple[str, ...]

    @property
    def stand_in(self) -> str:
        """For a bound of the window that the runtime fills in."""
        return f"CAST('1970-01-01' AS {self.query.time_type.duck})"

    def sql(self, form: Form, with_tables: bool = True) -> str:
        tree, numbers = self.lowered.syntax.copy(), self.lowered.input_numbers
        tables = [table for table in tree.find_all(exp.Table) if Use.of(table)]
        driver = next(table for table in tables if numbers.get(table.alias) == self.lowered.driver)
        bounds = list(tree.find_all(exp.Placeholder))
        if form in (Form.DIRECT, Form.UNTIMED, Form.GROUPED):
            _pass_tick_up(driver, [table for table in tables if table.alias in numbers and table is not driver])
        if form is Form.GROUPED:
            tree.args["group"].append("expressions", exp.column(TICK, driver.alias, quoted=True))
        for table in tables:
            if table.alias in numbers:
                table.set("this", trees.raw(f"({self._input(table, form, bool(bounds) and table is driver)})"))
            elif use_of(table).is_followed:
                table.set("this", trees.raw(f"({self._as_of_tick(table, form, with_tables)})"))
            elif not with_tables:
                table.set("this", printing.empty_table(table))
        for bound in bounds:
            if isinstance(bound.parent, exp.Group):
                # It is the same for all of a tick's rows, but an empty window must still have no group.
                value = "CAST(NULL AS INTEGER)"
            elif form is Form.DIRECT:
                value = f"{identifier(driver.alias)}.{identifier('#' + bound.name)}"
            else:
                value = self._of_tick(bound.name, form)
            bound.replace(trees.raw(value))
        return self._around(tree, form)

    def check(self, form: Form) -> None:
        """Raise the error that DuckDB would give when the query first ticks."""
        marks = [TICK, ORDER, CAUSE, *map(seen_name, range(len(self.query.streams)))]
        ticks = [Column(bound.value, self.query.time_type) for bound in Bound]
        ticks += [Column(mark, BIGINT) for mark in marks]
        ticks += [Column(constant_name(index), TEXT) for index in range(len(self.constants))]
        schemas = {TICKS: ticks}
        for index in range(len(self.lowered.inputs)):
            schemas[rows_name(index)] = [*self.lowered.columns_of(index), Column(TICK, BIGINT)]
        inputs = {name: pa.Table.from_batches([], arrow_schema(columns)) for name, columns in schemas.items()}
        calculator().query(f"EXPLAIN {self.sql(form, with_tables=False)}", inputs)

    def _of_tick(self, name: str, form: Form) -> str:
        if form in _WITH_STAND_INS:
            return self.stand_in
        if form is Form.LATERAL:
            return f"{THIS_TICK}.{identifier(name)}"
        return f"(SELECT {identifier(name)} FROM {identifier(TICKS)})"

    def _input(self, table: exp.Table, form: Form, with_bounds: bool) -> str:
        number = self.lowered.input_numbers[table.alias]
        name = rows_name(number)
        sql = typed_rows(self.lowered.columns_of(number), name, TICK) + " WHERE true"
        if isinstance(use_of(table).relation, ActiveTable):
            sql += f" AND NOT {identifier(GONE)}"
        if form is Form.LATERAL:
            sql += f" AND {identifier(name)}.{_TICK} = {THIS_TICK}.{_TICK}"
        if form is not Form.DIRECT or not with_bounds:
            return sql
        if use_of(table).window.is_now and number == 0:
            time = f"CAST({identifier(use_of(table).stream.time_column)} AS {self.query.time_type.duck})"
            bounds = ", ".join(f"{time} AS {identifier('#' + bound.value)}" for bound in Bound)
            return f"SELECT *, {bounds} FROM ({sql})"
        bounds = ", ".join(f"ticks.{bound.value} AS {identifier('#' + bound.value)}" for bound in Bound)
        return f"SELECT own.*, {bounds} FROM ({sql}) AS own JOIN {identifier(TICKS)} AS ticks USING ({_TICK})"

    def _as_of_tick(self, table: exp.Table, form: Form, with_tables: bool) -> str:
        """An archive or APPEND table is what is committed and what is about to be, up to the tick."""
        relation, order = use_of(table).relation, self._of_tick(ORDER, form)
        assert isinstance(relation, Stream | ActiveTable)
        marks = [CQSEQ.name] if isinstance(relation, Stream) else [ORDER, CAUSE]
        if relation in self.query.streams:
            visible = f"cqseq <= {self._of_tick(seen_name(self.query.streams.index(relation)), form)}"
        elif isinstance(relation, Stream):
            place = f"epoch_us({identifier(relation.time_column)}) - {int(relation.stamped_at_end)}"
            visible = f"cqseq IS NOT NULL AND 2 * ({place}) + 1 < {order}"
        else:
            # A row that a user inserted has no tick, and is there at once.
            own = f"coalesce({identifier(ORDER)}, {-(2**63) + 1})"
            visible = f"{own} < {order}"
            if relation.derivation.live == (self.query.streams[0].oid,):
                visible += f" OR ({own} = {order} AND {identifier(CAUSE)} < {self._of_tick(CAUSE, form)})"
        if with_tables:
            names = (relation.stored_name, recent_name(relation))
            parts = [typed_rows(relation.columns, name, *marks) for name in names]
        else:
            columns = [*relation.columns, *(Column(mark, BIGINT) for mark in marks)]
            parts = ["SELECT " + ", ".join(f"CAST(NULL AS {c.type.duck}) AS {identifier(c.name)}" for c in columns)]
        return f"SELECT * FROM ({' UNION ALL '.join(parts)}) WHERE {visible}"

    def _around(self, tree: exp.Expr, form: Form) -> str:
        result, ticks = f"({printing.to_sql(tree)}) AS {RESULT}", f"{identifier(TICKS)} AS {THIS_TICK}"
        tick, columns = f"{RESULT}.{_TICK}", self.columns
        if form in _WITH_STAND_INS:
            columns = [column.replace(TICK_END, self.stand_in) for column in columns]
        if form in (Form.DIRECT, *_WITH_STAND_INS):
            needs_ticks = any(THIS_TICK in column for column in columns)
            source = f"{result} JOIN {ticks} ON {THIS_TICK}.{_TICK} = {tick}" if needs_ticks else result
        else:
            source = f"{ticks}, LATERAL {result}" if form is Form.LATERAL else f"{ticks}, {result}"
            tick = f"{THIS_TICK}.{_TICK}"
        listed = ", ".join(f"{sql} AS c{index}" for index, sql in enumerate([tick, *columns, *self.hidden]))
        order = "" if form is Form.UNTIMED else f" ORDER BY {', '.join([tick, *self.order])}"
        return f"SELECT {listed} FROM {source}{order}"


def sees_bounds(tree: exp.Expr, alias: str) -> bool:
    """In a direct form the bounds are columns of the live table with this alias, which must then be in view."""
    select = next(table for table in clauses.live_tables(tree) if table.alias == alias).parent_select
    bounds = tree.find_all(exp.Placeholder)
    return all(bound.parent_select is select and not bound.find_ancestor(exp.Join) for bound in bounds)


def takes_stand_ins(select: exp.Expr) -> bool:
    """Is each bound of the window, and each lifted constant, a whole column or a whole key of its GROUP BY?"""
    whole = [*select.args["group"].expressions, *(each.this for each in select.expressions)]
    return all(any(bound is each for each in whole) for bound in select.find_all(exp.Placeholder))


def reads_start(tree: exp.Expr) -> bool:
    return any(bound.name != Bound.END.value for bound in tree.find_all(exp.Placeholder))


def _pass_tick_up(driver: exp.Table, others: list[exp.Table]) -> None:
    """Select the driver's tick in each query above it, and join the other inputs on it."""
    select = driver.parent_select
    assert select is not None
    padded = [item for item, is_padded in clauses.from_items(select) if is_padded]
    for other in others:
        same_tick = exp.column(TICK, other.alias, quoted=True).eq(exp.column(TICK, driver.alias, quoted=True))
        if any(other is item for item in padded) and other.parent:
            other.parent.set("on", exp.and_(other.parent.args["on"], same_tick, copy=False))
        else:
            select.where(same_tick, copy=False)
    alias = driver.alias
    for query in clauses.queries_above(driver):
        query.append("expressions", trees.aliased(exp.column(TICK, alias, quoted=True), TICK))
        alias = query.parent.alias if query.parent else ""
