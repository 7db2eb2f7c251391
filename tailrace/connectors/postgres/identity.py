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
    is_written_anew: bool
    """Each row was written since it was counted. A view cannot show that."""
    has_same_times: bool
    """The key is a time, and each span has as many rows as before."""


def judge(old: Storage, new: Storage, evidence: Evidence, was_emptied: bool) -> Verdict:
    """Values repeat, so equal witnesses prove little. They never outweigh a restart, nor a witness that differs."""
    same, changed = evidence.same_witnesses, evidence.changed_witnesses
    if old.table != new.table:
        # A table that took over the sequence, as one made with LIKE does, cannot have used a key again.
        has_same_sequence = new.sequences is not None and (old.database, old.sequences) == (new.database, new.sequences)
        is_copy = not changed and (same or (has_same_sequence and not was_emptied))
        return Verdict.SAME_ROWS if is_copy else Verdict.OTHER_ROWS
    has_new_files = old.files != new.files
    was_converted = (old.key_type, old.persistence) != (new.key_type, new.persistence)
    was_restarted = old.sequences != new.sequences and not was_converted
    if was_restarted and (was_emptied or evidence.is_written_anew or (has_new_files and not evidence.has_survivors)):
        return Verdict.OTHER_ROWS
    was_altered = was_converted or old.columns != new.columns
    was_rewritten = was_altered or evidence.has_survivors
    if was_emptied or (has_new_files and evidence.is_written_anew and not was_rewritten):
        return Verdict.SAME_ROWS if same and not changed else Verdict.OTHER_ROWS
    if same or not (has_new_files or was_restarted):
        return Verdict.SAME_ROWS
    # No witness is left. Either all were updated, converted or deleted, or the table was truncated.
    if was_rewritten:
        return Verdict.SAME_ROWS if new.sequences or (was_altered and evidence.has_same_times) else Verdict.DOUBTFUL
    return Verdict.DOUBTFUL if new.sequences and not was_restarted else Verdict.OTHER_ROWS
