"""Aggregates as partials that can be merged: avg(x) is sum(x) and count(x), and so on."""

from dataclasses import dataclass

from sqlglot import exp

from tailrace.duck import numeric_forms
from tailrace.duck.numeric_forms import sum_type
from tailrace.duck.quoting import identifier, typed_rows
from tailrace.duck.templates import filled
from tailrace.model import types
from tailrace.model.definitions import CQSEQ, Column
from tailrace.model.types import SqlType
from tailrace.plan.partials import STREAM_ORDER, Fold, Grouping, Uses
from tailrace.plan.plans import GROUP, INDEX, ROWS, PaneSpec
from tailrace.plan.predicates import ALIAS
from tailrace.sql.bound import failing, kinds, nesting, printing, trees
from tailrace.sql.bound.notes import ExactAggregate, Mark, Note, Types
from tailrace.sql.bound.uses import use_of
from tailrace.sql.postgres import float_checks
from tailrace.sql.postgres.sampling import lot
from tailrace.sql.postgres.synopses import Synopsis
from tailrace.sql.rules import predicates

_EXTREMES: dict[type, Fold] = {exp.Min: Fold.MIN, exp.Max: Fold.MAX, exp.LogicalAnd: Fold.MIN, exp.LogicalOr: Fold.MAX}
# For each: what to subtract from the count, and whether to take the root.
SPREADS: dict[type, tuple[int, bool]] = {
    exp.Variance: (1, False),
    exp.VariancePop: (0, False),
    exp.Stddev: (1, True),
    exp.StddevSamp: (1, True),
    exp.StddevPop: (0, True),
}
# Chan's formula merges (count, mean, sum of squared deviations) without cancelling nearly equal values.
# The mean of finite values stays finite, so that an overflow shows in the squares alone.
_MERGE_MOMENTS = (
    "list_reduce(list({0}) FILTER (WHERE {0}[1] > 0), lambda a, b: [a[1] + b[1],"
    " if(isinf((b[2] - a[2]) * b[1]), a[2] / 2 + b[2] / 2, a[2] + (b[2] - a[2]) * b[1] / (a[1] + b[1])),"
    " a[3] + b[3] + pow(b[2] - a[2], 2) * a[1] * b[1] / (a[1] + b[1])])"
)
_MERGES = {
    Fold.COUNT: "sum({0})",
    Fold.MIN: "min({0})",
    Fold.MAX: "max({0})",
    Fold.FIRST: "arg_min_null({0}, {1})",
    Fold.LAST: "arg_max_null({0}, {1})",
    Fold.MOMENTS: _MERGE_MOMENTS,
}
_PLAIN_MERGES: dict[Fold, type[exp.Expr]] = {
    Fold.COUNT: exp.Sum,
    Fold.SUM: exp.Sum,
    Fold.MIN: exp.Min,
    Fold.MAX: exp.Max,
    Fold.FIRST: exp.First,
    Fold.LAST: exp.Last,
}
_OTHER_ORDERED = (types.DATE, types.TIME, types.BOOLEAN)


class UnsuitableError(Exception):
    """The query cannot take this fast path."""


@dataclass(frozen=True)
class _Partial:
    """`only` is its FILTER. FIRST and LAST go `by` a column. They and a sample are merged by the partial `place`."""

    fold: Fold | Synopsis
    argument: str
    type: SqlType
    only: str | None
    place: str = ""
    by: Column = CQSEQ


@dataclass(frozen=True)
class Merges(Note):
    """On the SQL that merges a partial: the same as a plain aggregate, for a circuit, if there is one."""

    call: exp.Expr | None


