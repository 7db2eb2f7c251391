"""MEASURES: the columns of a match. Each match is a tick, and its aggregates are windows over that tick's rows."""

from sqlglot import exp

from tailrace.duck.quoting import assigned, identifier, typed_rows
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import not_built
from tailrace.plan.plans import TICK, rows_name
from tailrace.plan.row_patterns import MATCH_NUMBER, PLACE, SHOWN, UNMATCHED, VARIABLE, Measures, Rows
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bound import kinds, printing, trees
from tailrace.sql.patterns.navigation import Navigator, PatternInput, aliased_rows

_IN_ANY_ORDER = (exp.Count, exp.Sum, exp.Avg, exp.Min, exp.Max)
_NEED_OVER = (exp.FirstValue, exp.LastValue, exp.NthValue, exp.Lag, exp.Lead)


class Measurer(Navigator):
    def __init__(self, source: PatternInput, binder: Binder, rows: Rows) -> None:
        super().__init__(source, binder)
        self._rows = rows
        self._aggregates = self._numbers_matches = False

    @property
    def measures(self) -> Measures:
        return Measures(self._rows, tuple(self.own), self.picks, self._aggregates, self._numbers_matches)

    def passed_on(self, column: Column) -> exp.Expr:
        return self._binder.expression(self.of_own_row(column), self._scope)

    def measure(self, node: exp.Expr) -> exp.Expr:
        value = self.bind(node)
        if self._rows is not Rows.ALL_AND_UNMATCHED:
            return value
        is_matched = self._binder.expression(self._whole_number(VARIABLE).neq(UNMATCHED), self._scope)
        return kinds.declare(exp.Case(ifs=[exp.If(this=is_matched, true=value)]), kinds.declared(value))

    def sql(self, values: list[exp.Expr], columns: list[Column], time: Column) -> str:
        listed = [assigned(printing.to_sql(value), column) for value, column in zip(values, columns, strict=True)]
        read = (column for column in self.columns_read(values) if column.name not in (TICK, PLACE))
        rows = aliased_rows(typed_rows(read, rows_name(0), TICK, PLACE, SHOWN))
        sql = f"SELECT {', '.join([identifier(TICK), *listed])}, CAST(NULL AS {time.type.duck}) FROM {rows}"
        only_shown = f"QUALIFY {identifier(SHOWN)} ORDER BY {identifier(TICK)}, {identifier(PLACE)}"
        return f"{sql} {only_shown}" if self._aggregates else sql

    def _aggregate(self, call: exp.Expr, variables: frozenset[int]) -> exp.Expr:
        self._aggregates, core, position = True, trees.core_of(call), trees.position_of(call)
        if isinstance(core, (exp.Mode, *_NEED_OVER)):
            hint = "FIRST and LAST name a row of the match, and PREV the one before it."
            feature = f"in MEASURES, {trees.function_name(core)}"
            raise not_built(feature, None if isinstance(core, exp.Mode) else hint, position)
        only: exp.Expr = self._whole_number(VARIABLE).isin(*sorted(variables))
        if isinstance(call, exp.Filter):
            call, only = call.this, exp.and_(only, call.expression.this)
        window = exp.Window(
            this=exp.Filter(this=call, expression=exp.Where(this=only)),
            partition_by=[self._whole_number(TICK)],
            over="OVER",
        )
        is_final = self._rows is Rows.ONE or self._is_final(core)
        if not (is_final and isinstance(core, _IN_ANY_ORDER)):
            end = {"end": "UNBOUNDED", "end_side": "FOLLOWING"} if is_final else {"end": "CURRENT ROW"}
            window.set("order", exp.Order(expressions=[exp.Ordered(this=self._whole_number(PLACE), nulls_first=False)]))
            window.set("spec", exp.WindowSpec(kind="ROWS", start="UNBOUNDED", start_side="PRECEDING", **end))
        return window

    def _of_match(self, function: str) -> exp.Expr:
        if function == "match_number":
            self._numbers_matches = True
            return self._whole_number(MATCH_NUMBER)
        names = (trees.cast(exp.Literal.string(name), types.TEXT.duck) for name in self._source.spellings)
        variable = self._whole_number(VARIABLE)
        return exp.Case(ifs=[exp.If(this=variable.eq(number), true=name) for number, name in enumerate(names)])
