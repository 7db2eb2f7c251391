"""Where a query's results go: to a reader's channel, or into an active table."""

from tailrace.ipc.link import Link
from tailrace.ipc.messages import Ended, Results, Warned
from tailrace.model.definitions import ActiveTable
from tailrace.model.errors import SqlError, warning
from tailrace.model.times import format_instant
from tailrace.runtime.operators.evaluation import Failed
from tailrace.runtime.operators.query import Emitted
from tailrace.runtime.writer import Writer


class Sink:
    def emit(self, emitted: Emitted) -> None:
        raise NotImplementedError

    def warn(self, failed: Failed) -> None:
        """A tick was lost. It is in tcq_errors already."""

    def advance(self, clock: int) -> None:
        """No row still to come is stamped before this."""

    def end(self, error: SqlError | None) -> None:
        """Nothing more will come."""


class ChannelSink(Sink):
    def __init__(self, link: Link, channel: int) -> None:
        self._link = link
        self._channel = channel

    def emit(self, emitted: Emitted) -> None:
        if emitted.rows.num_rows:
            self._link.send(Results(self._channel, emitted.rows, emitted.last_tick))

    def warn(self, failed: Failed) -> None:
        message = f"the tick at {format_instant(failed.tick)} was skipped: {failed.error.message}"
        self._link.send(Warned(self._channel, warning(message, failed.error.state)))

    def end(self, error: SqlError | None) -> None:
        self._link.send(Ended(self._channel, error))


class TableSink(Sink):
    def __init__(self, table: ActiveTable, writer: Writer) -> None:
        self._table = table
        self._writer = writer

    def emit(self, emitted: Emitted) -> None:
        rows = emitted.rows
        if self._table.replace:
            self._writer.delete(self._table.stored_name)
            rows = rows.slice(rows.num_rows - emitted.last_tick_rows)
        self._writer.append(self._table.stored_name, rows)
