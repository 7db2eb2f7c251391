"""Building, asking about and printing bound syntax trees.

In a bound tree every source has an alias that is unique in the statement, and every column is qualified by one.
What else is known of a node is in `notes` and `uses`.

A Placeholder stands for a bound of the window, and is named after its `Bound`.
"""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from sqlglot import ErrorLevel, exp
from sqlglot.errors import UnsupportedError

from tailrace.duck.comparing import key_sql, key_type
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import identifier
from tailrace.duck.templates import filled
from tailrace.model.errors import not_built
from tailrace.plan.plans import key_part_name
from tailrace.sql.bound.function_table import BUILT, OVERLOADS, SYNOPSES
from tailrace.sql.bound.notes import ExactAggregate, FloatResult, Mark, Slot, Spelling, Types, WhenPrinted, known_types
from tailrace.sql.bound.uses import table_columns

_TEMPLATE = "\0template"
# No text that a user writes can have this.
_SLOT = f"NULL/*{secrets.token_hex(12)} {{}}*/"
_CALL_WRAPPERS = (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.Window)
_VOLATILE_NODES = (
    *(exp.Rand, exp.Uuid, exp.TableSample, exp.CurrentTimestamp, exp.CurrentDate, exp.CurrentTime),
    *(exp.Localtimestamp, exp.Localtime),
)
_VOLATILE_NAMES = {"random", "uuidv4", "uuidv7", "gen_random_uuid", "nextval", "today", "get_current_timestamp", "age"}
_OF_THE_WINDOW = ("window_start", "window_mid", "window_end", "window_shed", "advance_agg", "wtime")
_SMALL_INTEGERS = ("SMALLINT", "INTEGER")
INTEGERS = frozenset((*_SMALL_INTEGERS, "BIGINT"))
_SAFE_NODES = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Star, exp.Paren, exp.Where, exp.Distinct),
    *(exp.And, exp.Or, exp.Not, exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ),
    *(exp.Is, exp.In, exp.Between, exp.Case, exp.If, exp.Coalesce, exp.Like, exp.Lower, exp.Upper, exp.Length),
)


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
    from tailrace.sql.bound import by_value, exact_aggregates

    if any(
        is_template(each) or Slot.of(each) or ExactAggregate.of(each) or by_value.has_key(each) for each in node.walk()
    ):
        node = exp.Paren(this=node.copy())
        by_value.rewrite(node, to_plain_sql)
        for call in reversed(list(node.find_all(exp.AggFunc))):
            if exact := ExactAggregate.of(call):
                exact_aggregates.rewrite(call, exact, to_plain_sql)
        for null in list(node.find_all(exp.Null)):
            if slot := Slot.of(null):
                null.replace(raw(_SLOT.format(slot.number)))
        for each in reversed(list(filter(is_template, node.find_all(exp.Anonymous)))):
            text, *arguments = each.expressions
            each.replace(raw(filled(text.name, *map(_printed, arguments))))
        node = node.this
    return _printed(node)


def _printed(node: exp.Expr) -> str:
    try:
        return node.sql("duckdb", unsupported_level=ErrorLevel.RAISE, comments=False)
    except UnsupportedError as error:
        raise not_built(f"this form of SQL ({error})") from None


def split_at_slots(sql: str) -> list[str]:
    """Return the text around the slots, with their numbers in between."""
    return re.split(r"(\d+)".join(map(re.escape, _SLOT.split("{}"))), sql)


def raw(sql: str) -> exp.Expr:
    """Wrap DuckDB text, in which all names are already quoted."""
    return exp.Var(this=sql)


def template(text: str, *arguments: exp.Expr) -> exp.Expr:
    """Return a node for one of `duck.templates`. Its arguments stay trees, so that planning sees into them."""
    return call(_TEMPLATE, exp.Literal.string(text), *arguments)


def raw_aggregate(sql: str) -> exp.Expr:
    """Like `raw`, for text that has an aggregate in it, and so makes its query a grouped one."""
    return exp.AnonymousAggFunc(this="", expressions=[raw(sql)])


def is_template(node: exp.Expr) -> bool:
    return isinstance(node, exp.Anonymous) and node.this == _TEMPLATE


def name(text: str) -> exp.Identifier:
    return exp.Identifier(this=text, quoted=True)


