"""Converting a bound expression to another type, and giving untyped constants the type of their surroundings."""

import re
from collections.abc import Sequence
from decimal import Decimal

from sqlglot import exp

from tailrace.duck import json_forms, networks, text_forms, time_forms
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import literal, raising
from tailrace.duck.templates import filled, piped
from tailrace.formats.values.times import TIME_TYPES
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Mark, StandIn, untyped_parameter
from tailrace.sql.bound.scope import errors_at
from tailrace.sql.postgres import written_times

FIFTEEN_DIGITS = "printf('%.15g', $1)"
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
    if isinstance(node, exp.Array) and target.array and not node.find(exp.Select):
        node.set("expressions", [converted(each, target.element, explicit) for each in node.expressions])
        return kinds.cast(node, target)
    source = kinds.type_of(node) if target.is_text else kinds.evident_type(node) or kinds.type_of(node)
    source = source and (kinds.visible_type(node, source.duck) or source)
    if not explicit and source and source.duck == target.duck and source.name == target.name:
        return node
    if explicit and target == types.NUMERIC and source and source.is_numeric:
        target = (kinds.type_of(node) or source).unlimited
    template = _conversion(source, target, explicit) if source else None
    return kinds.cast(trees.template(template, node) if template else node, target)


def typed(node: exp.Expr, default: SqlType = types.TEXT) -> exp.Expr:
    """Give an untyped constant the `default` type."""
    return converted(node, default) if kinds.is_untyped(node) else node


def unify(nodes: Sequence[exp.Expr], what: str) -> None:
    """Give the untyped ones among the operands of one comparison, CASE or the like the type of the others."""
    others = [node for node in nodes if not kinds.is_untyped(node)]
    known = [found for node in others if (found := kinds.evident_type(node))]
    if clash := next((each for each in known if not _are_comparable(known[0], each)), None):
        state = SqlState.UNDEFINED_FUNCTION if what == "operator" else SqlState.DATATYPE_MISMATCH
        message = f"{what} types {known[0]} and {clash} cannot be matched"
        raise SqlError(state, message, position=trees.position_of(others[0]))
    for node in nodes:
        if kinds.is_untyped(node) and others and (_is_parameter(node) or not isinstance(node, exp.Null)):
            target = (known[0] if len(known) == len(others) else None) or kinds.type_of(others[0])
            if target and (_is_parameter(node) or not _is_read_alike(target, node.unnest().name)):
                replace(node, target.unlimited)


def replace(node: exp.Expr, target: SqlType) -> None:
    """Convert a node where it stands in its tree."""
    place = node.replace(exp.Null())
    place.replace(converted(node, target))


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
    source = kinds.type_of(node)
    return node if source is None or source == types.TEXT else trees.template(text_forms.writer(source), node)


def _rank(sql_type: SqlType) -> int | None:
    plain = types.NUMERIC if sql_type.name == "numeric" else types.BIGINT if sql_type.is_oid else sql_type
    return _WIDENING.index(plain) if plain in _WIDENING and not sql_type.array else None


def _are_comparable(a: SqlType, b: SqlType) -> bool:
    return (
        widens(a, b)
        or widens(b, a)
        or a.duck == b.duck == "JSON"
        or {a.name, b.name} <= {"date", "timestamp"}
        or (a.duck.endswith("]") and b.duck == a.duck and not (a.array and b.array))
    )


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
        text = networks.WITH_MASK if source == types.INET else text
        text = piped(text, f"left($1, {target.length})") if explicit and target.length else text
        text = piped(text, "rtrim($1, ' ')") if target.name == "character" else text
        return None if text == "CAST($1 AS VARCHAR)" else text
    if source.is_text:
        if target in time_forms.KINDS:
            return time_forms.reader(target, strict=True)
        return None if _is_read_alike(target, "") else _strict_reader(target)
    if (source.name, target.name) in _BETWEEN_KINDS and not (source.array or target.array):
        return _BETWEEN_KINDS[source.name, target.name]
    is_opaque = any(each.name in ("inet", "cidr", "bytea") for each in (source, target)) or target.duck == "JSON"
    if source.name != target.name and is_opaque:
        raise SqlError(SqlState.CANNOT_COERCE, f"cannot cast type {source} to {target}")
    if source.name == "jsonb" and target.is_integer:
        return f"CAST($1 AS {types.NUMERIC.duck})"
    if (source, target) in time_forms.CONVERSIONS:
        return time_forms.CONVERSIONS[source, target]
    if source.duck in ("DOUBLE", "FLOAT") and target.is_numeric:
        return FIFTEEN_DIGITS if source.duck == "DOUBLE" else "printf('%.6g', $1)"
    # A half goes away from zero, as for any numeric.
    return f"round(CAST({FIFTEEN_DIGITS} AS DOUBLE))" if source == types.QUOTIENT and target.is_integer else None


def _strict_reader(target: SqlType) -> str:
    state = SqlState.INVALID_PARAMETER_VALUE if target == types.BYTEA else SqlState.INVALID_TEXT
    error = raising(state, f'invalid input syntax for type {target}: "', """left($1, 100) || '"'""")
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
    if target.name == "numeric" and not target.array and re.fullmatch(rf"(?i)\s*{text_forms.NOT_FINITE}\s*", text):
        target = types.QUOTIENT if explicit and target.length is None else target
    elif target.name == "numeric" and target.length is None and target.scale is not None:
        target = _with_room_for(text, target)
    if target in TIME_TYPES:
        with errors_at(trees.position_of(node)):
            iso = written_times.as_iso(text, target)
        return kinds.cast(node if iso == text else exp.Literal.string(iso), target)
    if target.array and re.match(r"\s*(\{\s*\{|\[\d*:)", text):
        raise not_built("an array with several dimensions, or with bounds", position=trees.position_of(node))
    value: exp.Expr = node
    if (template := _conversion(types.TEXT, target, explicit)) and not _is_plain_number(text, target):
        with errors_at(trees.position_of(node)):
            spelled = calculator().query(f"SELECT CAST({filled(template, literal(text))} AS VARCHAR)")[0][0].as_py()
        value = trees.template(template, node) if target.array else exp.Literal.string(spelled)
    result = kinds.cast(value, target)
    return result if template is None else Mark.CANNOT_FAIL.put_on(result)


def _with_room_for(text: str, target: SqlType) -> SqlType:
    """A numeric constant keeps all of its decimals, as far as 38 digits allow."""
    numbers = [Decimal(found[0]) for found in re.finditer(r"(?i)(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", text, re.ASCII)]
    whole = max([1, *(number.adjusted() + 1 for number in numbers)])
    scale = max([0, *(-int(number.as_tuple().exponent) for number in numbers)])
    if not numbers or (target.array and scale <= types.WIDE_SCALE):
        return target
    if whole > types.MAX_PRECISION or (whole == 1 and scale >= types.MAX_PRECISION):
        return SqlType("numeric", array=target.array)
    scale = min(scale, types.MAX_PRECISION - whole)
    return SqlType("numeric", None if target.array else whole + scale, scale, target.array)


def _is_plain_number(text: str, target: SqlType) -> bool:
    """Parameters come as text, often thousands at once."""
    shape = r"-?\d{1,4}" if target == types.SMALLINT else r"-?\d{1,9}" if target.is_integer else r"-?\d{1,20}(\.\d+)?"
    is_number = target.is_integer or target.is_float or target.is_numeric or target == types.BOOLEAN
    return is_number and bool(re.fullmatch("t|f|true|false" if target == types.BOOLEAN else shape, text, re.ASCII))
