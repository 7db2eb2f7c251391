"""Which stored rows can go: those past their retention, and those of a log that no snapshot needs."""

import logging
from collections.abc import Iterable, Iterator

from tailrace.catalog.stored import EDITED_TABLE
from tailrace.duck.quoting import identifier
from tailrace.model.errors import SqlError
from tailrace.model.times import EARLIEST, FOREVER
from tailrace.plan.plans import ORDER
from tailrace.runtime.nodes.sources import Offset, Services, Source, wall_clock
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.storage.database import BEHIND, compare_time, one_of

log = logging.getLogger(__name__)

# Rows go in this many steps for each retention period. So which are gone does not depend on the batches.
_STEPS = 8
_SLICE_ROWS = 1 << 18


def cutoff(source: Source, fed: Offset | None = None) -> int | None:
    """Return the time before which its rows need not be kept, now or when it had `fed` so far.

    A clock that is ahead of the wall's may be wrong.
    """
    if not isinstance(source, StreamNode | TableSink):
        return None
    relation = source.stream if isinstance(source, StreamNode) else source.table
    if relation.retention is None or (clock := (fed or source.fed).clock) is None:
        return None
    step = max(1, relation.retention // _STEPS)
    return max(EARLIEST, (min(clock, wall_clock()) - relation.retention) // step * step)


def is_past(source: Source, fed: Offset) -> bool:
    """Might retention want to remove rows of an archive that come after this point?"""
    before = cutoff(source) if isinstance(source, StreamNode) else None
    return before is not None and (fed.clock is None or fed.clock < before)


def removal(source: Source, needed: list[Offset]) -> str | None:
    """Return SQL that removes what can go, given that the rows after each of `needed` must stay."""
    before = cutoff(source)
    if isinstance(source, TableSink) and before is not None:
        expired = f"DELETE FROM {identifier(source.table.stored_name)} WHERE {identifier(ORDER)} < {2 * before}"
        edits = f"DELETE FROM {EDITED_TABLE} WHERE target = {source.table.oid} AND high < {2 * before}"
        return edits if source.is_followed else f"{expired}; {edits}"
    if isinstance(source, StreamNode) and source.stream.archived:
        if before is None:
            return None
        # No row comes after a point that is older than the clock at that point.
        needed = needed + [backlog.delivered for backlog in source.backlogs.values() if backlog.reads_archive]
        before = min([before, *(EARLIEST if fed.clock is None else fed.clock for fed in needed)])
        source.removed_before = max(before, source.removed_before or EARLIEST)
        source.past.note_removed(source.removed_before, source.clock.state.origin)
        condition = compare_time(source.stream, "<", before)
        if needed and source.is_disordered:
            # But for a row that was behind.
            condition += f" AND cqseq <= {min(fed.rows for fed in needed)}"
        return f"DELETE FROM {identifier(source.stream.stored_name)} WHERE {condition}"
    condition = f"cqseq <= {min(fed.rows for fed in needed)}" if needed else "cqseq IS NOT NULL"
    if isinstance(source, StreamNode) and source.past.is_wanted:
        if source.past.kept_from <= EARLIEST:
            return None
        condition += f" AND {compare_time(source.stream, '<', source.past.kept_from)}"
    return source.log and f"DELETE FROM {identifier(source.log)} WHERE {condition}"


def replayed(source: Source, needed: list[Offset]) -> str | None:
    """Return SQL that forgets which clocks a stream's rows have met, but for those after each of `needed`."""
    if not (isinstance(source, StreamNode) and source.is_disordered and source.log):
        return None
    last = min((fed.rows for fed in needed), default=FOREVER)
    return f"DELETE FROM {BEHIND} WHERE {one_of('node', [source.node or ''])} AND cqseq <= {last}"


def expiring(nodes: Iterable[object]) -> list[TableSink]:
    """Return the followed tables that may have rows past their retention. `removal` leaves those to `expire`."""
    tables = (each for each in nodes if isinstance(each, TableSink) and each.is_followed)
    return [each for each in tables if cutoff(each) not in (None, each.expired_before)]


def expire(sink: TableSink, services: Services) -> Iterator[None]:
    """Remove a followed table's old rows as changes. After each slice, the caller runs the table and makes a mark."""
    sink.expired_before = before = cutoff(sink)
    assert before is not None
    old, table = f"{identifier(ORDER)} < {2 * before}", sink.table
    while True:
        services.writer.flush()
        last = services.storage.order_of_row(table, old, _SLICE_ROWS)
        condition = old if last is None else f"{identifier(ORDER)} <= {last}"
        if not len(rows := services.storage.rows_of(table, condition)):
            return
        try:
            services.writer.begin_with(f"DELETE FROM {identifier(table.stored_name)} WHERE {condition}")
        except SqlError as error:
            # A session may be correcting the very rows. The next step of the retention removes them.
            log.warning("old rows stay for now: %r", error.message)
            return
        sink.note_removed(rows)
        yield
