"""Which uses of streams in a bound query are live, and what those without a window mean."""

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp

from tailrace.catalog.catalog import Catalog, describe
from tailrace.model.definitions import ActiveTable, MaterializedView, Relation, Stream, SystemTable
from tailrace.model.errors import Notice, SqlError, SqlState, not_built
from tailrace.model.system import SYSTEM_TABLES
from tailrace.plan.plans import QueryPlan
from tailrace.plan.windows import UNBOUNDED
from tailrace.sql.bound import clauses
from tailrace.sql.bound.notes import BoundCall
from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.bound.uses import Use, change_use, stream_tables, use_of
from tailrace.sql.parse.window import WINDOW_HINT


def relations_in(tree: exp.Expr) -> tuple[Relation, ...]:
    found = (use.relation for use in map(Use.of, tree.find_all(exp.Table)) if use)
    return tuple({relation.oid: relation for relation in found}.values())


def mark_live(tree: exp.Expr, needs_stream: bool) -> list[exp.Table]:
    """Give each live use a window, NOW for the time being if it has none, and return them."""
    streams = stream_tables(tree)
    live = [table for table in streams if use_of(table).is_live or not use_of(table).stream.archived]
    if needs_stream and not live:
        if not streams:
            message = "this needs a continuous query, but it reads no stream"
            hint = "Name a stream in FROM. CREATE TABLE AS keeps the result of a one-time query."
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint=hint)
        live = streams
    for table in live:
        change_use(table, is_live=True)
    return live


def check_one_time(tree: exp.Expr) -> None:
    if (bound := tree.find(exp.Placeholder)) and (call := BoundCall.of(bound)):
        message = f"{call.function} needs a stream with a window"
        raise SqlError(SqlState.WINDOWING_ERROR, message, hint=WINDOW_HINT, position=call.position)


def widen_windowless(query: BoundQuery, planning: Planning) -> None:
    """A stream with no window keeps all rows where it is aggregated, or joined to another such stream.

    SELECT sum(v) FROM s  ->  SELECT sum(v) FROM s < VISIBLE UNBOUNDED >
    """
    windowless = [table for table in clauses.live_tables(query.tree) if not use_of(table).has_written_window]
    for table in windowless:
        above = list(clauses.queries_above(table))
        others = (other for other in windowless if other is not table)
        joined = any(isinstance(_first_common(above, other), exp.Select) for other in others)
        if joined or any(map(clauses.folds_rows, above)):
            change_use(table, window=UNBOUNDED)
            name = use_of(table).stream.name
            message = f'stream "{name}" has no window here, so it covers all rows, and its state may grow'
            hint = f"A window bounds it: {name} < VISIBLE '1 hour' >, or < VISIBLE '1 minute' ADVANCE '5 seconds' >."
            query.notices += (Notice(message, hint=hint),)
    query.notices += tuple(_surprises(query.tree))


def follow_related(query: BoundQuery, planning: Planning) -> None:
    """An archive or active table whose rows come from one of the query's own raw streams is read as of each tick.

    FROM s < NOW > JOIN totals_of_s  ->  FROM s < NOW > JOIN (totals_of_s as of the tick)
    """
    catalog, live = planning.context.catalog, [use_of(table) for table in clauses.live_tables(query.tree)]
    sources = {oid for use in live for oid in raw_streams(use, catalog)}
    for table in clauses.stored(query.tree):
        relation, position = use_of(table).relation, use_of(table).position
        if isinstance(relation, SystemTable) and relation not in SYSTEM_TABLES:
            raise not_built(f"in a continuous query, {relation.name}", position=position)
        if isinstance(relation, Stream | ActiveTable) and sources & catalog.source_streams(relation):
            if isinstance(relation, MaterializedView):
                change_use(table, relation=_led(relation, sources, catalog, position))
            change_use(table, is_followed=True)
            if any(use.window.has_start for use in live):
                _check_keeps_past(relation, position)


def _led(view: MaterializedView, sources: set[int], catalog: Catalog, position: int | None) -> MaterializedView:
    """Return the view as a query on these raw streams follows it: it ticks on one stream, and the rest are like tables.

    A view takes rows as they are released, so those of two streams have no order that a tick could be placed in.
    """

    def leads(relation: Relation) -> set[Relation]:
        if not isinstance(relation, MaterializedView):
            return {relation} if sources & catalog.source_streams(relation) else set()
        read = catalog.read_live(relation.derivation)
        return {lead for each in read if isinstance(each, Relation) for lead in leads(each)}

    lead, *others = sorted(leads(view), key=lambda each: each.oid)
    if others or not isinstance(lead, Stream):
        what = f'reading "{view.name}" as of each tick, when it shares {describe([lead, *others])} with the query'
        raise not_built(what, "Make it an ACTIVE TABLE ... REPLACE, which takes its rows in time order.", position)
    return replace(view, derivation=replace(view.derivation, live=(lead.oid,)))


def raw_streams(use: Use, catalog: Catalog) -> set[int]:
    """Return the oids of the raw streams from which a live table's rows come."""
    named = use.inline.planned.plan.named_streams if use.inline else [use.stream]
    return {oid for stream in named for oid in catalog.source_streams(stream)}


def _surprises(tree: exp.Expr) -> Iterator[Notice]:
    """Say beforehand what users most often take for a fault."""
    live = clauses.live_tables(tree)
    for stream in {use_of(table).stream: None for table in live if use_of(table).window.ticks_by_time}:
        if not (stream.system_time or stream.idle is not None or stream.derivation or stream.oid < 0):
            message = f'the last window on "{stream.name}" stays open until a later row, a heartbeat or idle closes it'
            yield Notice(message, hint=f"ADVANCE STREAM {stream.name} BY 'interval' is a heartbeat.")
    for select in clauses.live_queries(tree):
        sides = [(clauses.live_tables(item), padded) for item, padded in clauses.from_items(select)]
        eager = [table for tables, padded in sides if padded for table in tables if use_of(table).window.is_eager]
        if eager and sum(bool(tables) for tables, _ in sides) > 1:
            yield Notice("an eager outer join emits a NULL-padded row at once, and a later match does not withdraw it")
            return


def _first_common(above: list[exp.Query], other: exp.Expr) -> exp.Expr | None:
    return next((query for query in clauses.queries_above(other) if any(query is each for each in above)), None)


def check_replayable(plan: QueryPlan, position: int | None) -> None:
    """START runs an inline derived stream's query over the past, too."""
    for relation in plan.followed:
        _check_keeps_past(relation, position)
    for _, inner in plan.inner:
        check_replayable(inner, position)


def _check_keeps_past(relation: Relation, position: int | None) -> None:
    if isinstance(relation, ActiveTable) and relation.replace:
        message = f'a query with START cannot read REPLACE table "{relation.name}", which keeps no past'
        hint = "Join a derived stream of the table's query instead."
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint=hint, position=position)