def column(source: str, label: str, duck_type: str) -> exp.Column:
    return Types(given=duck_type).put_on(exp.Column(this=name(label), table=name(source)))


def given_type(node: exp.Expr) -> str:
    """Return the DuckDB type of a column or a bound of the window, and "" for other nodes."""
    return known_types(node).given or ""


def aliased(node: exp.Expr, label: str) -> exp.Alias:
    return exp.Alias(this=node, alias=name(label))


def table_alias(alias: str, labels: list[str] | None = None) -> exp.TableAlias:
    return exp.TableAlias(this=name(alias), columns=[name(label) for label in labels or []])


def table(stored_name: str, alias: str) -> exp.Table:
    return exp.Table(this=name(stored_name), alias=table_alias(alias))


def cast(node: exp.Expr, duck_type: str) -> exp.Cast:
    return Types(described=duck_type).put_on(exp.Cast(this=node, to=_data_type(duck_type).copy()))


def changes_nothing(node: exp.Cast) -> bool:
    given = given_type(node.this)
    return given in ("TIMESTAMP", "TIMESTAMP WITH TIME ZONE") and node.to == _data_type(given)


@cache
def _data_type(duck_type: str) -> exp.DataType:
    return exp.DataType.build(duck_type, dialect="duckdb")


def call(function: str, *arguments: exp.Expr) -> exp.Anonymous:
    return exp.Anonymous(this=function, expressions=list(arguments))


def ordinal(index: int) -> exp.Expr:
    return exp.Literal.number(index + 1)


def key_of(values: Iterable[tuple[str, str]]) -> str:
    """Return SQL for a key of these values, given with their types. `project` makes it the bytes that are stored."""
    fields = [
        f"{identifier(key_part_name(index, key_type(kind)))} := {_comparable(key_sql(sql, kind), kind)}"
        for index, (sql, kind) in enumerate(values)
    ]
    return f"struct_pack({', '.join(fields)})" if fields else "''::BLOB"


def sort_key(values: Mapping[str, str], leading: Sequence[tuple[str, exp.Expr]] = ()) -> str:
    """Return SQL for bytes that sort as these values do, after any `leading` sort keys. They are DuckDB's own."""
    parts = []
    for sql, key in leading:
        nulls = "FIRST" if key.args.get("nulls_first") else "LAST"
        parts.append(f"{sql}, '{'DESC' if key.args.get('desc') else 'ASC'} NULLS {nulls}'")
    parts += [f"{_comparable(sql, kind)}, 'ASC NULLS LAST'" for sql, kind in values.items()]
    # Without the text at the end, a short key would be a BIGINT.
    return f"create_sort_key({', '.join(parts)}, '', 'ASC NULLS LAST')" if parts else "''::BLOB"


def _comparable(sql: str, kind: str) -> str:
    """A day and 24 hours are equal, as are a year and 360 days. To epoch, a year is 5.25 days longer."""
    return f"epoch({sql}) - 453600 * year({sql})" if kind == "INTERVAL" else sql


def position_of(node: exp.Expr) -> int | None:
    return min((each.meta["start"] + 1 for each in node.walk() if "start" in each.meta), default=None)


def refuse_clauses(node: exp.Expr, *allowed: str) -> None:
    """sqlglot reads many dialects' clauses. Any that we do not handle must not be dropped in silence."""
    for key, value in node.args.items():
        if value and key not in allowed:
            first: Any = value[0] if isinstance(value, list) else value
            clause = {"locks": "FOR UPDATE", "sample": "TABLESAMPLE", "match": "MATCH_RECOGNIZE"}.get(key, key.upper())
            raise not_built(clause.rstrip("_"), position=position_of(first if isinstance(first, exp.Expr) else node))


def conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    """Return the operands of the ANDs in a condition, or in a WHERE, HAVING or QUALIFY that may be missing."""
    if isinstance(condition, exp.Where | exp.Having | exp.Qualify):
        condition = condition.this
    if condition is None:
        return []
    inner = condition.unnest()
    return conjuncts(inner.this) + conjuncts(inner.expression) if isinstance(inner, exp.And) else [condition]


def set_where(select: exp.Expr, conditions: Sequence[exp.Expr]) -> None:
    select.set("where", exp.Where(this=exp.and_(*conditions, copy=False)) if conditions else None)


