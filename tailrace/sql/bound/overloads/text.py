"""Functions of text and bytes."""

from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.duck.text_forms import ESCAPED_BYTES
from tailrace.functions.characters import named
from tailrace.functions.regex.re2 import character_class
from tailrace.functions.signature import PREFIX
from tailrace.model.errors import SqlState
from tailrace.sql.bound.overloads.shorthand import strict

# PostgreSQL's keywords that cannot stand everywhere as a name.
_KEYWORDS = """all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean both
case cast char character check coalesce collate collation column concurrently constraint create cross current_catalog
current_date current_role current_schema current_time current_timestamp current_user dec decimal default deferrable desc
distinct do else end except exists extract false fetch float for foreign freeze from full grant greatest group grouping
having ilike in initially inner inout int integer intersect interval into is isnull join lateral leading least left like
limit localtime localtimestamp national natural nchar none normalize not notnull null nullif numeric offset on only or
order out outer overlaps overlay placing position precision primary real references returning right row select
session_user setof similar smallint some substring symmetric table tablesample then time timestamp to trailing treat
trim true union unique user using values varchar variadic verbose when where window with xmlattributes xmlconcat
xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable"""
_PLAIN_NAME = (
    f"regexp_full_match($1, '[a-z_][a-z0-9_]*') AND NOT regexp_full_match($1, '{'|'.join(_KEYWORDS.split())}')"
)
_QUOTED = r"if(contains($1, '\'), 'E''', '''') || replace(replace($1, '''', ''''''), '\', '\\') || ''''"
_LARGE_BYTES, _MOST_BYTES = 8192, 2**30 - 5
_REPEATED_BYTES = "strlen($1) * CAST($2 AS BIGINT)"
_TOO_LARGE = raising(SqlState.PROGRAM_LIMIT, "requested length too large")
_NEGATIVE_LENGTH = raising(SqlState.SUBSTRING_ERROR, "negative substring length not allowed")
_BAD_ENCODING = raising(SqlState.INVALID_PARAMETER_VALUE, "unrecognized encoding: ", "$2")
_BAD_DIGITS = raising(SqlState.INVALID_PARAMETER_VALUE, "invalid data for the encoding ", "$2")
_BAD_ESCAPE = raising(SqlState.INVALID_TEXT, "invalid input syntax for type bytea")
_BAD_UTF8 = raising(SqlState.INVALID_ENCODING, 'invalid byte sequence for encoding "UTF8"')
_NOT_UTF8 = raising(SqlState.FEATURE_NOT_SUPPORTED, "only the encoding UTF8 is supported, and not ", "$2")
_IS_UTF8 = "regexp_replace(lower($2), '[^a-z0-9]', '', 'g') IN ('utf8', 'unicode')"
_ESCAPED = (
    "array_to_string(list_transform(list_transform(regexp_extract_all(hex($1), '..'), "
    r"lambda @digits: CAST('0x' || @digits AS INTEGER)), lambda @byte: CASE WHEN @byte = 92 THEN '\\' "
    r"WHEN @byte BETWEEN 1 AND 127 THEN chr(@byte) ELSE printf('\%03o', @byte) END), '')"
)

UPPER = (
    "CASE WHEN contains($1, '\u00df') THEN replace(replace(upper(replace(replace($1, '\u1e9e', '\u1e9e1'), "
    "'\u00df', '\u00df0')), '\u1e9e0', '\u00df'), '\u1e9e1', '\u1e9e') ELSE upper($1) END"
)
"""DuckDB makes a capital of the sharp s, and PostgreSQL does not. A digit after each remembers which it was."""
_INITCAP = (
    f"array_to_string(list_transform(regexp_extract_all($1, '(?s){character_class(named('alnum'))}+|.'), "
    "lambda @word: if(@word[1] = '\u00df', @word[1], upper(@word[1])) || lower(@word[2:])), '')"
)
# DuckDB counts a position below 1 from the end. In PostgreSQL it lies before the start.
_FROM = "substring($1, CASE WHEN $2 < 1 THEN 1 ELSE $2 END)"
_FROM_FOR = strict(
    f"CASE WHEN $3 < 0 THEN {_NEGATIVE_LENGTH} "
    "ELSE substring($1, greatest($2, 1), greatest(CAST($3 AS BIGINT) + least($2, 1) - 1, 0)) END",
    3,
)
_OVERLAY = strict(
    f"CASE WHEN $3 < 1 THEN {_NEGATIVE_LENGTH} ELSE left($1, $3 - 1) || $2 || substring($1, greatest($3 + $4, 1)) END",
    4,
)
_SPLIT = "CASE WHEN $1 = '' THEN [] WHEN $2 = '' AND $1 <> '' THEN [$1] ELSE string_split($1, coalesce($2, '')) END"
_SPLIT_WITH_NULLS = f"list_transform({_SPLIT}, lambda @part: nullif(@part, $3))"
# Bytes are worked on as text with a character for each, from U+0100 on.
_AS_CHARACTERS = (
    "array_to_string(list_transform(regexp_extract_all(hex($1), '..'), "
    "lambda @byte: chr(CAST('0x1' || @byte AS INTEGER))), '')"
)
_AS_BYTES = (
    "unhex(array_to_string(list_transform(regexp_extract_all($1, '.'), lambda @byte: hex(unicode(@byte))[2:]), ''))"
)


