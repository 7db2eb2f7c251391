"""What a client sends, read from bytes that may end anywhere."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache

from tailrace.model.errors import SqlError, SqlState, not_built

MAX_STARTUP_BYTES = 10_000
MAX_MESSAGE_BYTES = 64 << 20
_CANCEL_CODE = 80877102
_ENCRYPTION_CODES = (80877103, 80877104)


@dataclass(frozen=True)
class Startup:
    minor_version: int
    parameters: dict[str, str]


@dataclass(frozen=True)
class EncryptionRequest:
    is_tls: bool


@dataclass(frozen=True)
class Password:
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class CancelRequest:
    key: bytes


@dataclass(frozen=True)
class Query:
    text: str


@dataclass(frozen=True)
class Parse:
    name: str
    text: str
    parameter_oids: list[int]


@dataclass(frozen=True)
class Bind:
    portal: str
    statement: str
    parameter_formats: list[int]
    parameters: list[bytes | None]
    result_formats: list[int]


@dataclass(frozen=True)
class Describe:
    is_portal: bool
    name: str


@dataclass(frozen=True)
class Execute:
    portal: str
    max_rows: int


@dataclass(frozen=True)
class Close:
    is_portal: bool
    name: str


@dataclass(frozen=True)
class CopyData:
    data: bytes


@dataclass(frozen=True)
class CopyFail:
    reason: str


class Signal(Enum):
    """The messages that have no content."""

    COPY_DONE = auto()
    FLUSH = auto()
    SYNC = auto()
    TERMINATE = auto()


@dataclass(frozen=True)
class Unreadable:
    """A message whose length was sound but whose content was not. The connection can go on."""

    error: SqlError
    in_simple_query: bool


Opening = Startup | EncryptionRequest | CancelRequest
Extended = Parse | Bind | Describe | Execute | Close
Message = Opening | Password | Query | Extended | CopyData | CopyFail | Signal | Unreadable


class ProtocolError(Exception):
    """The bytes cannot be followed any further, so the connection must end."""

    def __init__(self, error: SqlError) -> None:
        self.error = error


def decode_text(data: bytes) -> str:
    try:
        if b"\0" not in data:
            return data.decode()
    except UnicodeDecodeError:
        pass
    raise SqlError(SqlState.INVALID_ENCODING, 'invalid byte sequence for encoding "UTF8"')


class _Fields:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._at:
            raise protocol_violation("invalid message format")
        self._at += size
        return self._data[self._at - size : self._at]

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._at)

    def int32(self) -> int:
        return int.from_bytes(self.take(4), signed=True)

    def string(self) -> str:
        text = self.take(self._data.find(b"\0", self._at) - self._at)
        self._at += 1
        return decode_text(text)

    def values(self) -> list[bytes | None]:
        sizes = (self.int32() for _ in range(int.from_bytes(self.take(2))))
        return [None if size == -1 else self.take(size) for size in sizes]

    def numbers(self, code: str) -> list[int]:
        """Read a count, and so many numbers of this format of `struct`."""
        layout = f"!{int.from_bytes(self.take(2))}{code}"
        return list(struct.unpack(layout, self.take(struct.calcsize(layout))))

    def is_portal(self) -> bool:
        if (kind := self.take(1)) not in b"PS":
            raise protocol_violation("a message names neither a portal nor a statement")
        return kind == b"P"


_READERS: dict[int, Callable[[_Fields], Message]] = {
    ord("Q"): lambda f: Query(f.string()),
    ord("P"): lambda f: Parse(f.string(), f.string(), f.numbers("i")),
    ord("B"): lambda f: Bind(f.string(), f.string(), f.numbers("H"), f.values(), f.numbers("H")),
    ord("D"): lambda f: Describe(f.is_portal(), f.string()),
    ord("E"): lambda f: Execute(f.string(), f.int32()),
    ord("C"): lambda f: Close(f.is_portal(), f.string()),
    ord("f"): lambda f: CopyFail(f.string()),
    ord("p"): lambda f: Password(f.rest()),
    ord("c"): lambda _: Signal.COPY_DONE,
    ord("H"): lambda _: Signal.FLUSH,
    ord("S"): lambda _: Signal.SYNC,
    ord("X"): lambda _: Signal.TERMINATE,
    ord("F"): lambda _: Unreadable(not_built("the function call message"), in_simple_query=True),
}
_COPY_DATA = ord("d")
_HEADER = struct.Struct("!BI")


def _read(kind: int, body: bytes) -> Message:
    message = _READERS[kind](fields := _Fields(body))
    if fields.rest() and not isinstance(message, Unreadable):
        raise protocol_violation("invalid message format")
    return message


# Describe, Execute and Sync come with each statement, and are mostly the same.
_read_again = lru_cache(256)(_read)


class MessageReader:
    """It has two states: opening, in which messages have no type byte, and started."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._started = False
        self.most_bytes = MAX_STARTUP_BYTES
        """The longest message. It is short until the client has authenticated."""

    @property
    def has_input(self) -> bool:
        return bool(self._buffer)

    @property
    def next_kind(self) -> bytes:
        """The type byte of the next message that is no Flush, if that has come."""
        return bytes(self._buffer[:11]).removeprefix(b"H\0\0\0\4")[:1]

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> Message | None:
        """Return the next message, or None if it is not all here yet."""
        if not self._started:
            return self._next_opening()
        if len(self._buffer) < _HEADER.size:
            return None
        kind, size = _HEADER.unpack_from(self._buffer)
        if (kind not in _READERS and kind != _COPY_DATA) or size < 4:
            raise ProtocolError(protocol_violation(f"invalid frontend message of type {kind} and length {size}"))
        if size > self.most_bytes:
            raise ProtocolError(SqlError(SqlState.PROGRAM_LIMIT, f"a message is longer than {self.most_bytes} bytes"))
        if kind == _COPY_DATA:
            return self._copy_data()
        if (body := self._take(_HEADER.size, size + 1)) is None:
            return None
        try:
            return (_read_again if kind in b"DES" and size < 100 else _read)(kind, body)
        except SqlError as error:
            return Unreadable(error, in_simple_query=kind == ord("Q"))

    def _copy_data(self) -> CopyData | None:
        """A client may send a message for each row, so all that are here become one."""
        parts, at = [], 0
        while at + _HEADER.size <= len(self._buffer):
            kind, size = _HEADER.unpack_from(self._buffer, at)
            if kind != _COPY_DATA or size < 4 or at + 1 + size > len(self._buffer):
                break
            parts.append(self._buffer[at + _HEADER.size : at + 1 + size])
            at += 1 + size
        del self._buffer[:at]
        return CopyData(b"".join(parts)) if parts else None

    def _next_opening(self) -> Opening | None:
        if len(self._buffer) < 4:
            return None
        if not 8 <= (size := int.from_bytes(self._buffer[:4])) <= MAX_STARTUP_BYTES:
            raise ProtocolError(protocol_violation("invalid startup packet: this port speaks PostgreSQL's protocol"))
        if (body := self._take(4, size)) is None:
            return None
        fields = _Fields(body)
        code = fields.int32()
        if code in _ENCRYPTION_CODES:
            return EncryptionRequest(code == _ENCRYPTION_CODES[0])
        if code == _CANCEL_CODE:
            return CancelRequest(fields.rest())
        major, minor = divmod(code, 1 << 16)
        if major != 3:
            raise ProtocolError(not_built(f"frontend protocol {major}.{minor}"))
        self._started = True
        try:
            return Startup(minor, {name: fields.string() for name in iter(fields.string, "")})
        except SqlError as error:
            raise ProtocolError(error) from None

    def _take(self, start: int, end: int) -> bytes | None:
        if len(self._buffer) < end:
            return None
        body = bytes(self._buffer[start:end])
        del self._buffer[:end]
        return body


def protocol_violation(message: str) -> SqlError:
    return SqlError(SqlState.PROTOCOL_VIOLATION, message)