class Partials:
    """Collects what a live table's rows must be reduced to.

    If `whole`, the query will read each group's partials in one row, and so need not merge them.
    If it `stays_mergeable`, the partials are the same as they would be otherwise.
    """

    def __init__(self, table: exp.Table, whole: bool = False, prefix: str = "", stays_mergeable: bool = False) -> None:
        self._table = table
        self._whole = whole
        self._has_places = stays_mergeable or not whole
        self._prefix = prefix
        self._partials: dict[_Partial, Column] = {}
        self._uses: dict[tuple[str, ...], None] = {}
        self._is_doubtful = False
        self._read: set[str] = set()
        self.keys: dict[str, Column] = {}
        self.key_columns: dict[str, str] = {}
        """The stream's columns that are keys as they stand, with the names of those keys."""
        self.filters: list[str] = []
        self.may_fail = False

    @property
    def columns(self) -> list[Column]:
        return list(self._partials.values())

    @property
    def _used(self) -> Uses | None:
        return None if self._is_doubtful else tuple(self._uses)

    @property
    def _orders(self) -> set[Column]:
        return {each.by for each in self._partials if each.fold in (Fold.FIRST, Fold.LAST)}

    def is_own(self, node: exp.Expr) -> bool:
        return predicates.is_own(node, self._table.alias)

    def add_filter(self, condition: exp.Expr) -> None:
        self.filters.append(f"({self._pushed(condition)})")

    def key(self, node: exp.Expr) -> Column:
        self.may_fail |= failing.can_raise(node)
        key = self.keys.setdefault(
            self._pushed(node), Column(f"#key{len(self.keys)}", _storable(printing.type_of(node)))
        )
        if isinstance(node, exp.Column):
            self.key_columns[node.name] = key.name
        return key

    def aggregate(self, whole_call: exp.Expr) -> exp.Expr:
        """Return how to get a call, which may have a FILTER, from the partials."""
        call, condition = without_filter(whole_call)
        self._is_doubtful |= bool(nesting.Doubtful.of(call))
        argument, only = call.this, None if condition is None else self._pushed(condition)
        if synopsis := Synopsis.of(call):
            return self._synopsis(synopsis, call.expressions[0], only)
        if argument is None or call.expressions or isinstance(argument, exp.Distinct):
            raise UnsuitableError
        if isinstance(argument, exp.Order):
            if not isinstance(call, exp.First | exp.Last):
                raise UnsuitableError
            fold = Fold.FIRST if isinstance(call, exp.First) else Fold.LAST
            return self.pick(fold, argument.this, only, _sorted_by(argument.expressions[0]))
        if isinstance(call, exp.Count):
            return self.count(argument, only)
        value, given = self._pushed(argument), _storable(printing.type_of(argument))
        if extreme := _EXTREMES.get(type(call)):
            return self._merged(_Partial(extreme, value, given, only))
        if not is_number(given):
            raise UnsuitableError
        if (exact := ExactAggregate.of(call)) and exact.name != "sum":
            return self._statistic(exact, argument, only)
        if isinstance(call, exp.Sum | exp.Avg):
            value = self._pushed(float_checks.failing_when_read(argument))
            total = self._merged(_Partial(Fold.SUM, value, sum_type(given), only))
            total = float_checks.read_sum(total) if given.is_float else total
            if isinstance(call, exp.Sum):
                return total
            return float_checks.read_average(total, self.count(argument, only))
        if type(call) not in SPREADS:
            raise UnsuitableError
        (lost_degrees, root), self.may_fail = SPREADS[type(call)], True
        moments = self._merged(_Partial(Fold.MOMENTS, value, SqlType(types.DOUBLE.name, array=True), only))
        variance = float_checks.read_variance(f"$1[3] / nullif($1[1] - {lost_degrees}, 0)")
        return trees.template(f"sqrt({variance})" if root else variance, moments)

    def count(self, argument: exp.Expr | None = None, only: str | None = None) -> exp.Expr:
        value = "1" if argument is None or isinstance(argument, exp.Star) else self._pushed(argument)
        counted = self._merged(_Partial(Fold.COUNT, value, types.BIGINT, only))
        return exp.Coalesce(this=counted, expressions=[exp.Literal.number(0)])

    def pick(self, fold: Fold, argument: exp.Expr, only: str | None = None, by: Column = CQSEQ) -> exp.Expr:
        """Return the first or last value, `by` STREAM_ORDER or cqseq."""
        by_place = _Partial(Fold.MIN if fold is Fold.FIRST else Fold.MAX, identifier(by.name), by.type, only, by=by)
        place = self._column(by_place).name if self._has_places else ""
        value, given = self._pushed(argument), _storable(printing.type_of(argument))
        return self._merged(_Partial(fold, value, given, only, place, by))

    def pane_spec(self) -> PaneSpec:
        stream, orders = use_of(self._table).stream, self._orders
        time_column = stream.time_column if STREAM_ORDER in orders else None
        self._read.update(filter(None, [time_column, CQSEQ.name] if orders else []))
        keys = [identifier(column.name) for column in self.keys.values()]
        reduced = [f"CAST({_reduction(each)} AS {each.type.duck})" for each in self._partials]
        merged = [
            f"CAST({_merge(each, identifier(column.name), identifier(each.place))} AS {each.type.duck})"
            for each, column in self._partials.items()
        ]
        group, group_by = identifier(GROUP), f"GROUP BY {', '.join(str(i + 1) for i in range(len(keys) + 1))}"
        inputs = tuple(column for column in (*stream.columns, CQSEQ) if column.name in self._read)
        return PaneSpec(
            inputs,
            (*self.keys.values(), *self.columns),
            f"SELECT {', '.join([group, *self.keys, *reduced])} {self._from_where(GROUP)} {group_by}",
            f"SELECT {', '.join([group, *keys, *merged])} FROM {identifier(ROWS)} {group_by}",
            uses=self._used,
            time_column=time_column,
            route=tuple((each, self.key_columns[each.name]) for each in inputs if each.name in self.key_columns),
        )

    def grouping(self, has_empty_group: bool = False, in_order: bool = True) -> Grouping:
        """Unless each group's rows come `in_order`, FIRST and LAST need a rank for each."""
        time_column = use_of(self._table).stream.time_column
        ranks = [] if in_order else [time_column if each == STREAM_ORDER else each.name for each in self._orders]
        if len(ranks) > 1:
            raise UnsuitableError
        self._read.update(ranks)
        key = trees.key_of((sql, column.type.duck) for sql, column in self.keys.items())
        arguments = [*map(_measurement, self._partials), *map(identifier, ranks)]
        measured = ", ".join([identifier(INDEX), key, *self.keys, *arguments])
        partials = tuple((column, each.fold) for each, column in self._partials.items() if isinstance(each.fold, Fold))
        sql = f"SELECT {measured} {self._from_where(INDEX, CQSEQ.name)}"
        return Grouping(tuple(self.keys.values()), partials, sql, has_empty_group, self._used, next(iter(ranks), None))

    def _statistic(self, exact: ExactAggregate, argument: exp.Expr, only: str | None) -> exp.Expr:
        terms = [(self._pushed(argument), exact.argument)]
        terms += [] if exact.name == "avg" else [numeric_forms.square(*terms[0])]
        parts, earlier = [_Partial(Fold.SUM, sql, sum_type(kind), only) for sql, kind in terms], dict(self._uses)
        parts.append(_Partial(Fold.COUNT, terms[0][0], types.BIGINT, only))
        *sums, counted = map(self._merged, parts)
        if exact.name != "avg":
            self._uses = earlier | {tuple(self._partials[each].name for each in parts): None}
        return trees.template(numeric_forms.statistic(exact.name, "coalesce($1, 0)", "$2", "$3"), counted, *sums)

    def _synopsis(self, synopsis: Synopsis, argument: exp.Expr, only: str | None) -> exp.Expr:
        value = self._pushed(argument.expressions[0] if isinstance(argument, exp.Distinct) else argument)
        place = ""
        if lots := synopsis.ranked:
            self._read.add(CQSEQ.name)
            place = self._column(_Partial(lots, value, lots.type, only)).name
        return self._merged(_Partial(synopsis, value, _storable(synopsis.type.duck), only, place))

    def _from_where(self, *more: str) -> str:
        own = [column for column in use_of(self._table).stream.columns if column.name in self._read]
        made = [STREAM_ORDER.name] if self._has_places and STREAM_ORDER in self._orders else []
        others = sorted(self._read - {column.name for column in own} | {*more, *made})
        condition = " AND ".join(self.filters) or "true"
        return f"FROM ({typed_rows(own, ROWS, *others)}) AS {identifier(ALIAS)} WHERE {condition}"

    def _merged(self, partial: _Partial) -> exp.Expr:
        alias, column = self._table.alias, self._column(partial)
        is_folded = partial.type == types.NUMERIC and partial.fold in (Fold.SUM, Fold.MIN, Fold.MAX)
        value: exp.Expr = trees.column(alias, column.name, column.type.duck)
        value = kinds.template(numeric_forms.call("folded", "$1"), partial.type, value) if is_folded else value
        if self._whole:
            return value
        own, place = (f"{identifier(alias)}.{identifier(name)}" for name in (column.name, partial.place))
        merged = trees.raw_aggregate(_merge(partial, numeric_forms.call("folded", own) if is_folded else own, place))
        call = _plain_merge(partial, value, trees.column(alias, partial.place, partial.by.type.duck))
        return Merges(call).put_on(merged)

    def _column(self, partial: _Partial) -> Column:
        suffix = STREAM_ORDER.name if partial.by == STREAM_ORDER and partial.fold in (Fold.MIN, Fold.MAX) else ""
        name = f"#{self._prefix}part{len(self._partials)}{suffix}"
        column = self._partials.setdefault(partial, Column(name, partial.type))
        self._uses.setdefault((column.name,))
        return column

    def _pushed(self, node: exp.Expr) -> str:
        if not self.is_own(node):
            raise UnsuitableError
        self.may_fail |= failing.can_fail(node)
        self._read.update(column.name for column in node.find_all(exp.Column))
        return predicates.as_shared(node, self._table.alias)


