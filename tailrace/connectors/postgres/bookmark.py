"""A PostgreSQL source's position: the last key that it read, and a summary of the rows up to that key.

The summary cuts the keys into spans, which are the longer the older they are:

    keys    1 | 2 ... 640 | 641 ... 896 | 897 ... 990 | 991 ... 999 | 1000

Counting a span again shows whether rows have appeared in it since. The row at each span's end is a witness: if the
witnesses have changed, the table may be another.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tailrace.catalog.records import from_plain, to_plain
from tailrace.connectors.postgres.catalog import Storage
from tailrace.model.connectors import Position

_MOST_SPANS = 24
_MARKED_XIDS = 200


@dataclass(frozen=True)
class Snapshot:
    """As txid_current_snapshot() spells it: xmin:xmax:open,open."""

    text: str

    @property
    def xmax(self) -> int:
        return int(self.text.split(":")[1])

    @property
    def first_marked(self) -> int:
        """A snapshot lists no open subtransaction, and on a standby nothing. So the latest xids are noted by row."""
        return max(int(self.text.split(":")[0]), self.xmax - _MARKED_XIDS)


@dataclass(frozen=True)
class Span:
    """The rows whose keys are above those of the span before, and at most `end`, when they were last counted."""

    end: str
    rows: int = 0
    key_sum: int = 0
    """The sum of the hashes of their keys."""
    witness: int | None = None
    """The hash of the columns that are read, in a row whose key is `end`."""
    has_lost_rows: bool = False
    """If so, a row that appears may be one that was read, deleted and restored."""
    snapshot: str | None = field(default=None, compare=False)
    """The one that they were counted in. A view's spans have none."""
    marks: list[int] = field(default_factory=list, compare=False)
    """Their xids from `Snapshot.first_marked` on. In the last span of a view, the hashes of the rows instead."""
    whole_witness: int | None = None
    """The hash of all columns of such a row. A view's spans have none."""

    def joined(self, later: "Span") -> "Span":
        marks = []
        if later.snapshot:
            first = Snapshot(later.snapshot).first_marked
            marks = sorted(mark for mark in {*self.marks, *later.marks} if mark >= first)
        return replace(
            later,
            rows=self.rows + later.rows,
            key_sum=self.key_sum + later.key_sum,
            has_lost_rows=self.has_lost_rows or later.has_lost_rows,
            marks=marks,
        )


@dataclass(frozen=True)
class Recount:
    """A span as it was and as it is. The `fresh` rows were inserted or updated in between."""

    after: str | None
    """The end of the span before it."""
    before: Span
    now: Span
    fresh_rows: int
    fresh_key_sum: int

    def late_rows(self, has_same_key_type: bool) -> int:
        """At least this many have appeared. A key of another type may have another hash."""
        if self.now.rows == self.before.rows and has_same_key_type:
            return int(self.now.key_sum != self.before.key_sum)
        return max(0, self.now.rows - self.before.rows)

    @property
    def fresh_rows_are_late(self) -> bool:
        """True if the other rows are exactly those that were read, so that no fresh row is an updated one."""
        others = self.now.rows - self.fresh_rows, self.now.key_sum - self.fresh_key_sum
        is_exact = others == (self.before.rows, self.before.key_sum)
        return self.fresh_rows > 0 and is_exact and not self.before.has_lost_rows


@dataclass(frozen=True)
class Bookmark:
    column: str
    """The option `key`."""
    spans: tuple[Span, ...] = ()
    storage: Storage | None = None
    """That of the table when the spans were counted. It is None before the first poll."""
    was_emptied: bool = False
    """All rows up to the key were seen to be gone. The spans are kept, since a restore may bring them back."""
    held: str | None = None
    """The keys whose rows are counted, but wait for older rows with higher keys. It is the text of an array."""
    table: str | None = None
    """The name that the option `table` gave."""

    @classmethod
    def of(cls, position: Position | None, column: str) -> "Bookmark":
        if not position or (position["key"] is None and not position.get("storage")):
            return cls(column)
        if "spans" not in position:
            # Format 1 has only the key, and names the column in its text for people.
            shown_column = position.get("shown", "").removesuffix(f" = {position['key']}")
            return cls(shown_column or column, (Span(position["key"]),))
        stored = from_plain(cls, position)
        return stored if stored.spans else replace(stored, column=column)

    def as_position(self, obstacle: str | None) -> Position:
        read = None if self.key is None else f"{self.column} = {self.key}"
        shown = "; ".join(filter(None, (read, obstacle and f"waiting for {obstacle}")))
        return to_plain(self) | {"key": self.key, "shown": shown}

    @property
    def key(self) -> str | None:
        return self.spans[-1].end if self.spans else None

    def start_of_latest(self, rows: int) -> int:
        """Return the index from which the spans have at most so many rows, or else that of the last span."""
        start = len(self.spans) - 1
        while start > 0 and sum(span.rows for span in self.spans[start - 1 :]) <= rows:
            start -= 1
        return start


def thinned(spans: Sequence[Span]) -> tuple[Span, ...]:
    """Join the neighbours that are smallest for their age. The first and the last key keep spans of their own."""
    kept = list(spans)

    def cost(index: int) -> tuple[bool, float]:
        earlier, later, *newer = kept[index:]
        size = (earlier.rows + later.rows) / (1 + sum(span.rows for span in newer))
        return earlier.has_lost_rows != later.has_lost_rows, size

    while len(kept) > _MOST_SPANS:
        index = min(range(1, len(kept) - 2), key=cost)
        kept[index : index + 2] = [kept[index].joined(kept[index + 1])]
    return tuple(kept)