def guarded(condition: exp.Expr, wanted: bool = True) -> exp.Expr:
    """Return what is true just where a condition has the `wanted` value, and skips what earlier operands decide.

    a = 0 OR 1 / a > 2  ->  CASE WHEN a = 0 THEN true WHEN 1 / a > 2 THEN true ELSE false END

    DuckDB does so in a plain WHERE, but not wherever planning may move a condition.
    """
    inner = condition.unnest() if isinstance(condition, exp.Paren) else condition
    if isinstance(inner, exp.Not) and inner.find(exp.Connector) and can_raise(inner):
        return guarded(inner.this, not wanted)
    if not (isinstance(inner, exp.And | exp.Or) and can_raise(inner)):
        return condition.copy() if wanted else exp.Not(this=exp.Paren(this=condition.copy()))
    needs_all = isinstance(inner, exp.And) == wanted
    operands = [guarded(each, wanted) for each in inner.flatten(unnest=False)]
    deciding = [exp.Paren(this=each).is_(exp.true()).not_(copy=False) for each in operands] if needs_all else operands
    cases = [exp.If(this=each, true=exp.Boolean(this=not needs_all)) for each in deciding]
    return exp.Case(ifs=cases, default=exp.Boolean(this=needs_all))


def function_name(node: exp.Expr) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    if not isinstance(node, exp.Func):
        return ""
    return spelling.name if (spelling := Spelling.of(node)) else node.sql_name().lower()


def core_of(node: exp.Expr) -> exp.Expr:
    """Return the call inside any FILTER, WITHIN GROUP and OVER."""
    while isinstance(node, _CALL_WRAPPERS) and node.this is not None:
        node = node.this
    return node


def whole_call(node: exp.Expr) -> exp.Expr:
    """Return a call together with any FILTER, WITHIN GROUP and OVER."""
    while isinstance(node.parent, _CALL_WRAPPERS) and node.arg_key == "this":
        node = node.parent
    return node


@cache
def _function_names(kind: str) -> frozenset[str]:
    found = calculator().query(f"SELECT function_name FROM duckdb_functions() WHERE function_type LIKE '{kind}'")
    return frozenset(found[0].to_pylist())


def is_table_function(function: str) -> bool:
    """Of DuckDB's, which read files and its own state."""
    return function in _function_names("table%") and function not in ("generate_series", "unnest", "repeat")


def is_built_in(function: str) -> bool:
    return function in _function_names("%") or function in (*OVERLOADS, *BUILT, *SYNOPSES, *_OF_THE_WINDOW)


def is_over(node: exp.Expr) -> bool:
    return isinstance(node, exp.Window)


def is_aggregate(node: exp.Expr) -> bool:
    """Is this a call that folds its query's rows, and so has no OVER?"""
    name = function_name(node)
    folds = isinstance(node, exp.AggFunc) or name in SYNOPSES or (bool(name) and name in _function_names("aggregate"))
    return folds and not isinstance(whole_call(node), exp.Window)


def own_nodes(node: exp.Expr) -> Iterator[exp.Expr]:
    """Walk a query or expression, but not into the queries inside it."""
    return node.walk(prune=lambda each: each is not node and isinstance(each, exp.Select | exp.SetOperation))


def is_grouped(select: exp.Expr) -> bool:
    declared = select.args.get("group") or select.args.get("having")
    return bool(declared) or any(map(is_aggregate, own_nodes(select)))


def is_volatile(node: exp.Expr) -> bool:
    return isinstance(node, _VOLATILE_NODES) or function_name(node) in _VOLATILE_NAMES


def has_volatile(node: exp.Expr) -> bool:
    return any(map(is_volatile, node.walk()))


def can_fail(node: exp.Expr) -> bool:
    """Might some row make this expression raise an error? When in doubt, it might.

    A double that overflows does not count. That is too rare to cost a query its shared state.
    """
    return not all(isinstance(each, _SAFE_NODES) or _is_safe_arithmetic(each) for each in node.walk())


def can_raise(node: exp.Expr) -> bool:
    """Like `can_fail`, but any error counts."""
    return can_fail(node) or any(map(FloatResult.of, node.walk()))


