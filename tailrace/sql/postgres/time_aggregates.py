"""sum, avg and percentile_cont of intervals, from aggregates of whole numbers, which every kind of query can merge."""

from sqlglot import exp

from tailrace.duck import time_forms
from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.duck.time_forms import interval_of
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState
from tailrace.sql.bound import kinds, trees
from tailrace.sql.postgres import casts
from tailrace.sql.postgres.arguments import in_place_of

_SUM = interval_of("$1", "$2", "$3")
_AVERAGE = "tailrace_scaled_interval(CAST($1 AS INTEGER), CAST($2 AS INTEGER), CAST($3 AS BIGINT), $4, true)"
_OF_LIST = [f"list_sum(list_transform($1, lambda @span: {filled(part, '@span')}))" for part in time_forms.PARTS]
_BAD_FRACTION = raising(SqlState.OUT_OF_RANGE, "a percentile must be between 0 and 1")
_PERCENTILE = piped(
    f"{{spans: list_filter($1, lambda @span: @span IS NOT NULL), "
    f"fraction: CASE WHEN $2 NOT BETWEEN 0 AND 1 THEN {_BAD_FRACTION} ELSE $2 END}}",
    "{spans: $1.spans, place: $1.fraction * (len($1.spans) - 1)}",
    "{low: $1.spans[CAST(floor($1.place) AS BIGINT) + 1], high: $1.spans[CAST(ceil($1.place) AS BIGINT) + 1], "
    "share: $1.place - floor($1.place)}",
    f"$1.low + {filled(time_forms.scaled('*'), '$1.high - $1.low', '$1.share')}",
)


def bind_interval_aggregate(whole: exp.Expr) -> exp.Expr:
    """Replace the call, with any FILTER and OVER, if it is one of these over times."""
    core = trees.core_of(whole)
    if not isinstance(core, exp.Sum | exp.Avg | exp.PercentileCont) or trees.whole_call(whole) is not whole:
        return whole
    within = core.parent if isinstance(core.parent, exp.WithinGroup) else None
    value = within.expression.expressions[0].this if within else core.this
    value = value.this if isinstance(value, exp.Order) else value
    if is_distinct := isinstance(value, exp.Distinct):
        value = value.expressions[0] if value.expressions else exp.Null()
    if (source := kinds.type_of(value)) not in time_forms.KINDS or isinstance(core, exp.PercentileCont) != bool(within):
        return whole
    if source not in (types.INTERVAL, types.TIME):
        message = f"function {trees.function_name(core)}({source}) does not exist"
        raise SqlError(SqlState.UNDEFINED_FUNCTION, message, position=trees.position_of(whole))
    value = casts.converted(value.copy(), types.INTERVAL)
    if within:
        return _percentile(whole, within, value)
    template = _SUM if isinstance(core, exp.Sum) else _AVERAGE
    if is_distinct:
        spans = _instead(whole, exp.ArrayAgg(this=exp.Distinct(expressions=[value])))
        return kinds.template(filled(template, *_OF_LIST, "list_count($1)"), types.INTERVAL, spans)
    calls: list[exp.Expr] = [exp.Sum(this=trees.template(part, value.copy())) for part in time_forms.PARTS]
    calls += [exp.Count(this=value)] * isinstance(core, exp.Avg)
    return kinds.template(template, types.INTERVAL, *(_instead(whole, call) for call in calls))


def _instead(whole: exp.Expr, call: exp.Expr) -> exp.Expr:
    whole = whole.copy()
    return in_place_of(trees.core_of(whole), whole, call)


def _percentile(whole: exp.Expr, within: exp.Expr, value: exp.Expr) -> exp.Expr:
    fraction, is_descending = within.this.this, within.expression.expressions[0].args.get("desc")
    spans = in_place_of(within, whole, exp.ArrayAgg(this=value))
    ordered = f"list_sort($1, '{'DESC' if is_descending else 'ASC'}')"
    if (given := kinds.type_of(fraction)) and given.array:
        each = filled(_PERCENTILE, "$1", "@fraction")
        template = f"CASE WHEN list_count($1) > 0 THEN list_transform($2, lambda @fraction: {each}) END"
        fractions = casts.converted(fraction, types.DOUBLE.as_array)
        return kinds.template(filled(template, ordered, "$2"), types.INTERVAL.as_array, spans, fractions)
    template = filled(_PERCENTILE, ordered, "$2")
    return kinds.template(template, types.INTERVAL, spans, casts.converted(fraction, types.DOUBLE))
