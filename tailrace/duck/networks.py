"""inet and cidr, which DuckDB lacks.

A value is held as text that sorts as PostgreSQL sorts the addresses: its family, then in hexadecimal its network,
the length of its mask, and its address. 10.1.2.3/16 is "4" "0a010000" "10" "0a010203".
"""

from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.model.errors import SqlState

_OCTET = r"(25[0-5]|2[0-4]\d|[01]?\d?\d)"
DOTTED_QUAD = rf"{_OCTET}(\.{_OCTET}){{3}}"
_DIGITS = "(CASE WHEN $1[1] = '4' THEN 8 ELSE 32 END)"

FAMILY = "CAST($1[1] AS INTEGER)"
ADDRESS = f"right($1, {_DIGITS})"
NETWORK = f"substr($1, 2, {_DIGITS})"
MASK_LENGTH = f"CAST('0x' || substr($1, 2 + {_DIGITS}, 2) AS INTEGER)"
FULL_LENGTH = f"(4 * {_DIGITS})"

# Of an address in hexadecimal, and a length: its first bits, followed by zeros or by ones.
_DIGIT_AT_EDGE = "CAST('0x0' || substr($1, $2 // 4 + 1, 1) AS INTEGER)"
_MASKED = (
    f"rpad(left($1, $2 // 4) || printf('%x', {_DIGIT_AT_EDGE} & (240 >> ($2 % 4))), CAST(len($1) AS INTEGER), '0')"
)
_FILLED = f"rpad(left($1, $2 // 4) || printf('%x', {_DIGIT_AT_EDGE} | (15 >> ($2 % 4))), CAST(len($1) AS INTEGER), 'f')"
_VALUE = (
    "CASE WHEN $2 BETWEEN 0 AND 4 * len($1) THEN "
    f"CASE WHEN len($1) = 8 THEN '4' ELSE '6' END || {_MASKED} || printf('%02x', $2) || $1 END"
)

_V4_DIGITS = (
    f"CASE WHEN regexp_full_match($1, '{DOTTED_QUAD}') THEN array_to_string("
    "list_transform(string_split($1, '.'), lambda @o: printf('%02x', CAST(@o AS INTEGER))), '') END"
)
_V6_DIGITS = piped(
    # An IPv4 address at the end is two groups.
    "CASE WHEN contains($1, '.') THEN regexp_replace($1, '[^:]*$', '') || regexp_replace("
    + filled(_V4_DIGITS, "regexp_extract($1, '[^:]*$')")
    + r", '^(....)', '\1:') ELSE $1 END",
    "CASE WHEN NOT contains($1, '::') THEN $1 WHEN len(regexp_extract_all($1, '[^:]+')) < 8 THEN regexp_replace("
    "regexp_replace($1, '::', ':' || repeat('0:', 8 - len(regexp_extract_all($1, '[^:]+')))), "
    "CASE WHEN $1 = '::' THEN '^:|:$' WHEN starts_with($1, '::') THEN '^:' WHEN ends_with($1, '::') THEN ':$' "
    "ELSE '^$' END, '', 'g') END",
    "CASE WHEN regexp_full_match($1, '[0-9a-f]{1,4}(:[0-9a-f]{1,4}){7}') THEN "
    "array_to_string(list_transform(string_split($1, ':'), lambda @g: lpad(@g, 4, '0')), '') END",
)
_ANY_DIGITS = f"CASE WHEN contains($1, ':') THEN {_V6_DIGITS} ELSE {_V4_DIGITS} END"
_WITH_LENGTH = filled(_VALUE, "$1", "CASE WHEN $2 = '' THEN 4 * len($1) ELSE TRY_CAST($2 AS INTEGER) END")
READ_INET = r"CASE WHEN regexp_full_match($1, '[^/]+(/\d{1,3})?') THEN " + (
    filled(_WITH_LENGTH, filled(_ANY_DIGITS, "lower(split_part($1, '/', 1))"), "split_part($1, '/', 2)") + " END"
)
READ_CIDR = piped(
    # 10.1/16 is short for 10.1.0.0/16.
    r"CASE WHEN regexp_full_match($1, '\d+(\.\d+){0,2}/\d+') "
    "THEN replace($1, '/', repeat('.0', 4 - len(string_split($1, '.'))) || '/') ELSE $1 END",
    READ_INET,
    f"CASE WHEN {ADDRESS} = {NETWORK} THEN $1 END",
)

