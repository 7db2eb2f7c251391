"""Results on their way to cursors and readers. A message costs far more than a few rows, so many share one."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from tailrace.ipc.link import Link
from tailrace.ipc.messages import Bundle, Results

_FEW_ROWS = 1024
_MOST_ROWS = 65_536


class Outbox:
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
