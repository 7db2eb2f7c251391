"""What a reader makes of some records: rows, and for each record that is none, the reason."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text import ops
from tailrace.formats.text.records import MAX_ROW_BYTES, TOO_LONG, Records
from tailrace.formats.values.parse import explain_bad_value, present
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.errors import SqlState
from tailrace.model.feeds import MAX_RAW_CHARACTERS, MAX_REFUSALS, OpField, Refusal, TextLayout
from tailrace.model.times import Int64s

Mask = npt.NDArray[np.bool_]

NOT_ASCII = (
    rb"[\xc2-\xdf][\x80-\xbf]|\xe0[\xa0-\xbf][\x80-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]{2}"
    rb"|\xed[\x80-\x9f][\x80-\xbf]|\xf0[\x90-\xbf][\x80-\xbf]{2}|[\xf1-\xf3][\x80-\xbf]{3}"
    rb"|\xf4[\x80-\x8f][\x80-\xbf]{2}"
)
"""One valid character of UTF-8."""
LOGIN = rb"(?i:COPY\b.*?\bSTD(?:IN|OUT)\b.*?\bPASSWORD\b)"
"""A port's first line, up to its password. A sender that starts again on an open connection repeats it as a row."""


@dataclass(frozen=True)
class Decoded:
    """`lines` is each row's line, or the first if they are consecutive. `refusals` are the first of `malformed`.

    `refused_lines` are the lines of all malformed rows but one that was cut off, which has no producer's number.
    """

    rows: pa.Table
    lines: Int64s | int | None
    malformed: int = 0
    refusals: list[Refusal] = field(default_factory=list)
    refused_lines: Int64s = field(default_factory=lambda: np.empty(0, np.int64))
    rows_before: Int64s | None = None
    """For each of the `refused_lines`, how many rows came before it. It is needed where a line has several records."""
    file: str | None = None
    """Which of a folder's files they are from."""

    @property
    def row_lines(self) -> Int64s:
        assert self.lines is not None
        return self.lines + np.arange(len(self.rows)) if isinstance(self.lines, int) else self.lines

    @property
    def refused_places(self) -> Int64s:
        """Like `rows_before`, but for any batch."""
        if self.rows_before is not None:
            return self.rows_before
        if isinstance(self.lines, np.ndarray):
            return np.searchsorted(self.lines, self.refused_lines)
        return np.zeros(len(self.refused_lines), np.int64)


def with_true_lines(records: Records, batch: Decoded) -> Decoded:
    """Give a batch that was read from the records the lines that those had in the feed."""
    if (lines := records.true_lines) is None:
        return batch
    first = records.first_line
    refusals = [replace(each, line=int(lines[(each.line or 0) - first])) for each in batch.refusals]
    refused = lines[batch.refused_lines - first]
    return Decoded(
        batch.rows, lines[batch.row_lines - first], batch.malformed, refusals, refused, rows_before=batch.refused_places
    )


def malformed(line: int, state: SqlState, detail: str, raw: bytes) -> Refusal:
    raw = raw[: 4 * MAX_RAW_CHARACTERS]
    if b"password" in raw.lower() and (login := pc.extract_regex(raw, b"(?P<text>%b)" % LOGIN).as_py()):
        # The detail may quote a field, and so the password too.
        raw, detail = login["text"] + b" ...", "COPY with a password can only be a connection's first line"
    text = raw.rstrip(b"\r\n").replace(b"\0", b"\xff").decode(errors="replace")
    return Refusal(line, "malformed", state, detail, text[:MAX_RAW_CHARACTERS])


