"""Building and asking about bound syntax trees.

In a bound tree every source has an alias that is unique in the statement, and every column is qualified by one.
What else is known of a node is in `notes` and `uses`.

A Placeholder stands for a bound of the window, and is named after its `Bound`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from sqlglot import exp

from tailrace.duck.comparing import key_sql, key_type
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import identifier
from tailrace.model.errors import not_built
from tailrace.plan.plans import key_part_name
from tailrace.sql.bound.function_table import BUILT, OVERLOADS, SYNOPSES
from tailrace.sql.bound.notes import Spelling, Types, known_types

_TEMPLATE = "\0template"
_CALL_WRAPPERS = (exp.Filter, exp.WithinGroup, exp.IgnoreNulls, exp.Window)
_VOLATILE_NODES = (
    *(exp.Rand, exp.Uuid, exp.TableSample, exp.CurrentTimestamp, exp.CurrentDate, exp.CurrentTime),
    *(exp.Localtimestamp, exp.Localtime),
)
_VOLATILE_NAMES = {"random", "uuidv4", "uuidv7", "gen_random_uuid", "nextval", "today", "get_current_timestamp", "age"}
_OF_THE_WINDOW = ("window_start", "window_mid", "window_end", "window_shed", "advance_agg", "wtime")
INTEGERS = frozenset(("SMALLINT", "INTEGER", "BIGINT"))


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
        f"{identifier(key_part_name(index, key_type(kind)))} := {key_sql(sql, kind)}"
        for index, (sql, kind) in enumerate(values)
    ]
    return f"struct_pack({', '.join(fields)})" if fields else "''::BLOB"


def sort_key(values: Mapping[str, str], leading: Sequence[tuple[str, exp.Expr]] = ()) -> str:
    """Return SQL for bytes that sort as these values do, after any `leading` sort keys. They are DuckDB's own."""
    parts = []
    for sql, key in leading:
        nulls = "FIRST" if key.args.get("nulls_first") else "LAST"
        parts.append(f"{sql}, '{'DESC' if key.args.get('desc') else 'ASC'} NULLS {nulls}'")
    parts += [f"{sortable(sql, kind)}, 'ASC NULLS LAST'" for sql, kind in values.items()]
    # Without the text at the end, a short key would be a BIGINT.
    return f"create_sort_key({', '.join(parts)}, '', 'ASC NULLS LAST')" if parts else "''::BLOB"


def sortable(sql: str, kind: str) -> str:
    """A day and 24 hours are equal, as are a year and 360 days. `create_sort_key` goes field by field."""
    if kind == "INTERVAL[]":
        return f"list_transform({sql}, lambda span: normalized_interval(span))"
    return f"normalized_interval({sql})" if kind == "INTERVAL" else sql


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
def _functions() -> list[tuple[str, str]]:
    """Return the kind and name of DuckDB's functions. Listing them is slow, so it is done once for all kinds."""
    found = calculator().query("SELECT DISTINCT function_type, function_name FROM duckdb_functions()")
    return list(zip(found[0].to_pylist(), found[1].to_pylist(), strict=True))


@cache
def _function_names(kind_prefix: str = "") -> frozenset[str]:
    return frozenset(name for kind, name in _functions() if kind.startswith(kind_prefix))


def is_table_function(function: str) -> bool:
    """Of DuckDB's, which read files and its own state."""
    return function in _function_names("table") and function not in ("generate_series", "unnest", "repeat")


def is_built_in(function: str) -> bool:
    return function in _function_names() or function in (*OVERLOADS, *BUILT, *SYNOPSES, *_OF_THE_WINDOW)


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
