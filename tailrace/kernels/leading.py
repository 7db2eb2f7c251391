"""The first rows of sorted groups, as rows come and go."""

from tailrace.kernels.calling import kernel
from tailrace.kernels.primitives import Int64s, leading_zeros


@kernel
def lead(
    ranks: Int64s,
    counts: Int64s,
    lows: Int64s,
    highs: Int64s,
    most: int,
    tree: Int64s,
    causes: Int64s,
    moved: Int64s,
    moved_counts: Int64s,
) -> int:
    """Apply changes in turn, and note how each changes the first `most` rows of its group.

    Change i adds `counts[i]` copies of the row `ranks[i]`, whose group has the ranks [lows[i], highs[i]). `tree` starts
    as zeros, and is a Fenwick tree of how many copies each rank has. Return how many notes there are, even if they do
    not fit.
    """
    size = 0
    for change in range(len(ranks)):
        rank, count = ranks[change], counts[change]
        base = _below(tree, lows[change])
        start = _below(tree, rank)
        room, copies = max(most - (start - base), 0), _below(tree, rank + 1) - start
        shown = min(room, copies + count) - min(room, copies)
        if count < 0:
            _add(tree, rank, count)
        if shown:
            size = _note(size, change, rank, shown, causes, moved, moved_counts)
            # As many rows cross the limit the other way.
            place, end = base + most - abs(shown), min(base + most, _below(tree, highs[change]))
            while place < end:
                other = _rank_at(tree, place)
                after = min(end, _below(tree, other + 1))
                crossing = after - place if shown < 0 else place - after
                size, place = _note(size, change, other, crossing, causes, moved, moved_counts), after
        if count > 0:
            _add(tree, rank, count)
    return size


def _note(size: int, change: int, rank: int, count: int, causes: Int64s, moved: Int64s, counts: Int64s) -> int:
    if size < len(causes):
        causes[size], moved[size], counts[size] = change, rank, count
    return size + 1


def _add(tree: Int64s, rank: int, count: int) -> None:
    while rank < len(tree):
        tree[rank] += count
        rank |= rank + 1


def _below(tree: Int64s, rank: int) -> int:
    total = 0
    while rank > 0:
        total += tree[rank - 1]
        rank &= rank - 1
    return total


def _rank_at(tree: Int64s, place: int) -> int:
    rank, step = 0, 1 << (63 - leading_zeros(len(tree)))
    while step:
        if rank + step <= len(tree) and tree[rank + step - 1] <= place:
            rank += step
            place -= tree[rank - 1]
        step >>= 1
    return rank
