"""Where a view's circuit gets its rows: relations, the view's own parts, and the wall clock."""

from sqlglot import exp

from tailrace.duck.connection import calculator
from tailrace.model import types
from tailrace.model.definitions import ActiveTable, Column, MaterializedView, Relation, Stream, Table
from tailrace.model.errors import not_built
from tailrace.model.system import SYSTEM_TABLES
from tailrace.model.times import UTC
from tailrace.plan.views import VALUE, Builtin, Part, clock_margin
from tailrace.sql.bound import kinds, printing, trees
from tailrace.sql.bound.uses import use_of
from tailrace.sql.incremental import relations, values
from tailrace.sql.incremental.joining import OnlyRises, joined
from tailrace.sql.statements.view_parts import BoundIn, PartUse


class ViewSources:
    def __init__(self, zone: str, can_refill: bool) -> None:
        """Only a view that `can_refill` may forget another view's old buckets, since REFRESH may change those."""
        self.numbers: dict[Relation | Part | Builtin, int] = {}
        self._inline: dict[int, Part] = {}
        self._zone, self._can_refill = zone, can_refill

    def one_row(self) -> relations.Relation:
        return self._builtin(Builtin.ONE_ROW, Column(VALUE, types.BOOLEAN))

    def table(self, table: exp.Expr) -> tuple[relations.Relation, dict[str, exp.Expr]]:
        use, part = use_of(table), PartUse.of(table)
        relation, is_stream = use.relation, isinstance(use.relation, Stream)
        if not (part or is_stream or (isinstance(relation, Table | ActiveTable) and relation.oid > 0)):
            hint = "CREATE ACTIVE TABLE ... REPLACE reads it at each tick."
            if relation in SYSTEM_TABLES:
                hint = f"With a window it is a stream: {relation.name} < VISIBLE '1 second' ADVANCE '1 second' >."
            raise not_built(f"in a live view, {relation.name}", hint, position=use.position)
        declared = {column.name: column.type for column in relation.columns}
        titles = part.titles if part else {}
        columns = {
            label: kinds.declare(
                values.new_column(kind, titles.get(label, f"{table.alias}.{label}")), declared.get(label)
            )
            for label, kind in use.columns
        }
        unique = [each.columns for each in getattr(relation, "constraints", ()) if each.kind == "PRIMARY KEY"]
        keys = [{columns[name].name for name in names} for names in (part.keys if part else unique)]
        source: Relation | Part = relation
        title, inline = f"{relation.kind} {relation.name}", use.inline
        if part:
            source, title = part.part, f"the latest tick of {relation.name}"
        elif inline:
            source = self._inline.setdefault(
                relation.oid, Part(inline.planned.plan, inline.stream, None, inline.planned)
            )
        if isinstance(source, Part):
            self._number(source)
            title += f" (part {[each for each in self.numbers if isinstance(each, Part)].index(source) + 1})"
        only_appends = isinstance(relation, Stream) and not relation.is_revised
        only_appends &= not (inline and inline.planned.plan.withdraws_rows)
        rows = relations.Source(self._number(source), title, columns, keys, only_appends)
        if isinstance(relation, Stream):
            rows.is_stream = True
            rows.follow_clock(columns[relation.time_column], clock_margin(self._zone))
        elif isinstance(relation, MaterializedView) and self._can_refill:
            for place, each in enumerate(relation.columns):
                if place == relation.rising_column and each.name in columns:
                    rows.follow_clock(columns[each.name], 0 if each.type == types.DATE else clock_margin(self._zone))
        return rows, columns

    def varying(self, value: exp.Expr) -> tuple[relations.Relation, exp.Expr]:
        inputs, bounds, now = list[relations.Relation](), dict[str, exp.Expr](), None
        if part := next(filter(None, map(BoundIn.of, value.walk())), None):
            of_window, bounds = self.table(part.table)
            inputs.append(of_window)
        if value.find(exp.CurrentTimestamp):
            inputs.append(self._builtin(Builtin.CLOCK, Column(VALUE, types.TIMESTAMPTZ)))
            [now] = inputs[-1].columns.values()

        def given(node: exp.Expr) -> exp.Expr | None:
            bound = BoundIn.of(node)
            return bounds[bound.label] if bound else now if isinstance(node, exp.CurrentTimestamp) else None

        column = values.column_for(value)
        rows = relations.Project(joined(inputs, []), [(column, values.rewritten(value, given))])
        return rows, OnlyRises().put_on(column.copy()) if _only_rises(value, self._zone) else column

    def _builtin(self, source: Builtin, column: Column) -> relations.Relation:
        columns = {column.name: values.new_column(column.type.duck, "now()" if source is Builtin.CLOCK else "true")}
        return relations.Source(self._number(source), source.value, columns, [set()], source is Builtin.ONE_ROW)

    def _number(self, source: Relation | Part | Builtin) -> int:
        return self.numbers.setdefault(source, len(self.numbers))


def _only_rises(value: exp.Expr, zone: str) -> bool:
    """now() - interval '1 month' goes back at the end of some months, and with a day, when the clocks are changed."""
    value = kinds.bare(value)
    if zone != UTC or not isinstance(value, exp.Add | exp.Sub) or not isinstance(value.this, exp.CurrentTimestamp):
        return zone == UTC and isinstance(value, exp.CurrentTimestamp)
    if trees.has_volatile(value.expression) or values.type_of(value.expression) != "INTERVAL":
        return False
    span = calculator().query(f"SELECT {printing.to_sql(value.expression)}")[0][0].as_py()
    return span is not None and span.months == 0
