"""A SELECT as a one-time query or a continuous one, with any inline derived streams in it."""

from dataclasses import replace
from functools import partial

from sqlglot import exp

from tailrace.model.definitions import CQSEQ, WEIGHT, Name, Stream
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.plan.plans import QueryPlan
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bind.system import at_transaction_time, with_names_for_oids
from tailrace.sql.bound import printing
from tailrace.sql.bound.query import INLINE_OIDS, BoundQuery, Planning
from tailrace.sql.bound.scope import Context, Labels, Output, Scope
from tailrace.sql.bound.uses import InlineStream
from tailrace.sql.lowering.continuous import lower
from tailrace.sql.lowering.lowered import LogicalQuery
from tailrace.sql.lowering.stamps import stamp_of, with_time
from tailrace.sql.parse.event import EventClause
from tailrace.sql.parse.query import PatternClause, emit_of
from tailrace.sql.parse.syntax import Select
from tailrace.sql.patterns.events import bind_event
from tailrace.sql.patterns.recognize import bind_recognize
from tailrace.sql.rules import estimates, liveness
from tailrace.sql.rules.archive_order import order_archives
from tailrace.sql.rules.set_order import order_sets
from tailrace.sql.statements.commands import Read


def new_binder(context: Context) -> Binder:
    return Binder(context, _inline_stream, _pattern)


def plan_query(select: Select, context: Context) -> Read | QueryPlan:
    query = bind_query(select, context)
    return query if isinstance(query, Read) else lower(query).plan


def bind_query(select: Select, context: Context) -> Read | LogicalQuery:
    binder = new_binder(context)
    tree, outputs = binder.query(select.tree.copy())
    if liveness.mark_live(tree, needs_stream=emit_of(select.tree) is not None):
        return as_continuous(binder.bounded(tree, outputs, select), binder)
    liveness.check_one_time(tree)
    tree, columns = with_names_for_oids(at_transaction_time(tree, context), outputs, binder)
    order_sets(tree)
    order_archives(tree)
    return Read(printing.to_sql(tree), columns, liveness.relations_in(tree), tuple(binder.settings_made))


def bind_continuous(select: Select, context: Context, replaces: bool = False) -> LogicalQuery:
    """For what needs a continuous query: if nothing else in it is live, its archived streams are."""
    binder = new_binder(context)
    return as_continuous(binder.bounded(*binder.query(select.tree.copy()), select), binder, replaces)


def as_continuous(query: BoundQuery, binder: Binder, replaces: bool = False) -> LogicalQuery:
    liveness.mark_live(query.tree, needs_stream=True)
    if binder.uses_session:
        raise not_built("in a continuous query, a function of the session such as current_user")
    return LogicalQuery(query, planning_with(binder, replaces))


def planning_with(binder: Binder, replaces: bool = False) -> Planning:
    return Planning(binder.context, replaces, binder.aliases, partial(_inline_stream, binder=binder))


def _pattern(pattern: PatternClause, select: exp.Select, scope: Scope, binder: Binder) -> list[Output]:
    if isinstance(clause := pattern.clause, EventClause):
        return bind_event(clause, select, scope, binder)
    return bind_recognize(clause, select, scope, binder)


def _inline_stream(query: BoundQuery, name: str, binder: Binder) -> InlineStream:
    """Its columns are named by their labels."""
    own = {alias.name for alias in query.tree.find_all(exp.TableAlias)}
    if foreign := next((column for column in query.tree.find_all(exp.Column) if column.table not in own), None):
        message = f'a subquery that is a stream cannot refer to the outer column "{foreign.name}"'
        raise SqlError(SqlState.INVALID_COLUMN_REFERENCE, message)
    liveness.mark_live(query.tree, needs_stream=True)
    if is_weighted := estimates.pass_weight_on(query.tree):
        query.outputs = [*query.outputs, Output(WEIGHT.name, WEIGHT.name, WEIGHT.type.duck)]
    continuous, labels = as_continuous(query, binder), Labels(CQSEQ.name)
    columns, index = with_time(continuous, list(continuous.columns), None)
    columns = [
        column if is_weighted and column == WEIGHT else replace(column, name=labels.new(column.name))
        for column in columns
    ]
    stamp, at_end = stamp_of(continuous, index, columns[index].type)
    stream = Stream(next(INLINE_OIDS), Name("public", name), tuple(columns), columns[index].name, stamped_at_end=at_end)
    return InlineStream(stream, lower(continuous, columns, stamp))