class Verdicts:
    """Gathers what is wrong with a run of records. A record's first fault is the one that is reported."""

    def __init__(self, records: pa.BinaryArray, lines: Int64s, empty: Mask, layout: TextLayout) -> None:
        self._records = records
        self._lines = lines
        self._empty = empty
        self._layout = layout
        self._bad = np.zeros(len(lines), bool)
        self._faults: list[tuple[Mask, SqlState, str]] = []

    @property
    def sound(self) -> Int64s:
        return np.flatnonzero(~self._bad & ~self._empty)

    def refuse(self, which: Mask, state: SqlState, detail: str) -> None:
        self._faults.append((which, state, detail))
        self._bad |= which

    def skip(self, which: Mask) -> None:
        """They are neither rows nor errors, unless they have been refused."""
        self._empty = self._empty | (which & ~self._bad)

    def check_bytes(self, sizes: Int64s, records: pa.BinaryArray | None = None) -> None:
        """`records` stand in for its own, if some of those need no check."""
        records = self._records if records is None else records
        self.refuse(sizes > MAX_ROW_BYTES, SqlState.PROGRAM_LIMIT, TOO_LONG)
        if (invalid := ~matches(records, rb"^([\x01-\x7f]|%b)*$" % NOT_ASCII)).any():
            message = f'invalid byte sequence for encoding "{self._layout.encoding.upper().replace("UTF-", "UTF")}"'
            is_wide = matches(records, rb"(?s)\x00.\x00.\x00")
            self.refuse(is_wide, SqlState.INVALID_ENCODING, f"{message}; it looks as if it needs ENCODING 'UTF-16'")
            advice = "; if it is another, give the option ENCODING, such as 'LATIN1' or 'WIN1252'"
            self.refuse(invalid, SqlState.INVALID_ENCODING, message + advice)

    def decoded(self, columns: Sequence[Column], texts: Sequence[pa.Array], values: Sequence[pa.Array]) -> Decoded:
        """`values` are those of the `sound` records, and NULL also where the text is no value."""
        texts = [present(text, column, self._layout) for text, column in zip(texts, columns, strict=True)]
        sound, fields = self.sound, list(zip(values, texts, columns, strict=True))
        invalid = np.array(
            [mask(v.is_null()) & (column.not_null | mask(text.is_valid())) for v, text, column in fields]
        )
        for index, op in enumerate(columns):
            if isinstance(op, OpField):
                invalid[[column.name not in op.key for column in columns]] &= ~ops.are_deletes(values[index])
                invalid[index] = ops.are_unknown(values[index])
        good = ~invalid.any(axis=0)
        self._bad[sound[~good]] = True
        refused = np.flatnonzero(self._bad & ~self._empty)

        def refusal(record: int) -> Refusal:
            cause = next(((state, detail) for which, state, detail in self._faults if which[record]), None)
            if cause is None:
                row = int(np.searchsorted(sound, record))
                index = int(invalid[:, row].argmax())
                text, column = texts[index][row].as_py(), columns[index]
                if isinstance(column, OpField):
                    cause = ops.explain_unknown(text, column.name)
                else:
                    cause = explain_bad_value(text, column, self._layout)
            return malformed(int(self._lines[record]), *cause, self._records[record].as_py())

        rows = pa.Table.from_arrays(values, schema=arrow_schema(columns)).filter(pa.array(good, pa.bool_()))
        refusals = list(map(refusal, refused[:MAX_REFUSALS].tolist()))
        return Decoded(rows, self._lines[sound[good]], len(refused), refusals, self._lines[refused])


def slices(data: bytes, starts: Int64s, ends: Int64s) -> pa.BinaryArray:
    """For slices that are in order, and do not overlap."""
    offsets = np.append(np.column_stack((starts, ends)).ravel(), len(data)).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers).take(np.arange(0, len(offsets) - 1, 2))


def matches(values: pa.Array, pattern: bytes) -> Mask:
    return mask(pc.match_substring_regex(values, pattern))


def mask(values: pa.BooleanArray) -> Mask:
    result: Mask = (values.fill_null(False) if values.null_count else values).to_numpy(zero_copy_only=False)
    return result


def without_logins(batch: Decoded, records: Records) -> Decoded:
    """Refuse the rows that are a first line with a password. Where all columns are text, one can pass for a row."""
    if not batch.rows.num_rows:
        return batch
    lines = batch.row_lines
    texts = records.lines.take(lines - records.first_line)
    if not (is_login := matches(texts, b"^" + LOGIN)).any():
        return batch
    found = zip(lines[is_login][:MAX_REFUSALS].tolist(), texts.filter(pa.array(is_login)), strict=False)
    refusals = batch.refusals + [malformed(line, SqlState.BAD_COPY_FORMAT, "", text.as_py()) for line, text in found]
    return Decoded(
        batch.rows.filter(pa.array(~is_login)),
        lines[~is_login],
        batch.malformed + int(is_login.sum()),
        sorted(refusals, key=lambda each: each.line or 0)[:MAX_REFUSALS],
        np.union1d(batch.refused_lines, lines[is_login]),
    )
