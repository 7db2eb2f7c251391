"""Calls on text whose DuckDB form depends on a constant, or on the types of any number of arguments."""

import re
from functools import partial

from sqlglot import exp

from tailrace.duck import text_forms
from tailrace.duck.templates import filled, piped
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Mark
from tailrace.sql.postgres import calls, casts
from tailrace.sql.postgres.arguments import Arguments, Builder, at_least, constant_text, in_place_of, places

_FORMAT_PIECE = re.compile(r"([^%]+)|%(?:(\d{1,4})\$)?(-?\d{0,4})(.?)")
_GLUED = "CASE WHEN len($1.items) = 0 THEN '' ELSE list_reduce($1.items, lambda @a, @b: @a || $1.glue || @b) END"
# These take a list of [value, separator]. Each value but the first has its own separator before it.
_WITHOUT_REPEATS = "list_filter($1, lambda @pair, @place: @place = 1 OR @pair IS DISTINCT FROM $1[@place - 1])"
_JOINED_PAIRS = piped(
    "list_filter($1, lambda @pair: @pair[1] IS NOT NULL)",
    "list_transform($1, lambda @pair, @place: concat(CASE WHEN @place > 1 THEN @pair[2] END, @pair[1]))",
    "list_aggregate($1, 'string_agg', '')",
)


def captured(text: exp.Expr, pattern: exp.Expr) -> exp.Expr:
    """substring(text FROM pattern)"""
    group = min(1, _group_count(constant_text(pattern, "a pattern")))
    template = f"CASE WHEN regexp_matches($1, $2, 's') THEN regexp_extract($1, $2, {group}, 's') END"
    return kinds.template(template, types.TEXT, text, pattern)


def _concat(name: str, arguments: Arguments) -> exp.Expr:
    template = f"{name}({', '.join(places(len(arguments)))})"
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
    return kinds.template(f"concat('', {', '.join(places(len(pieces)))})", types.TEXT, *pieces)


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


def mend_substring(node: exp.Expr) -> exp.Expr:
    """DuckDB counts a position below 1 from the end. In PostgreSQL it lies before the start."""
    if isinstance(node, exp.Substring) and (start := node.args.get("start")):
        if start.is_string:
            return captured(node.this, start)
        if not (isinstance(start, exp.Literal) and start.is_int):
            if length := node.args.get("length"):
                end = exp.Paren(this=start.copy()) + exp.Paren(this=length) - 1
                node = exp.Substring(this=trees.call("left", node.this, at_least(0, end)))
            node.set("start", at_least(1, start))
    return node


def like_escapes(node: exp.Binary) -> exp.Expr:
    r"""a LIKE b -> a LIKE b ESCAPE '\'"""
    pattern = node.expression
    if isinstance(node.parent, exp.Escape) or (pattern.is_string and "\\" not in pattern.name):
        return node
    return exp.Escape(this=node, expression=exp.Literal.string("\\"))


BUILDERS: dict[str, Builder] = {
    "concat": partial(_concat, "concat"),
    "concat_ws": partial(_concat, "concat_ws"),
    "format": _format,
    "array_to_string": _array_to_string,
    "regexp_match": partial(_regexp_match, False),
    "regexp_matches": partial(_regexp_match, True),
    "text": lambda arguments: casts.converted(arguments[0], types.TEXT, explicit=True),
}
