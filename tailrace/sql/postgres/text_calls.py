"""Calls on text whose DuckDB form depends on a constant, or on the types of any number of arguments."""

import re
from functools import partial

from sqlglot import exp

from tailrace.duck import text_forms
from tailrace.duck.quoting import literal, raising
from tailrace.duck.templates import filled, piped
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Mark
from tailrace.sql.bound.overloads.text import UPPER
from tailrace.sql.postgres import calls, casts, regex_calls
from tailrace.sql.postgres.arguments import Arguments, Builder, in_place_of, places
from tailrace.sql.postgres.padded_text import padded
from tailrace.sql.postgres.pattern_operators import similar_as_regex
from tailrace.sql.postgres.text_arguments import checked, is_constant, is_text, text_of

_FORMAT_PIECE = re.compile(r"([^%]+|%%)|%(?:([0-9]{1,9})\$)?(-*)([0-9]{0,9})(.?)")
_NULL_NAME = raising(SqlState.NULL_NOT_ALLOWED, "null values cannot be formatted as an SQL identifier")
_TRIMS = {"LEADING": "ltrim", "TRAILING": "rtrim"}
_GLUED = (
    "CASE WHEN $1.glue IS NULL THEN NULL WHEN len($1.items) = 0 THEN '' "
    "ELSE list_reduce($1.items, lambda @a, @b: @a || $1.glue || @b) END"
)
# These take a list of [value, separator]. Each value but the first has its own separator before it.
_WITHOUT_REPEATS = "list_filter($1, lambda @pair, @place: @place = 1 OR @pair IS DISTINCT FROM $1[@place - 1])"
_JOINED_PAIRS = piped(
    "list_filter($1, lambda @pair: @pair[1] IS NOT NULL)",
    "list_transform($1, lambda @pair, @place: concat(CASE WHEN @place > 1 THEN @pair[2] END, @pair[1]))",
    "list_aggregate($1, 'string_agg', '')",
)


def _concat(name: str, arguments: Arguments) -> exp.Expr:
    template = f"{name}({', '.join(places(len(arguments)))})"
    return kinds.template(template, types.TEXT, *map(casts.as_text, arguments))


def _format(arguments: Arguments) -> exp.Expr:
    [written] = checked("format", arguments[:1], [types.TEXT], 1)
    if not is_constant(written):
        raise not_built("a format that is not a constant", position=trees.position_of(written))
    pieces, values, at = list[exp.Expr](), [casts.as_text(each) for each in arguments[1:]], 0
    if (form := text_of(written)) is None:
        return kinds.cast(exp.Null(), types.TEXT)
    for text, number, is_left, width, kind in _FORMAT_PIECE.findall(form):
        if text:
            pieces.append(exp.Literal.string("%" if text == "%%" else text))
            continue
        if kind == "*":
            raise not_built("a width that format() takes from an argument")
        if kind not in ("s", "I", "L") or not 0 < (at := int(number or at + 1)) <= len(values):
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "format() has too few arguments, or an unknown specifier")
        value = values[at - 1].copy()
        if kind != "s":
            value = calls.call("quote_ident" if kind == "I" else "quote_nullable", [kinds.declare(value, types.TEXT)])
        size = int(width or 0)
        filling = f"{'rpad' if is_left else 'lpad'}($1, CAST(greatest({size}, length($1)) AS INTEGER), ' ')"
        shown = f"coalesce($1, {_NULL_NAME})" if kind == "I" else "coalesce($1, '')"
        pieces.append(trees.template(piped(shown, filling) if size else shown, value))
    return kinds.template(f"concat({', '.join([literal(''), *places(len(pieces))])})", types.TEXT, *pieces)


def _quoted(name: str, arguments: Arguments) -> exp.Expr:
    [value] = arguments
    return calls.call(name, [casts.converted(value, types.TEXT)])


def _array_to_string(arguments: Arguments) -> exp.Expr:
    array, separator, *null = arguments
    item = filled(text_forms.writer((kinds.type_of(array) or types.TEXT).element), "@item")
    item = f"coalesce({item}, $3)" if null else item
    items = f"list_filter(list_transform($1, lambda @item: {item}), lambda @text: @text IS NOT NULL)"
    template = piped(f"{{items: {items}, glue: $2}}", _GLUED)
    return kinds.template(template, types.TEXT, array, casts.as_text(separator), *null)


def string_aggregate(whole: exp.Expr, core: exp.Expr) -> exp.Expr:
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


def mend_text_call(node: exp.Expr) -> exp.Expr:
    """For the calls that sqlglot has nodes of its own for."""
    position = trees.position_of(node)
    if isinstance(node, exp.Upper):
        return Mark.CANNOT_FAIL.put_on(
            kinds.template(UPPER, types.TEXT, *checked("upper", [node.this], [types.TEXT], 1))
        )
    if isinstance(node, exp.Trim):
        return calls.call(_TRIMS.get(node.text("position").upper(), "btrim"), _given(node, "expression"), position)
    if isinstance(node, exp.Overlay):
        return calls.call("overlay", _given(node, "expression", "from_", "for_"), position)
    if isinstance(node, exp.StrPosition):
        return calls.call("strpos", _given(node, "substr", "position"), position)
    return _substring(trees.function_name(node), _given(node, "start", "length"), position)


def _given(node: exp.Expr, *keys: str) -> Arguments:
    return [node.args[key] for key in ("this", *keys) if node.args.get(key) is not None]


def _substring(name: str, arguments: Arguments, position: int | None) -> exp.Expr:
    text, *rest = arguments
    if rest and name == "substring" and all(map(is_text, arguments)):
        text, pattern, *escape = checked(name, arguments, [types.TEXT] * 3, 2)
        if escape and not is_constant(escape[0]):
            raise not_built("an escape that is not a constant", position=position)
        if escape:
            character = text_of(escape[0])
            pattern = escape[0] if character is None else similar_as_regex(pattern, character)
        return regex_calls.captured(text, pattern)
    if (
        rest
        and is_text(text)
        and all(isinstance(each, exp.Literal) and each.is_int and int(each.name) for each in rest)
    ):
        return kinds.template(
            f"substring({', '.join(places(len(arguments)))})", types.TEXT, casts.converted(text, types.TEXT), *rest
        )
    return calls.call("substring", arguments, position)


BUILDERS: dict[str, Builder] = {
    "concat": partial(_concat, "concat"),
    "concat_ws": partial(_concat, "concat_ws"),
    "format": _format,
    "array_to_string": _array_to_string,
    "quote_literal": partial(_quoted, "quote_literal"),
    "quote_nullable": partial(_quoted, "quote_nullable"),
    "octet_length": lambda arguments: calls.call("octet_length", [padded(each) for each in arguments]),
    **regex_calls.BUILDERS,
    "text": lambda arguments: casts.converted(arguments[0], types.TEXT, explicit=True),
}
