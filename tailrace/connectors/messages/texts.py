"""Messages as an array of UTF-8 texts, whatever their encodings and line ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import methodcaller

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.messages.entries import entries_of
from tailrace.formats.json.cutter import JsonCutter
from tailrace.formats.text.decoded import Decoded, Mask, malformed, matches
from tailrace.formats.text.readers import Reader
from tailrace.formats.text.records import PORT_CONTROLS, BrokenLine, Records
from tailrace.formats.text.transcoder import Transcoder
from tailrace.formats.values.render import concatenated
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.errors import SqlState
from tailrace.model.feeds import TextLayout
from tailrace.model.times import Int64s

_BYTE_ORDER_MARK = rb"^(\xef\xbb\xbf|\xff\xfe|\xfe\xff)"
_LONE_RETURN = rb"\r([^\n]|$)"
_REPLACEMENT = "\ufffd".encode()


@dataclass(frozen=True)
class Texts:
    """Some messages. Each of `values` ends with a newline, and starts at `first_line` of its message."""

    numbers: Int64s
    values: pa.BinaryArray
    first_line: int = 1

    @classmethod
    def of(cls, payloads: Sequence[bytes], first_number: int, layout: TextLayout) -> "Texts":
        values = _as_utf8(payloads, layout)
        ended = pc.binary_join_element_wise(values, b"\n", b"")
        return cls(first_number + np.arange(len(values)), pc.if_else(pc.ends_with(values, "\n"), values, ended))

    def __len__(self) -> int:
        return len(self.numbers)

    def only(self, chosen: Mask) -> "Texts":
        if chosen.all():
            return self
        return Texts(self.numbers[chosen], self.values.filter(pa.array(chosen)), self.first_line)

    def read(self, reader: Reader, columns: tuple[Column, ...]) -> pa.Table:
        """Return the entries of all the texts at once. No record may reach from one text into the next."""
        starts = self._line_starts()
        events = reader.read(Records(bytes(concatenated(self.values)), 1, int(starts[-1]) - 1)) if len(self) else ()
        return entries_of(events, columns, self.numbers, starts[:-1], self.first_line)

    def read_laid_out(self, reader: Reader, columns: tuple[Column, ...]) -> pa.Table:
        """Like `read`, for JSON whose records are not its lines. The texts have no control lines."""
        events, no_rows = list[Decoded](), arrow_schema(columns).empty_table()
        for piece in JsonCutter(PORT_CONTROLS).cut_messages(self.values) if len(self) else ():
            if isinstance(piece, Records):
                events += reader.read(piece)
            elif isinstance(piece, BrokenLine):
                refusal = malformed(piece.line, SqlState.BAD_COPY_FORMAT, piece.detail, piece.data)
                events.append(Decoded(no_rows, piece.line, 1, [refusal], np.array([piece.line])))
        return entries_of(events, columns, self.numbers, self._line_starts()[:-1], self.first_line)

    def _line_starts(self) -> Int64s:
        """Number the lines of all texts from 1. Return each text's first, and the one after the last."""
        return np.cumsum(np.append(1, pc.count_substring(self.values, "\n").to_numpy()), dtype=np.int64)


def _as_utf8(payloads: Sequence[bytes], layout: TextLayout) -> pa.BinaryArray:
    """The transcoder takes the messages that have a byte order mark, a lone CR, or bytes outside their encoding."""
    values = pa.array(payloads, pa.binary())
    is_unusual = matches(values, _BYTE_ORDER_MARK)
    if layout.encoding != "utf-8":
        codec = layout.encoding
        if codec == "utf-16":
            codec = "utf-16-le"
            is_unusual = is_unusual | matches(values, rb"^\x00")
        values = pa.array(map(methodcaller("decode", codec, "replace"), payloads), pa.string()).cast(pa.binary())
        is_unusual = is_unusual | matches(values, _REPLACEMENT)
    is_unusual = is_unusual | matches(values, _LONE_RETURN)
    if not is_unusual.any():
        return values
    transcoded = [
        b"".join(Transcoder(layout, finds_line_end=True).feed([payloads[index]], is_last=True))
        for index in np.flatnonzero(is_unusual).tolist()
    ]
    return pc.replace_with_mask(values, pa.array(is_unusual), pa.array(transcoded, pa.binary()))