def query_can_fail(query: exp.Expr) -> bool:
    """Like `can_fail`, for a query that at most filters and makes plain aggregates of one table."""
    parts = (exp.Select, exp.Alias, exp.From, exp.Table, exp.TableAlias, exp.Group, exp.Having, exp.Filter, exp.Count)
    folds = (exp.Sum, exp.Avg, exp.Min, exp.Max, exp.First, exp.Last)
    has_decimals = any(given_type(node).startswith(("DECIMAL(38", "STRUCT")) for node in query.find_all(exp.Column))
    safe = (*_SAFE_NODES, *parts, *folds)
    return has_decimals or not all(isinstance(each, safe) or _is_safe_arithmetic(each) for each in query.walk())


def _is_safe_arithmetic(node: exp.Expr) -> bool:
    if isinstance(node, exp.DataType) or Mark.CANNOT_FAIL.is_on(node):
        return True
    if isinstance(node, exp.Cast) and isinstance(node.this, exp.Sum) and given_type(node.this.this) in _SMALL_INTEGERS:
        return True
    if isinstance(node, exp.Neg) and isinstance(node.this, exp.Literal):
        return True
    return isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Neg | exp.Cast) and _is_double(node)


def _is_double(node: exp.Expr) -> bool:
    if isinstance(node, exp.Add | exp.Sub | exp.Mul):
        return _is_double(node.this) or _is_double(node.expression)
    if isinstance(node, exp.Paren | exp.Neg | exp.Sum | exp.Avg | exp.Min | exp.Max):
        return _is_double(node.this)
    if isinstance(node, exp.Cast):
        return node.to.is_type("double") and given_type(node.this) in ("FLOAT", "DOUBLE", "INTEGER", "BIGINT")
    return given_type(node) == "DOUBLE"


def types_of(nodes: list[exp.Expr]) -> list[str]:
    """Return the DuckDB types of bound expressions."""
    unknown = [node.copy() for node in nodes if not given_type(node)]
    found = iter(describe(exp.Select(expressions=unknown)) if unknown else [])
    return [given_type(node) or next(found) for node in nodes]


def type_of(node: exp.Expr) -> str:
    return types_of([node])[0]


def describe(query: exp.Expr) -> list[str]:
    """Check a bound query, and return the DuckDB types of its columns.

    The server has no tables, so each is replaced by an empty one, and each outer column by a stand-in.
    """
    query = query.copy()
    has_no_rows = isinstance(query, exp.Select) and not any(
        value for key, value in query.args.items() if key != "expressions"
    )
    stand_ins: dict[str, str] = {}
    inner = {alias.name for alias in query.find_all(exp.TableAlias)}
    for node in list(query.find_all(exp.Table, exp.Column, exp.Placeholder)):
        if isinstance(node, exp.Table):
            if table_columns(node) is not None:
                node.set("this", empty_table(node))
        elif given_type(node) and node.text("table") not in inner:
            # A bare NULL would make its whole expression one, and DuckDB takes no subquery in some places.
            null = _null(given_type(node))
            if has_no_rows and null != "NULL":
                node.replace(raw(stand_ins.setdefault(null, identifier(f"#outer{len(stand_ins)}"))))
            else:
                in_over = node.find_ancestor(exp.Ordered) and node.find_ancestor(exp.Window)
                node.replace(raw(null if in_over or "STRUCT" in null else f"(SELECT {null})"))
    if stand_ins:
        # As keys, they may stand both inside and outside aggregates.
        columns = ", ".join(f"{null} AS {label}" for null, label in stand_ins.items())
        query.set("from_", exp.From(this=raw(f"(SELECT {columns}) GROUP BY {', '.join(stand_ins.values())}")))
    for call in query.find_all(exp.AggFunc):
        if exact := ExactAggregate.of(call):
            replace(exact, in_one_list=True).put_on(call)
    return calculator().describe(to_plain_sql(query))


def empty_table(table: exp.Table) -> exp.Expr:
    nulls = ", ".join(f"{_null(kind)} AS {identifier(label)}" for label, kind in table_columns(table) or ())
    return raw(f"(SELECT {nulls} WHERE false)")


def _null(duck_type: str) -> str:
    return "NULL" if duck_type == '"NULL"' else f"CAST(NULL AS {duck_type})"