def _unless_too_large(is_too_large: str, size: str, value: str) -> str:
    """The sizes of large values are added up first, so that a batch of them cannot pass the memory limit."""
    lacks_room = f"if({size} > {_LARGE_BYTES}, {PREFIX}lacks_room({size}), false)"
    return f"CASE WHEN {is_too_large} THEN {_TOO_LARGE} WHEN {lacks_room} THEN NULL ELSE {value} END"


def _padding(function: str, fill: str) -> str:
    """DuckDB fails if it has nothing to fill with."""
    padded = f"CASE WHEN {fill} = '' THEN left($1, if($2 < 0, 0, $2)) ELSE {function}($1, $2, {fill}) END"
    # With the lengths in it, the size is no constant, which DuckDB would count once for all rows.
    size = f"strlen($1) + strlen({fill}) + if({fill} <> '', CAST($2 AS BIGINT), 0)"
    return _unless_too_large(f"$2 > {_MOST_BYTES // 4} AND {fill} <> '' AND $1 IS NOT NULL", size, padded)


def _on_bytes(template: str, count: int, *others: str) -> str:
    """Return a template for text as one whose first `count` arguments are bytes."""
    return filled(template, *(filled(_AS_CHARACTERS, f"${n + 1}") for n in range(count)), *others)


