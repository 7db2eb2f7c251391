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
from tailrace.sql.bound.overloads.shorthand import each
from tailrace.sql.postgres import calls, casts
from tailrace.sql.postgres.arguments import Arguments, Builder, in_place_of, places

OF_MEMBERS = ("json_each", "jsonb_each", "json_each_text", "jsonb_each_text")
"""These are built only in FROM. Elsewhere they give records."""
PAIR = 'STRUCT("key" VARCHAR, "value" VARCHAR)'


def members(name: str, arguments: Arguments) -> tuple[exp.Expr, dict[str, SqlType]]:
    """Return the list of PAIRs that one of OF_MEMBERS gives, and the types of its columns."""
    rows = calls.call(name, arguments)
    return rows.this, {"key": types.TEXT, "value": kinds.declared(rows) or types.TEXT}


def is_json_aggregate(call: exp.Expr) -> bool:
    name = trees.function_name(call)
    return name.endswith("_agg") and name.startswith("json")


def json_text(node: exp.Expr, null: str = "'null'") -> exp.Expr:
    node = casts.typed(node)
    if (source := kinds.type_of(node)) is None:
        raise not_built("a row as JSON", "Use json_build_object.", trees.position_of(node))
    return trees.template(f"coalesce({filled(text_forms.json_writer(source), '$1')}, {null})", node)


def _json_key(node: exp.Expr, if_null: SqlState) -> exp.Expr:
    """A key is the value as JSON, in quotes if it has none."""
    source = kinds.type_of(node) or types.TEXT
    if source.array or source.duck == "JSON":
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "a JSON key must be a scalar, and not an array or JSON")
    quoted = "$1" if source.is_text else """'"' || trim($1, '"') || '"'"""
    missing = raising(if_null, "a JSON key must not be null")
    return trees.template(f"coalesce({quoted}, {missing})", json_text(node, "NULL"))


def _as_json(result: SqlType, text: str, *arguments: exp.Expr) -> exp.Expr:
    return kinds.template(
        piped(text, json_forms.TO_JSONB if result == types.JSONB else "CAST($1 AS JSON)"), result, *arguments
    )


def _to_json(result: SqlType, arguments: Arguments) -> exp.Expr:
    [value] = arguments
    return _as_json(result, "$1", json_text(value, "NULL"))


def _array_to_json(arguments: Arguments) -> exp.Expr:
    if len(arguments) == 2:
        raise not_built("array_to_json with line feeds")
    if (found := kinds.type_of(arguments[0])) and not found.duck.endswith("]"):
        raise SqlError(SqlState.UNDEFINED_FUNCTION, f"function array_to_json({found}) does not exist")
    return _to_json(types.JSON, arguments)


def _json_array(result: SqlType, arguments: Arguments) -> exp.Expr:
    items = " || ', ' || ".join(places(len(arguments))) or "''"
    return _as_json(result, f"'[' || {items} || ']'", *map(json_text, arguments))


def _json_object(result: SqlType, arguments: Arguments) -> exp.Expr:
    if len(arguments) % 2:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "argument list must have even number of elements")
    members = ", ', ', ".join(f"${n}, ' : ', ${n + 1}" for n in range(1, len(arguments), 2)) or "''"
    key = partial(_json_key, if_null=SqlState.INVALID_PARAMETER_VALUE)
    parts = [json_text(node) if index % 2 else key(node) for index, node in enumerate(arguments)]
    return _as_json(result, f"concat('{{', {members}, '}}')", *parts)


def _json_path(result: SqlType, operator: str, arguments: Arguments) -> exp.Expr:
    path = casts.converted(exp.Array(expressions=arguments[1:]), types.TEXT.as_array)
    return calls.call(operator, [casts.converted(arguments[0], result), path])


def json_aggregate(whole: exp.Expr, core: exp.Expr, name: str) -> exp.Expr:
    """json_agg(x ORDER BY y) FILTER (...) -> the joined texts of array_agg(text of x ORDER BY y) FILTER (...)"""
    *keys, last = core.expressions
    holder, result = exp.ArrayAgg(this=last), types.named(name.partition("_")[0])
    value = next(node for node in last.walk(bfs=False) if not isinstance(node, exp.Order | exp.Distinct))
    if "object" in name:
        [key] = keys
        key = _json_key(key, SqlState.INVALID_PARAMETER_VALUE)
        value.replace(exp.Null()).replace(trees.template("$1 || ' : ' || $2", key, json_text(value)))
        return _as_json(result, "'{ ' || array_to_string($1, ', ') || ' }'", in_place_of(core, whole, holder))
    [] = keys
    source, texts = kinds.type_of(value) or types.TEXT, "$1"
    if isinstance(value.parent, exp.Distinct):
        # The values themselves are compared and sorted, and become text afterwards.
        texts = each("$1", f"coalesce({text_forms.json_writer(source)}, 'null')")
        if isinstance(last, exp.Distinct):
            holder.set("this", exp.Order(this=last, expressions=[exp.Ordered(this=value.copy())]))
    else:
        value.replace(exp.Null()).replace(json_text(value))
    if source.array:
        # PostgreSQL starts a line for each array but the first.
        texts = f"list_transform({texts}, lambda @text, @n: if(@n > 1 AND @text <> 'null', '\n ', '') || @text)"
    return _as_json(result, f"'[' || array_to_string({texts}, ', ') || ']'", in_place_of(core, whole, holder))


BUILDERS: dict[str, Builder] = {"array_to_json": _array_to_json}
for _type in (types.JSON, types.JSONB):
    BUILDERS |= {
        f"to_{_type}": partial(_to_json, _type),
        f"{_type}_build_array": partial(_json_array, _type),
        f"{_type}_build_object": partial(_json_object, _type),
        f"{_type}_extract_path": partial(_json_path, _type, "#>"),
        f"{_type}_extract_path_text": partial(_json_path, _type, "#>>"),
    }
