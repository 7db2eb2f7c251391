"""Converting a bound expression to another type, and giving untyped constants the type of their surroundings."""

import re
from decimal import Decimal

from sqlglot import exp

from tailrace.duck import json_forms, networks, numeric_forms, text_forms, time_forms
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import literal, raising
from tailrace.duck.templates import filled, piped
from tailrace.formats.values.times import TIME_TYPES
from tailrace.functions.numeric.columns import constant
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Constant, Mark, StandIn, untyped_parameter
from tailrace.sql.bound.overloads.floats import in_range
from tailrace.sql.bound.scope import errors_at
from tailrace.sql.postgres import written_times

_WIDENING = (types.SMALLINT, types.INTEGER, types.BIGINT, types.NUMERIC, types.REAL, types.DOUBLE)
_BETWEEN_KINDS = {
    ("json", "jsonb"): json_forms.TO_JSONB,
    ("jsonb", "json"): "$1",
    ("cidr", "inet"): "$1",
    ("inet", "cidr"): networks.TO_NETWORK,
}


def converted(node: exp.Expr, target: SqlType, explicit: bool = False) -> exp.Expr:
    """An `explicit` cast cuts text to its length. Otherwise the column that stores it checks that."""
    if kinds.is_untyped(node):
        return _constant(kinds.bare(node), target, explicit)
    _refuse_row(node)
    if isinstance(node, exp.Array) and target.array and not node.find(exp.Select):
        node.set("expressions", [converted(each, target.element, explicit) for each in node.expressions])
        return kinds.cast(node, target)
    source = kinds.type_of(node) if target.is_text else kinds.evident_type(node) or kinds.type_of(node)
    is_repadded = source and (source.element == types.BPCHAR) != (target.element == types.BPCHAR)
    if not explicit and source and source.duck == target.duck and source.name == target.name and not is_repadded:
        return node
    if (
        (number := _number_text(node))
        and source
        and (target == types.NUMERIC or (target.is_float and source.is_numeric))
    ):
        return _constant(exp.Literal.string(number), target, explicit)
    template = _conversion(source, target, explicit) if source else None
    return kinds.cast(trees.template(template, node) if template else node, target)


def push_into_array(cast: exp.Cast) -> None:
    """ARRAY[a, b]::t[]  ->  ARRAY[a::t, b::t]::t[], before binding gives a and b one type."""
    array = cast.this.unnest()
    if isinstance(array, exp.Array) and cast.to.is_type("array") and not array.find(exp.Select):
        array.set("expressions", [exp.Cast(this=each, to=cast.to.expressions[0].copy()) for each in array.expressions])


def as_written(node: exp.Expr, target: SqlType, explicit: bool = False) -> exp.Expr:
    """Like `converted`, for a value that is not stored. As a plain numeric it stays a decimal if it can be one."""
    if target != types.NUMERIC:
        return converted(node, target, explicit)
    if kinds.is_untyped(node):
        number = _decimal_of(kinds.bare(node).name) if kinds.bare(node).is_string else None
        return converted(node, target, explicit) if number is None else number
    if (source := kinds.type_of(node)) and source.is_exact and source != target:
        whole, scale = numeric_forms.digits(source)
        return Mark.CANNOT_FAIL.put_on(trees.cast(node, f"DECIMAL({whole + scale},{scale})"))
    return converted(node, target, explicit)


def _decimal_of(text: str) -> exp.Expr | None:
    if not re.fullmatch(r"(?i)\s*[+-]?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(e[+-]?\d\d?)?\s*", text, re.ASCII):
        return None
    whole, _, fraction = (spelled := f"{Decimal(text):f}").lstrip("-").partition(".")
    if len(whole + fraction) > types.MAX_PRECISION:
        return None
    number = trees.cast(exp.Literal.string(spelled), f"DECIMAL({len(whole + fraction)},{len(fraction)})")
    return Mark.CANNOT_FAIL.put_on(number)


def _number_text(node: exp.Expr) -> str | None:
    """Return the text of an exact constant: a number with any sign, or what `_decimal_of` made."""
    node = kinds.bare(node)
    if isinstance(node, exp.Neg) and (text := _number_text(node.this)):
        return text[1:] if text[0] == "-" else f"-{text}" if text.strip("0.") else text
    if (
        isinstance(node, exp.Cast)
        and Mark.CANNOT_FAIL.is_on(node)
        and node.to.is_type("decimal")
        and node.this.is_string
    ):
        return str(node.this.name) if not kinds.declared(node) and node.this.name.strip("-0.") else None
    return node.name if isinstance(node, exp.Literal) and not node.is_string else None


