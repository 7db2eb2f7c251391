"""Planning pg_cancel_backend and pg_terminate_backend.

DuckDB may evaluate a call for rows that a LIMIT or a join then discards. So the query only returns each pid in the
call's place, and the server signals those of its result.
"""

from dataclasses import replace

from sqlglot import exp

from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.plan.plans import QueryPlan
from tailrace.sql.bind.system import SIGNALS, misplaced_signal
from tailrace.sql.bound import trees
from tailrace.sql.bound.scope import Context
from tailrace.sql.parse.syntax import Select
from tailrace.sql.statements.commands import Read, Signal
from tailrace.sql.statements.queries import bind_query, plan_query


def plan_with_signals(select: Select, context: Context) -> Read | QueryPlan:
    """Like `plan_query`, for a query whose result goes to a client."""
    if not (isinstance(select.tree, exp.Select) and any(map(_call_in, select.tree.expressions))):
        return plan_query(select, context)
    tree, signals = select.tree.copy(), []
    items = list(tree.expressions)
    stars = [index for index, item in enumerate(items) if item.is_star]
    for index, item in enumerate(items):
        if (call := _call_in(item)) is None:
            continue
        name, follows_star = trees.function_name(call), bool(stars) and stars[0] < index
        if tree.args.get("distinct") or (follows_star and index < stars[-1]):
            raise misplaced_signal(call)
        place = index - len(items) if follows_star else index
        signals.append(Signal(place, name == "pg_terminate_backend", _seconds(call)))
        pid = exp.Cast(this=call.expressions[0], to=exp.DataType.build("int"))
        item.replace(exp.Alias(this=pid, alias=item.args.get("alias") or exp.to_identifier(name)))
    if not isinstance(query := bind_query(replace(select, tree=tree), context), Read):
        raise misplaced_signal(next(filter(None, map(_call_in, select.tree.expressions))))
    columns = list(query.columns)
    for each in signals:
        columns[each.column] = Column(columns[each.column].name, types.BOOLEAN)
    return replace(query, columns=tuple(columns), signals=tuple(signals))


def _call_in(item: exp.Expr) -> exp.Expr | None:
    call = item.unalias()
    if isinstance(call, exp.Dot) and call.this.name == "pg_catalog":
        call = call.expression
    return call if trees.function_name(call) in SIGNALS else None


def _seconds(call: exp.Expr) -> float:
    name, arguments = trees.function_name(call), call.expressions
    if len(arguments) == 1:
        return 0.0
    if len(arguments) != 2 or name != "pg_terminate_backend":
        raise SqlError(SqlState.UNDEFINED_FUNCTION, f"function {name} does not take {len(arguments)} arguments")
    if not (isinstance(arguments[1], exp.Literal) and arguments[1].is_int):
        raise not_built("a timeout that is not a plain number of milliseconds", position=trees.position_of(call))
    return int(arguments[1].name) / 1000
