"""Going through each key's rows in their order of arrival.

For frames of time, the rows from the id `first` on have `times`, `codes` and `nexts`: the id of the key's next row.
By code, `oldest` and `newest` are the ends of that list.
"""

from tailrace.kernels.calling import kernel
from tailrace.kernels.primitives import Int64s

NO_ROW = -1


@kernel
def enter_frames(
    first: int,
    times: Int64s,
    codes: Int64s,
    nexts: Int64s,
    oldest: Int64s,
    newest: Int64s,
    edges: Int64s,
    starts: Int64s,
    gone: Int64s,
    gone_at: Int64s,
) -> int:
    """Link the last rows, one for each edge. Each pushes out its key's rows before its edge. Return how many go."""
    count, held = 0, len(times) - len(edges)
    for row in range(len(edges)):
        code, own = codes[held + row], first + held + row
        start = oldest[code]
        if start == NO_ROW:
            start = own
        else:
            nexts[newest[code] - first] = own
        while start < own and times[start - first] < edges[row]:
            gone[count], gone_at[count] = start, row
            count += 1
            start = nexts[start - first]
        oldest[code], newest[code], starts[row] = start, own, start
    return count


@kernel
def drop_old_rows(
    first: int, times: Int64s, codes: Int64s, nexts: Int64s, oldest: Int64s, edge: int, was_held: Int64s
) -> int:
    """Unlink the rows up to the first that is not before the edge, and return how many those are."""
    for row in range(len(times)):
        if times[row] >= edge:
            return row
        was_held[row] = 0
        if oldest[codes[row]] == first + row:
            oldest[codes[row]], was_held[row] = nexts[row], 1
    return len(times)


@kernel
def mark_overtaken(times: Int64s, codes: Int64s, newest: Int64s, is_missed: Int64s) -> int:
    """Mark each row that has a newer one before it in any of its partitions. A marked row joins none of them.

    `codes` has a line for each way of partitioning the rows, with -1 for a row that is in no partition.
    """
    size = len(times)
    for row in range(size):
        for at in range(row, len(codes), size):
            if codes[at] >= 0 and newest[codes[at]] > times[row]:
                is_missed[row] = 1
        if is_missed[row] == 0:
            for at in range(row, len(codes), size):
                if codes[at] >= 0:
                    newest[codes[at]] = times[row]
    return 0
