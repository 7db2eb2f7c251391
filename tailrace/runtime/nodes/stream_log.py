"""Where a stream's rows are stored: its archive, or for a derived stream that lasts without one, a log."""

import pyarrow as pa

from tailrace.engine.streams.clock import Release
from tailrace.model.definitions import CQSEQ, Stream, arrow_schema
from tailrace.runtime.storage.database import compare_time, log_name
from tailrace.runtime.storage.writer import Writer


class StreamLog:
    """A row is stored when it is accepted. If it has to wait, it is stored anew, with its cqseq, when released."""

    def __init__(self, table: str, writer: Writer) -> None:
        self.table = table
        self._writer = writer

    @classmethod
    def of(cls, stream: Stream, node: str | None, lasts: bool, writer: Writer) -> "StreamLog | None":
        """Return the one that a stream has already, if any."""
        if stream.archived:
            return cls(stream.stored_name, writer)
        return cls(log_name(node), writer) if lasts and node else None

    @classmethod
    def create(cls, stream: Stream, node: str, waiting: pa.Table, writer: Writer) -> "StreamLog":
        log = cls(log_name(node), writer)
        writer.create(log.table, arrow_schema([*stream.columns, CQSEQ]).empty_table())
        log._append_waiting(waiting)
        return log

    def drop(self) -> None:
        self._writer.drop(self.table)

    def append(self, stream: Stream, release: Release, with_released: bool) -> None:
        if release.had_waited:
            self._writer.delete(self.table, f"cqseq IS NULL AND {compare_time(stream, '<=', release.clock)}")
        if with_released:
            self._writer.append(self.table, release.rows)
        if release.left_waiting is not None:
            self._append_waiting(release.left_waiting)

    def _append_waiting(self, rows: pa.Table) -> None:
        self._writer.append(self.table, rows.append_column(CQSEQ.name, pa.nulls(len(rows), pa.int64())))
