"""Bound trees as DuckDB's SQL, and the types that DuckDB gives them."""

import re
import secrets
from dataclasses import replace
from functools import lru_cache

from sqlglot import ErrorLevel, exp
from sqlglot.errors import UnsupportedError

from tailrace.duck import numeric_forms
from tailrace.duck.connection import calculator
from tailrace.duck.functions import PYTHON_PREFIX
from tailrace.duck.quoting import identifier, without_volatile_errors
from tailrace.duck.templates import filled
from tailrace.functions.signature import PREFIX
from tailrace.model.errors import not_built
from tailrace.sql.bound import by_value, exact_aggregates, trees
from tailrace.sql.bound.notes import Constant, ExactAggregate, Slot, WhenPrinted, known_types
from tailrace.sql.bound.uses import table_columns

# No text that a user writes can have this.
_SLOT = f"NULL/*{secrets.token_hex(12)} {{}}*/"
_LONGEST_REMEMBERED = 4000
_LONGEST_SHOWN = 80


def to_sql(node: exp.Expr) -> str:
    return to_plain_sql(with_guards(node) if any(map(_is_guarded, node.walk())) else node)


def _is_guarded(node: exp.Expr) -> bool:
    return WhenPrinted.of(node) is not None


def with_guards(node: exp.Expr) -> exp.Expr:
    """Return a copy to which the rewrites of `WhenPrinted` are applied, the outer ones first."""
    holder = exp.Paren(this=node.copy())
    groups = (each for group in holder.find_all(exp.Group) for each in group.walk(prune=_is_guarded))
    keys = [each.copy() for each in groups if _is_guarded(each) or isinstance(each, exp.Connector)]
    waiting = [holder.this]
    while waiting:
        each = waiting.pop()
        if (note := WhenPrinted.take_from(each)) and (guarded := note.rewrite(each, keys)) is not each:
            each = each.replace(known_types(each).put_on(guarded))
        waiting += each.iter_expressions()
    result: exp.Expr = holder.this
    return result


def to_plain_sql(node: exp.Expr) -> str:
    """Like `to_sql` without the guards, for SQL that is described or shown but never run."""
    if any(map(_needs_rewriting, node.walk())):
        node = exp.Paren(this=node.copy())
        by_value.rewrite(node, to_plain_sql)
        for call in reversed(list(node.find_all(exp.AggFunc))):
            if exact := ExactAggregate.of(call):
                exact_aggregates.rewrite(call, exact, to_plain_sql)
        for null in list(node.find_all(exp.Null)):
            if slot := Slot.of(null):
                null.replace(trees.raw(_SLOT.format(slot.number)))
        for each in reversed(list(filter(trees.is_template, node.find_all(exp.Anonymous)))):
            text, *arguments = each.expressions
            template = without_volatile_errors(text.name) if _must_be_stable(each) else text.name
            each.replace(trees.raw(filled(template, *map(_printed, arguments))))
        node = node.this
    return _printed(node)


def _needs_rewriting(node: exp.Expr) -> bool:
    return bool(trees.is_template(node) or Slot.of(node) or ExactAggregate.of(node) or by_value.has_key(node))


def _must_be_stable(node: exp.Expr) -> bool:
    """DuckDB takes nothing volatile in TRY, in the keys of an OVER, or in an aggregate with DISTINCT and ORDER BY."""
    while node.parent and not isinstance(node, exp.Select):
        is_key = isinstance(node.parent, exp.Window) and node.arg_key in ("partition_by", "order")
        if is_key or isinstance(node, exp.Try) or (isinstance(node, exp.Order) and isinstance(node.this, exp.Distinct)):
            return True
        node = node.parent
    return False


def _printed(node: exp.Expr) -> str:
    try:
        return node.sql("duckdb", unsupported_level=ErrorLevel.RAISE, comments=False)
    except UnsupportedError as error:
        raise not_built(f"this form of SQL ({error})") from None


def split_at_slots(sql: str) -> list[str]:
    """Return the text around the slots, with their numbers in between."""
    return re.split(r"(\d+)".join(map(re.escape, _SLOT.split("{}"))), sql)


