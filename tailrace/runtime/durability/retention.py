"""Which stored rows can go: those past their retention, and those of a log that no snapshot needs."""

from tailrace.duck.quoting import identifier
from tailrace.model.times import EARLIEST
from tailrace.plan.plans import ORDER
from tailrace.runtime.nodes.sources import Offset, Source, wall_clock
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.storage.database import compare_time

# Rows go in this many steps for each retention period. So which are gone does not depend on the batches.
_STEPS = 8


def cutoff(source: Source) -> int | None:
    """Return the time before which its rows need not be kept. A clock that is ahead of the wall's may be wrong."""
    if not isinstance(source, StreamNode | TableSink):
        return None
    relation = source.stream if isinstance(source, StreamNode) else source.table
    if relation.retention is None or (clock := source.fed.clock) is None:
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
        return f"DELETE FROM {identifier(source.table.stored_name)} WHERE {identifier(ORDER)} < {2 * before}"
    if isinstance(source, StreamNode) and source.stream.archived:
        if before is None:
            return None
        # No row comes after a point that is older than the clock at that point.
        needed = needed + [backlog.delivered for backlog in source.backlogs.values()]
        before = min([before, *(EARLIEST if fed.clock is None else fed.clock for fed in needed)])
        source.removed_before = max(before, source.removed_before or EARLIEST)
        return f"DELETE FROM {identifier(source.stream.stored_name)} WHERE {compare_time(source.stream, '<', before)}"
    condition = f"cqseq <= {min(fed.rows for fed in needed)}" if needed else "cqseq IS NOT NULL"
    return source.log and f"DELETE FROM {identifier(source.log)} WHERE {condition}"
