"""Reading the messages of a broker. Each is a small feed of its own, so a bad one costs only itself.

A decoder for each message would be slow. So messages are sorted into groups that one reader can take at once, and only
the rest get a decoder each. A message's group depends on its own bytes alone, and so does its meaning.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.messages.csv import CsvMessages
from tailrace.connectors.messages.entries import as_events, entries_of, in_order
from tailrace.connectors.messages.texts import Texts
from tailrace.connectors.messages.xml import read_xml_messages
from tailrace.formats.decoders import decoder_for, is_read_by_line
from tailrace.formats.text.decoded import Decoded, malformed, matches
from tailrace.formats.text.decoder import Event
from tailrace.formats.text.logs import LogReader
from tailrace.formats.text.readers import json_reader
from tailrace.model.connectors import Job
from tailrace.model.definitions import arrow_schema
from tailrace.model.errors import SqlError

_GROUP_BYTES = 16 << 20
"""About how much is read at once. Arrow's arrays hold at most 2 GiB."""
_MAY_HAVE_CONTROL_LINE = rb"(^|\n)\\"
_EMPTY = rb"^\n$"
_SEVERAL_LINES = rb"(?s)^\s*\{.*\n."
# Neither can be inside one JSON value: a line that opens an object where no value is due, and one that follows a
# closed object with something other than a comma or a closing bracket.
_JSON_LINES = rb"[^\[,:\s]\s*\n\s*\{|\}\s*\n\s*[^,}\]\s]"


def decode_messages(job: Job, payloads: Sequence[bytes]) -> list[Event]:
    """A message is JSON objects, in an array or not, whole rows of CSV, lines of a log, or XML."""
    return as_events(read_messages(job, payloads), job.columns)


def read_messages(job: Job, payloads: Sequence[bytes]) -> pa.Table:
    """Return the messages' entries, in order. Messages are numbered from 0."""
    groups = np.cumsum(np.fromiter(map(len, payloads), np.int64, len(payloads))) // _GROUP_BYTES
    edges = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(payloads)]
    parts = [part for start, end in pairwise(edges) for part in _read_group(job, payloads, start, end)]
    return in_order(parts, job.columns)


def _read_group(job: Job, payloads: Sequence[bytes], start: int, end: int) -> Iterator[pa.Table]:
    if job.format == "xml":
        entries, declined = read_xml_messages(job, payloads[start:end], start)
        yield from (entries, *_read_each(job, payloads, declined))
        return
    if not is_read_by_line(job.layout):
        yield from _read_each(job, payloads, range(start, end))
        return
    texts = Texts.of(payloads[start:end], start, job.layout)
    texts = texts.only(~matches(texts.values, _EMPTY))
    has_control = matches(texts.values, _MAY_HAVE_CONTROL_LINE)
    unusual = texts.numbers[has_control].tolist()
    if job.layout.json:
        yield _on_single_lines(texts.only(~has_control)).read_laid_out(
            json_reader(job.columns, job.layout), job.columns
        )
    elif job.layout.format == "log":
        yield texts.only(~has_control).read(LogReader(job.columns, job.layout), job.columns)
    else:
        csv = CsvMessages(job)
        csv.read(texts.only(~has_control))
        yield from csv.parts
        unusual += csv.declined
    yield from _read_each(job, payloads, unusual)


def _read_each(job: Job, payloads: Sequence[bytes], numbers: Iterable[int]) -> Iterator[pa.Table]:
    for number in numbers:
        yield entries_of(_decode_alone(job, payloads[number]), job.columns, np.array([number]), np.array([1]))


def _on_single_lines(texts: Texts) -> Texts:
    """Join the lines of each message that is one object. In a feed, some layouts would pass for broken JSON Lines."""
    is_laid_out = matches(texts.values, _SEVERAL_LINES)
    if not is_laid_out.any():
        return texts
    is_laid_out = pa.array(is_laid_out & ~matches(texts.values, _JSON_LINES))
    joined = pc.replace_substring(pc.replace_substring(texts.values.filter(is_laid_out), "\n", " "), "\r", " ")
    ended = pc.binary_join_element_wise(pc.ascii_rtrim(joined.view(pa.string()), " ").view(pa.binary()), b"\n", b"")
    return replace(texts, values=pc.replace_with_mask(texts.values, is_laid_out, ended))


def _decode_alone(job: Job, payload: bytes) -> list[Event]:
    """What would end a feed, as a wrong header does, refuses the message."""
    decoder = decoder_for(job.columns, job.layout, on_port=True)
    try:
        return [*decoder.feed(payload), *decoder.finish(clean=True)]
    except SqlError as error:
        refusal = malformed(1, error.state, error.message, payload)
        return [Decoded(arrow_schema(job.columns).empty_table(), 1, 1, [refusal], np.array([1]))]