LINES = {
    "length(text) integer": "CAST(length($1) AS INTEGER)",
    "length(bytea) integer": "CAST(octet_length($1) AS INTEGER)",
    "char_length(text) integer": "CAST(length($1) AS INTEGER)",
    "character_length(text) integer": "CAST(length($1) AS INTEGER)",
    "octet_length(text) integer": "CAST(strlen($1) AS INTEGER)",
    "octet_length(bytea) integer": "CAST(octet_length($1) AS INTEGER)",
    "bit_length(text) integer": "CAST(8 * strlen($1) AS INTEGER)",
    "bit_length(bytea) integer": "CAST(8 * octet_length($1) AS INTEGER)",
    "strpos(text, text) integer": "CAST(strpos($1, $2) AS INTEGER)",
    "strpos(bytea, bytea) integer": _on_bytes("CAST(strpos($1, $2) AS INTEGER)", 2),
    **{
        line: template
        for name, own in (("btrim", "trim"), ("ltrim", "ltrim"), ("rtrim", "rtrim"))
        for line, template in (
            (f"{name}(text) text", f"{own}($1, ' ')"),
            (f"{name}(text, text) text", f"{own}($1, $2)"),
            (f"{name}(bytea, bytea) bytea", piped(_on_bytes(f"{own}($1, $2)", 2), _AS_BYTES)),
        )
    },
    "substring(text, integer) text": _FROM,
    "substring(text, integer, integer) text": _FROM_FOR,
    "substring(bytea, integer) bytea": "$1[CASE WHEN $2 < 1 THEN 1 ELSE $2 END:]",
    "substring(bytea, integer, integer) bytea": strict(
        f"CASE WHEN $3 < 0 THEN {_NEGATIVE_LENGTH} "
        "ELSE $1[greatest($2, 1):greatest(CAST($2 AS BIGINT) + $3 - 1, 0)] END",
        3,
    ),
    "overlay(text, text, integer) text": _OVERLAY.replace("$4", "length($2)"),
    "overlay(text, text, integer, integer) text": _OVERLAY,
    "overlay(bytea, bytea, integer) bytea": piped(_on_bytes(_OVERLAY.replace("$4", "length($2)"), 2, "$3"), _AS_BYTES),
    "overlay(bytea, bytea, integer, integer) bytea": piped(_on_bytes(_OVERLAY, 2, "$3", "$4"), _AS_BYTES),
    "lpad(text, integer) text": _padding("lpad", "' '"),
    "lpad(text, integer, text) text": _padding("lpad", "$3"),
    "rpad(text, integer) text": _padding("rpad", "' '"),
    "rpad(text, integer, text) text": _padding("rpad", "$3"),
    "repeat(text, integer) text": _unless_too_large(
        f"{_REPEATED_BYTES} > {_MOST_BYTES}", _REPEATED_BYTES, "repeat($1, $2)"
    ),
    # DuckDB's own keeps a letter and its accents together.
    "reverse(text) text": r"CASE WHEN strlen($1) = length($1) THEN reverse($1) "
    "ELSE array_to_string(list_reverse(string_split($1, '')), '') END",
    "split_part(text, text, integer) text": strict(
        f"CASE WHEN $3 = 0 THEN {raising(SqlState.INVALID_PARAMETER_VALUE, 'field position must not be zero')} "
        "WHEN $2 <> '' THEN split_part($1, $2, $3) WHEN $3 IN (1, -1) THEN $1 ELSE '' END",
        3,
    ),
    "string_to_array(text, text) text[]": _SPLIT,
    "string_to_array(text, text, text) text[]": _SPLIT_WITH_NULLS,
    "string_to_table(text, text) setof text": _SPLIT,
    "string_to_table(text, text, text) setof text": _SPLIT_WITH_NULLS,
    "chr(integer) text": "CASE WHEN $1 < 0 THEN "
    f"{raising(SqlState.INVALID_PARAMETER_VALUE, 'character number must be positive')} "
    "WHEN $1 = 0 OR $1 > 1114111 OR $1 BETWEEN 55296 AND 57343 THEN "
    f"{raising(SqlState.PROGRAM_LIMIT, 'requested character not valid for encoding: ', '$1')} "
    "ELSE chr(CAST($1 AS INTEGER)) END",
    "initcap(text) text": _INITCAP,
    "quote_ident(text) text": f"""CASE WHEN {_PLAIN_NAME} THEN $1 ELSE '"' || replace($1, '"', '""') || '"' END""",
    "quote_literal(text) text": _QUOTED,
    "quote_nullable(text) text": f"coalesce({_QUOTED}, 'NULL')",
    "to_hex(integer) text": "printf('%x', $1 & 4294967295)",
    "to_hex(bigint) text": "lower(to_hex($1))",
    "encode(bytea, text) text": strict(
        "CASE lower($2) WHEN 'hex' THEN lower(hex($1)) WHEN 'base64' THEN "
        rf"regexp_replace(to_base64($1), '([^=]{{76}})', '\1' || chr(10), 'g') "
        f"WHEN 'escape' THEN {_ESCAPED} ELSE {_BAD_ENCODING} END"
    ),
    "decode(text, text) bytea": strict(
        r"CASE lower($2) WHEN 'hex' THEN CASE WHEN regexp_full_match($1, '([ \t\r\n]|[[:xdigit:]]{2})*') "
        rf"THEN unhex(regexp_replace($1, '\s', '', 'g')) ELSE {_BAD_DIGITS} END "
        rf"WHEN 'base64' THEN from_base64(regexp_replace($1, '[ \t\r\n]', '', 'g')) "
        f"WHEN 'escape' THEN coalesce({ESCAPED_BYTES}, {_BAD_ESCAPE}) ELSE {_BAD_ENCODING} END"
    ),
    "convert_to(text, text) bytea": strict(f"CASE WHEN {_IS_UTF8} THEN encode($1) ELSE {_NOT_UTF8} END"),
    "convert_from(bytea, text) text": strict(
        f"CASE WHEN NOT {_IS_UTF8} THEN {_NOT_UTF8} WHEN NOT contains(try(decode($1)), chr(0)) THEN decode($1) "
        f"ELSE {_BAD_UTF8} END"
    ),
    "sha256(bytea) bytea": "unhex(sha256($1))",
    "get_byte(bytea, integer) integer": strict(
        "CASE WHEN $2 BETWEEN 0 AND octet_length($1) - 1 THEN CAST('0x' || hex($1[$2 + 1:$2 + 1]) AS INTEGER) "
        f"ELSE {raising(SqlState.SUBSCRIPT_ERROR, 'index out of valid range: ', '$2')} END"
    ),
}
# These also take a bigint, as DuckDB's own do, so that a count needs no cast.
LINES |= {
    line.replace("integer", "bigint"): template
    for line, template in LINES.items()
    if line.startswith(("substring(", "repeat(", "split_part(", "chr("))
}
BUILT: tuple[str, ...] = (
    *("concat", "concat_ws", "format", "array_to_string", "text", "regexp_like", "regexp_match", "regexp_matches"),
    *("regexp_count", "regexp_substr", "regexp_instr", "regexp_replace"),
    *("regexp_split_to_array", "regexp_split_to_table"),
)
