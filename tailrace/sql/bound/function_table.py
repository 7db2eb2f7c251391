"""PostgreSQL's functions and operators that DuckDB lacks or answers otherwise, as templates.

Each line is `name(argument types) result type`. An argument is converted to its type if PostgreSQL would do so unasked.
"any" takes any type, "array" any array, and "element" that array's element type. A result marked "setof" is a list
whose items are rows. The first line that fits is taken.
"""

import re
from dataclasses import dataclass

from tailrace.duck import json_forms as json
from tailrace.duck import networks
from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.model.errors import SqlState


@dataclass(frozen=True)
class Overload:
    arguments: tuple[str, ...]
    result: str
    template: str
    is_set: bool


def _swapped(template: str) -> str:
    return re.sub(r"\$([12])", lambda place: f"${3 - int(place[1])}", template)


def _spaced(template: str) -> str:
    return piped(template, f"CAST({json.SPACED} AS JSON)")


def _each(items: str, template: str) -> str:
    return f"list_transform({items}, lambda @each: {filled(template, '@each')})"


def _strict(template: str, count: int = 2) -> str:
    return f"CASE WHEN {' AND '.join(f'${n + 1} IS NOT NULL' for n in range(count))} THEN {template} END"


_LENGTH = "CAST(len($1) AS INTEGER)"
_IF_ITEMS = "CASE WHEN $2 = 1 AND len($1) > 0 THEN {} END"
_HAS_ALL = "list_has_all($1, $2) AND list_count($2) = len($2)"
_BUCKET = "CASE WHEN $1 < $2 THEN 0 WHEN $1 >= $3 THEN $4 + 1 ELSE floor(($1 - $2) * $4 / ($3 - $2)) + 1 END"
_BAD_STRIDE = raising(
    SqlState.FEATURE_NOT_SUPPORTED, "timestamps can be binned only by a positive number of days or less"
)
_BIN = (
    f"CASE WHEN datepart('year', $1) <> 0 OR datepart('month', $1) <> 0 OR epoch_us($1) <= 0 THEN {_BAD_STRIDE} ELSE "
    "$2 - to_microseconds(((epoch_us($2) - epoch_us($3)) % epoch_us($1) + epoch_us($1)) % epoch_us($1)) END"
)
_TRUNCATED = (
    "CASE WHEN lower($1) IN ('century', 'millennium') THEN date_trunc($1, $2 - INTERVAL 1 YEAR) + INTERVAL 1 YEAR "
    "ELSE date_trunc($1, $2) END"
)
# An hour that the clocks repeat keeps its offset.
_IS_SHORT = "regexp_matches(lower($1), '^(hour|minute|(micro|milli)?second)s?$')"
_BY_LOCAL_TIME = "$2 - (CAST($2 AS TIMESTAMP) - date_trunc($1, CAST($2 AS TIMESTAMP)))"
_ELAPSED = piped(
    "epoch_us($1) - epoch_us($2)", "to_days(CAST($1 // 86400000000 AS INTEGER)) + to_microseconds($1 % 86400000000)"
)
_PLAIN_NAME = (
    "regexp_full_match($1, '[a-z_][a-z0-9_$]*') AND $1 NOT IN ('user', 'table', 'order', 'group', 'select', 'from')"
)
_BAD_ENCODING = raising(SqlState.FEATURE_NOT_SUPPORTED, "only hex and base64 are supported")
_NO_ARRAY = raising(SqlState.INVALID_PARAMETER_VALUE, "the JSON value is not an array")
_BAD_MASK = raising(SqlState.INVALID_PARAMETER_VALUE, "invalid mask length")
_NEW_MASK = _strict(f"coalesce({networks.SET_MASK_LENGTH}, {_BAD_MASK})")
_SIZE_UNITS = " ".join(
    f"WHEN abs($1) < {10240 << 10 * power} THEN CAST(round($1 / {1 << 10 * power}.0) AS BIGINT) || ' {unit}'"
    for power, unit in enumerate(("bytes", "kB", "MB", "GB", "TB"))
)
# Months, days and microseconds.
INTERVAL_PARTS = (
    "12 * datepart('year', $1) + datepart('month', $1)",
    "datepart('day', $1)",
    "3600000000 * datepart('hour', $1) + 60000000 * datepart('minute', $1) + datepart('microsecond', $1)",
)
_DIVIDED = piped(
    "{{months: ({}) * $2, days: {} * $2, time: ({}) * $2}}".format(*INTERVAL_PARTS),
    "{months: trunc($1.months), days: round($1.days + 30 * ($1.months - trunc($1.months)), 11), time: $1.time}",
    "to_months(CAST($1.months AS INTEGER)) + to_days(CAST(trunc($1.days) AS INTEGER)) "
    "+ to_microseconds(CAST($1.time + 86400000000 * ($1.days - trunc($1.days)) AS BIGINT))",
)

