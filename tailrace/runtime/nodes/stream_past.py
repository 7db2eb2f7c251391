"""A stream's released rows by their time, for the readers that must go over them again.

An archive has them, and so has a log. Any other stream keeps them in a trace, as far back as a reader asks.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import conform
from tailrace.duck.quoting import identifier, identifiers
from tailrace.engine.streams.release import Release, places_of
from tailrace.model.definitions import CQSEQ, Stream, arrow_schema
from tailrace.model.times import EARLIEST, FOREVER, LATEST, instants
from tailrace.runtime.storage.database import Progress, among_times, compare_time
from tailrace.runtime.storage.writer import Writer
from tailrace.state import stateful
from tailrace.state.arrays import is_sorted
from tailrace.state.ranges import Ranges
from tailrace.state.trace import Piece, Trace

_SLICE_ROWS = 1 << 19
# Rows go in about this many steps, since each costs a log a DELETE.
_STEPS = 8


class StreamPast:
    """It has all rows from the place `kept_from` on, and all that were released after the row `trimmed_at`."""

    def __init__(self, stream: Stream, table: str | None, writer: Writer, progress: Progress) -> None:
        self.stream, self.table, self._writer = stream, table, writer
        self.kept_from: int = -FOREVER
        self.trimmed_at: int = 0
        self.is_wanted = False
        self._rows = self._no_rows()
        if table and "past" in progress:
            self.kept_from, self.trimmed_at = progress["past"]
        elif stream.archived:
            self.note_removed(progress.get("removed_before"), progress.get("clock", {}).get("origin"))
        elif released := progress.get("clock", {}).get("released"):
            self.kept_from, self.trimmed_at = progress["clock"]["clock"] + 1, released

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes

    def progress(self) -> list[int]:
        return [self.kept_from, self.trimmed_at]

    def has_rows_from(self, place: int, after: int = 0) -> bool:
        """For a reader that sees only the rows `after` some cqseq."""
        return place >= self.kept_from or after >= self.trimmed_at

    def earliest(self, after: int) -> int:
        """Return the place from which it has all the rows after some cqseq."""
        return -FOREVER if after >= self.trimmed_at else self.kept_from

    def note_removed(self, before: int | None, origin: int | None) -> None:
        """Retention has taken an archive's rows before this time, if it had any so early."""
        if before is not None and origin is not None and origin < before:
            self.kept_from, self.trimmed_at = before, FOREVER

    def alter(self, stream: Stream, rows: pa.Table) -> None:
        """The rows are those in memory, with the new columns."""
        self.stream = stream
        self.restore(rows)

    def add(self, rows: pa.Table) -> None:
        if self.table:
            self._writer.append(self.table, rows)
        elif self.is_wanted:
            self._rows.add(places_of(rows, self.stream), rows)

    def keep_from(self, place: int | None, clock: int, released: int) -> None:
        """Let an unarchived stream's earlier rows go, or with None, all. A log's are deleted later."""
        if place is None:
            self.kept_from, self.trimmed_at, self._rows.pieces = clock + 1, released, []
        elif place - self.kept_from > (clock - place) // _STEPS:
            self.kept_from, self.trimmed_at = place, released
            self._rows.keep(low=place)

    def in_memory(self) -> pa.Table:
        return self._rows.between().rows

    def restore(self, rows: pa.Table) -> None:
        self._rows = self._no_rows()
        self._rows.add(places_of(rows, self.stream), rows)

    def save(self) -> dict[str, pa.Table]:
        return dict(stateful.save(self._rows, "past"))

    def load(self, saved: dict[str, pa.Table]) -> None:
        stateful.restore(self._rows, saved, "past")

    def read(
        self, since: int, until: int, columns: Sequence[str] | None = None, after: int = 0, last: int = FOREVER
    ) -> Iterator[Release]:
        """Yield the rows with a place in [since, until) and a cqseq in (after, last], in stream order.

        Each slice has the end of its places as its clock. The last has `until`, and may be empty.
        """
        wanted = None if columns is None else {*columns, self.stream.time_column, CQSEQ.name}
        schema = arrow_schema(each for each in (*self.stream.columns, CQSEQ) if wanted is None or each.name in wanted)
        if self.table is None:
            for run, end in self._rows.slices(since, until):
                rows, numbers = run.rows.select(schema.names), instants(run.rows[CQSEQ.name])
                yield self.in_order(rows.filter(pa.array((after < numbers) & (numbers <= last))), end)
            return
        source = self._source(since, until, after, last)
        time = f"epoch_us({identifier(self.stream.time_column)}) - {int(self.stream.stamped_at_end)}"
        count, low, high = self._values(f"SELECT count(*), min({time}), max({time}) {source}")
        if count > _SLICE_ROWS and low < high:
            parts = min(count // _SLICE_ROWS + 1, high - low + 1)
            edges = [since, *(low + (high - low + 1) * part // parts for part in range(1, parts)), until]
            for start, end in pairwise(edges):
                yield from self.read(start, end, columns, after, last)
        elif count:
            rows = self._writer.query(self.table, f"SELECT {identifiers(schema.names)} {source}")
            yield self.in_order(conform(rows, schema), until)
        else:
            yield self.in_order(schema.empty_table(), until)

    def slice_after(
        self, after: int, since: int, most: int, last: int, columns: list[str] | None
    ) -> tuple[Release, int]:
        """Return about `most` of an archive's next rows in stream order, and the cqseq up to which all have come."""
        until, time = FOREVER, f"epoch_us({identifier(self.stream.time_column)})"
        if last - after > most:
            [newest] = self._values(f"SELECT max({time}) {self._source(-FOREVER, FOREVER, after, after + most)}")
            until = max(since + 1, -FOREVER if newest is None else newest - self.stream.stamped_at_end)
        release = next(self.read(since, until, columns, after, last))
        [following] = self._values(f"SELECT min(cqseq) {self._source(release.clock, FOREVER, after, last)}")
        return release, last if following is None else following - 1

    def last_cqseq(self) -> int:
        """Return that of the last row which its table has, or 0."""
        return self._values(f"SELECT coalesce(max(cqseq), 0) FROM {identifier(self.table)}")[0] if self.table else 0

    def withdraw(self, times: Ranges) -> pa.Table:
        """Remove the rows that have these times, and return them."""
        lag, schema = self.stream.stamped_at_end, arrow_schema([*self.stream.columns, CQSEQ])
        if self.table is None:
            rows = self._rows.between(times.low - lag, times.high - lag + 1)
            is_hit = times.holds(rows.keys + lag)
            left = rows[np.flatnonzero(~is_hit)]
            self._rows.replace(times.low - lag, times.high - lag + 1, [Piece.of(left)] if len(left) else [])
            return rows.rows.filter(pa.array(is_hit))
        parts = [schema.empty_table()]
        for condition in among_times(self.stream, times):
            sql = f"SELECT {identifiers(schema.names)} FROM {identifier(self.table)} WHERE {condition}"
            parts.append(conform(self._writer.query(self.table, sql), schema))
            self._writer.delete(self.table, condition)
        return pa.concat_tables(parts)

    def _no_rows(self) -> Trace[pa.Table]:
        return Trace(arrow_schema([*self.stream.columns, CQSEQ]).empty_table())

    def _source(self, since: int, until: int, after: int, last: int) -> str:
        assert self.table
        lag, conditions = self.stream.stamped_at_end, [f"cqseq > {after} AND cqseq <= {last}"]
        conditions += [compare_time(self.stream, ">=", min(since + lag, LATEST + 1))] if since > EARLIEST else []
        conditions += [compare_time(self.stream, "<", until + lag)] if until <= LATEST else []
        return f"FROM {identifier(self.table)} WHERE {' AND '.join(conditions)}"

    def _values(self, sql: str) -> list[int]:
        assert self.table
        return [column[0].as_py() for column in self._writer.query(self.table, sql).columns]

    def in_order(self, rows: pa.Table, clock: int) -> Release:
        places, numbers = places_of(rows, self.stream), instants(rows[CQSEQ.name])
        if not (is_sorted(places) and is_sorted(numbers)):
            order = np.argsort(numbers, kind="stable")
            order = order[np.argsort(places[order], kind="stable")]
            rows, places = rows.take(order), places[order]
        return Release(rows, places, clock, None, replayed=True)
