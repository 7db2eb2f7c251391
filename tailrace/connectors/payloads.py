"""Between rows and the bytes that a connector carries, in its job's format."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.interface import Batch
from tailrace.connectors.messages.entries import as_events
from tailrace.connectors.messages.reading import read_messages
from tailrace.formats.text.decoder import Decoder, Event
from tailrace.formats.values.render import concatenated, render_header, render_rows
from tailrace.model.connectors import Job


def new_decoder(job: Job) -> Decoder:
    return Decoder(job.columns, job.layout, on_port=True)


def decode_messages(job: Job, payloads: Sequence[bytes]) -> list[Event]:
    """A message is one JSON object on however many lines, JSON Lines, or whole rows of CSV.

    Each is read as if it had come alone, and its lines are numbered from 1.
    """
    return as_events(read_messages(job, payloads), job.columns)


def as_lines(job: Job, batch: Batch) -> bytes:
    return bytes(concatenated(render_rows(batch.rows, job.columns, job.layout)))


def as_messages(job: Job, batch: Batch) -> list[bytes]:
    lines = render_rows(batch.rows, job.columns, job.layout).cast(pa.binary())
    messages: list[bytes] = pc.binary_slice(lines, 0, -1).to_pylist()
    return messages


def header_line(job: Job) -> bytes:
    return bytes(concatenated(render_header(job.columns, job.layout))) * job.layout.header
