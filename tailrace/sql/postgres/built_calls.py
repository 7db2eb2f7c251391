"""Functions whose DuckDB form depends on a constant, or on the types of any number of arguments."""

from functools import partial

from sqlglot import exp

from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState
from tailrace.sql.bound import kinds, trees
from tailrace.sql.postgres import json_calls, text_calls, time_calls, time_fields, time_zones
from tailrace.sql.postgres.arguments import Arguments, Builder, places


def build_call(node: exp.Expr) -> exp.Expr:
    """Replace the call, with any FILTER and OVER, if it is one of these."""
    core = trees.core_of(node)
    name = trees.function_name(core)
    if isinstance(node, exp.Extract):
        return time_fields.extract(node.this.name, node.expression)
    if isinstance(node, exp.AtTimeZone):
        return time_zones.at_time_zone(node.this, node.args["zone"])
    if isinstance(core, exp.GroupConcat) and trees.whole_call(node) is node:
        return text_calls.string_aggregate(node, core)
    if not isinstance(core, exp.Anonymous) or trees.whole_call(node) is not node:
        return node
    try:
        if json_calls.is_json_aggregate(core):
            return json_calls.json_aggregate(node, core, name)
        return _BUILDERS[name](core.expressions) if name in _BUILDERS and core is node else node
    except (ValueError, IndexError):
        message = f"function {name} does not take {len(core.expressions)} arguments"
        raise SqlError(SqlState.UNDEFINED_FUNCTION, message, position=trees.position_of(node)) from None


def _count_nulls(test: str, arguments: Arguments) -> exp.Expr:
    template = " + ".join(f"CAST({each} {test} AS INTEGER)" for each in places(len(arguments)))
    return kinds.template(template, types.INTEGER, *arguments)


def _type_name(arguments: Arguments) -> exp.Expr:
    [value] = arguments
    found = kinds.type_of(value)
    found = found and (kinds.visible_type(value, found.duck) or found)
    name = exp.Literal.string(found.long_name if found else "unknown")
    return kinds.template("if($2 IS NULL, $1, $1)", types.TEXT, name, value)


_BUILDERS: dict[str, Builder] = {
    **text_calls.BUILDERS,
    **time_calls.BUILDERS,
    **json_calls.BUILDERS,
    "num_nulls": partial(_count_nulls, "IS NULL"),
    "num_nonnulls": partial(_count_nulls, "IS NOT NULL"),
    "pg_typeof": _type_name,
}
