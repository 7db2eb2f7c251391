"""Templates that read and write values as PostgreSQL spells them. Casts and the CSV readers both use them.

DuckDB's casts accept more than PostgreSQL does ('1.5' as an integer, '1_0', '0x10'), so text must first have the
shape of its type.
"""

from functools import cache

from tailrace.duck import json_forms, networks, numeric_forms, time_forms
from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.model.errors import SqlState
from tailrace.model.types import SqlType

TRUE_WORDS = ("t", "tr", "tru", "true", "y", "ye", "yes", "on", "1")
FALSE_WORDS = ("f", "fa", "fal", "fals", "false", "n", "no", "of", "off", "0")
NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?"
NOT_FINITE = r"[+-]?(inf|infinity|nan)"
NUMBER_SHAPES = {
    **dict.fromkeys(("smallint", "integer", "bigint", "oid"), r"[+-]?\d+"),
    **dict.fromkeys(("real", "double precision"), f"{NUMBER}|{NOT_FINITE}"),
    "numeric": NUMBER,
}

_TRIMMED = r"regexp_replace($1, '^\s+|\s+$', '', 'g')"
_ITEM = r'"(?:[^"\\]|\\.)*"|(?:[^"\\{},\s]|\\.)(?:(?:[^"\\{},]|\\.)*(?:[^"\\{},\s]|\\.))?'
_UNQUOTED_ITEM = r"""regexp_replace(CASE WHEN @item[1] = '"' THEN @item[2:-2] ELSE @item END, '(?s)\\(.)', '\1', 'g')"""
ESCAPED_BYTES = (
    r"CASE WHEN NOT contains($1, '\') THEN encode($1) "
    r"WHEN regexp_full_match($1, '(?s)([^\\]|\\\\|\\[0-3][0-7][0-7])*') THEN unhex(array_to_string(list_transform("
    r"regexp_extract_all($1, '[^\\]+|\\\\|\\...'), lambda @p: CASE WHEN @p = '\\' THEN '5c' WHEN @p[1] = '\' THEN "
    "printf('%02x', 64 * ascii(@p[2]) + 8 * ascii(@p[3]) + ascii(@p[4]) - 3504) ELSE hex(encode(@p)) END), '')) END"
)
"""The bytes that the text $1 spells in the escape format, or NULL."""
_READ_BYTEA = (
    r"CASE WHEN regexp_full_match($1, '\\x(\s*[0-9a-fA-F]{2})*\s*') THEN unhex(regexp_replace($1[3:], '\s', '', 'g')) "
    f"ELSE {ESCAPED_BYTES} END"
)
# DuckDB reads a float that is out of range as Infinity or zero.
_IN_RANGE = "((isfinite({0}) AND {0} <> 0) OR NOT regexp_matches($1, '^[^eE]*[1-9]'))"
_READERS = {
    "boolean": piped(
        f"lower({_TRIMMED})", f"CASE WHEN $1 IN {TRUE_WORDS} THEN true WHEN $1 IN {FALSE_WORDS} THEN false END"
    ),
    "bytea": _READ_BYTEA,
    "json": json_forms.reader(is_jsonb=False),
    "jsonb": json_forms.reader(is_jsonb=True),
    "inet": piped(_TRIMMED, networks.READ_INET),
    "cidr": piped(_TRIMMED, networks.READ_CIDR),
}
_WITHOUT_ZEROS = r"regexp_replace(CAST($1 AS VARCHAR), '(\.\d*[1-9])0+$|\.0+$', '\1')"
_FLOAT = piped(_WITHOUT_ZEROS, "replace(replace(replace($1, '-nan', 'nan'), 'nan', 'NaN'), 'inf', 'Infinity')")
_WRITERS = {
    "boolean": "CASE $1 WHEN true THEN 't' WHEN false THEN 'f' END",
    # DuckDB gives some reals more digits than they need, and writes large doubles otherwise than PostgreSQL.
    "real": "tailrace_real_text($1)",
    "double precision": "CASE WHEN abs($1) >= 1e15 THEN tailrace_double_text($1) "
    "ELSE rtrim(replace(CAST($1 AS VARCHAR) || ' ', '.0 ', ''), ' ') END",
    "bytea": r"'\x' || lower(hex($1))",
    "inet": networks.SHOW_INET,
    "cidr": networks.WITH_MASK,
    "int2vector": "array_to_string($1, ' ')",
    "oidvector": "array_to_string($1, ' ')",
}
_NO_CUT = raising(SqlState.FEATURE_NOT_SUPPORTED, "cutting this text to a number of bytes is not supported")
CUTS = {
    "name": f"CASE WHEN strlen($1) < 64 THEN $1 WHEN strlen(left($1, 63)) > 63 THEN {_NO_CUT} ELSE left($1, 63) END",
    '"char"': rf"CASE WHEN ascii($1) > 127 OR $1 LIKE '\___' THEN {_NO_CUT} ELSE left($1, 1) END",
}
"""What a cast keeps of the text $1, for the types that hold only so many bytes."""
_QUOTED_ITEM = (
    r"""CASE WHEN $1 IS NULL THEN 'NULL' WHEN regexp_matches($1, '(?i)[{},"\\\s\v]|^$|^null$') """
    r"""THEN '"' || regexp_replace($1, '(["\\])', '\\\1', 'g') || '"' ELSE $1 END"""
)