_LINES = {
    # Text and bytes.
    "length(text) integer": "CAST(length($1) AS INTEGER)",
    "length(bytea) integer": "CAST(octet_length($1) AS INTEGER)",
    "char_length(text) integer": "CAST(length($1) AS INTEGER)",
    "character_length(text) integer": "CAST(length($1) AS INTEGER)",
    "octet_length(text) integer": "CAST(strlen($1) AS INTEGER)",
    "octet_length(bytea) integer": "CAST(octet_length($1) AS INTEGER)",
    "bit_length(text) integer": "CAST(8 * strlen($1) AS INTEGER)",
    "strpos(text, text) integer": "CAST(strpos($1, $2) AS INTEGER)",
    "btrim(text) text": "trim($1, ' ')",
    "btrim(text, text) text": "trim($1, $2)",
    "lpad(text, integer) text": "lpad($1, $2, ' ')",
    "lpad(text, integer, text) text": "lpad($1, $2, $3)",
    "rpad(text, integer) text": "rpad($1, $2, ' ')",
    "rpad(text, integer, text) text": "rpad($1, $2, $3)",
    "initcap(text) text": r"array_to_string(list_transform(regexp_extract_all($1, '(?s)[\pL\pN]+|.'), "
    "lambda @word: upper(@word[1]) || lower(@word[2:])), '')",
    "quote_ident(text) text": f"""CASE WHEN {_PLAIN_NAME} THEN $1 ELSE '"' || replace($1, '"', '""') || '"' END""",
    "quote_literal(text) text": "'''' || replace($1, '''', '''''') || ''''",
    "to_hex(integer) text": "printf('%x', $1 & 4294967295)",
    "to_hex(bigint) text": "lower(to_hex($1))",
    "encode(bytea, text) text": "CASE lower($2) WHEN 'hex' THEN lower(hex($1)) WHEN 'base64' THEN rtrim(regexp_replace("
    r"to_base64($1), '(.{76})', '\1' || chr(10), 'g'), chr(10)) "
    f"ELSE {_BAD_ENCODING} END",
    "decode(text, text) bytea": r"CASE lower($2) WHEN 'hex' THEN unhex($1) WHEN 'base64' THEN "
    rf"from_base64(regexp_replace($1, '\s', '', 'g')) ELSE {_BAD_ENCODING} END",
    "sha256(bytea) bytea": "unhex(sha256($1))",
    "get_byte(bytea, integer) integer": "CAST('0x' || substr(hex($1), 2 * $2 + 1, 2) AS INTEGER)",
    "regexp_split_to_array(text, text) text[]": "regexp_split_to_array($1, $2)",
    "regexp_split_to_table(text, text) setof text": "regexp_split_to_array($1, $2)",
    "regexp_replace(text, text, text) text": "regexp_replace($1, $2, $3, 's')",
    "regexp_replace(text, text, text, text) text": "regexp_replace($1, $2, $3, 's' || $4)",
    "regexp_count(text, text) integer": "CAST(len(regexp_extract_all($1, $2)) AS INTEGER)",
    "~(text, text) boolean": "regexp_matches($1, $2, 's')",
    "~*(text, text) boolean": "regexp_matches($1, $2, 'si')",
    "similar to(text, text) boolean": "regexp_full_match($1, array_to_string(list_transform(regexp_extract_all($2, "
    r"'(?s)\\.|\[[^\]]*\]|.'), lambda @p: CASE WHEN @p = '%' THEN '.*' WHEN @p = '_' THEN '.' "
    r"WHEN @p IN ('.', '^', '$') THEN '\' || @p ELSE @p END), ''), 's')",
    # Numbers.
    "width_bucket(double precision, double precision, double precision, integer) integer": "CAST(CASE WHEN $2 < $3 "
    f"THEN {_BUCKET} ELSE {filled(_BUCKET, '-$1', '-$2', '-$3', '$4')} END AS INTEGER)",
    "mod(integer, integer) integer": "$1 % $2",
    "mod(bigint, bigint) bigint": "$1 % $2",
    "mod(numeric, numeric) numeric": "$1 % $2",
    "div(numeric, numeric) numeric": "CAST(($1 - $1 % $2) / $2 AS DECIMAL(38,9))",
    "pg_size_pretty(bigint) text": f"CASE {_SIZE_UNITS} END",
    # Times.
    "date_bin(interval, timestamp, timestamp) timestamp": _BIN,
    "date_bin(interval, timestamptz, timestamptz) timestamptz": _BIN,
    "date_trunc(text, timestamp) timestamp": _TRUNCATED,
    "date_trunc(text, timestamptz) timestamptz": f"CASE WHEN {_IS_SHORT} THEN {_BY_LOCAL_TIME} ELSE {_TRUNCATED} END",
    "date_trunc(text, interval) interval": "date_trunc($1, $2)",
    "date_trunc(text, timestamptz, text) timestamptz": "timezone($3, date_trunc($1, timezone($3, $2)))",
    "justify_hours(interval) interval": "$1 + to_days(CAST(datepart('hour', $1) // 24 AS INTEGER)) "
    "- to_hours(datepart('hour', $1) // 24 * 24)",
    "-(date, date) integer": "CAST($1 - $2 AS INTEGER)",
    "-(timestamp, timestamp) interval": "$1 - $2",
    "-(timestamptz, timestamptz) interval": _ELAPSED,
    "-(time, time) interval": "to_microseconds(epoch_us($1) - epoch_us($2))",
    "*(interval, double precision) interval": _DIVIDED,
    "*(double precision, interval) interval": _swapped(_DIVIDED),
    "/(interval, double precision) interval": filled(_DIVIDED, "$1", "1 / $2"),
    "pg_sleep(double precision) text": "coalesce(CAST(sleep_ms(CAST(1000 * $1 AS BIGINT)) AS VARCHAR), '')",
    # Arrays.
    "array_length(array, integer) integer": _IF_ITEMS.format(_LENGTH),
    "array_upper(array, integer) integer": _IF_ITEMS.format(_LENGTH),
    "array_lower(array, integer) integer": _IF_ITEMS.format(1),
    "array_ndims(array) integer": "CASE WHEN len($1) > 0 THEN 1 END",
    "cardinality(array) integer": _LENGTH,
    "array_position(array, element) integer": "CAST(list_position($1, $2) AS INTEGER)",
    "array_append(array, element) array": "list_concat($1, [$2])",
    "array_prepend(element, array) array": "list_concat([$1], $2)",
    "array_cat(array, array) array": "CASE WHEN $1 IS NOT NULL OR $2 IS NOT NULL THEN list_concat($1, $2) END",
    "array_remove(array, element) array": "list_filter($1, lambda @e: @e IS DISTINCT FROM $2)",
    "array_replace(array, element, element) array": "list_transform($1, lambda @e: if(@e IS DISTINCT FROM $2, @e, $3))",
    "string_to_array(text, text) text[]": "CASE WHEN $1 = '' THEN [] WHEN $2 = '' AND $1 <> '' THEN [$1] "
    "ELSE string_split($1, coalesce($2, '')) END",
    "unnest(array) setof element": "$1",
    "generate_subscripts(array, integer) setof integer": "CAST(range(1, if($2 = 1, len($1) + 1, 1)) AS INTEGER[])",
    "_pg_expandarray(array) setof any": "list_transform($1, lambda @x, @n: {x: @x, n: CAST(@n AS INTEGER)})",
    "||(array, array) array": "CASE WHEN $1 IS NOT NULL OR $2 IS NOT NULL THEN list_concat($1, $2) END",
    "||(array, element) array": "list_concat($1, [$2])",
    "||(element, array) array": "list_concat([$1], $2)",
    "@>(array, array) boolean": _HAS_ALL,
    "<@(array, array) boolean": _swapped(_HAS_ALL),
    "&&(array, array) boolean": "list_has_any($1, $2)",
    # Networks.
    "family(inet) integer": networks.FAMILY,
    "host(inet) text": networks.HOST,
    "masklen(inet) integer": networks.MASK_LENGTH,
    "network(inet) cidr": networks.TO_NETWORK,
    "broadcast(inet) inet": networks.BROADCAST,
    "netmask(inet) inet": networks.NETMASK,
    "hostmask(inet) inet": networks.HOSTMASK,
    "set_masklen(cidr, integer) cidr": piped(_NEW_MASK, networks.TO_NETWORK),
    "set_masklen(inet, integer) inet": _NEW_MASK,
    "inet_same_family(inet, inet) boolean": "$1[1] = $2[1]",
    "<<(inet, inet) boolean": networks.within(">"),
    "<<=(inet, inet) boolean": networks.within(">="),
    ">>(inet, inet) boolean": _swapped(networks.within(">")),
    ">>=(inet, inet) boolean": _swapped(networks.within(">=")),
    "&&(inet, inet) boolean": f"({networks.within('>=')}) OR ({_swapped(networks.within('>='))})",
    "+(inet, bigint) inet": networks.PLUS,
    "+(bigint, inet) inet": _swapped(networks.PLUS),
    "-(inet, bigint) inet": filled(networks.PLUS, "$1", "-$2"),
    "-(inet, inet) bigint": networks.DIFFERENCE,
    "&(inet, inet) inet": networks.bitwise("&"),
    "|(inet, inet) inet": networks.bitwise("|"),
    # JSON.
    "@>(jsonb, jsonb) boolean": json.CONTAINS,
    "<@(jsonb, jsonb) boolean": _swapped(json.CONTAINS),
    "?(jsonb, text) boolean": _strict(f"list_contains({json.NAMES}, $2)"),
    "?|(jsonb, text[]) boolean": _strict(f"list_has_any({json.NAMES}, $2)"),
    "?&(jsonb, text[]) boolean": _strict(f"list_has_all({json.NAMES}, $2)"),
    "||(jsonb, jsonb) jsonb": json.JOINED,
    "-(jsonb, text) jsonb": _strict(filled(json.WITHOUT_KEYS, "$1", "[$2]")),
    "-(jsonb, text[]) jsonb": _strict(json.WITHOUT_KEYS),
}
for _kind, _whole in (("json", str), ("jsonb", _spaced)):
    _is_array = f"CASE WHEN json_type($1) <> 'ARRAY' THEN {_NO_ARRAY} ELSE {{}} END"
    _LINES |= {
        f"{_kind}_typeof({_kind}) text": json.TYPE_NAME,
        f"{_kind}_array_length({_kind}) integer": _is_array.format("CAST(json_array_length($1) AS INTEGER)"),
        f"{_kind}_array_elements({_kind}) setof {_kind}": _is_array.format(_each(json.ELEMENTS, _whole("$1"))),
        f"{_kind}_array_elements_text({_kind}) setof text": _is_array.format(
            _each(json.ELEMENTS, piped(_whole("$1"), json.AS_TEXT))
        ),
        f"{_kind}_object_keys({_kind}) setof text": "json_keys($1)",
    }
    for _operator, _key, _part in (
        ("->", "text", json.BY_KEY),
        ("->", "integer", json.BY_INDEX),
        ("#>", "text[]", json.BY_PATH),
    ):
        _LINES[f"{_operator}({_kind}, {_key}) {_kind}"] = _whole(_part)
        _LINES[f"{_operator}>({_kind}, {_key}) text"] = piped(_whole(_part), json.AS_TEXT)

