"""A SELECT as a one-time query or a continuous one, with any inline derived streams in it."""

from dataclasses import replace

from sqlglot import exp

from tailrace.model.definitions import CQSEQ, WEIGHT, Name, Stream
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.plan.plans import Emit
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bind.system import at_transaction_time, with_names_for_oids
from tailrace.sql.bound import shape, trees
from tailrace.sql.bound.scope import Context, Labels, Output, Scope
from tailrace.sql.bound.uses import InlineStream
from tailrace.sql.lowering import dstream_bounds
from tailrace.sql.lowering.continuous import Bounded, ContinuousQuery
from tailrace.sql.lowering.stamps import stamp_of, with_time
from tailrace.sql.parse.event import EventClause
from tailrace.sql.parse.query import PatternClause, emit_of
from tailrace.sql.parse.syntax import Select
from tailrace.sql.patterns.events import bind_event
from tailrace.sql.patterns.recognize import bind_recognize
from tailrace.sql.rules import estimates, inline, liveness, running
from tailrace.sql.rules.simplifying import flatten
from tailrace.sql.statements.commands import Query, Read


def new_binder(context: Context) -> Binder:
    return Binder(context, _inline_stream, _pattern)


def plan_query(select: Select, context: Context) -> Query:
    binder = new_binder(context)
    tree, outputs = binder.query(select.tree.copy())
    if liveness.mark_live(tree, needs_stream=emit_of(select.tree) is not None):
        return _continuous(binder.bounded(tree, outputs, select), binder).plan()
    liveness.check_one_time(tree)
    tree, columns = with_names_for_oids(at_transaction_time(tree, context), outputs, binder)
    return Read(trees.to_sql(tree), columns, liveness.relations_in(tree), tuple(binder.settings_made))


def bind_continuous(select: Select, context: Context, replaces: bool = False) -> ContinuousQuery:
    """For what needs a continuous query: if nothing else in it is live, its archived streams are."""
    binder = new_binder(context)
    return _continuous(binder.bounded(*binder.query(select.tree.copy()), select), binder, replaces)


def _continuous(query: Bounded, binder: Binder, replaces: bool = False) -> ContinuousQuery:
    liveness.mark_live(query.tree, needs_stream=True)
    if binder.uses_session:
        raise not_built("in a continuous query, a function of the session such as current_user")
    for select in reversed(list(query.tree.find_all(exp.Select))):
        if running.runs_along_stream(select):
            flatten(select)
            calls = running.checked_calls(select)
            if not running.reads_stream_alone(select, calls):
                _derive_input(select, query, binder)
            running.make_running(select, calls)
    if query.emit is Emit.DSTREAM and not replaces:
        alias = binder.aliases.new("removed")
        query = dstream_bounds.computed_afterwards(
            query, alias, lambda inner: inline.as_table(_inline_stream(inner, alias, binder), alias)
        )
    return ContinuousQuery(query, binder.context, replaces)


def _pattern(pattern: PatternClause, select: exp.Select, scope: Scope, binder: Binder) -> list[Output]:
    if isinstance(clause := pattern.clause, EventClause):
        return bind_event(clause, select, scope, binder)
    return bind_recognize(clause, select, scope, binder)


def _inline_stream(query: Bounded, name: str, binder: Binder) -> InlineStream:
    """Its columns are named by their labels."""
    own = {alias.name for alias in query.tree.find_all(exp.TableAlias)}
    if foreign := next((column for column in query.tree.find_all(exp.Column) if column.table not in own), None):
        message = f'a subquery that is a stream cannot refer to the outer column "{foreign.name}"'
        raise SqlError(SqlState.INVALID_COLUMN_REFERENCE, message)
    liveness.mark_live(query.tree, needs_stream=True)
    if is_weighted := estimates.pass_weight_on(query.tree):
        query = replace(query, outputs=[*query.outputs, Output(WEIGHT.name, WEIGHT.name, WEIGHT.type.duck)])
    continuous, labels = _continuous(query, binder), Labels(CQSEQ.name)
    columns, index = with_time(continuous, list(continuous.columns), None)
    columns = [
        column if is_weighted and column == WEIGHT else replace(column, name=labels.new(column.name))
        for column in columns
    ]
    stamp, at_end = stamp_of(continuous, index, columns[index].type)
    stream = Stream(inline.new_oid(), Name("public", name), tuple(columns), columns[index].name, stamped_at_end=at_end)
    return InlineStream(stream, continuous.plan(columns, stamp))


def _derive_input(select: exp.Select, query: Bounded, binder: Binder) -> None:
    """Move a select's FROM and WHERE into an inline derived stream, for OVER to run along.

    SELECT lag(a) OVER () FROM s JOIN t ...  ->  SELECT lag(a) OVER () FROM (SELECT a FROM s JOIN t ...) < NOW >
    """
    aliases, alias = {item.alias for item, _ in shape.from_items(select)}, binder.aliases.new("input")
    inner = exp.Select(**{key: select.args.get(key) for key in ("from_", "joins", "where")})
    for key in ("from_", "joins", "where"):
        select.args.pop(key, None)
    varying = running.varying_operands(select)
    nodes = select.walk(prune=lambda node: any(node is each for each in varying))
    used = [node for node in nodes if isinstance(node, exp.Column) and node.table in aliases] + varying
    read = list(dict.fromkeys(column.copy() for column in used))
    outputs = [Output(f"c{index}", f"c{index}", kind) for index, kind in enumerate(trees.types_of(read))]
    inner.set(
        "expressions", [trees.aliased(column, output.label) for column, output in zip(read, outputs, strict=True)]
    )
    if not read:
        outputs = [Output("c0", "c0", "INTEGER")]
        inner.append("expressions", trees.aliased(exp.Literal.number(1), "c0"))
    for column, index in [(column, read.index(column)) for column in used]:
        column.replace(trees.column(alias, outputs[index].label, outputs[index].duck_type))
    ctes = [cte.copy() for above in (select, *shape.queries_above(select)) for cte in above.ctes]
    inner.set("with_", exp.With(expressions=ctes) if ctes else None)
    planned = _inline_stream(replace(query, tree=inner, outputs=outputs, emit=None), alias, binder)
    select.set("from_", exp.From(this=inline.as_table(planned, alias)))
