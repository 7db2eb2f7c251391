"""What the server sends."""

import struct
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels.fields import SPARE
from tailrace.kernels.row_output import write_messages
from tailrace.model.arrow import text_parts
from tailrace.model.definitions import Column
from tailrace.model.errors import Notice, SqlError


def _message(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return kind + (len(body) + 4).to_bytes(4) + body


def _string(text: str) -> bytes:
    return text.replace("\0", "\ufffd").encode(errors="replace") + b"\0"


STALE_PLAN = "cached plan must not change result type"
AUTHENTICATION_OK = _message(b"R", bytes(4))
PARSE_COMPLETE = _message(b"1")
BIND_COMPLETE = _message(b"2")
CLOSE_COMPLETE = _message(b"3")
NO_DATA = _message(b"n")
PORTAL_SUSPENDED = _message(b"s")
EMPTY_QUERY = _message(b"I")
COPY_DONE = _message(b"c")


def negotiate_version(unknown_options: Sequence[str]) -> bytes:
    """Offer protocol 3.0 to a client that asked for more."""
    return _message(b"v", struct.pack("!ii", 3 << 16, len(unknown_options)), *map(_string, unknown_options))


def sasl_offer(mechanism: str) -> bytes:
    return _message(b"R", (10).to_bytes(4), _string(mechanism), b"\0")


def sasl_step(data: str, is_last: bool = False) -> bytes:
    return _message(b"R", (12 if is_last else 11).to_bytes(4), data.encode())


def parameter_status(name: str, value: str) -> bytes:
    return _message(b"S", _string(name), _string(value))


def backend_key(key: bytes) -> bytes:
    return _message(b"K", key)


def ready_for_query(status: str) -> bytes:
    return _message(b"Z", status.encode())


def command_complete(tag: str) -> bytes:
    return _message(b"C", _string(tag))


def error_response(error: SqlError, severity: str = "ERROR") -> bytes:
    position = str(error.position) if error.position else None
    # By this name of a routine, asyncpg and JDBC know to prepare the statement again.
    routine = "RevalidateCachedQuery" if error.message == STALE_PLAN else None
    return _report(b"E", severity, C=error.state, M=error.message, D=error.detail, H=error.hint, P=position, R=routine)


def notice_response(notice: Notice) -> bytes:
    return _report(b"N", notice.severity, C=notice.state, M=notice.message, H=notice.hint)


def parameter_description(oids: Sequence[int]) -> bytes:
    return _message(b"t", struct.pack(f"!H{len(oids)}i", len(oids), *oids))


def row_description(columns: Sequence[Column] | None, binary: Sequence[bool] = ()) -> bytes:
    if columns is None:
        return NO_DATA
    fields = (
        _string(c.name) + struct.pack("!ihihih", 0, 0, c.type.oid, c.type.size, c.type.modifier, is_binary)
        for c, is_binary in zip(columns, binary or [False] * len(columns), strict=True)
    )
    return _message(b"T", len(columns).to_bytes(2), *fields)


def copy_in_response(column_count: int, binary: bool) -> bytes:
    return _message(b"G", bytes([binary]), column_count.to_bytes(2), int(binary).to_bytes(2) * column_count)


def copy_out_response(column_count: int, binary: bool = False) -> bytes:
    return _message(b"H", bytes([binary]), column_count.to_bytes(2), int(binary).to_bytes(2) * column_count)


def copy_bytes(data: bytes) -> bytes:
    return _message(b"d", data)


def data_rows(tuples: pa.BinaryArray) -> memoryview:
    return _messages(b"D", tuples)


def notifications(process_id: int, channel: str, payloads: pa.StringArray) -> memoryview:
    head = process_id.to_bytes(4) + _string(channel)
    return _messages(b"A", pc.binary_join_element_wise(head, payloads.cast(pa.binary()), b"\0", b""))


def copy_data(lines: pa.StringArray) -> memoryview:
    """Clients count on one message for each row."""
    return _messages(b"d", lines)


def _messages(kind: bytes, bodies: pa.Array) -> memoryview:
    offsets, data = text_parts(bodies)
    out = np.empty(int(offsets[-1] - offsets[0]) + 5 * len(bodies) + SPARE, np.uint8)
    return out[: write_messages(offsets, data, ord(kind), out)].data


def _report(kind: bytes, severity: str, **fields: str | None) -> bytes:
    fields = {"S": severity, "V": severity} | fields
    return _message(kind, *(code.encode() + _string(text) for code, text in fields.items() if text), b"\0")
