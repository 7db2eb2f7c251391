"""Reading a few records from each of many feeds in one pass, since a pass costs as much as thousands of rows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.readers import Reader
from tailrace.formats.text.records import Records


class Unread(NamedTuple):
    """Records that can be read later, as one batch, by any reader with the same `settings`."""

    records: Records
    reader: Reader
    settings: str


def read_together(all_unread: Sequence[Unread]) -> list[Decoded | Exception]:
    """Return what reading each alone gives or raises. They have the same settings, and MAX_REFUSALS lines at most."""
    runs = [each.records for each in all_unread]
    starts = [0, *accumulate(each.line_count for each in runs)]
    try:
        [whole] = all_unread[0].reader.read(Records(b"".join(each.data for each in runs), 0, starts[-1]))
    except Exception as fault:
        half = len(all_unread) // 2
        return read_together(all_unread[:half]) + read_together(all_unread[half:]) if half else [fault]
    lines = whole.row_lines
    firsts, first_refused = (np.searchsorted(each, starts).tolist() for each in (lines, whole.refused_lines))
    parts: list[Decoded | Exception] = []
    for index, records in enumerate(runs):
        first, after, shift = firsts[index], firsts[index + 1], records.first_line - starts[index]
        rows = whole.rows.slice(first, after - first)
        if after - first == records.line_count:
            parts.append(Decoded(rows, records.first_line))
        else:
            own = slice(first_refused[index], first_refused[index + 1])
            refusals = [replace(each, line=(each.line or 0) + shift) for each in whole.refusals[own]]
            refused = whole.refused_lines[own] + shift
            parts.append(Decoded(rows, lines[first:after] + shift, len(refusals), refusals, refused))
    return parts
