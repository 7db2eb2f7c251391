"""Messages of XML, each a document or some rows, read in one pass."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.messages.entries import MESSAGE, entries_of
from tailrace.formats.text.decoded import matches
from tailrace.formats.values.render import concatenated
from tailrace.formats.xml.cutter import XmlCutter
from tailrace.formats.xml.rows import XmlReader
from tailrace.formats.xml.scans import Scan
from tailrace.kernels import xml_input as xml
from tailrace.model.connectors import Job
from tailrace.model.errors import SqlError
from tailrace.model.feeds import TextLayout

_ASCII = rb"^[\x01-\x7f]*$"
_OTHER_ENCODING = rb"""(?i)^(\xff\xfe|\xfe\xff)|<\?xml\s[^>]*encoding\s*=\s*["'](?:[^u]|u[^t]|utf-?[^-8])"""


def read_xml_messages(job: Job, payloads: Sequence[bytes], first_number: int) -> tuple[pa.Table, list[int]]:
    """Return entries, and the numbers of the other messages: those with no row, a control line or an open comment."""
    assert job.layout.row is not None
    texts = pc.binary_join_element_wise(_as_utf8(payloads, job.layout), b"\n", b"")
    ends = np.cumsum(pc.binary_length(texts).to_numpy(), dtype=np.int64)
    scan = Scan.of_documents(bytes(concatenated(texts)), ends, job.layout.row)
    owners = np.searchsorted(ends, scan.items[:, xml.START], side="right")
    is_declined = (np.bincount(owners, minlength=len(ends)) == 0) | matches(texts, rb"(^|\n)\\")
    is_declined[owners[scan.kinds == xml.OPEN_SECTION]] = True
    numbers, counts = first_number + np.arange(len(ends)), pc.count_substring(texts, "\n").to_numpy().astype(np.int64)
    read = XmlReader(job.columns, job.layout).read(scan.rows())
    entries = entries_of([read], job.columns, numbers, np.cumsum(counts) - counts + 1)
    return entries.filter(~is_declined[entries[MESSAGE].to_numpy() - first_number]), numbers[is_declined].tolist()


def _as_utf8(payloads: Sequence[bytes], layout: TextLayout) -> pa.BinaryArray:
    values = pa.array(payloads, pa.binary())
    is_other = (matches(values, _OTHER_ENCODING) & ~matches(values, _ASCII)) | (layout.encoding != "utf-8")
    others = [_transcoded(payloads[index], layout) for index in np.flatnonzero(is_other).tolist()]
    return pc.replace_with_mask(values, pa.array(is_other), pa.array(others, pa.binary())) if others else values


def _transcoded(payload: bytes, layout: TextLayout) -> bytes:
    """Return nothing for one that cannot be read, which is then declined for having no row."""
    try:
        scans = XmlCutter(layout).feed(payload, is_last=True)
        return b"".join(scan.data[: scan.settled] for scan in scans).removeprefix(b"\n")
    except SqlError:
        return b""