_DOTTED = "array_to_string(list_transform([1, 3, 5, 7], lambda @i: CAST('0x' || substr($1, @i, 2) AS INTEGER)), '.')"
_GROUPED = piped(
    r"':' || regexp_replace($1, '(....)', '\1:', 'g')",
    r"regexp_replace($1, ':0{1,3}', ':', 'g')",
    "regexp_replace($1, '(:0){' || greatest(2, list_max(list_transform("
    "regexp_extract_all($1, '(:0)+'), lambda @run: len(@run) // 2))) || '}:', '::')",
    r"regexp_replace(regexp_replace($1, '^:([^:])', '\1'), '([^:]):$', '\1')",
)
HOST = piped(
    ADDRESS,
    f"CASE WHEN len($1) = 8 THEN {_DOTTED} "
    f"WHEN starts_with($1, repeat('0', 20) || 'ffff') THEN '::ffff:' || {filled(_DOTTED, 'right($1, 8)')} "
    f"WHEN starts_with($1, repeat('0', 24)) AND $1[25:28] <> '0000' THEN '::' || {filled(_DOTTED, 'right($1, 8)')} "
    f"ELSE {_GROUPED} END",
)
WITH_MASK = f"{HOST} || '/' || {MASK_LENGTH}"
SHOW_INET = f"{HOST} || CASE WHEN {MASK_LENGTH} < {FULL_LENGTH} THEN '/' || {MASK_LENGTH} ELSE '' END"

TO_NETWORK = filled(_VALUE, NETWORK, MASK_LENGTH)
BROADCAST = filled(_VALUE, filled(_FILLED, ADDRESS, MASK_LENGTH), MASK_LENGTH)
NETMASK = filled(_VALUE, filled(_MASKED, f"repeat('f', {_DIGITS})", MASK_LENGTH), FULL_LENGTH)
HOSTMASK = filled(_VALUE, filled(_FILLED, f"repeat('0', {_DIGITS})", MASK_LENGTH), FULL_LENGTH)
SET_MASK_LENGTH = filled(_VALUE, ADDRESS, f"CASE WHEN $2 = -1 THEN {FULL_LENGTH} ELSE $2 END")


def of_second(template: str) -> str:
    return template.replace("$1", "$2")


def within(comparison: str) -> str:
    """Is $1 in the network $2, with masks whose lengths compare like this?"""
    same_network = f"{filled(_MASKED, ADDRESS, of_second(MASK_LENGTH))} = {of_second(NETWORK)}"
    return f"{MASK_LENGTH} {comparison} {of_second(MASK_LENGTH)} AND {same_network}"


def bitwise(operator: str) -> str:
    digit = "CAST('0x' || {}[@i] AS INTEGER)"
    digits = filled(
        f"CASE WHEN len($1) <> len($2) THEN {_MIXED} ELSE array_to_string(list_transform(range(1, len($1) + 1), "
        f"lambda @i: printf('%x', {digit.format('$1')} {operator} {digit.format('$2')})), '') END",
        ADDRESS,
        of_second(ADDRESS),
    )
    return filled(_VALUE, digits, f"greatest({MASK_LENGTH}, {of_second(MASK_LENGTH)})")


_MIXED = raising(SqlState.INVALID_PARAMETER_VALUE, "cannot combine inet values of different sizes")
_TOO_FAR = raising(SqlState.OUT_OF_RANGE, "result is out of range")
# An address is two numbers of 64 bits, since no integer of DuckDB's is both signed and wide enough.
_LOW = f"CAST(CAST('0x' || right({ADDRESS}, 16) AS UBIGINT) AS HUGEINT)"
_HIGH = f"CAST(CAST('0x0' || {ADDRESS}[:-17] AS UBIGINT) AS HUGEINT)"
DIFFERENCE = (
    f"CASE WHEN $1[1] <> $2[1] THEN {_MIXED} ELSE "
    f"CAST(({_HIGH} - {of_second(_HIGH)}) * {1 << 64} + {_LOW} - {of_second(_LOW)} AS BIGINT) END"
)
PLUS = filled(
    _VALUE,
    filled(
        f"CASE WHEN $1 + ($2 >> 64) NOT BETWEEN 0 AND {(1 << 64) - 1} OR ($3 = 8 AND $2 >= {1 << 32}) THEN {_TOO_FAR} "
        f"ELSE right(printf('%016x%016x', CAST($1 + ($2 >> 64) AS UBIGINT), "
        f"CAST($2 & {(1 << 64) - 1} AS UBIGINT)), $3) END",
        _HIGH,
        f"{_LOW} + $2",
        _DIGITS,
    ),
    MASK_LENGTH,
)
FROM_BINARY = piped(filled(_VALUE, "lower(hex($1))[9:]", "CAST('0x' || hex($1)[3:4] AS INTEGER)"), WITH_MASK)
