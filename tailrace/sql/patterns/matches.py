"""What both kinds of pattern share: the plan of their stream of matches, and telling when two streams are the same."""

from collections.abc import Sequence

from sqlglot import exp

from tailrace.model.definitions import CQSEQ, Column, Name, Relation, Stream
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.plan.events import EventPattern
from tailrace.plan.logical.sources import Match, Planned
from tailrace.plan.plans import Bound, Emit, Evaluation, Input, Matching, OutputSpec, QueryPlan, Settings, Stamp
from tailrace.plan.row_patterns import RowPattern
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bound import clauses, printing, trees
from tailrace.sql.bound.query import INLINE_OIDS, as_table
from tailrace.sql.bound.relational import scan_of
from tailrace.sql.bound.uses import InlineStream, Use, use_of
from tailrace.sql.rules import liveness

TIME = "matched"
"""The last column of a stream of matches: when each became certain."""


def check_window(table: exp.Expr, clause: str) -> None:
    if not use_of(table).window.is_now or use_of(table).filter:
        message = f"{clause} takes its rows one by one, so its streams can have no window but NOW"
        hint = "To replay an archive, write < NOW START AT 'timestamp' >."
        raise SqlError(SqlState.WINDOWING_ERROR, message, hint=hint, position=use_of(table).position)


def columns_named(stream: Stream, names: set[str]) -> tuple[Column, ...]:
    return tuple(Column(each.name, each.type) for each in (*stream.columns, CQSEQ) if each.name in names)


def table_of_matches(
    pattern: EventPattern | RowPattern,
    inputs: Sequence[tuple[exp.Expr, set[str]]],
    partition: Sequence[Sequence[exp.Expr]],
    columns: Sequence[Column],
    alias: str,
    binder: Binder,
    identity: object,
    sql: str = "",
    tables: Sequence[Relation] = (),
    notices: Sequence[Notice] = (),
) -> exp.Table:
    """`inputs` are the live tables that it reads, each with the names of the columns. `partition` has their keys."""
    streams: tuple[Stream, ...] = tuple({use_of(table).stream: None for table, _ in inputs})
    inner = {own.stream: own.planned.plan for table, _ in inputs if (own := use_of(table).inline)}
    columns = (*columns, Column(TIME, streams[0].time_type, not_null=True))
    at_end = not pattern.has_deadlines and all(each.stamped_at_end for each in streams)
    stream = Stream(next(INLINE_OIDS), Name("public", "matches"), columns, TIME, stamped_at_end=at_end)
    plan = QueryPlan(
        text=pattern.text,
        inputs=tuple(_input(use_of(table), names) for table, names in inputs),
        streams=streams,
        followed=(),
        tables=tuple(tables),
        inner=tuple(inner.items()),
        columns=columns,
        time_type=streams[0].time_type,
        strategy=Matching(pattern),
        evaluation=Evaluation(sql, sql, bounds=((len(columns) - 1, Bound.END),), lacks_bounds=True),
        output=OutputSpec(Emit.RSTREAM, stamp=Stamp(Bound.END)),
        settings=Settings(binder.context.max_state, binder.context.zone),
        needs=tuple(sorted(binder.needs)),
        notices=(*(each for own in inner.values() for each in own.notices), *notices),
    )
    scans = tuple(scan_of(table, rank) for rank, (table, _) in enumerate(inputs))
    root = Match(pattern.text, tuple(map(tuple, partition)), scans)
    planned = Planned(root, plan, {scan.alias: scan.rank for scan in scans})
    return as_table(InlineStream(stream, planned, identity=identity), alias, use_of(inputs[0][0]).position)


def _input(use: Use, names: set[str]) -> Input:
    columns = columns_named(use.stream, names - {CQSEQ.name})
    return Input(use.stream, use.window, columns, columns)


def query_of(item: exp.Expr) -> exp.Expr | None:
    """Return the query of a subquery, or of an inline derived stream that the user wrote."""
    inline = use.inline if (use := Use.of(item)) else None
    if inline is None or inline.written is None:
        return clauses.inner_query(item)
    liveness.mark_live(inline.written, needs_stream=True)
    return inline.written


def emit_written(item: exp.Expr) -> Emit | None:
    return use.inline.emit if (use := Use.of(item)) and use.inline else None


def identity_of(item: exp.Expr) -> object:
    """Two items of FROM have the same rows if this is equal, whatever their aliases."""
    if (query := query_of(item)) is None:
        use = use_of(item)
        return use.inline.identity if use.inline and use.inline.identity else use.relation.oid
    live = clauses.live_tables(query := query.copy())
    streams = tuple((identity_of(each), use_of(each).window) for each in live)
    for table in live:
        table.set("this", trees.name("live"))
    filters = [condition.copy() for each in live if (condition := use_of(each).filter)]
    whole = exp.Tuple(expressions=[query, *filters])
    numbers = {alias.name: str(number) for number, alias in enumerate(whole.find_all(exp.TableAlias))}
    for node in whole.find_all(exp.TableAlias, exp.Column):
        if node.text(key := "table" if isinstance(node, exp.Column) else "this") in numbers:
            node.set(key, trees.name(numbers[node.text(key)]))
    return printing.to_sql(whole), streams, emit_written(item)
