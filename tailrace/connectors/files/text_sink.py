"""A sink that appends CSV or JSON Lines. It never removes a byte that it found in the file."""

import fcntl
import os

from tailrace.catalog.folder import sync_folder
from tailrace.connectors.files.access import confined
from tailrace.connectors.interface import Batch
from tailrace.connectors.payloads import as_lines, header_line
from tailrace.model.connectors import Job

_LONGEST_TORN_WRITE = 16 << 20


def append(job: Job, batch: Batch) -> None:
    """The file is opened for each batch, so that it can be rotated, and locked, so that sinks can share it."""
    path, lines = confined(job), as_lines(job, batch.rows)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOFOLLOW, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        size, header = os.fstat(descriptor).st_size, header_line(job)
        if not size or (size < len(header) and header.startswith(os.pread(descriptor, size, 0))):
            lines = header[size:] + lines
        elif os.pread(descriptor, 1, size - 1) != b"\n":
            start = max(0, size - len(lines) - _LONGEST_TORN_WRITE)
            ending = os.pread(descriptor, size - start, start)
            lines = _after_unfinished_line(ending if start else b"\n" + ending, lines)
        _write_all_or_none(descriptor, size, lines)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    if not size:
        sync_folder(path.parent)


def _after_unfinished_line(ending: bytes, lines: bytes) -> bytes:
    r"""Return what to append to a file whose `ending` has no last newline, so that it has these lines.

    After a crash, rows come again from the start of the write that it tore, so that write can be completed. Any other
    unfinished line is somebody else's, and gets a newline.

    >>> _after_unfinished_line(b"\n1,a\n2,", b"1,a\n2,b\n")
    b'b\n'
    >>> _after_unfinished_line(b"\n1,a\ntotal", b"2,b\n")
    b'\n2,b\n'
    """
    last_line = ending[ending.rfind(b"\n") + 1 :]
    if lines.startswith(last_line):
        return lines[len(last_line) :]
    first_line, end = b"\n" + lines[: lines.index(b"\n") + 1], len(ending)
    while (start := ending.rfind(first_line, 0, end) + 1) > 0:
        if lines.startswith(memoryview(ending)[start:]):
            return lines[len(ending) - start :]
        if ending.startswith(lines, start):
            # The torn write had more rows than this batch, so a later batch completes it.
            return b""
        end = start
    return b"\n" + lines


def _write_all_or_none(descriptor: int, size: int, data: bytes) -> None:
    written = 0
    try:
        while written < len(data):
            written += os.write(descriptor, memoryview(data)[written:])
    except OSError:
        # A program that takes no lock may have appended meanwhile.
        if written and os.fstat(descriptor).st_size == size + written:
            os.ftruncate(descriptor, size)
        raise
