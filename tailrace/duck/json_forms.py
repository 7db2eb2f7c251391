"""json and jsonb. Both are DuckDB's JSON; a jsonb is held as PostgreSQL prints it, so equal values are equal text."""

from tailrace.duck.templates import filled, piped

_STRING = r'"(?:[^"\\]|\\.)*"'
_SCALAR = r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null"

# DuckDB also takes NaN, and a comma before a closing bracket.
IS_VALID = (
    rf"json_valid($1) AND regexp_full_match($1, '(?:{_STRING}|{_SCALAR}|[\s\[\]{{}}:,])*') "
    rf"AND NOT regexp_matches(regexp_replace($1, '{_STRING}', '0', 'g'), ',\s*[\]}}]')"
)
# The comma at the end makes the last value a match too, so that no match starts inside a string.
SPACED = rf"""regexp_replace(CAST($1 AS VARCHAR) || ',', '((?:{_STRING}|[^",:])*[,:])', '\1 ', 'g')[:-3]"""
# DuckDB sorts keys by their bytes, and respells numbers. So meanwhile keys start with their length, and numbers
# are strings. One mark on every string keeps the three kinds apart.
_MARKED = (
    "CASE WHEN @t[-1] = ':' THEN printf('\"k%07d', strlen(json_extract_string(rtrim(@t, ':'), '$'))) || @t[2:] "
    """WHEN @t[1] = '"' THEN '"s' || @t[2:] """
    r"""WHEN regexp_matches(@t, '^-?\d.*[eE]') THEN '"n' || coalesce(regexp_replace("""
    r"""CAST(TRY_CAST(@t AS DECIMAL(38,18)) AS VARCHAR), '(\.\d*[1-9])0+$|\.0+$', '\1'), @t) || '"' """
    r"""WHEN regexp_matches(@t, '^-?\d') THEN '"n' || @t || '"' ELSE @t END"""
)
TO_JSONB = piped(
    rf"""regexp_extract_all(CAST($1 AS VARCHAR), '{_STRING}(?:\s*:)?|-?\d[\d.eE+-]*|[^"\d-]+')""",
    f"json_normalize(array_to_string(list_transform($1, lambda @t: {_MARKED}), ''))",
    r"""regexp_replace($1, '"n([^"]*)"|(")(?:k\d{7}|s)((?:[^"\\]|\\.)*")', '\1\2\3', 'g')""",
    f"CAST({SPACED} AS JSON)",
)

_ESCAPED_KEY = "'/' || replace(replace($1, '~', '~0'), '/', '~1')"
# A pointer's digits would also pick from an array.
BY_KEY = (
    "CASE WHEN ltrim(CAST($1 AS VARCHAR), ' ' || chr(9) || chr(10) || chr(13))[1] = '{' "
    f"THEN json_extract($1, {_ESCAPED_KEY.replace('$1', '$2')}) END"
)
BY_INDEX = "json_extract($1, CASE WHEN $2 < 0 THEN '$[#' ELSE '$[' END || $2 || ']')"
BY_PATH = (
    "CASE WHEN len($2) = 0 THEN $1 ELSE json_extract($1, "
    f"array_to_string(list_transform($2, lambda @key: {_ESCAPED_KEY.replace('$1', '@key')}), '')) END"
)
AS_TEXT = """CASE WHEN CAST($1 AS VARCHAR)[1] = '"' THEN json_extract_string($1, '$') """ + (
    "ELSE nullif(CAST($1 AS VARCHAR), 'null') END"
)
TYPE_NAME = (
    "CASE json_type($1) WHEN 'VARCHAR' THEN 'string' WHEN 'UBIGINT' THEN 'number' WHEN 'BIGINT' THEN 'number' "
    "WHEN 'DOUBLE' THEN 'number' ELSE lower(json_type($1)) END"
)
ELEMENTS = "json_extract($1, '$[*]')"

# DuckDB looks for a match at any depth. Under a key that no data has, only the top can match.
_ROOTED = """CAST('{"\\u0000root":' || $1 || '}' AS JSON)"""
CONTAINS = "json_contains({}, {})".format(
    filled(_ROOTED, "$1"),
    filled(
        _ROOTED,
        "CASE WHEN json_type($1) = 'ARRAY' AND json_type($2) NOT IN ('ARRAY', 'OBJECT') "
        "THEN '[' || $2 || ']' ELSE CAST($2 AS VARCHAR) END",
    ),
)
_AS_LIST = f"CASE WHEN json_type($1) = 'ARRAY' THEN {ELEMENTS} ELSE [$1] END"
NAMES = (
    "CASE json_type($1) WHEN 'OBJECT' THEN json_keys($1) ELSE list_transform(list_filter("
    f"{_AS_LIST}, lambda @e: json_type(@e) = 'VARCHAR'), lambda @e: json_extract_string(@e, '$')) END"
)
# The members of $1 but those whose keys are in $2, as a list of texts.
_MEMBERS = (
    "list_transform(list_filter(list_zip(json_keys($1), json_extract($1, '$.*')), "
    "lambda @m: NOT list_contains($2, @m[1])), lambda @m: to_json(@m[1]) || ':' || @m[2])"
)
JOINED = piped(
    "CASE WHEN $1 IS NULL OR $2 IS NULL THEN NULL WHEN json_type($1) = 'OBJECT' AND json_type($2) = 'OBJECT' THEN "
    f"'{{' || array_to_string({filled(_MEMBERS, '$1', 'json_keys($2)')} "
    f"|| {filled(_MEMBERS, '$2', '[]')}, ',') || '}}' "
    f"ELSE '[' || array_to_string({_AS_LIST} || {_AS_LIST.replace('$1', '$2')}, ',') || ']' END",
    TO_JSONB,
)
WITHOUT_KEYS = piped(
    f"CASE json_type($1) WHEN 'OBJECT' THEN '{{' || array_to_string({_MEMBERS}, ',') || '}}' "
    f"WHEN 'ARRAY' THEN '[' || array_to_string(list_filter({ELEMENTS}, lambda @e: json_type(@e) <> 'VARCHAR' "
    "OR NOT list_contains($2, json_extract_string(@e, '$'))), ',') || ']' END",
    TO_JSONB,
)
