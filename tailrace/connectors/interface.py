"""What a connector's module gives: `read`, a Source, and `open_sink`, a Sink.

Either raises when anything goes wrong. It is then started again, from the last position that was committed.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.decoder import Decoder, Event
from tailrace.formats.render import concatenated, render_header, render_rows
from tailrace.model.connectors import Job, Position
from tailrace.model.times import Int64s

PATIENCE = 30.0
"""For the other end to connect or to answer."""


class ConnectorError(Exception):
    """Its text is for the user."""


@dataclass(frozen=True)
class Piece:
    """Rows, and the position after them. The two are committed together, before the source is asked for more."""

    events: Sequence[Event] = ()
    position: Position | None = None
    """Its key "shown" is for people. None keeps the old one."""
    warning: str | None = None
    is_connected: bool = True


@dataclass(frozen=True)
class Batch:
    """Rows that are durable, if their stream is archived. `numbers` rise, and within one `run` each means one row."""

    rows: pa.Table
    numbers: Int64s
    run: str


Write = Callable[[Batch], Awaitable[None]]
"""Returns once the other end has the rows."""
Source = Callable[[Job, Position | None], AsyncGenerator[Piece, None]]
"""It yields an empty piece once it is connected."""
Sink = Callable[[Job], AbstractAsyncContextManager[Write]]


def new_decoder(job: Job) -> Decoder:
    return Decoder(job.columns, job.layout, on_port=True)


def decode_messages(job: Job, payloads: Sequence[bytes]) -> list[Event]:
    """A message is one JSON object, on however many lines, or else whole rows of CSV."""
    data = b"\n".join(payloads) + b"\n"
    if job.layout.json and data.count(b"\n") > len(payloads):
        # A message of JSON Lines has a later line that starts with a brace; an object that is laid out has none.
        data = b"\n".join(
            each if b"\n{" in each else each.replace(b"\n", b" ").replace(b"\r", b" ") for each in payloads
        )
    decoder = new_decoder(job)
    return [*decoder.feed(data), *decoder.finish(clean=True)]


def as_lines(job: Job, batch: Batch) -> bytes:
    return bytes(concatenated(render_rows(batch.rows, job.columns, job.layout)))


def as_messages(job: Job, batch: Batch) -> list[bytes]:
    lines = render_rows(batch.rows, job.columns, job.layout).cast(pa.binary())
    messages: list[bytes] = pc.binary_slice(lines, 0, -1).to_pylist()
    return messages


def header_line(job: Job) -> bytes:
    return bytes(concatenated(render_header(job.columns, job.layout))) * job.layout.header
