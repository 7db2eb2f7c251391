"""The stream that each variable of EVENT reads.

Variables that see the same rows must read one stream, or a row would be two and could follow itself. So views are
taken apart for as long as they only filter, and what is left is planned once for all variables that have it.
"""

from dataclasses import dataclass, field

from sqlglot import exp

from tailrace.model.definitions import CQSEQ
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.plan.windows import NOW, Window
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bound import clauses, kinds, printing, trees
from tailrace.sql.bound.query import BoundQuery, as_table
from tailrace.sql.bound.relational import logical_plan
from tailrace.sql.bound.scope import Output
from tailrace.sql.bound.uses import change_use, stream_tables, use_of
from tailrace.sql.patterns.matches import check_window, emit_written, identity_of, query_of
from tailrace.sql.rules import liveness

_NOT_OF_THE_ROW_ALONE = (exp.Placeholder, exp.Explode, exp.GenerateSeries, exp.With)


@dataclass(eq=False)
class EventVariable:
    """`item` gives way to what it reads, and `keys`, `conditions` and `joins` keep the meaning."""

    name: str
    item: exp.Expr
    keys: list[exp.Expr]
    is_bound: bool
    window: Window = NOW
    conditions: list[exp.Expr] = field(default_factory=list)
    joins: list[exp.Expr] = field(default_factory=list)


def read_streams(variables: list[EventVariable], users: list[exp.Expr], binder: Binder) -> None:
    """Make each variable's item a live table. `users` are changed to read those."""
    for variable in variables:
        _check_item(variable)
        _take_apart(variable, users, with_joins=False)
    for variable in _doubling(variables):
        _take_apart(variable, users, with_joins=variable.is_bound)
    if doubling := _doubling(variables):
        names = " and ".join(f'"{each.name}"' for each in doubling)
        hint = "Let them all read one view that has the joins, or filter with IN (SELECT ...)."
        raise not_built(f"in EVENT, {names} taking the rows of one stream through different joins or unions", hint)
    planned: dict[object, exp.Expr] = {}
    for variable in variables:
        if (identity := identity_of(variable.item)) not in planned:
            planned[identity] = _planned(variable, binder)
        _read(variable, planned[identity], users)


def _check_item(variable: EventVariable) -> None:
    item = variable.item
    if not stream_tables(item):
        message = f'"{variable.name}" is not a stream, and so cannot be a variable of EVENT'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message)
    if isinstance(item, exp.Lateral):
        raise not_built("a lateral subquery as a variable of EVENT")
    liveness.mark_live(item, needs_stream=True)


def _take_apart(variable: EventVariable, users: list[exp.Expr], with_joins: bool) -> None:
    while True:
        item = variable.item
        if clauses.is_live(item):
            check_window(item, "EVENT")
            variable.window = use_of(item).window if variable.window == NOW else variable.window
        if (query := query_of(item)) is None or not _passes_rows_on(item) or not _has_rows_of_first(query):
            return
        query = query.copy()
        values = dict(zip(clauses.labels_of(item), (each.this for each in query.expressions), strict=False))
        first, joins = query.args["from_"].this, query.args.get("joins") or []
        keys = [values.get(column.name) for column in _columns(variable.keys, item)]
        keys_are_joined = any(each.table != first.alias for key in keys if key for each in key.find_all(exp.Column))
        # An inline derived stream numbers its own rows, and may have added a column of time.
        needs_stream = any(column.name not in values for column in _columns(_all_users(variable, users), item))
        if needs_stream or variable.window.start_after is not None or (joins and (keys_are_joined or not with_joins)):
            return
        _substitute(variable, users, values)
        variable.conditions[:0] = [exp.Paren(this=each) for each in trees.conjuncts(query.args.get("where"))]
        variable.joins[:0] = map(as_cross_join, joins)
        variable.item = first


def as_cross_join(join: exp.Join) -> exp.Join:
    """Unlike a comma, CROSS JOIN leaves the items before it in view of later ONs."""
    return exp.Join(this=join.this, kind="CROSS") if clauses.is_comma(join) else join