def types_of(nodes: list[exp.Expr]) -> list[str]:
    """Return the DuckDB types of bound expressions."""
    unknown = [node.copy() for node in nodes if not trees.given_type(node)]
    found = iter(describe(exp.Select(expressions=unknown)) if unknown else [])
    return [trees.given_type(node) or next(found) for node in nodes]


def type_of(node: exp.Expr) -> str:
    return types_of([node])[0]


def describe(query: exp.Expr) -> list[str]:
    """Check a bound query, and return the DuckDB types of its columns.

    The server has no tables, so each is replaced by an empty one, and each outer column by a stand-in.
    """
    query = query.copy()
    has_no_rows = isinstance(query, exp.Select) and {key for key, value in query.args.items() if value} == {
        "expressions"
    }
    stand_ins: dict[str, str] = {}
    inner = {alias.name for alias in query.find_all(exp.TableAlias)}
    for node in list(query.find_all(exp.Table, exp.Column, exp.Placeholder)):
        if isinstance(node, exp.Table):
            if table_columns(node) is not None:
                node.set("this", empty_table(node))
        elif trees.given_type(node) and node.text("table") not in inner:
            # A bare NULL would make its whole expression one, and DuckDB takes no subquery in some places.
            null = _null(trees.given_type(node))
            if has_no_rows and null != "NULL":
                node.replace(trees.raw(stand_ins.setdefault(null, identifier(f"#outer{len(stand_ins)}"))))
            else:
                in_over = node.find_ancestor(exp.Ordered) and node.find_ancestor(exp.Window)
                node.replace(trees.raw(null if in_over or "STRUCT" in null else f"(SELECT {null})"))
    if stand_ins:
        # As keys, they may stand both inside and outside aggregates.
        columns = ", ".join(f"{null} AS {label}" for null, label in stand_ins.items())
        query.set("from_", exp.From(this=trees.raw(f"(SELECT {columns}) GROUP BY {', '.join(stand_ins.values())}")))
    for call in query.find_all(exp.AggFunc):
        if exact := ExactAggregate.of(call):
            replace(exact, in_one_list=True).put_on(call)
    sql = to_plain_sql(query)
    return list(_remembered(sql)) if len(sql) <= _LONGEST_REMEMBERED else calculator().describe(sql)


@lru_cache(4096)
def _remembered(sql: str) -> list[str]:
    """Stand-ins are named by their place, so many expressions have the same SQL."""
    return calculator().describe(sql)


def empty_table(table: exp.Table) -> exp.Expr:
    nulls = ", ".join(f"{_null(kind)} AS {identifier(label)}" for label, kind in table_columns(table) or ())
    return trees.raw(f"(SELECT {nulls} WHERE false)")


def _null(duck_type: str) -> str:
    return "NULL" if duck_type == '"NULL"' else f"CAST(NULL AS {duck_type})"


def for_people(node: exp.Expr) -> str:
    """Spell an expression as DuckDB gets it, but with no needless quotes, and cut short."""
    text = re.sub(r'"([a-z_][a-z0-9_]*)"', r"\1", to_plain_sql(_as_written(node))).replace(PREFIX, "")
    text = re.sub(r"\$(window_\w+)", r"\1()", text)
    return text if len(text) <= _LONGEST_SHOWN else text[: _LONGEST_SHOWN - 3] + "..."


def _as_written(node: exp.Expr) -> exp.Expr:
    """Leave out how numerics are compared and summed, which is long and tells the reader nothing."""
    holder = exp.Paren(this=node.copy())
    for each in reversed(list(holder.walk())):
        ExactAggregate.take_from(each)
        if constant := Constant.of(each):
            each.replace(trees.raw(constant.text))
        elif trees.is_template(each) and each.expressions[0].name == numeric_forms.KEY:
            each.replace(each.expressions[1])
        elif trees.function_name(each).startswith(PYTHON_PREFIX):
            each.expressions[-1].pop()
            each.set("this", each.name.removeprefix(PYTHON_PREFIX))
    shown: exp.Expr = holder.this
    return shown