@cache
def reader(sql_type: SqlType) -> str:
    """Return a template for the value that the text $1 spells, or NULL if it spells none."""
    if sql_type.array:
        return piped(
            rf"CASE WHEN regexp_full_match($1, '(?s)\s*\{{\s*(?:(?:{_ITEM})\s*(?:,\s*(?:{_ITEM})\s*)*)?\}}\s*') THEN "
            f"list_transform(regexp_extract_all($1, '(?s){_ITEM}'), "
            f"lambda @item: CASE WHEN lower(@item) <> 'null' THEN {_UNQUOTED_ITEM} END) END",
            f"{{texts: $1, items: list_transform($1, lambda @text: {filled(reader(sql_type.element), '@text')})}}",
            "CASE WHEN list_count($1.texts) = list_count($1.items) THEN $1.items END",
        )
    if sql_type in time_forms.KINDS:
        return time_forms.reader(sql_type)
    if sql_type.is_text:
        text = "rtrim($1, ' ')" if sql_type.name == "character" and sql_type.length else "$1"
        fits = f"length(rtrim($1, ' ')) <= {sql_type.length}"
        return f"CASE WHEN {fits} THEN left({text}, {sql_type.length}) END" if sql_type.length else text
    if sql_type.is_numeric:
        return numeric_forms.reader(sql_type)
    if shape := NUMBER_SHAPES.get(sql_type.name):
        has_shape = rf"regexp_full_match($1, '(?i)\s*(?:{shape})\s*')"
        has_shape += f" AND {_IN_RANGE.format(f'TRY_CAST($1 AS {sql_type.duck})')}" if sql_type.is_float else ""
        return f"CASE WHEN {has_shape} THEN TRY_CAST({_TRIMMED} AS {sql_type.duck}) END"
    return _READERS.get(sql_type.name, f"TRY_CAST({_TRIMMED} AS {sql_type.duck})")


@cache
def writer(sql_type: SqlType) -> str:
    """Return a template for the text of the value $1."""
    if sql_type.array:
        item = piped(filled(writer(sql_type.element), "@item"), _QUOTED_ITEM)
        return f"'{{' || array_to_string(list_transform($1, lambda @item: {item}), ',') || '}}'"
    # DuckDB would leave out the zero before the point of a numeric(2, 2).
    if sql_type.is_numeric and sql_type.length == sql_type.scale:
        return numeric_forms.TEXT
    if sql_type.name == "character" and sql_type.length:
        return f"$1 || repeat(' ', {sql_type.length} - length($1))"
    if sql_type in time_forms.KINDS:
        return time_forms.writer(sql_type)
    return _WRITERS.get(sql_type.name, "CAST($1 AS VARCHAR)")


@cache
def json_writer(sql_type: SqlType) -> str:
    """Return a template for the value $1 as JSON text, or NULL."""
    if sql_type.array:
        item = filled(json_writer(sql_type.element), "@item")
        return f"'[' || array_to_string(list_transform($1, lambda @item: coalesce({item}, 'null')), ',') || ']'"
    if sql_type.duck in ("JSON", "BOOLEAN"):
        return "CAST($1 AS VARCHAR)"
    if sql_type.name in NUMBER_SHAPES and not sql_type.is_oid:
        return piped(writer(sql_type), """CASE WHEN regexp_matches($1, '[NI]') THEN '"' || $1 || '"' ELSE $1 END""")
    text = writer(sql_type)
    if sql_type.is_timestamp:
        text = time_forms.iso_writer(sql_type)
    return piped(text, json_forms.QUOTED if sql_type.is_text else "CAST(to_json($1) AS VARCHAR)")
