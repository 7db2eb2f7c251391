"""Results on their way to cursors and readers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import Emitted
from tailrace.ipc.link import Link
from tailrace.ipc.messages import Bundle, CaughtUp, Ended, Results, Warned
from tailrace.ipc.spool import LIMIT_BYTES, MEMORY_BYTES
from tailrace.model.errors import SqlError, warning
from tailrace.model.times import format_instant
from tailrace.runtime.nodes.sources import Sink

_FEW_ROWS = 1024
_MOST_ROWS = 65_536


class Outbox:
    """A message costs far more than a few rows, so many results share one."""

    def __init__(self) -> None:
        self._gathered: dict[Link, list[Results]] | None = None
        self._row_count = 0

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """All results that are sent meanwhile must have the same columns."""
        self._gathered = {}
        try:
            yield
        finally:
            self._flush()
            self._gathered = None

    def send(self, link: Link, message: object) -> None:
        """Messages keep their order."""
        if self._gathered is None or not isinstance(message, Results) or len(message.rows) > _FEW_ROWS:
            self._flush()
            link.send(message)
            return
        self._gathered.setdefault(link, []).append(message)
        self._row_count += len(message.rows)
        if self._row_count >= _MOST_ROWS:
            self._flush()

    def _flush(self) -> None:
        while self._gathered:
            link, results = self._gathered.popitem()
            parts = [(each.channel, len(each.rows), each.last_tick) for each in results]
            rows = pa.concat_tables(each.rows for each in results)
            link.send(Bundle(rows.combine_chunks(), parts) if len(parts) > 1 else results[0])
        self._row_count = 0


class Reader(Sink):
    queued = (0, MEMORY_BYTES + LIMIT_BYTES)
    """As its process last said: the bytes that wait there, and how many can."""


class ChannelSink(Reader):
    def __init__(self, link: Link, channel: int, outbox: Outbox) -> None:
        self._send = partial(outbox.send, link)
        self._channel = channel

    def emit(self, emitted: Emitted) -> None:
        if len(emitted.delta):
            self._send(Results(self._channel, emitted.delta.rows, int(emitted.ticks.ends[-1])))

    def warn(self, failed: Failed) -> None:
        message = f"the tick at {format_instant(failed.tick)} was skipped: {failed.error.message}"
        self._send(Warned(self._channel, warning(message, failed.error.state)))

    def caught_up(self) -> None:
        self._send(CaughtUp(self._channel))

    def end(self, error: SqlError | None) -> None:
        self._send(Ended(self._channel, error))
