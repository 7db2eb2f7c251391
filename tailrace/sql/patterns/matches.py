"""What both kinds of pattern share: the plan of their stream of matches, and its place in the query's FROM."""

from collections.abc import Sequence

from sqlglot import exp

from tailrace.model.definitions import CQSEQ, Column, Name, Relation, Stream
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.plan.events import EventPattern
from tailrace.plan.logical.sources import Match, Planned
from tailrace.plan.plans import (
    Bound,
    Emit,
    Evaluation,
    Input,
    Matching,
    OutputSpec,
    QueryPlan,
    Settings,
    Stamp,
)
from tailrace.plan.row_patterns import RowPattern
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bound.relational import scan_of
from tailrace.sql.bound.uses import InlineStream, use_of
from tailrace.sql.rules import inline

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
    stream = Stream(inline.new_oid(), Name("public", "matches"), columns, TIME, stamped_at_end=at_end)
    kept = [columns_named(use_of(table).stream, names - {CQSEQ.name}) for table, names in inputs]
    context = binder.context
    plan = QueryPlan(
        text=pattern.text,
        inputs=tuple(
            Input(use_of(table).stream, use_of(table).window, own, own)
            for (table, _), own in zip(inputs, kept, strict=True)
        ),
        streams=streams,
        followed=(),
        tables=tuple(tables),
        inner=tuple(inner.items()),
        columns=columns,
        time_type=streams[0].time_type,
        strategy=Matching(pattern),
        evaluation=Evaluation(sql, sql, bounds=((len(columns) - 1, Bound.END),), lacks_bounds=True),
        output=OutputSpec(Emit.RSTREAM, stamp=Stamp(Bound.END)),
        settings=Settings(context.max_state, context.zone),
        needs=tuple(sorted(binder.needs)),
        notices=(*(each for own in inner.values() for each in own.notices), *notices),
    )
    scans = tuple(scan_of(table, rank) for rank, (table, _) in enumerate(inputs))
    root = Match(scans, pattern.text, tuple(map(tuple, partition)))
    planned = Planned(root, plan, {scan.alias: scan.rank for scan in scans})
    return inline.as_table(InlineStream(stream, planned, identity=identity), alias, use_of(inputs[0][0]).position)
