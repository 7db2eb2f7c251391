"""Aggregates, as accumulators and as what is computed from those: avg(x) is sum(x) / count(x), and so on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sqlglot import exp

from tailrace.duck import numeric_forms
from tailrace.model import types
from tailrace.model.types import SqlType
from tailrace.plan import circuit
from tailrace.plan.circuit import ASCENDING, Direction
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import ExactAggregate, WhenPrinted, known_types
from tailrace.sql.incremental import ranking, values
from tailrace.sql.incremental.relations import Call
from tailrace.sql.postgres import casts, float_checks
from tailrace.sql.rules.partials import SPREADS

_LEAST, _GREATEST = (exp.Min, exp.LogicalAnd), (exp.Max, exp.LogicalOr)


@dataclass
class Calls:
    """Collects what one GROUP BY computes. If it `has_blanks`, its rows include some that only keep a group alive."""

    has_blanks: bool
    arguments: dict[exp.Expr, exp.Expr] = field(default_factory=dict)
    """The column for each value that is computed from a row."""
    plain: dict[Call, exp.Expr] = field(default_factory=dict)
    distinct: dict[exp.Expr, dict[Call, exp.Expr]] = field(default_factory=dict)
    """By the column whose distinct values they take."""
    recomputed: dict[exp.Expr, exp.Expr] = field(default_factory=dict)

    def argument(self, value: exp.Expr, only: exp.Expr | None = None) -> exp.Expr:
        value = kinds.bare(value) if isinstance(kinds.bare(value), exp.Column) else value
        value = values.when(only, value) if only else value
        if value not in self.arguments:
            self.arguments[value] = values.column_for(value)
        return self.arguments[value]

    def result(self, whole: exp.Expr) -> exp.Expr:
        """Return how to get a translated call, which may have a FILTER, from the accumulators."""
        call, only = (whole.this, whole.expression.this) if isinstance(whole, exp.Filter) else (whole, None)
        found = None if call.expressions or call.args.get("expression") else self._accumulated(call, only)
        return self._recomputed(whole) if found is None else found

    def count(self, only: exp.Expr | None = None) -> exp.Expr:
        arguments = (self.argument(exp.true(), only),) if only or self.has_blanks else ()
        return self._column(self.plain, Call(circuit.Count, arguments), "BIGINT", "count(*)")

    def any_of(self, value: exp.Expr) -> exp.Expr:
        """Return the value in one of a group's rows, and NULL only if all have that."""
        column = self.argument(value)
        return self._column(self.plain, Call(circuit.Pick, (column, column)), value, values.shown([value]))

    def merged(self, call: Call, column: exp.Expr, partials: Mapping[Call, exp.Expr]) -> exp.Expr:
        """Return an accumulator's value, given its `column` among the `partials` of smaller groups."""
        if call.kind is circuit.Pick:
            arguments = tuple(self.argument(partials[call.picking(each)]) for each in call.arguments)
            return self._column(self.plain, replace(call, arguments=arguments), column, values.shown([column]))
        total = values.as_type(self.total(circuit.Sum, self.argument(column)), values.type_of(column))
        return exp.Coalesce(this=total, expressions=[exp.Literal.number(0)]) if call.kind is circuit.Count else total

    def _accumulated(self, call: exp.Expr, only: exp.Expr | None) -> exp.Expr | None:
        value, order = call.this, list[exp.Expr]()
        if isinstance(value, exp.Order):
            value, order = value.this, value.expressions
        if is_distinct := isinstance(value, exp.Distinct):
            value = value.expressions[0] if len(value.expressions) == 1 else None
        if isinstance(call, exp.Count) and isinstance(value, exp.Star):
            return self.count(only)
        if not isinstance(value, exp.Expr) or isinstance(kinds.bare(value), exp.Tuple):
            return None
        if isinstance(call, (*_LEAST, *_GREATEST)):
            key = self.argument(values.sort_key(value), only)
            return self._pick(
                call, [(key, Direction(isinstance(call, _GREATEST), False))], self.argument(value, only), key
            )
        if isinstance(call, exp.First | exp.Last | exp.AnyValue) and not is_distinct:
            return self._in_order(call, value, order, only)
        if isinstance(call, exp.Count):
            column = self.argument(values.equality_key(value) if is_distinct else value, only)
            return self.total(circuit.Count, column, is_distinct)
        given = kinds.type_of(value)
        is_number = given is not None and (given.is_exact or given.is_float)
        if not (given and is_number) or (is_distinct and values.equality_key(value) is not value):
            return None
        if exact := ExactAggregate.of(call):
            return self._exact(exact, value, only, is_distinct)
        column = self.argument(value, only)
        if isinstance(call, exp.Sum):
            return self.total(circuit.Sum, column, is_distinct)
        if not given.is_float or not isinstance(call, (exp.Avg, *SPREADS)):
            return None
        count = self.total(circuit.Count, column)
        if isinstance(call, exp.Avg):
            return float_checks.read_average(self.total(circuit.Sum, column), count)
        lost_degrees, is_root = SPREADS[type(call)]
        variance = f"$1 / nullif(CAST($2 AS DOUBLE) * ($2 - {lost_degrees}), 0)"
        return trees.template(f"sqrt({variance})" if is_root else variance, self.total(circuit.Scatter, column), count)

    def _exact(
        self, exact: ExactAggregate, value: exp.Expr, only: exp.Expr | None, is_distinct: bool
    ) -> exp.Expr | None:
        given, is_spread = exact.argument, exact.name not in ("sum", "avg")
        if is_distinct and (is_spread or given.length == types.MAX_PRECISION):
            return None
        if given.length == types.MAX_PRECISION:
            value, given = casts.converted(value.copy(), types.NUMERIC), types.NUMERIC
        total = self.total(circuit.Sum, column := self.argument(value, only), is_distinct)
        if exact.name == "sum":
            return casts.converted(total, types.NUMERIC)
        parts = [self.total(circuit.Count, column, is_distinct), total]
        if is_spread:
            square, kind = numeric_forms.square("$1", given)
            parts.append(self.total(circuit.Sum, self.argument(kinds.template(square, kind, value.copy()), only)))
        return trees.template(numeric_forms.statistic(exact.name, "$1", "$2", "$3"), *parts)

    def _in_order(self, call: exp.Expr, value: exp.Expr, order: list[exp.Expr], only: exp.Expr | None) -> exp.Expr:
        is_last, column = isinstance(call, exp.Last), self.argument(value, only)
        keys = [
            (self.argument(key, only), Direction(way.is_descending != is_last, way.nulls_first != is_last))
            for key, way in ranking.sort_keys(order)
        ]
        return self._pick(
            call, keys, column, column if isinstance(call, exp.AnyValue) else self.argument(exp.true(), only)
        )

    def _pick(
        self, call: exp.Expr, keys: list[tuple[exp.Expr, Direction]], value: exp.Expr, when: exp.Expr
    ) -> exp.Expr:
        keys = keys if keys and keys[-1][0] == value else [*keys, (value, ASCENDING)]
        pick = Call(circuit.Pick, (*(key for key, _ in keys), when), tuple(way for _, way in keys))
        return self._column(self.plain, pick, value, f"{trees.function_name(call)}({values.shown([value])})")

    def total(self, kind: type[circuit.Accumulator], column: exp.Expr, is_distinct: bool = False) -> exp.Expr:
        result: SqlType = types.BIGINT if kind is circuit.Count else types.DOUBLE
        if kind is circuit.Sum:
            result = numeric_forms.sum_type(types.from_duck(values.type_of(column)))
        title = f"{kind.__name__.lower()}({'DISTINCT ' * is_distinct}{values.shown([column])})"
        own = self.distinct.setdefault(column, {}) if is_distinct else self.plain
        return self._column(own, Call(kind, (column,)), result.duck, title)

    def _recomputed(self, whole: exp.Expr) -> exp.Expr:
        call = values.renamed(whole, {each.name: self.argument(each) for each in values.columns_in([whole])})
        if self.has_blanks:
            is_real = self.argument(exp.true()).copy()
            if isinstance(call, exp.Filter):
                call.expression.set("this", exp.and_(is_real, call.expression.this))
            else:
                call = _with_filter(call, is_real)
        if call not in self.recomputed:
            self.recomputed[call] = values.column_for(whole)
        return self.recomputed[call].copy()

    def _column(self, own: dict[Call, exp.Expr], call: Call, like: exp.Expr | str, title: str) -> exp.Expr:
        if call not in own and isinstance(like, str):
            own[call] = values.new_column(like, title)
        elif call not in own and isinstance(like, exp.Expr):
            own[call] = values.new_column(values.type_of(like), title, like)
        return own[call].copy()


def _with_filter(call: exp.Expr, condition: exp.Expr) -> exp.Expr:
    """A rewrite that waits for printing belongs to the whole call."""
    whole = known_types(call).put_on(exp.Filter(this=call, expression=exp.Where(this=condition)))
    return note.put_on(whole) if (note := WhenPrinted.take_from(call)) else whole
