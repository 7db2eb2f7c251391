"""What a stream gives its readers each time that it runs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.model.definitions import CQSEQ, Stream
from tailrace.model.times import Int64s, instants
from tailrace.state.arrays import NONE


@dataclass(frozen=True)
class Behind:
    """The rows of a release that came from behind the clock: their indexes, their own places, and the clocks they met.

    A `tag` says whom to tell if a query misses the row.
    """

    at: Int64s
    places: Int64s
    met: Int64s
    tags: Int64s

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, which: Int64s) -> "Behind":
        return Behind(self.at[which], self.places[which], self.met[which], self.tags[which])


NONE_BEHIND = Behind(NONE, NONE, NONE, NONE)


@dataclass(frozen=True)
class Revision:
    """Released rows that are withdrawn, and those that take their place, all with their cqseq.

    `places` are sorted, and have those of all these rows. At the `lost` ones, the stream could not tell what has
    changed. A `correction` is a user's UPDATE or DELETE. Any other comes from a revised tick.
    """

    removed: pa.Table
    added: pa.Table
    places: Int64s
    lost: Int64s = field(default_factory=lambda: NONE)
    is_correction: bool = False
    is_reset: bool = False
    """The clock has gone back to before these rows. Queries have gone back with it, so this is for views alone."""


@dataclass(frozen=True)
class Release:
    """The rows that the clock has reached, in the order of their cqseq, and where the clock now stands.

    A row's `place` decides its windows. It is its time, or just before that if the time is a window's end. The
    `places` here never fall, since a row that is `behind` has that of the clock which it met.
    """

    rows: pa.Table
    places: Int64s
    clock: int
    origin: int | None
    had_waited: bool = False
    """Some of the rows were left waiting by an earlier release."""
    left_waiting: pa.Table | None = None
    """The rows accepted since the release before that must still wait."""
    replayed: bool = False
    """The rows come from the archive."""
    behind: Behind = NONE_BEHIND
    revision: Revision | None = None
    """It follows the rows, and may withdraw some of them."""
    memo: dict[Any, Any] = field(default_factory=dict)
    """What one operator has computed while taking this in, for the others."""

    @property
    def last_cqseq(self) -> int:
        return int(self.rows[CQSEQ.name][-1].as_py()) if self.rows.num_rows else 0

    @property
    def in_time(self) -> "Release":
        """The same without the rows that are behind."""
        return self._without_behind if self.behind else self

    def cut_before(self, cqseq: int) -> tuple["Release", "Release"]:
        """Return two releases that have the same effect. Both must have rows."""
        at = int(np.searchsorted(instants(self.rows[CQSEQ.name]), cqseq))
        early, late = (self.behind[np.flatnonzero(which)] for which in (self.behind.at < at, self.behind.at >= at))
        first = Release(self.rows[:at], self.places[:at], int(self.places[at]), self.origin, behind=early)
        behind = replace(late, at=late.at - at)
        return first, replace(self, rows=self.rows[at:], places=self.places[at:], behind=behind, memo={})

    @cached_property
    def _without_behind(self) -> "Release":
        kept = np.ones(len(self.places), bool)
        kept[self.behind.at] = False
        rows = self.rows.filter(pa.array(kept))
        return replace(self, rows=rows, places=self.places[kept], behind=NONE_BEHIND, memo={})

    @cached_property
    def stragglers(self) -> tuple[pa.Table, Behind]:
        """The rows that are behind, in stream order."""
        behind = self.behind[np.argsort(self.behind.places, kind="stable")]
        return self.rows.take(behind.at), behind


def places_of(rows: pa.Table, stream: Stream) -> Int64s:
    times = instants(rows[stream.time_column])
    return times - 1 if stream.stamped_at_end else times


def released(rows: pa.Table, stream: Stream, due: Int64s, tags: Int64s | None, clock: int) -> Release:
    """Take the time at which each row was `due`: its own, or if it was behind, the clock that it met."""
    places = places_of(rows, stream)
    if tags is None:
        return Release(rows, places, clock, None)
    due_places = due - stream.stamped_at_end
    at = np.flatnonzero(due_places > places)
    return Release(rows, due_places, clock, None, behind=Behind(at, places[at], due[at], tags[at]))