def without_filter(whole_call: exp.Expr) -> tuple[exp.Expr, exp.Expr | None]:
    """Return the call, and the condition of its FILTER. No partials serve WITHIN GROUP or IGNORE NULLS."""
    call = whole_call.this if isinstance(whole_call, exp.Filter) else whole_call
    if call is not trees.core_of(call):
        raise UnsuitableError
    return call, None if call is whole_call else whole_call.expression.this


def is_number(given: SqlType) -> bool:
    return given.is_exact or given.is_float


def _sorted_by(key: exp.Expr) -> Column:
    """Take the first sort key of a FIRST or LAST."""
    if Mark.STREAM_ORDER.is_on(key.this):
        return STREAM_ORDER
    if key.this.name != CQSEQ.name or key.args.get("desc"):
        raise UnsuitableError
    return CQSEQ


def _merge(partial: _Partial, own: str, place: str) -> str:
    """Return the aggregate that merges a partial's column."""
    fold = partial.fold
    if fold is Fold.SUM and partial.type.is_float:
        return float_checks.partial_sum(own)
    if fold is Fold.SUM:
        return numeric_forms.total(own, partial.type)
    return _MERGES[fold].format(own, place) if isinstance(fold, Fold) else fold.merged.format(own, place)


def _plain_merge(partial: _Partial, value: exp.Expr, place: exp.Expr) -> exp.Expr | None:
    if (kind := _PLAIN_MERGES.get(partial.fold) if isinstance(partial.fold, Fold) else None) is None:
        return None
    call = kind(this=exp.Order(this=value, expressions=[exp.Ordered(this=place)]) if partial.place else value)
    if kind is exp.Sum and partial.type == types.NUMERIC:
        ExactAggregate("sum", partial.type).put_on(call)
    return Types(described=partial.type.duck).put_on(call)


