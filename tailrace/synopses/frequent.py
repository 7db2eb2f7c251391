"""The most frequent values, by Misra and Gries's counters, which stay within their bound however they are merged.

An entry is text: its counter, how often the value was seen while it had an entry, and the value as JSON.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.synopses.lists import nested, ranks, unnested

COUNTERS = 1024
DIGITS = 15


def pruned(lists: pa.Array) -> pa.Array:
    """Add up the entries for each value. Keep the highest counters, less the first that is left out."""
    totals = _entries(lists).group_by(["group", "value"], use_threads=False)
    entries = totals.aggregate([("counter", "sum"), ("seen", "sum")]).rename_columns(
        {"counter_sum": "counter", "seen_sum": "seen"}
    )
    entries = _ranked(entries, "counter", "seen")
    groups, counters = entries["group"].to_numpy(), entries["counter"].to_numpy()
    places, cuts = ranks(groups), np.zeros(len(lists), np.int64)
    cuts[groups[places == COUNTERS]] = counters[places == COUNTERS]
    kept = np.flatnonzero(places < COUNTERS)
    numbers = (pa.array((counters - cuts[groups])[kept]), entries["seen"].take(kept).combine_chunks())
    parts = [pc.utf8_lpad(each.cast(pa.string()), DIGITS, "0") for each in numbers]
    texts = pc.binary_join_element_wise(*parts, entries["value"].take(kept).combine_chunks(), "")
    return nested(texts, groups[kept], len(lists))


def top(lists: pa.Array, sizes: pa.Array) -> pa.Array:
    entries = _ranked(_entries(lists), "seen")
    groups = entries["group"].to_numpy()
    kept = np.flatnonzero(ranks(groups) < sizes.to_numpy()[groups])
    values, counts = (entries[name].take(kept).combine_chunks() for name in ("value", "seen"))
    objects = pc.binary_join_element_wise('{"value": ', values, ', "count": ', counts.cast(pa.string()), "}", "")
    joined = pc.binary_join(nested(objects, groups[kept], len(lists)), ", ")
    return pc.if_else(pc.equal(joined, ""), None, pc.binary_join_element_wise("[", joined, "]", ""))


def _entries(lists: pa.Array) -> pa.Table:
    texts, groups = unnested(lists)
    counter, seen = (pc.utf8_slice_codeunits(texts, at, at + DIGITS).cast(pa.int64()) for at in (0, DIGITS))
    values = pc.utf8_slice_codeunits(texts, 2 * DIGITS).cast(pa.string())
    return pa.table({"group": groups, "counter": counter, "seen": seen, "value": values})


def _ranked(entries: pa.Table, *counts: str) -> pa.Table:
    return entries.sort_by([("group", "ascending"), *((name, "descending") for name in counts), ("value", "ascending")])
