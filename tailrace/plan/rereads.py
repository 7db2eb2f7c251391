"""The plan of an OVER along a stream that is computed from its frame's rows, and not from partial aggregates."""

from dataclasses import dataclass

from tailrace.model.definitions import Column

INSTANT = "#instant"
"""A row's CQTIME, in microseconds."""
IS_NEW = "#new"
TURN = "#turn"
"""Numbers the rows of one call so that each key's are in stream order."""


@dataclass(frozen=True)
class Reread:
    """Rows are kept with their `columns`, cqseq, KEY and INSTANT. Each SQL reads ROWS.

    `key_sql` returns INDEX and KEY for each new row that counts, and fails where an argument does.
    `value_sql` returns the `value` of each row that IS_NEW, and `keep_sql` whether a later frame may hold each row.
    Both go by TURN. No frame holds a row that is more than `reach` older than its own.
    If it `copies_frames`, `value_sql` takes memory for each row of each new row's frame.
    """

    columns: tuple[Column, ...]
    value: Column
    key_sql: str
    value_sql: str
    keep_sql: str | None
    reach: int | None
    copies_frames: bool
