"""Functions whose DuckDB form depends on a constant, or on the types of any number of arguments."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from sqlglot import exp

from tailrace.duck import json_forms, text_forms
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Mark, StandIn
from tailrace.sql.postgres import calls, casts, to_char, written_times

Arguments = list[exp.Expr]
_INTERVAL_UNITS = ("years", "months", "weeks", "days", "hours", "mins", "secs")
_WHOLE_PARTS = (
    *("millennium", "century", "decade", "year", "isoyear", "quarter", "month", "week", "day", "dow", "isodow", "doy"),
    *("hour", "minute", "microsecond", "timezone", "timezone_hour", "timezone_minute", "julian"),
)
_FORMAT_PIECE = re.compile(r"([^%]+)|%(?:(\d{1,4})\$)?(-?\d{0,4})(.?)")
_GLUED = "CASE WHEN len($1.items) = 0 THEN '' ELSE list_reduce($1.items, lambda @a, @b: @a || $1.glue || @b) END"
# These take a list of [value, separator]. Each value but the first has its own separator before it.
_WITHOUT_REPEATS = "list_filter($1, lambda @pair, @place: @place = 1 OR @pair IS DISTINCT FROM $1[@place - 1])"
_JOINED_PAIRS = piped(
    "list_filter($1, lambda @pair: @pair[1] IS NOT NULL)",
    "list_transform($1, lambda @pair, @place: concat(CASE WHEN @place > 1 THEN @pair[2] END, @pair[1]))",
    "list_aggregate($1, 'string_agg', '')",
)


def build_call(node: exp.Expr) -> exp.Expr:
    """Replace the call, with any FILTER and OVER, if it is one of these."""
    core = trees.core_of(node)
    name = trees.function_name(core)
    if isinstance(node, exp.Extract):
        return _extract(node.this.name, node.expression)
    if isinstance(node, exp.AtTimeZone):
        return written_times.at_time_zone(node.this, node.args["zone"])
    if isinstance(core, exp.GroupConcat) and trees.whole_call(node) is node:
        return _string_aggregate(node, core)
    if not isinstance(core, exp.Anonymous) or trees.whole_call(node) is not node:
        return node
    try:
        if is_json_aggregate(core):
            return _json_aggregate(node, core, name)
        return _BUILDERS[name](core.expressions) if name in _BUILDERS and core is node else node
    except (ValueError, IndexError):
        message = f"function {name} does not take {len(core.expressions)} arguments"
        raise SqlError(SqlState.UNDEFINED_FUNCTION, message, position=trees.position_of(node)) from None


def is_json_aggregate(call: exp.Expr) -> bool:
    name = trees.function_name(call)
    return name.endswith("_agg") and name.startswith("json")


def constant_text(node: exp.Expr, what: str) -> str:
    while isinstance(node, exp.Cast | exp.Paren):
        node = node.this
    if StandIn.of(node):
        casts.converted(node, types.TEXT)
        return ""
    if not node.is_string:
        raise not_built(f"{what} that is not a constant", position=trees.position_of(node))
    return str(node.name)


def constant_value(node: exp.Expr, kind: SqlType, stand_in: object) -> Any:
    """A parameter has no value while its statement is described, and so gives the `stand_in`."""
    is_unknown = any(StandIn.of(each) for each in node.walk())
    sql = trees.to_sql(casts.converted(node, kind))
    return stand_in if is_unknown else calculator().query(f"SELECT {sql}")[0][0].as_py()


def captured(text: exp.Expr, pattern: exp.Expr) -> exp.Expr:
    """substring(text FROM pattern)"""
    group = min(1, _group_count(constant_text(pattern, "a pattern")))
    template = f"CASE WHEN regexp_matches($1, $2, 's') THEN regexp_extract($1, $2, {group}, 's') END"
    return kinds.template(template, types.TEXT, text, pattern)


def in_place_of(core: exp.Expr, whole: exp.Expr, aggregate: exp.Expr) -> exp.Expr:
    """Return an aggregate with the FILTER and OVER, if any, that `whole` has around `core`."""
    if core is whole:
        return aggregate
    core.replace(aggregate)
    return whole


def _places(count: int, first: int = 1) -> list[str]:
    return [f"${number}" for number in range(first, first + count)]


def _concat(name: str, arguments: Arguments) -> exp.Expr:
    template = f"{name}({', '.join(_places(len(arguments)))})"
    return kinds.template(template, types.TEXT, *map(casts.as_text, arguments))


def _format(arguments: Arguments) -> exp.Expr:
    pieces, values, at = list[exp.Expr](), [casts.as_text(each) for each in arguments[1:]], 0
    for text, number, width, kind in _FORMAT_PIECE.findall(constant_text(arguments[0], "a format")):
        if text or kind == "%":
            pieces.append(exp.Literal.string(text or "%"))
            continue
        if kind not in ("s", "I", "L") or not 0 < (at := int(number or at + 1)) <= len(values):
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "format() has too few arguments, or an unknown specifier")
        value = values[at - 1].copy()
        if kind != "s":
            value = calls.call("quote_ident" if kind == "I" else "quote_literal", [kinds.declare(value, types.TEXT)])
        size = abs(int(width.strip("-") or 0))
        padded = f"{'rpad' if '-' in width else 'lpad'}($1, CAST(greatest({size}, length($1)) AS INTEGER), ' ')"
        shown = "coalesce($1, 'NULL')" if kind == "L" else "coalesce($1, '')"
        pieces.append(trees.template(piped(shown, padded) if size else shown, value))
    return kinds.template(f"concat('', {', '.join(_places(len(pieces)))})", types.TEXT, *pieces)


def _to_char(arguments: Arguments) -> exp.Expr:
    value, pattern = arguments
    source, text = kinds.type_of(value) or types.TIMESTAMPTZ, constant_text(pattern, "a pattern")
    if source == types.DATE or kinds.is_untyped(value):
        value, source = casts.converted(value, types.TIMESTAMPTZ), types.TIMESTAMPTZ
    if source.is_timestamp or source in (types.TIME, types.INTERVAL):
        template, literals = to_char.of_time(text, source)
    else:
        template, literals = to_char.of_number(text), []
        template = piped(casts.FIFTEEN_DIGITS, template) if source.duck == "DOUBLE" else template
    return kinds.template(template, types.TEXT, value, *map(exp.Literal.string, literals))


def _from_text(result: SqlType, arguments: Arguments) -> exp.Expr:
    if len(arguments) == 1 and result == types.TIMESTAMPTZ:
        return kinds.template("to_timestamp($1)", result, casts.converted(arguments[0], types.DOUBLE))
    value, pattern = arguments
    read = exp.Literal.string(to_char.for_strptime(constant_text(pattern, "a pattern")))
    return kinds.template(f"CAST(strptime($1, $2) AS {result.duck})", result, casts.converted(value, types.TEXT), read)


def _array_to_string(arguments: Arguments) -> exp.Expr:
    array, separator, *null = arguments
    item = filled(text_forms.writer((kinds.type_of(array) or types.TEXT).element), "@item")
    item = f"coalesce({item}, $3)" if null else item
    items = f"list_filter(list_transform($1, lambda @item: {item}), lambda @text: @text IS NOT NULL)"
    template = piped(f"{{items: {items}, glue: $2}}", _GLUED)
    return kinds.template(template, types.TEXT, array, casts.as_text(separator), *null)


def _group_count(pattern: str) -> int:
    return len(re.findall(r"\((?!\?)", re.sub(r"\\.|\[\^?\]?[^\]]*\]", "", pattern)))


def _regexp_match(is_set: bool, arguments: Arguments) -> exp.Expr:
    text, pattern, *given = arguments
    count = _group_count(constant_text(pattern, "a pattern"))
    flags = "".join(constant_text(each, "a flag") for each in given)
    if set(flags) - {"i", "g" if is_set else "i"}:
        raise not_built(f'the flags "{flags}"')
    options = "'si'" if "i" in flags else "'s'"
    groups = ", ".join(f"regexp_extract_all($1, $2, {n}, {options})[@n]" for n in range(min(1, count), count + 1))
    matches = f"list_transform(range(1, len(regexp_extract_all($1, $2, 0, {options})) + 1), lambda @n: [{groups}])"
    if not is_set:
        return kinds.template(f"{matches}[1]", types.TEXT.as_array, text, pattern)
    rows = trees.template(matches if "g" in flags else f"{matches}[1:1]", text, pattern)
    return kinds.declare(exp.Explode(this=rows), types.TEXT.as_array)


def _extract(part: str, value: exp.Expr) -> exp.Expr:
    """It is a numeric, so seconds keep their fraction, and no part divides as an integer."""
    part = {"centuries": "century", "millennia": "millennium"}.get(part.lower(), part.lower().removesuffix("s"))
    value = casts.typed(value, types.TIMESTAMPTZ)
    if part in _WHOLE_PARTS:
        return kinds.template(f"CAST(datepart('{part}', $1) AS DECIMAL(18,0))", SqlType("numeric", 18, 0), value)
    if part not in ("second", "millisecond", "epoch"):
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'unit "{part}" is not recognized')
    source, scale = kinds.type_of(value), 3 if part == "millisecond" else 6
    microseconds = "datepart('microsecond', $1)" if part != "epoch" else "epoch_us($1)"
    if part == "epoch" and source == types.DATE:
        microseconds, scale = "epoch_us($1) // 1000000", 0
    elif part == "epoch" and source == types.INTERVAL:
        # A year has 365.25 days, and not twelve months of 30.
        microseconds += " + 453600000000 * datepart('year', $1)"
    result = SqlType("numeric", 20, scale)
    template = f"CAST(CAST({microseconds} AS DECIMAL(20,0)) * {10**-scale:.{scale}f} AS {result.duck})"
    return kinds.template(template, result, value)


def _date_part(arguments: Arguments) -> exp.Expr:
    part, value = arguments
    return casts.converted(_extract(constant_text(part, "a unit") or "day", value), types.DOUBLE)


def _make_interval(arguments: Arguments) -> exp.Expr:
    names = [each.this.name if isinstance(each, exp.Kwarg) else _INTERVAL_UNITS[i] for i, each in enumerate(arguments)]
    values = [each.expression if isinstance(each, exp.Kwarg) else each for each in arguments]
    functions = ("to_years", "to_months", "to_weeks", "to_days", "to_hours", "to_minutes", "to_seconds")
    parts = [f"{functions[_INTERVAL_UNITS.index(name)]}(${index + 1})" for index, name in enumerate(names)]
    wanted = [types.DOUBLE if name == "secs" else types.INTEGER for name in names]
    values = list(map(casts.converted, values, wanted))
    return kinds.template(" + ".join([*parts, "INTERVAL '0 s'"]), types.INTERVAL, *values)


def _count_nulls(test: str, arguments: Arguments) -> exp.Expr:
    template = " + ".join(f"CAST({each} {test} AS INTEGER)" for each in _places(len(arguments)))
    return kinds.template(template, types.INTEGER, *arguments)


def json_text(node: exp.Expr, null: str = "'null'") -> exp.Expr:
    node = casts.typed(node)
    if (source := kinds.type_of(node)) is None:
        raise not_built("a row as JSON", "Use json_build_object.", trees.position_of(node))
    return trees.template(f"coalesce({filled(text_forms.json_writer(source), '$1')}, {null})", node)


def _json_key(node: exp.Expr) -> exp.Expr:
    missing = raising(SqlState.NULL_NOT_ALLOWED, "a JSON key must not be null")
    return trees.template(f"coalesce(CAST(to_json($1) AS VARCHAR), {missing})", casts.as_text(node))


def _as_json(result: SqlType, text: str, *arguments: exp.Expr) -> exp.Expr:
    return kinds.template(
        piped(text, json_forms.TO_JSONB if result == types.JSONB else "CAST($1 AS JSON)"), result, *arguments
    )


def _to_json(result: SqlType, arguments: Arguments) -> exp.Expr:
    [value] = arguments
    return _as_json(result, "$1", json_text(value, "NULL"))


def _json_array(result: SqlType, arguments: Arguments) -> exp.Expr:
    items = " || ', ' || ".join(_places(len(arguments))) or "''"
    return _as_json(result, f"'[' || {items} || ']'", *map(json_text, arguments))


def _json_object(result: SqlType, arguments: Arguments) -> exp.Expr:
    if len(arguments) % 2:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "argument list must have even number of elements")
    members = ", ', ', ".join(f"${n}, ' : ', ${n + 1}" for n in range(1, len(arguments), 2)) or "''"
    parts = [(json_text if index % 2 else _json_key)(each) for index, each in enumerate(arguments)]
    return _as_json(result, f"concat('{{', {members}, '}}')", *parts)


def _json_path(result: SqlType, operator: str, arguments: Arguments) -> exp.Expr:
    path = casts.converted(exp.Array(expressions=arguments[1:]), types.TEXT.as_array)
    return calls.call(operator, [casts.converted(arguments[0], result), path])


def _json_aggregate(whole: exp.Expr, core: exp.Expr, name: str) -> exp.Expr:
    """json_agg(x ORDER BY y) FILTER (...) -> the joined texts of array_agg(text of x ORDER BY y) FILTER (...)"""
    *keys, last = core.expressions
    holder = exp.ArrayAgg(this=last)
    value = next(each for each in last.walk(bfs=False) if not isinstance(each, exp.Order | exp.Distinct))
    place, text, brackets = value.replace(exp.Null()), json_text(value), ("[", "]")
    if "object" in name:
        [key] = keys
        text, brackets = trees.template("$1 || ' : ' || $2", _json_key(key), text), ("{ ", " }")
    place.replace(text)
    joined = f"'{brackets[0]}' || array_to_string($1, ', ') || '{brackets[1]}'"
    return _as_json(types.named(name.partition("_")[0]), joined, in_place_of(core, whole, holder))


def _string_aggregate(whole: exp.Expr, core: exp.Expr) -> exp.Expr:
    """DuckDB takes no separator that varies.

    string_agg(x, s ORDER BY y) FILTER (...) -> the joined pairs of array_agg([x, s] ORDER BY y) FILTER (...)
    """
    separator = core.args.get("separator")
    if separator is None or not any(map(_varies, separator.walk())):
        return whole
    keys, value = (core.this.expressions, core.this.this) if isinstance(core.this, exp.Order) else ([], core.this)
    is_distinct = isinstance(value, exp.Distinct)
    arguments = [kinds.bare(value.expressions[0] if is_distinct else value), kinds.bare(separator)]
    for each in arguments:
        if (found := kinds.type_of(each)) and found.duck != types.TEXT.duck:
            message = f"function string_agg does not take {found}"
            raise SqlError(SqlState.UNDEFINED_FUNCTION, message, position=trees.position_of(whole))
    if is_distinct and any(kinds.bare(key.this) not in arguments for key in keys):
        message = "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
        raise SqlError(SqlState.INVALID_COLUMN_REFERENCE, message, position=trees.position_of(whole))
    pair: exp.Expr = trees.template("[$1, $2]", *(casts.converted(each.copy(), types.TEXT) for each in arguments))
    keys = keys + [exp.Ordered(this=each.copy(), nulls_first=False) for each in arguments if is_distinct]
    pairs = exp.ArrayAgg(this=exp.Order(this=pair, expressions=keys) if keys else pair)
    Mark.LIST_TO_JOIN.put_on(pairs)
    joined = piped(_WITHOUT_REPEATS, _JOINED_PAIRS) if is_distinct else _JOINED_PAIRS
    return kinds.template(joined, types.TEXT, in_place_of(core, whole, pairs))


def _varies(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column | exp.Placeholder | exp.Select) or trees.is_volatile(node)


def _type_name(arguments: Arguments) -> exp.Expr:
    [value] = arguments
    found = kinds.type_of(value)
    found = found and (kinds.visible_type(value, found.duck) or found)
    name = exp.Literal.string(found.long_name if found else "unknown")
    return kinds.template("if($2 IS NULL, $1, $1)", types.TEXT, name, value)


_BUILDERS: dict[str, Callable[[Arguments], exp.Expr]] = {
    "concat": partial(_concat, "concat"),
    "concat_ws": partial(_concat, "concat_ws"),
    "format": _format,
    "to_char": _to_char,
    "to_date": partial(_from_text, types.DATE),
    "to_timestamp": partial(_from_text, types.TIMESTAMPTZ),
    "timezone": lambda arguments: written_times.at_time_zone(arguments[1], arguments[0]),
    "array_to_string": _array_to_string,
    "regexp_match": partial(_regexp_match, False),
    "regexp_matches": partial(_regexp_match, True),
    "date_part": _date_part,
    "make_interval": _make_interval,
    "num_nulls": partial(_count_nulls, "IS NULL"),
    "num_nonnulls": partial(_count_nulls, "IS NOT NULL"),
    "pg_typeof": _type_name,
    "text": lambda arguments: casts.converted(arguments[0], types.TEXT, explicit=True),
    "array_to_json": partial(_to_json, types.JSON),
}
for _type in (types.JSON, types.JSONB):
    _BUILDERS |= {
        f"to_{_type}": partial(_to_json, _type),
        f"{_type}_build_array": partial(_json_array, _type),
        f"{_type}_build_object": partial(_json_object, _type),
        f"{_type}_extract_path": partial(_json_path, _type, "#>"),
        f"{_type}_extract_path_text": partial(_json_path, _type, "#>>"),
    }
