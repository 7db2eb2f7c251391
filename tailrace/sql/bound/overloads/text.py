"""Functions of text and bytes."""

from tailrace.duck.quoting import raising
from tailrace.model.errors import SqlState

_PLAIN_NAME = (
    "regexp_full_match($1, '[a-z_][a-z0-9_$]*') AND $1 NOT IN ('user', 'table', 'order', 'group', 'select', 'from')"
)
_BAD_ENCODING = raising(SqlState.FEATURE_NOT_SUPPORTED, "only hex and base64 are supported")

LINES = {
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
}
BUILT: tuple[str, ...] = ("concat", "concat_ws", "format", "array_to_string", "regexp_match", "regexp_matches", "text")
