"""Whether a table still holds the rows that were read, after its storage has changed or it was seen empty.

The catalogs cannot say it alone: VACUUM FULL gives new files just as TRUNCATE does, and a restore makes a new table.
"""

from dataclasses import dataclass
from enum import Enum, auto

from tailrace.connectors.postgres.catalog import Storage


class Verdict(Enum):
    SAME_ROWS = auto()
    OTHER_ROWS = auto()
    """The keys have started again, so the table must be read from its beginning."""
    DOUBTFUL = auto()
    """The rows were probably updated, but may have been replaced."""


@dataclass(frozen=True)
class Evidence:
    """What the rows up to the position say. A witness whose key is gone says nothing."""

    same_witnesses: int
    changed_witnesses: int
    has_survivors: bool
    """Some row is older than the table's entry in the catalog, as after VACUUM FULL but not after TRUNCATE."""


def judge(old: Storage, new: Storage, evidence: Evidence, was_emptied: bool) -> Verdict:
    is_same_table = old.table == new.table
    was_restarted = is_same_table and old.sequences != new.sequences and old.key_type == new.key_type
    if was_restarted and old.files != new.files and evidence.changed_witnesses > evidence.same_witnesses:
        return Verdict.OTHER_ROWS
    if evidence.same_witnesses:
        may_be_replaced = was_emptied or was_restarted or not is_same_table
        return Verdict.DOUBTFUL if evidence.changed_witnesses and may_be_replaced else Verdict.SAME_ROWS
    if was_emptied or was_restarted or not is_same_table:
        return Verdict.OTHER_ROWS
    # No witness is left, but it is the same table. Either all were updated or deleted, or it was truncated.
    was_rewritten = old.columns != new.columns or evidence.has_survivors
    if new.sequences:
        return Verdict.SAME_ROWS if was_rewritten else Verdict.DOUBTFUL
    return Verdict.DOUBTFUL if was_rewritten else Verdict.OTHER_ROWS
