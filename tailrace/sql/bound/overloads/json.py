"""Functions of json and jsonb."""

from tailrace.duck import json_forms
from tailrace.duck.json_forms import edited, parts, rewritten
from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.functions.signature import PREFIX
from tailrace.kernels import jsonb
from tailrace.kernels.json_parts import AS_TEXT, BY_INDEX, BY_KEY, IS_JSONB, KEYS, NAMES
from tailrace.model.errors import SqlState
from tailrace.sql.bound.overloads.shorthand import swapped

_NO_ARRAY = raising(SqlState.INVALID_PARAMETER_VALUE, "the JSON value is not an array")
_CONTAINS = f"{PREFIX}jsonb_contains($1, $2)"
_NAMES = parts(NAMES | AS_TEXT)
# A line that gives pairs names the type of their values.
_PAIRS = "list_transform(list_zip({}, {}), lambda @pair: {{key: @pair[1], value: @pair[2]}})"
# No text has a NUL, so this is a list of $2 alone, or NULL.
_AS_LIST = "string_split(CAST($2 AS VARCHAR), chr(0))"

_STRING = r'"(?:[^"\\]|\\.)*"'
# Unlike a jsonb, a json keeps its numbers and keys as they were written. It loses its spaces and needless escapes.
_WITHOUT_NULLS = piped(
    rf"regexp_replace(CAST($1 AS VARCHAR), '({_STRING})|\s+', '\1', 'g')",
    rf"""CASE WHEN contains($1, '\') THEN array_to_string(list_transform(regexp_extract_all($1, '{_STRING}|[^"]+'), """
    rf"lambda @token: if(contains(@token, '\'), {filled(rewritten(jsonb.NORMALIZE), '@token')}, @token)), '') "
    "ELSE $1 END",
    rf"CAST(regexp_replace($1, '(\{{)(?:{_STRING}:null,?)+|,{_STRING}:null|({_STRING})', '\1\2', 'g') AS JSON)",
)


def _either(if_true: int, if_false: int) -> str:
    return f"CASE WHEN $4 THEN {edited(if_true, '$2', '$3')} WHEN NOT $4 THEN {edited(if_false, '$2', '$3')} END"


LINES = {
    "@>(jsonb, jsonb) boolean": _CONTAINS,
    "<@(jsonb, jsonb) boolean": swapped(_CONTAINS),
    "?(jsonb, text) boolean": f"list_has_any({_NAMES}, {_AS_LIST})",
    "?|(jsonb, text[]) boolean": f"list_has_any({_NAMES}, $2)",
    "?&(jsonb, text[]) boolean": f"list_has_all({_NAMES}, $2)",
    "||(jsonb, jsonb) jsonb": edited(jsonb.CONCATENATE, value="$2"),
    "-(jsonb, text) jsonb": edited(jsonb.DELETE_KEYS, _AS_LIST),
    "-(jsonb, text[]) jsonb": edited(jsonb.DELETE_KEYS, "$2"),
    "-(jsonb, integer) jsonb": edited(jsonb.DELETE_INDEX, _AS_LIST),
    "#-(jsonb, text[]) jsonb": edited(jsonb.DELETE_PATH, "$2"),
    "jsonb_set(jsonb, text[], jsonb) jsonb": edited(jsonb.SET, "$2", "$3"),
    "jsonb_set(jsonb, text[], jsonb, boolean) jsonb": _either(jsonb.SET, jsonb.REPLACE),
    "jsonb_insert(jsonb, text[], jsonb) jsonb": edited(jsonb.INSERT_BEFORE, "$2", "$3"),
    "jsonb_insert(jsonb, text[], jsonb, boolean) jsonb": _either(jsonb.INSERT_AFTER, jsonb.INSERT_BEFORE),
    "jsonb_strip_nulls(jsonb) jsonb": f"CAST({rewritten(jsonb.STRIP_NULLS)} AS JSON)",
    "json_strip_nulls(json) json": _WITHOUT_NULLS,
    "jsonb_pretty(jsonb) text": rewritten(jsonb.PRETTY),
}
for _name, _operator in (("exists", "?"), ("exists_any", "?|"), ("exists_all", "?&"), ("contains", "@>")):
    _line = next(line for line in LINES if line.startswith(f"{_operator}("))
    LINES[f"jsonb_{_name}{_line.removeprefix(_operator)}"] = LINES[_line]

for _kind, _how in (("json", 0), ("jsonb", IS_JSONB)):
    _keys = parts(_how | BY_KEY | KEYS)
    LINES |= {
        f"{_kind}_typeof({_kind}) text": json_forms.TYPE_NAME,
        f"{_kind}_array_length({_kind}) integer": f"CASE WHEN {json_forms.TYPE_NAME} <> 'array' THEN {_NO_ARRAY} "
        "ELSE CAST(json_array_length($1) AS INTEGER) END",
        f"{_kind}_array_elements({_kind}) setof {_kind}": f"CAST({parts(_how | BY_INDEX)} AS JSON[])",
        f"{_kind}_array_elements_text({_kind}) setof text": parts(_how | BY_INDEX | AS_TEXT),
        f"{_kind}_object_keys({_kind}) setof text": _keys,
        f"{_kind}_each({_kind}) setof {_kind}": _PAIRS.format(_keys, parts(_how | BY_KEY)),
        f"{_kind}_each_text({_kind}) setof text": _PAIRS.format(_keys, parts(_how | BY_KEY | AS_TEXT)),
    }
    for _operator, _step, _call, _by in (
        ("->", "text", "json_part($1, $2, {})", BY_KEY),
        ("->", "integer", "json_part($1, CAST($2 AS VARCHAR), {})", BY_INDEX),
        ("#>", "text[]", "json_part_at_path($1, $2, {})", 0),
    ):
        LINES[f"{_operator}({_kind}, {_step}) {_kind}"] = f"CAST({PREFIX}{_call.format(_how | _by)} AS JSON)"
        LINES[f"{_operator}>({_kind}, {_step}) text"] = PREFIX + _call.format(_how | _by | AS_TEXT)

NOT_BUILT = (
    *("json_object", "jsonb_object", "jsonb_set_lax"),
    *(f"jsonb_path_{name}" for name in ("exists", "match", "query", "query_array", "query_first")),
    *(f"{kind}_{verb}_record" for kind in ("json", "jsonb") for verb in ("to", "populate")),
    *(f"{kind}_{verb}_recordset" for kind in ("json", "jsonb") for verb in ("to", "populate")),
)
BUILT: tuple[str, ...] = (
    *NOT_BUILT,
    *("to_json", "to_jsonb", "array_to_json"),
    *(f"{kind}_{name}" for kind in ("json", "jsonb") for name in ("build_object", "build_array", "agg", "object_agg")),
    *(f"{kind}_extract_path{suffix}" for kind in ("json", "jsonb") for suffix in ("", "_text")),
)
