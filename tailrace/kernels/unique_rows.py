"""Applying rows to a table's keys one after another, to find those that stand and those that a key refuses."""

from tailrace.kernels.calling import kernel
from tailrace.kernels.primitives import Int64s

ADD, REPLACE, DELETE = 0, 1, 2


@kernel
def apply_in_order(actions: Int64s, codes: Int64s, holders: Int64s, latest: Int64s, clashes: Int64s) -> int:
    """`codes` has a line for each key, with each row's value as a number below the count of rows, or -1 for NULL.

    The first key says which row is replaced, and is never NULL. `latest` gets the last good row for each of its values,
    and `clashes` the key that refuses each row. These two and `holders`, which is as long as `codes`, start as -1.
    """
    count = len(actions)
    for row in range(count):
        own, old = codes[row], latest[codes[row]]
        is_there = old >= 0 and actions[old] != DELETE
        if actions[row] == ADD and is_there:
            clashes[row] = 0
        for line in range(count, len(codes), count):
            if clashes[row] < 0 and actions[row] != DELETE and codes[line + row] >= 0:
                holder = holders[line + codes[line + row]]
                clashes[row] = line // count if holder >= 0 and holder != own else -1
        if clashes[row] >= 0:
            continue
        for line in range(count, len(codes), count):
            if is_there and codes[line + old] >= 0:
                holders[line + codes[line + old]] = -1
            if actions[row] != DELETE and codes[line + row] >= 0:
                holders[line + codes[line + row]] = own
        latest[own] = row
    return 0
