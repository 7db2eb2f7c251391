"""The format text/event-stream, as the HTML standard of WHATWG defines it."""

import codecs
import re
from typing import NamedTuple

_MAX_ID_BYTES = 4096
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")


class ServerEvent(NamedTuple):
    """`data` is None if it was too large. `id` is its own, and None if it only inherits one."""

    name: bytes
    data: bytes | None
    id: bytes | None


class EventStream:
    r"""Reads one connection's bytes, which may be cut anywhere. An event counts only once its blank line has come.

    >>> EventStream(b"", 100).feed(b": hello\r\nid: 7\r\ndata: a\r\ndata: b\r\n\r\ndata: cut")
    [ServerEvent(name=b'message', data=b'a\nb', id=b'7')]
    """

    def __init__(self, last_id: bytes, most_bytes: int) -> None:
        self.last_id = last_id
        """As of the last whole event. It is empty if there is none."""
        self.retry: int | None = None
        """The milliseconds that the server wants before a new connection."""
        self._most_bytes = most_bytes
        self._unfinished = bytearray()
        self._is_first_line = True
        self._is_after_return = False
        self._name = b""
        self._id: bytes | None = None
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[ServerEvent]:
        text = data.removeprefix(b"\n") if self._is_after_return else data
        self._is_after_return = data.endswith(b"\r")
        *lines, rest = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0], self._unfinished = bytes(self._unfinished) + lines[0], bytearray()
            if self._is_first_line:
                lines[0], self._is_first_line = lines[0].removeprefix(codecs.BOM_UTF8), False
        # Of an endless line, enough is kept to see that it is too long.
        if len(self._unfinished) <= self._most_bytes + len(b"data: "):
            self._unfinished += rest
        events = []
        for line in lines:
            if line:
                self._take_field(line)
            elif event := self._end_event():
                events.append(event)
        return events

    def _take_field(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._size += len(value) + 1
            if self._size <= self._most_bytes:
                self._data.append(value)
        elif field == b"event":
            self._name = value
        elif field == b"id" and b"\0" not in value:
            # One that no header could hold is as good as none.
            self._id = b"" if len(value) > _MAX_ID_BYTES or _CONTROL.search(value) else value
        elif field == b"retry" and value.isdigit() and len(value) < 20:
            self.retry = int(value)

    def _end_event(self) -> ServerEvent | None:
        """One with only an id has empty data, and still moves the id."""
        data = b"\n".join(self._data) if self._size <= self._most_bytes else None
        event = ServerEvent(self._name or b"message", data, self._id) if self._size or self._id is not None else None
        if self._id is not None:
            self.last_id = self._id
        self._name, self._id, self._data, self._size = b"", None, [], 0
        return event
