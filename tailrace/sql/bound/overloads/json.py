"""Functions of json and jsonb."""

from tailrace.duck import json_forms as json
from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.model.errors import SqlState
from tailrace.sql.bound.overloads.shorthand import each, strict, swapped


def _spaced(template: str) -> str:
    return piped(template, f"CAST({json.SPACED} AS JSON)")


_NO_ARRAY = raising(SqlState.INVALID_PARAMETER_VALUE, "the JSON value is not an array")

LINES = {
    "@>(jsonb, jsonb) boolean": json.CONTAINS,
    "<@(jsonb, jsonb) boolean": swapped(json.CONTAINS),
    "?(jsonb, text) boolean": strict(f"list_contains({json.NAMES}, $2)"),
    "?|(jsonb, text[]) boolean": strict(f"list_has_any({json.NAMES}, $2)"),
    "?&(jsonb, text[]) boolean": strict(f"list_has_all({json.NAMES}, $2)"),
    "||(jsonb, jsonb) jsonb": json.JOINED,
    "-(jsonb, text) jsonb": strict(filled(json.WITHOUT_KEYS, "$1", "[$2]")),
    "-(jsonb, text[]) jsonb": strict(json.WITHOUT_KEYS),
}
for _kind, _whole in (("json", str), ("jsonb", _spaced)):
    _is_array = f"CASE WHEN json_type($1) <> 'ARRAY' THEN {_NO_ARRAY} ELSE {{}} END"
    LINES |= {
        f"{_kind}_typeof({_kind}) text": json.TYPE_NAME,
        f"{_kind}_array_length({_kind}) integer": _is_array.format("CAST(json_array_length($1) AS INTEGER)"),
        f"{_kind}_array_elements({_kind}) setof {_kind}": _is_array.format(each(json.ELEMENTS, _whole("$1"))),
        f"{_kind}_array_elements_text({_kind}) setof text": _is_array.format(
            each(json.ELEMENTS, piped(_whole("$1"), json.AS_TEXT))
        ),
        f"{_kind}_object_keys({_kind}) setof text": "json_keys($1)",
    }
    for _operator, _key, _part in (
        ("->", "text", json.BY_KEY),
        ("->", "integer", json.BY_INDEX),
        ("#>", "text[]", json.BY_PATH),
    ):
        LINES[f"{_operator}({_kind}, {_key}) {_kind}"] = _whole(_part)
        LINES[f"{_operator}>({_kind}, {_key}) text"] = piped(_whole(_part), json.AS_TEXT)

BUILT: tuple[str, ...] = (
    *("to_json", "to_jsonb", "array_to_json"),
    *(f"{kind}_{name}" for kind in ("json", "jsonb") for name in ("build_object", "build_array", "agg", "object_agg")),
    *(f"{kind}_extract_path{suffix}" for kind in ("json", "jsonb") for suffix in ("", "_text")),
)
