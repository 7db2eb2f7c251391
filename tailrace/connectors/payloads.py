"""Between rows and the bytes that a connector carries, in its job's format."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.interface import Batch
from tailrace.formats.decoder import Decoder, Event
from tailrace.formats.render import concatenated, render_header, render_rows
from tailrace.model.connectors import Job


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
