"""Sorting small numbers, searching and merging sorted ones, and going over ranges."""

from tailrace.kernels.calling import kernel
from tailrace.kernels.primitives import Floats, Int32s, Int64s, shift_right


@kernel
def spread(firsts: Int64s, counts: Int64s, numbers: Int64s) -> int:
    at = 0
    for each in range(len(counts)):
        for number in range(firsts[each], firsts[each] + counts[each]):
            numbers[at] = number
            at += 1
    return 0


@kernel
def copy_ranges(height: int, source: Int64s, firsts: Int64s, counts: Int64s, target: Int64s, places: Int64s) -> int:
    """Copy ranges of one matrix's columns to places in another."""
    source_width, target_width = len(source) // height, len(target) // height
    for each in range(len(counts)):
        for column in range(counts[each]):
            read, written = firsts[each] + column, places[each] + column
            for line in range(height):
                target[line * target_width + written] = source[line * source_width + read]
    return 0


@kernel
def counting_sort(codes: Int64s, least: int, places: Int32s, order: Int64s) -> int:
    """`places` has a zero for each number from the least code to the greatest."""
    for row in range(len(codes)):
        places[codes[row] - least] += 1
    total = 0
    for code in range(len(places)):
        places[code], total = total, total + places[code]
    for row in range(len(codes)):
        code = codes[row] - least
        order[places[code]] = row
        places[code] += 1
    return 0


@kernel
def search(edges: Int64s, values: Int64s, or_equal: int, shift: int, buckets: Int32s, counts: Int64s) -> int:
    """Count the sorted edges that are below each value, or equal too. Only those in the value's bucket are compared.

    A bucket spans 2**shift numbers. `buckets` starts as zeros, and is filled with how many edges come before each.
    """
    least, greatest = edges[0], edges[len(edges) - 1]
    for place in range(len(edges)):
        buckets[_bucket(edges[place], least, shift) + 1] = place + 1
    before = 0
    for bucket in range(len(buckets)):
        buckets[bucket] = before = max(before, buckets[bucket])
    for row in range(len(values)):
        value = values[row]
        if value < least or value > greatest:
            counts[row] = 0 if value < least else len(edges)
            continue
        bucket = _bucket(value, least, shift)
        if shift == 0:
            counts[row] = buckets[bucket + or_equal]
        else:
            counts[row] = first_above(edges, buckets[bucket], buckets[bucket + 1], value, or_equal)
    return 0


def _bucket(value: int, least: int, shift: int) -> int:
    return shift_right(value - least, shift)


def first_above(edges: Int64s, low: int, high: int, value: int, strictly: int) -> int:
    """Return the first place in [low, high) whose edge is above the value, or unless `strictly` at it. Else `high`."""
    while low < high:
        middle = (low + high) >> 1
        if edges[middle] < value or (strictly and edges[middle] == value):
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def merge_pairs(ones: Int64s, others: Int64s, merged: Int64s, places_of_ones: Int64s, places_of_others: Int64s) -> int:
    """Merge two sorted lists of pairs, and count the result. The nth equal pair of one is the nth of the other."""
    one = other = count = 0
    while one < len(ones) or other < len(others):
        takes_one, takes_other = one < len(ones), other < len(others)
        if takes_one and takes_other:
            part = 1 if ones[one] == others[other] else 0
            takes_one, takes_other = ones[one + part] <= others[other + part], others[other + part] <= ones[one + part]
        if takes_one:
            merged[2 * count], merged[2 * count + 1], places_of_ones[one >> 1] = ones[one], ones[one + 1], count
            one += 2
        if takes_other:
            merged[2 * count], merged[2 * count + 1] = others[other], others[other + 1]
            places_of_others[other >> 1] = count
            other += 2
        count += 1
    return count


@kernel
def sweep_groups(
    enters: Int64s,
    leaves: Int64s,
    middles: Int64s,
    never: int,
    groups: Int64s,
    ticks: Int64s,
    firsts: Int64s,
    afters: Int64s,
    sizes: Int64s,
) -> int:
    """List each group's ticks at which rows enter or leave, with the range that it then has. Return how many.

    A group is its rows that were there and leave, a `middle` that stands for all that stay, and the rows that enter.
    Only those have a tick in `enters`. `sizes` gets how many rows it has gained.
    """
    count = first = 0
    for group in range(len(middles)):
        middle, after, size = middles[group], middles[group] + 1, 0
        while True:
            leaving = first + (first == middle)
            tick = min(_entering(enters, after, never), leaves[leaving] if leaving < after else never)
            if tick == never:
                break
            while _entering(enters, after, never) == tick:
                after, size = after + 1, size + 1
            while leaving < after and leaves[leaving] == tick:
                first, size = leaving + 1, size - 1
                leaving = first + (first == middle)
            groups[count], ticks[count], firsts[count], afters[count], sizes[count] = group, tick, first, after, size
            count += 1
        first = after
    return count


def _entering(enters: Int64s, at: int, never: int) -> int:
    return int(enters[at]) if at < len(enters) and enters[at] >= 0 else never


@kernel
def sum_ranges(pairs: Floats, firsts: Int64s, afters: Int64s, suffixes: Floats, sums: Floats) -> int:
    """Add up ranges of pairs of floats, with no subtraction. It takes one pass while neither of their ends moves back.

    A range is a suffix of [start, middle), whose sums are in `suffixes`, and [middle, end), which has a running sum.
    """
    start = middle = end = 0
    one = other = -0.0
    for each in range(len(firsts)):
        first, after = firsts[each], max(firsts[each], afters[each])
        if not start <= first < middle or after < end:
            one = other = -0.0
            for at in range(after - 1, first - 1, -1):
                suffixes[2 * at] = one = one + pairs[2 * at]
                suffixes[2 * at + 1] = other = other + pairs[2 * at + 1]
            start, middle, end, one, other = first, after, after, -0.0, -0.0
        while end < after:
            one, other, end = one + pairs[2 * end], other + pairs[2 * end + 1], end + 1
        sums[2 * each] = suffixes[2 * first] + one if first < after else -0.0
        sums[2 * each + 1] = suffixes[2 * first + 1] + other if first < after else 0.0
    return 0
