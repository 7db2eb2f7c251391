"""What RESET CLOCK does to the rows of one stream, and to those of one active table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.catalog.stored import EDITED_TABLE, forget_edits_sql
from tailrace.duck.quoting import identifier, identifiers
from tailrace.engine.streams.release import Revision, places_of
from tailrace.model.definitions import CQSEQ, arrow_schema
from tailrace.model.times import FOREVER, LATEST, Int64s, instants
from tailrace.plan.plans import CAUSE, KEY, ORDER
from tailrace.runtime.nodes.sources import Offset, Services
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink, numbered
from tailrace.runtime.storage.database import compare_time, in_order_of_cqseq
from tailrace.runtime.storage.writer import SUPPLIED
from tailrace.state.arrays import NONE, distinct
from tailrace.state.ranges import Ranges


def take_back_rows(node: StreamNode, clock: int, withdrawn_after: int, services: Services) -> Int64s | None:
    """Its rows after the clock wait again, but for those that are withdrawn. Return their cqseqs, if it knows all."""
    stream, past, writer, before = node.stream, node.past, services.writer, node.fed.clock or clock
    edge, lag = min(clock, withdrawn_after), stream.stamped_at_end
    is_afresh = not stream.archived and withdrawn_after == FOREVER
    is_whole, waiting = past.has_rows_from(edge + 1 - lag), node.clock.waiting_rows()
    with node.leaving_gaps():
        later = past.withdraw(Ranges.of([edge + 1], [LATEST]))
        removed = in_order_of_cqseq(later.filter(later[CQSEQ.name].is_valid()))
    if is_afresh:
        removed = removed.slice(0, 0)
        past.keep_from(None, clock, node.fed.rows)
    past.kept_from = min(past.kept_from, edge + 1)
    waiting = pa.concat_tables([removed.drop_columns(CQSEQ.name), waiting]).sort_by(stream.time_column)
    waiting = waiting.filter(pa.array(instants(waiting[stream.time_column]) <= withdrawn_after))
    if node.log:
        writer.delete(node.log, f"cqseq IS NULL AND {compare_time(stream, '<=', edge)}")
        writer.append(node.log, waiting.append_column(CQSEQ.name, pa.nulls(len(waiting), pa.int64())))
    lost = NONE if is_whole or is_afresh else np.array([edge + 1, before])
    places = distinct(places_of(removed, stream))
    node.go_back(clock, waiting, Revision(removed, removed.slice(0, 0), places, lost, is_reset=True))
    return instants(removed[CQSEQ.name]) if is_whole else None


def take_back_ticks(
    sink: TableSink, streams: Sequence[StreamNode], clock: int, causes: Int64s | None, services: Services
) -> None:
    """Withdraw the later ticks. If `causes` are given, the ticks of other rows stay, and sort at the clock."""
    table, writer = sink.table, services.writer
    sink.clock, sink.expired_before = clock, None
    sink.began = {oid: Offset(rows, time and min(time, clock)) for oid, (rows, time) in sink.began.items()}
    if table.replace:
        writer.delete(table.stored_name)
        sink.note_replaced_at_once(arrow_schema(table.columns).empty_table().append_column(KEY, numbered(NONE)))
        return
    name, order, last = (
        table.stored_name,
        identifier(ORDER),
        2 * clock + 1 - all(s.stream.stamped_at_end for s in streams),
    )
    kept = services.edits.stored(table.oid, "is_kept")
    later = " AND ".join([f"{order} > {last}", *(f"{order} NOT BETWEEN {low} AND {high}" for low, high in kept)])
    gone, supplied = later, None
    if causes is not None:
        cause, first = identifier(CAUSE), streams[0].stream
        is_gone = f"{order} % 2 = 0 OR {cause} IN (FROM {identifier(SUPPLIED)})"
        if first.archived:
            # The row that put the clock ahead may have been deleted since.
            is_gone += f" OR {cause} NOT IN (SELECT cqseq FROM {identifier(first.stored_name)} WHERE cqseq > 0)"
        gone += f" AND ({is_gone})"
        supplied = pa.table({CAUSE: causes})
    if sink.is_followed:
        names = identifiers(column.name for column in table.columns)
        sink.note_removed(writer.query(name, f"SELECT {names} FROM {identifier(name)} WHERE {gone}", supplied))
    writer.delete(name, gone, supplied)
    writer.execute(name, f"UPDATE {identifier(name)} SET {order} = {2 * clock + 1} WHERE {later}")
    writer.execute(EDITED_TABLE, forget_edits_sql(table, last, "NOT is_kept"))