def typed(node: exp.Expr, default: SqlType = types.TEXT) -> exp.Expr:
    """Give an untyped constant the `default` type."""
    return converted(node, default) if kinds.is_untyped(node) else node


def needs_type(node: exp.Expr, target: SqlType | None = None) -> bool:
    """Is it an untyped constant or parameter that DuckDB would not by itself read as PostgreSQL does?"""
    if not kinds.is_untyped(node) or _is_parameter(node):
        return kinds.is_untyped(node)
    return not isinstance(node, exp.Null) and not (target and _is_read_alike(target, node.unnest().name))


def replace(node: exp.Expr, target: SqlType) -> None:
    """Convert a node where it stands in its tree."""
    place = node.replace(exp.Null())
    place.replace(converted(node, target))


def widen(node: exp.Expr, target: SqlType) -> exp.Expr:
    """Like `replace`, from a number to a type that holds all such, and return what stands in its place."""
    source = kinds.evident_type(node) or kinds.type_of(node)
    if source and source.duck == target.duck:
        return node
    place = node.replace(exp.Null())
    place.replace(result := converted(node, target))
    for each in (
        (result, result.this)
        if isinstance(result, exp.Cast) and not (target.is_float and source == types.NUMERIC)
        else ()
    ):
        if each is not node:
            Mark.CANNOT_FAIL.put_on(each)
    return kinds.note(result, target) if target.scale is not None else result


def widens(source: SqlType, target: SqlType) -> bool:
    """Does PostgreSQL convert between these unasked?"""
    if source.array and target.array:
        return widens(source.element, target.element)
    ranks = [_rank(each) for each in (source, target)]
    if ranks[0] is not None and ranks[1] is not None:
        return ranks[0] <= ranks[1]
    pairs = [("date", "timestamptz"), ("timestamp", "timestamptz"), ("cidr", "inet"), (source.name, source.name)]
    return source.array == target.array and ((source.is_text and target.is_text) or (source.name, target.name) in pairs)


def as_text(node: exp.Expr) -> exp.Expr:
    """Return the text that a client would see."""
    if kinds.is_untyped(node):
        return converted(node, types.TEXT)
    _refuse_row(node)
    source = kinds.type_of(node)
    return node if source is None or source == types.TEXT else trees.template(text_forms.writer(source), node)


def _refuse_row(node: exp.Expr) -> None:
    if isinstance(kinds.bare(node), exp.Tuple):
        raise not_built("converting a row", position=trees.position_of(node))


def _rank(sql_type: SqlType) -> int | None:
    plain = types.NUMERIC if sql_type.name == "numeric" else types.BIGINT if sql_type.is_oid else sql_type
    return _WIDENING.index(plain) if plain in _WIDENING and not sql_type.array else None


def _is_read_alike(target: SqlType, text: str) -> bool:
    if target in TIME_TYPES:
        return written_times.is_iso(text, target)
    return not target.array and target.name in ("uuid", "text", "character varying", "name", '"char"')


def _is_parameter(node: exp.Expr) -> bool:
    return untyped_parameter(kinds.bare(node)) is not None