def _reduction(partial: _Partial) -> str:
    """Return the aggregate that makes a partial of a pane's rows."""
    only = f" FILTER (WHERE {partial.only})" if partial.only else ""

    def of(function: str) -> str:
        return f"{function}({partial.argument}){only}"

    if isinstance(partial.fold, Synopsis):
        synopsis = partial.fold
        gathered = filled(synopsis.gathered, partial.argument, filled(lot(0), CQSEQ.name))
        return filled(synopsis.made, gathered[1:-1] + only)
    if partial.fold is Fold.SUM and partial.type.is_float:
        return float_checks.partial_sum(partial.argument, only)
    if partial.fold is Fold.SUM:
        return numeric_forms.total(partial.argument, partial.type, partial.only)
    if partial.fold is Fold.MOMENTS:
        overflowed = f"NOT isfinite({of('avg')}) AND bool_and(isfinite({partial.argument})){only}"
        moments = f"[{of('count')}, {of('avg')}, {of('var_pop')} * {of('count')}]"
        return f"if({overflowed}, [{of('count')}, 0, CAST('inf' AS DOUBLE)], {moments})"
    if partial.fold in (Fold.FIRST, Fold.LAST):
        return _merge(partial, partial.argument, identifier(partial.by.name)) + only
    return of(partial.fold.name.lower())


def _measurement(partial: _Partial) -> str:
    """Return one row's contribution to a partial, for the aggregator, which compares only numbers."""
    given = partial.type
    if partial.fold in (Fold.MIN, Fold.MAX) and not (is_number(given) or given.is_timestamp or given in _OTHER_ORDERED):
        raise UnsuitableError
    if isinstance(partial.fold, Synopsis) or (partial.fold in (Fold.FIRST, Fold.LAST) and partial.only):
        raise UnsuitableError
    value = f"CASE WHEN ({partial.argument}) IS NOT NULL THEN 1 END" if partial.fold is Fold.COUNT else partial.argument
    value = f"CASE WHEN {partial.only} THEN {value} END" if partial.only else value
    return f"CAST({value} AS {'DOUBLE' if partial.fold is Fold.MOMENTS else given.duck})"


def _storable(duck_type: str) -> SqlType:
    """A partial must come back from Arrow as the type that it was."""
    found = types.from_duck(duck_type)
    if found.duck != duck_type or found.element in (types.UUID, types.JSON):
        raise UnsuitableError
    return found
