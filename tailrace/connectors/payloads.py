"""The bytes that a sink sends for its rows, in its job's format."""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.values.render import concatenated, render_header, render_rows
from tailrace.model.connectors import Job


def as_lines(job: Job, rows: pa.Table) -> bytes:
    return bytes(concatenated(render_rows(rows, job.columns, job.layout)))


def as_messages(job: Job, rows: pa.Table) -> list[bytes]:
    lines = render_rows(rows, job.columns, job.layout).cast(pa.binary())
    messages: list[bytes] = pc.binary_slice(lines, 0, -1).to_pylist()
    return messages


def header_line(job: Job) -> bytes:
    return bytes(concatenated(render_header(job.columns, job.layout))) if job.layout.header else b""
