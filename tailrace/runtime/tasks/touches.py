"""The rows that change a stream's past, as its readers must take them: behind the clock, withdrawn or put back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tailrace.engine.streams.release import Release, places_of
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import Int64s, instants
from tailrace.runtime.nodes.stream import StreamNode


@dataclass(frozen=True)
class Touch:
    """Each row has a place, and the clock that it `met`. There are no `rows` where the stream has lost them."""

    stream: StreamNode
    rows: pa.Table | None
    places: Int64s
    met: Int64s
    cqseqs: Int64s
    is_revision: bool = False
    is_correction: bool = False
    is_lost: bool = False
    is_range: bool = False
    """It stands for rows at any place from its first to its last."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, which: np.ndarray) -> "Touch":
        return replace(self, rows=None, places=self.places[which], met=self.met[which], cqseqs=self.cqseqs[which])

    @property
    def cause(self) -> tuple[StreamNode, Int64s | None]:
        """What `note_missed` is to be called on, and with."""
        return self.stream, None if self.is_revision and not self.is_correction else self.cqseqs


def touches_of(stream: StreamNode, release: Release) -> Iterator[Touch]:
    if release.behind:
        rows, behind = release.stragglers
        yield Touch(stream, rows, behind.places, behind.met, instants(rows[CQSEQ.name]))
    if not (revision := release.revision) or revision.is_reset:
        return
    if len(rows := pa.concat_tables([revision.removed, revision.added])):
        met, cqseqs = np.full(len(rows), release.clock), instants(rows[CQSEQ.name])
        yield Touch(stream, rows, places_of(rows, stream.stream), met, cqseqs, True, revision.is_correction)
    if count := len(revision.lost):
        yield Touch(stream, None, revision.lost, np.full(count, release.clock), -np.arange(count), True, is_lost=True)


def touch_at(stream: StreamNode, places: Int64s) -> Touch:
    """Stand in for the rows that changed these places while a task was still reading its history."""
    return Touch(stream, None, places, np.full(len(places), stream.fed.clock), -np.arange(len(places)), True)
