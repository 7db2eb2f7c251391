"""What a connector's module gives: `read`, a Source, and `open_sink`, a Sink.

Either raises when anything goes wrong. It is then started again, from the last position that was committed.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.model.connectors import Job, Position
from tailrace.model.times import Int64s

if TYPE_CHECKING:
    from tailrace.formats.text.decoder import Event

PATIENCE = 30.0
"""For the other end to connect or to answer."""


class ConnectorError(Exception):
    """Its text is for the user."""

    pause = 0.0
    """The seconds for which the other end has asked to be left alone. Infinity stops the connector."""


class RefusedRowsError(ConnectorError):
    """The other end will never take some row of a batch, because of what the row holds. The sink can go on writing.

    `undelivered` are the rising indexes of the rows that did not arrive, if any others did. The caller writes those
    again in ever smaller batches, and sets aside each row that is refused alone.
    """

    def __init__(self, cause: str, undelivered: Sequence[int] | None = None) -> None:
        super().__init__(cause)
        self.undelivered = undelivered


@dataclass(frozen=True)
class Piece:
    """Rows, and the position after them. The two are committed together, before the source is asked for more."""

    events: Sequence["Event"] = ()
    position: Position | None = None
    """Its key "shown" is for people. None keeps the old one."""
    warning: str | None = None
    """Rows are lost, or may be. It is committed to tcq_errors with the position, and shown as the last error."""
    is_connected: bool = True
    partitions: Sequence["Partition"] = ()
    """In place of `events`, from a source that is several senders."""
    pages: Mapping[int, str] = field(default_factory=dict)
    """The new ones among the position's `PAGES`."""


@dataclass(frozen=True)
class Partition:
    """The events of one of a source's senders. One that `has_more`, which are not read yet, is not silent."""

    number: int
    events: Sequence["Event"]
    has_more: bool


@dataclass(frozen=True)
class Batch:
    """Rows that are durable, if their stream is archived. `numbers` rise.

    A number and a `run` mean one row for good, in every copy of the data folder.
    """

    rows: pa.Table
    numbers: Int64s
    run: str


Write = Callable[[Batch], Awaitable[None]]
"""Returns once the other end has the rows, or raises RefusedRowsError."""
Source = Callable[[Job, Position | None], AsyncGenerator[Piece, None]]
"""It yields an empty piece once it is connected."""
Sink = Callable[[Job], AbstractAsyncContextManager[Write]]