def _conversion(source: SqlType, target: SqlType, explicit: bool) -> str | None:
    """Return a template, unless DuckDB's cast is all that it takes."""
    if source.array and target.array:
        item = _conversion(source.element, target.element, explicit)
        return item and f"list_transform($1, lambda @from: {filled(item, '@from')})"
    if target.is_text:
        is_plain = source.is_text or source.is_integer or source == types.BOOLEAN
        text = "CAST($1 AS VARCHAR)" if is_plain else text_forms.writer(source)
        if source.name == "character" and target == types.BPCHAR:
            return text_forms.writer(source) if source.length else None
        text = "rtrim($1, ' ')" if source == types.BPCHAR else text
        text = networks.WITH_MASK if source == types.INET else text
        text = piped(text, f"left($1, {target.length})") if explicit and target.length else text
        text = piped(text, text_forms.CUTS[target.name]) if explicit and target.name in text_forms.CUTS else text
        text = piped(text, "rtrim($1, ' ')") if target.name == "character" and target.length else text
        return None if text == "CAST($1 AS VARCHAR)" else text
    is_number = [each.is_exact or each.is_float for each in (source, target)]
    if (source.is_numeric or target.is_numeric) and (is_number[0] or source.is_text) and is_number[1]:
        return numeric_forms.conversion(source, target)
    if source.is_text:
        if target in time_forms.KINDS:
            return time_forms.reader(target, strict=True)
        return None if _is_read_alike(target, "") else _strict_reader(target)
    if (source.name, target.name) in _BETWEEN_KINDS and not (source.array or target.array):
        return _BETWEEN_KINDS[source.name, target.name]
    is_opaque = any(each.name in ("inet", "cidr", "bytea") for each in (source, target)) or target.duck == "JSON"
    if source == types.JSONB and (target == types.BOOLEAN or _rank(target) is not None):
        text = json_forms.scalar(target)
        if target.is_exact:
            return piped(text, numeric_forms.conversion(types.TEXT, target) or "$1")
        return text if target == types.BOOLEAN else piped(text, _strict_reader(target))
    if source.name != target.name and (is_opaque or source.duck == "JSON" or types.NUMERIC in (source, target)):
        raise SqlError(SqlState.CANNOT_COERCE, f"cannot cast type {source} to {target}")
    if (source, target) == (types.DOUBLE, types.REAL):
        return in_range("CAST($1 AS FLOAT)")
    return time_forms.CONVERSIONS.get((source, target))


def _strict_reader(target: SqlType) -> str:
    if target.duck == "JSON":
        return json_forms.TO_JSONB if target == types.JSONB else json_forms.TO_JSON
    error = raising(SqlState.INVALID_TEXT, f'invalid input syntax for type {target}: "', """left($1, 100) || '"'""")
    if target == types.BYTEA:
        bad_digits = raising(SqlState.INVALID_PARAMETER_VALUE, "invalid hexadecimal data: ", "left($1, 100)")
        error = rf"CASE WHEN starts_with($1, '\x') THEN {bad_digits} ELSE {error} END"
    if shape := None if target.array else text_forms.NUMBER_SHAPES.get(target.name):
        too_large = raising(SqlState.OUT_OF_RANGE, f"value is out of range for type {target}: ", "left($1, 100)")
        error = rf"CASE WHEN regexp_full_match($1, '(?i)\s*(?:{shape})\s*') THEN {too_large} ELSE {error} END"
    return f"CASE WHEN $1 IS NOT NULL THEN coalesce({text_forms.reader(target)}, {error}) END"


def _constant(node: exp.Expr, target: SqlType, explicit: bool) -> exp.Expr:
    """A literal is checked now, so that a mistake in it is the statement's and not each tick's."""
    if parameter := untyped_parameter(node):
        StandIn(None).put_on(node)
        parameter.sql_type = parameter.sql_type or target.unlimited
    if isinstance(node, exp.Null):
        return kinds.cast(node if parameter else exp.Null(), target)
    text = node.name
    if target == types.NUMERIC:
        with errors_at(trees.position_of(node)):
            key, scale = constant(text)
        value = kinds.template(numeric_forms.CONSTANT, target, exp.Literal.string(key), exp.Literal.number(scale))
        return Constant(text).put_on(Mark.CANNOT_FAIL.put_on(value))
    if target in TIME_TYPES:
        with errors_at(trees.position_of(node)):
            iso = written_times.as_iso(text, target)
        return kinds.cast(node if iso == text else exp.Literal.string(iso), target)
    if target.array and re.match(r"\s*(\{\s*\{|\[\d*:)", text):
        raise not_built("an array with several dimensions, or with bounds", position=trees.position_of(node))
    value = node
    if (template := _conversion(types.TEXT, target, explicit)) and not _is_plain_number(text, target):
        with errors_at(trees.position_of(node)):
            spelled = calculator().query(f"SELECT CAST({filled(template, literal(text))} AS VARCHAR)")[0][0].as_py()
        value = trees.template(template, node) if target.array else exp.Literal.string(spelled)
    result = kinds.cast(value, target)
    return result if template is None else Mark.CANNOT_FAIL.put_on(result)


def _is_plain_number(text: str, target: SqlType) -> bool:
    """Parameters come as text, often thousands at once."""
    shape = r"-?\d{1,4}" if target == types.SMALLINT else r"-?\d{1,9}" if target.is_integer else r"-?\d{1,20}(\.\d+)?"
    is_number = target.is_integer or target.is_float or target.is_numeric or target == types.BOOLEAN
    return is_number and bool(re.fullmatch("t|f|true|false" if target == types.BOOLEAN else shape, text, re.ASCII))
