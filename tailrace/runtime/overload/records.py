"""A sender's message as bytes in a queue's file: a head of fixed size, a JSON header, and the rows as Arrow."""

import json
import struct
import zlib
from dataclasses import astuple, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.ipc.framing import table_from_bytes, table_to_bytes
from tailrace.ipc.messages import Heartbeat, Rows
from tailrace.model.errors import SqlState
from tailrace.model.feeds import Delivery, Refusal

_HEAD = struct.Struct("<qqIIQI")
HEAD_BYTES = _HEAD.size
_LINES = "#line"


class Head(NamedTuple):
    number: int
    received: int
    rows: int
    header_bytes: int
    body_bytes: int
    checksum: int
    """The CRC-32 of the body, which starts with the header."""

    @classmethod
    def of(cls, data: bytes) -> "Head":
        return cls(*_HEAD.unpack(data))


def encode(number: int, received: int, message: Rows | Heartbeat) -> list[bytes | pa.Buffer]:
    facts: dict[str, object]
    if isinstance(message, Heartbeat):
        count, table, facts = 0, b"", {"feed": message.feed, "time": message.time, "line": message.line}
    else:
        rows, lines, delivery = message.rows, message.lines, message.delivery
        if isinstance(lines, np.ndarray):
            rows, lines = rows.append_column(_LINES, pa.array(lines)), None
        count, table = rows.num_rows, table_to_bytes(rows)
        facts = {
            "feed": message.feed,
            "line": lines,
            "malformed": message.malformed,
            "refusals": list(map(astuple, message.refusals)),
            "delivery": delivery and [delivery.producer, delivery.first, delivery.count, delivery.refused.tolist()],
        }
    header = json.dumps(facts, default=int).encode()
    header += b" " * (-len(header) % 8)
    checksum = zlib.crc32(table, zlib.crc32(header))
    return [_HEAD.pack(number, received, count, len(header), len(header) + len(table), checksum), header, table]


def is_whole(head: Head, body: bytes) -> bool:
    return 0 < head.header_bytes <= len(body) == head.body_bytes and zlib.crc32(body) == head.checksum


def decode(stream: int, head: Head, body: bytes) -> Rows | Heartbeat:
    facts = json.loads(body[: head.header_bytes])
    if "time" in facts:
        return Heartbeat(stream, facts["time"], feed=facts["feed"], line=facts.get("line"))
    rows, lines = table_from_bytes(pa.py_buffer(body).slice(head.header_bytes)), facts["line"]
    if _LINES in rows.column_names:
        rows, lines = rows.drop_columns(_LINES), rows[_LINES].to_numpy()
    refusals = [Refusal(line, why, SqlState(state), text, raw) for line, why, state, text, raw in facts["refusals"]]
    if delivery := facts["delivery"]:
        producer, first, count, refused = delivery
        delivery = Delivery(producer, first, count, np.array(refused, np.int64))
    return Rows(stream, rows, lines, facts["malformed"], refusals, delivery=delivery, feed=facts["feed"])


def split(message: Rows, count: int) -> tuple[Rows, Rows]:
    """Cut after so many rows. Malformed ones go with their numbers, or with the first part if they have none."""
    lines, delivery = message.lines, message.delivery
    first = replace(message, rows=message.rows.slice(0, count))
    rest = replace(message, rows=message.rows.slice(count), malformed=0, refusals=[])
    if isinstance(lines, np.ndarray):
        first, rest = replace(first, lines=lines[:count]), replace(rest, lines=lines[count:])
    elif lines is not None:
        rest = replace(rest, lines=lines + count)
    if delivery is None:
        return first, rest
    bad = int(np.searchsorted(delivery.refused - np.arange(len(delivery.refused)), count, "right"))
    used, later = count + bad, len(delivery.refused) - bad
    before = replace(delivery, count=used, refused=delivery.refused[:bad])
    after = Delivery(delivery.producer, delivery.first + used, delivery.count - used, delivery.refused[bad:] - used)
    return (
        replace(first, delivery=before, malformed=message.malformed - later, refusals=message.refusals[:bad]),
        replace(rest, delivery=after, malformed=later, refusals=message.refusals[bad:]),
    )
