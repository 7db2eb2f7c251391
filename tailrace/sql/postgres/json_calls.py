"""Calls that make json and jsonb of values of any type."""

from functools import partial

from sqlglot import exp

from tailrace.duck import json_forms, text_forms
from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.postgres import calls, casts
from tailrace.sql.postgres.arguments import Arguments, Builder, in_place_of, places


def is_json_aggregate(call: exp.Expr) -> bool:
    name = trees.function_name(call)
    return name.endswith("_agg") and name.startswith("json")


def json_text(node: exp.Expr, null: str = "'null'") -> exp.Expr:
    node = casts.typed(node)
    if (source := kinds.type_of(node)) is None:
        raise not_built("a row as JSON", "Use json_build_object.", trees.position_of(node))
    return trees.template(f"coalesce({filled(text_forms.json_writer(source), '$1')}, {null})", node)


def _json_key(node: exp.Expr) -> exp.Expr:
    missing = raising(SqlState.NULL_NOT_ALLOWED, "a JSON key must not be null")
    return trees.template(f"coalesce(CAST(to_json($1) AS VARCHAR), {missing})", casts.as_text(node))


def _as_json(result: SqlType, text: str, *arguments: exp.Expr) -> exp.Expr:
    return kinds.template(
        piped(text, json_forms.TO_JSONB if result == types.JSONB else "CAST($1 AS JSON)"), result, *arguments
    )


def _to_json(result: SqlType, arguments: Arguments) -> exp.Expr:
    [value] = arguments
    return _as_json(result, "$1", json_text(value, "NULL"))


def _json_array(result: SqlType, arguments: Arguments) -> exp.Expr:
    items = " || ', ' || ".join(places(len(arguments))) or "''"
    return _as_json(result, f"'[' || {items} || ']'", *map(json_text, arguments))


def _json_object(result: SqlType, arguments: Arguments) -> exp.Expr:
    if len(arguments) % 2:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "argument list must have even number of elements")
    members = ", ', ', ".join(f"${n}, ' : ', ${n + 1}" for n in range(1, len(arguments), 2)) or "''"
    parts = [(json_text if index % 2 else _json_key)(each) for index, each in enumerate(arguments)]
    return _as_json(result, f"concat('{{', {members}, '}}')", *parts)


def _json_path(result: SqlType, operator: str, arguments: Arguments) -> exp.Expr:
    path = casts.converted(exp.Array(expressions=arguments[1:]), types.TEXT.as_array)
    return calls.call(operator, [casts.converted(arguments[0], result), path])


def json_aggregate(whole: exp.Expr, core: exp.Expr, name: str) -> exp.Expr:
    """json_agg(x ORDER BY y) FILTER (...) -> the joined texts of array_agg(text of x ORDER BY y) FILTER (...)"""
    *keys, last = core.expressions
    holder = exp.ArrayAgg(this=last)
    value = next(each for each in last.walk(bfs=False) if not isinstance(each, exp.Order | exp.Distinct))
    place, text, brackets = value.replace(exp.Null()), json_text(value), ("[", "]")
    if "object" in name:
        [key] = keys
        text, brackets = trees.template("$1 || ' : ' || $2", _json_key(key), text), ("{ ", " }")
    place.replace(text)
    joined = f"'{brackets[0]}' || array_to_string($1, ', ') || '{brackets[1]}'"
    return _as_json(types.named(name.partition("_")[0]), joined, in_place_of(core, whole, holder))


BUILDERS: dict[str, Builder] = {"array_to_json": partial(_to_json, types.JSON)}
for _type in (types.JSON, types.JSONB):
    BUILDERS |= {
        f"to_{_type}": partial(_to_json, _type),
        f"{_type}_build_array": partial(_json_array, _type),
        f"{_type}_build_object": partial(_json_object, _type),
        f"{_type}_extract_path": partial(_json_path, _type, "#>"),
        f"{_type}_extract_path_text": partial(_json_path, _type, "#>>"),
    }