OVERLOADS: dict[str, list[Overload]] = {}
for _line, _template in _LINES.items():
    _name, _arguments, _result = re.split(r"\(|\) ", _line)
    OVERLOADS.setdefault(_name, []).append(
        Overload(tuple(_arguments.split(", ")), _result.removeprefix("setof "), _template, _result.startswith("setof "))
    )

# These depend on constants or on the types of any number of arguments, and are made in `built_calls`.
BUILT = (
    *("concat", "concat_ws", "format", "to_char", "array_to_string", "regexp_match", "regexp_matches", "date_part"),
    *("to_json", "to_jsonb", "array_to_json", "pg_typeof", "make_interval", "num_nulls", "num_nonnulls", "text"),
    *("to_date", "to_timestamp", "timezone"),
    *(f"{kind}_{name}" for kind in ("json", "jsonb") for name in ("build_object", "build_array", "agg", "object_agg")),
    *(f"{kind}_extract_path{suffix}" for kind in ("json", "jsonb") for suffix in ("", "_text")),
)
SYNOPSES = {
    "approx_count_distinct": "x",
    "approx_percentile": "x, fraction",
    "approx_histogram": "x, buckets",
    "approx_top_k": "x, k",
    "approx_self_join_size": "x",
    "wavelet_histogram": "x, lo, hi, coefficients",
    "reservoir_sample": "x, n",
}
"""The aggregates of `synopses`, with their arguments."""
