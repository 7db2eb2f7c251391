"""A Bind message's parameters as text, whichever format they came in."""

import struct
import uuid
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.times import DAY, SECOND, format_instant
from tailrace.model.types import Parameter, name_of_oid
from tailrace.pgwire.frontend import Bind, decode_text

_YEAR_2000 = 946_684_800 * SECOND
# Unspecified, name, unknown and bpchar: read like a quoted literal.
_UNTYPED_OIDS = (0, 19, 705, 1042)


def type_name(oid: int) -> str | None:
    if oid in _UNTYPED_OIDS:
        return None
    name = name_of_oid(oid)
    if name is None or name.endswith("[]"):
        raise not_built(f"a parameter of type {name or f'OID {oid}'}")
    return name


def read_parameters(bind: Bind, oids: Sequence[int]) -> list[Parameter]:
    formats = bind.parameter_formats
    if len(formats) <= 1:
        formats = (formats or [0]) * len(bind.parameters)
    if not len(oids) == len(bind.parameters) == len(formats):
        message = f"bind message supplies {len(bind.parameters)} parameters, but the statement requires {len(oids)}"
        raise SqlError(SqlState.PROTOCOL_VIOLATION, message)
    return [_read(*each) for each in zip(bind.parameters, map(type_name, oids), formats, strict=True)]


def _read(data: bytes | None, name: str | None, binary: int) -> Parameter:
    if data is None:
        return Parameter(None, name)
    try:
        return Parameter((_BINARY.get(name or "", decode_text) if binary else decode_text)(data), name)
    except (struct.error, ValueError, OverflowError):
        raise SqlError(SqlState.INVALID_BINARY, f"incorrect binary data format for type {name}") from None


def _number(layout: str) -> Callable[[bytes], str]:
    return lambda data: repr(struct.unpack(layout, data)[0])


def _numeric(data: bytes) -> str:
    count, weight, sign, scale = struct.unpack_from("!HhHH", data)
    if sign not in (0, 0x4000):
        raise not_built("NaN or infinity in a numeric")
    digits = "".join(f"{group:04}" for group in struct.unpack(f"!{count}H", data[8:])) or "0"
    size = Decimal(f"{digits}e{4 * (weight + 1 - count)}")
    return "-" * bool(sign) + f"{size:.{scale}f}"


def _interval(data: bytes) -> str:
    microseconds, days, months = struct.unpack("!qii", data)
    return f"{months} months " * bool(months) + f"{days} days {microseconds} microseconds"


def _timestamp(data: bytes) -> str:
    return format_instant(struct.unpack("!q", data)[0] + _YEAR_2000)


_BINARY: dict[str, Callable[[bytes], str]] = {
    "boolean": _number("!?"),
    "smallint": _number("!h"),
    "integer": _number("!i"),
    "bigint": _number("!q"),
    "real": _number("!f"),
    "double precision": _number("!d"),
    "numeric": _numeric,
    "date": lambda data: str(np.datetime64(struct.unpack("!i", data)[0] + _YEAR_2000 // DAY, "D")),
    "time": lambda data: format_instant(struct.unpack("!q", data)[0]).split()[1],
    "timestamp": _timestamp,
    "timestamptz": lambda data: _timestamp(data) + "+00",
    "interval": _interval,
    "uuid": lambda data: str(uuid.UUID(bytes=data)),
}
