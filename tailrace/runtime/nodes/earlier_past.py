"""A stream's past as it was at an earlier round, for a task that is behind."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from tailrace.engine.streams.release import Release, places_of
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import FOREVER, instants
from tailrace.runtime.nodes.stream_past import StreamPast


class EarlierPast:
    """It ends at the row `last`, and still has those that later revisions have `withdrawn`."""

    def __init__(self, past: StreamPast, last: int, withdrawn: Callable[[], list[pa.Table]]) -> None:
        self._past, self._last, self._withdrawn = past, last, withdrawn
        self.has_rows_from = past.has_rows_from

    def read(
        self, since: int, until: int, columns: Sequence[str], after: int = 0, last: int = FOREVER
    ) -> Iterator[Release]:
        """See `StreamPast.read`. More rows may be withdrawn between two slices."""
        last = min(last, self._last)
        for release in self._past.read(since, until, columns, after, last):
            if withdrawn := self._withdrawn():
                rows = pa.concat_tables([each.select(release.rows.column_names) for each in withdrawn])
                places, cqseqs = places_of(rows, self._past.stream), instants(rows[CQSEQ.name])
                is_wanted = (since <= places) & (places < release.clock) & (after < cqseqs) & (cqseqs <= last)
                rows = pa.concat_tables([release.rows, rows.filter(pa.array(is_wanted)).cast(release.rows.schema)])
                release = self._past.in_order(rows, release.clock)
            yield release
            since = release.clock