def _passes_rows_on(item: exp.Expr) -> bool:
    """Is each of its rows a row of a stream under NOW, as it comes?"""
    query, emit = query_of(item), emit_written(item)
    if query is None or emit is not None or not logical_plan(query).is_row_wise:
        return False
    return all(use_of(table).window.is_now and not use_of(table).filter for table in clauses.live_tables(query))


def _has_rows_of_first(query: exp.Expr) -> bool:
    """Does it just filter and project its first item, and join that to tables?"""
    if not isinstance(query, exp.Select) or not query.args.get("from_"):
        return False
    first, is_padded = clauses.from_items(query)[0]
    if first is not query.args["from_"].this or is_padded or first.args.get("joins"):
        return False
    has_other_streams = len(clauses.live_tables(query)) > len(clauses.live_tables(first))
    return not (has_other_streams or query.find(*_NOT_OF_THE_ROW_ALONE) or trees.has_volatile(query))


def _doubling(variables: list[EventVariable]) -> list[EventVariable]:
    """Return those that have rows which another variable gets by another way."""
    ways = {each: (identity_of(each.item), _origins(each.item)) for each in variables}
    return [
        variable
        for variable, (way, origins) in ways.items()
        if any(way != other and origins & others for other, others in ways.values())
    ]


def _origins(item: exp.Expr) -> set[object]:
    query = query_of(item)
    if query is None or not _passes_rows_on(item):
        return {identity_of(item)}
    return {origin for table in clauses.live_tables(query) for origin in _origins(table)}


def _planned(variable: EventVariable, binder: Binder) -> exp.Expr:
    if clauses.is_live(item := variable.item):
        return item
    query = clauses.inner_query(item)
    assert query
    [table, *_] = clauses.live_tables(query := query.copy())
    values = [each.this for each in clauses.branches(query)[0].expressions]
    outputs = [
        Output(label, label, kind, kinds.visible_type(value, kind) if isinstance(query, exp.Select) else None)
        for label, value, kind in zip(clauses.labels_of(item), values, printing.describe(query), strict=True)
    ]
    bounded = BoundQuery(query, outputs, variable.name, None, use_of(table).stream.time_type, tuple(binder.needs), None)
    return as_table(binder.make_stream(bounded, variable.name, binder), item.alias, use_of(table).position)


def _read(variable: EventVariable, planned: exp.Expr, users: list[exp.Expr]) -> None:
    item, table = variable.item, planned.copy()
    table.set("alias", trees.table_alias(item.alias))
    change_use(table, window=variable.window)
    if not clauses.is_live(item) or use_of(item).stream != use_of(planned).stream:
        columns = [trees.column(item.alias, *column) for column in use_of(planned).columns]
        values: dict[str, exp.Expr] = dict(zip(clauses.labels_of(item), columns, strict=False))
        _substitute(variable, users, {CQSEQ.name: columns[-1], **values})
    if (inner := use_of(table).inline) and variable.window != NOW:
        liveness.check_replayable(inner.planned.plan, use_of(table).position)
    variable.item = table


def _all_users(variable: EventVariable, users: list[exp.Expr]) -> list[exp.Expr]:
    return [*users, *variable.keys, *variable.conditions, *variable.joins]


def _columns(users: list[exp.Expr], item: exp.Expr) -> list[exp.Column]:
    return [each for user in users for each in user.find_all(exp.Column) if each.table == item.alias]


def _substitute(variable: EventVariable, users: list[exp.Expr], values: dict[str, exp.Expr]) -> None:
    for column in _columns(_all_users(variable, users), variable.item):
        value = values[column.name].copy()
        if not isinstance(value, exp.Column):
            value = exp.Paren(this=value) if value.find(exp.Column) else trees.cast(value, trees.given_type(column))
        column.replace(kinds.declare(value, kinds.declared(column)))
