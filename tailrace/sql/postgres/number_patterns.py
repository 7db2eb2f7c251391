"""to_char of numbers. SQL rounds and spells the number, and `functions.number_layouts` puts that into the pattern."""

from sqlglot import exp

from tailrace.duck import numeric_forms
from tailrace.duck.templates import piped
from tailrace.functions.number_pattern import NumberPattern, read_pattern
from tailrace.model import types
from tailrace.model.errors import not_built
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds
from tailrace.sql.postgres import casts
from tailrace.sql.postgres.text_arguments import checked

_FLOAT_DIGITS = {types.REAL: 6, types.DOUBLE: 15}
_MOST_SHIFT = 9
_EXPONENT = (
    "CASE WHEN ltrim($1, '0.') = '' THEN 0 WHEN $1[1] = '0' THEN len(ltrim($1, '0.')) - len($1) + 1 "
    "ELSE len(split_part($1, '.', 1)) - 1 END"
)


def of_number(value: exp.Expr, source: SqlType, text: str) -> exp.Expr:
    pattern = read_pattern(text)
    if source == types.SMALLINT:
        source, value = types.DOUBLE, casts.converted(value, types.DOUBLE)
    elif not (source.is_integer or source.is_float):
        source, [value] = types.NUMERIC, checked("to_char", [value], [types.NUMERIC], 1)
    if "EEEE" in pattern.keywords:
        return kinds.template(_scientific(pattern, source), types.TEXT, value)
    spelled = kinds.template(piped(_shifted(pattern.shift, source), _rounded(pattern, source)), types.TEXT, value)
    template = f"tailrace_number_laid_out($1, $2, {_FLOAT_DIGITS.get(source, 0)})"
    return kinds.template(template, types.TEXT, spelled, exp.Literal.string(text))


def _shifted(shift: int, source: SqlType) -> str:
    if shift > _MOST_SHIFT:
        raise not_built(f"more than {_MOST_SHIFT} digits after V in the pattern of to_char")
    if not shift:
        return "$1"
    factor = 10**shift
    return (
        numeric_forms.call("multiply", "$1", factor) if source.is_numeric else f"$1 * CAST({factor} AS {source.duck})"
    )


def _rounded(pattern: NumberPattern, source: SqlType) -> str:
    if source.is_numeric:
        return _rounded_numeric("$1", pattern.decimals)
    if source.is_integer:
        return f"CAST($1 AS VARCHAR) || '{'.' * bool(pattern.decimals)}{'0' * pattern.decimals}'"
    # A float shows no more decimals than it is sure of.
    decimals = f"greatest(least({pattern.decimals}, {_FLOAT_DIGITS[source]} - len(printf('%.0f', abs($1)))), 0)"
    return (
        "CASE WHEN isnan($1) THEN 'NaN' WHEN isinf($1) THEN if($1 < 0, '-Infinity', 'Infinity') "
        f"ELSE printf('%.' || {decimals} || 'f', $1) END"
    )


def _rounded_numeric(value: str, decimals: int) -> str:
    return numeric_forms.call("text", numeric_forms.call("round", value, decimals))


def _scientific(pattern: NumberPattern, source: SqlType) -> str:
    no_number = f"' {'#' * pattern.whole}.{'#' * (pattern.decimals + 4)}'"
    if not source.is_numeric:
        text = f"printf('% .{pattern.decimals}e', $1)"
        return piped("CAST($1 AS DOUBLE)", f"CASE WHEN NOT isfinite($1) THEN {no_number} ELSE {text} END")
    digits = _rounded_numeric(numeric_forms.call("read", "$1.text || 'e' || -$1.power", "false"), pattern.decimals)
    return piped(
        numeric_forms.TEXT,
        "{text: $1, power: " + piped("ltrim($1, '-')", _EXPONENT) + "}",
        f"CASE WHEN regexp_matches($1.text, '[NI]') THEN {no_number} "
        f"ELSE if($1.text[1] = '-', '', ' ') || {digits} || printf('e%+03d', $1.power) END",
    )
