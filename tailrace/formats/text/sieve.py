"""Reading a run that has some bad rows. One pattern picks the lines that are surely plain, and they stay fast."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.formats.text.decoded import NOT_ASCII, Decoded, matches
from tailrace.formats.text.records import NEWLINE, Records, positions
from tailrace.formats.values.render import concatenated
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout
from tailrace.model.times import Int64s

_DATE = r"\d{4}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_TIMESTAMP = rf"{_DATE}[ T](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{{1,6}})?"
_PATTERNS = {
    types.SMALLINT: r"-?\d{1,4}",
    types.INTEGER: r"-?\d{1,9}",
    types.BIGINT: r"-?\d{1,18}",
    types.BOOLEAN: "t|f|true|false|TRUE|FALSE|True|False|0|1",
    types.DATE: _DATE,
    types.TIMESTAMP: _TIMESTAMP,
    types.TIMESTAMPTZ: rf"{_TIMESTAMP}(?:Z|[+-](?:0\d|1[0-4])(?::[0-5]\d)?)?",
}
# RE2 builds a state for each count, so a longer limit is left to the readers.
_LONGEST_COUNT = 64
# RE2 and pyarrow release the GIL, so half of the work can go to a second core.
_helper = ThreadPoolExecutor(1, "sieve")


def plain_line(columns: tuple[Column, ...], layout: TextLayout) -> bytes:
    """It need not be exact: the fast reader still declines what it cannot read."""
    delimiter, quote, point = (re.escape(each) for each in (layout.delimiter, layout.quote or "\\", layout.decimal))

    def field(column: Column) -> str:
        kind, limit = column.type, column.type.max_characters
        count = f"{{1,{limit}}}" if limit and limit <= _LONGEST_COUNT else "+"
        bare, inside = (
            rf"(?:[^{stops}\r\n\x00\x80-\xff]|{NOT_ASCII.decode()})" for stops in (delimiter + quote, quote)
        )
        if kind.is_float:
            pattern = rf"-?\d{{1,20}}(?:{point}\d+)?(?:[eE][+-]?0?\d)?"
        elif kind.is_numeric:
            whole = (kind.length or types.MAX_PRECISION) - (kind.scale or 0)
            pattern = (rf"-?\d{{1,{whole}}}" if whole else "-?0") + rf"(?:{point}\d{{0,{kind.scale}}})?"
        elif kind in _PATTERNS and not (kind.is_timestamp and layout.time_format):
            pattern = _PATTERNS[kind]
        else:
            return f"(?:{bare}{count}|{quote}(?:{inside}|{quote}{quote}){count}{quote}){'?' * (not column.not_null)}"
        null = "" if column.not_null else f"|{re.escape(layout.null)}"
        return f"(?:{pattern}|{quote}(?:{pattern}){quote}{null})"

    return rf"^{delimiter.join(map(field, columns))}\r?\n$".encode()


def read_sifted(
    records: Records,
    pattern: bytes,
    quote: str | None,
    fast: Callable[[Records], pa.Table | None],
    careful: Callable[[Records], Decoded],
) -> Decoded:
    lines = records.lines
    later = _helper.submit(matches, lines[len(lines) // 2 :], pattern)
    is_plain = np.concatenate((matches(lines[: len(lines) // 2], pattern), later.result()))
    if quote and quote.encode() in records.data:
        ends_inside = np.searchsorted(positions(records.data, ord(quote)), positions(records.data, NEWLINE)) % 2 > 0
        is_plain[1:] &= ~ends_inside[:-1]

    def only(chosen: Int64s) -> Records:
        return Records(bytes(concatenated(lines.take(chosen))), 0, len(chosen))

    plain, others = np.flatnonzero(is_plain), np.flatnonzero(~is_plain)
    if not len(plain):
        return careful(records)
    if not len(others):
        return careful(records) if (rows := fast(records)) is None else Decoded(rows, records.first_line)
    parsing = _helper.submit(lambda: fast(only(plain)))
    rest = careful(only(others))
    if (rows := parsing.result()) is None:
        return careful(records)
    numbers, found = others + records.first_line, plain + records.first_line
    if rest.rows.num_rows:
        order = np.argsort(found := np.concatenate((found, numbers[rest.lines])), kind="stable")
        rows, found = pa.concat_tables([rows, rest.rows]).take(order), found[order]
    refusals = [replace(each, line=int(numbers[each.line or 0])) for each in rest.refusals]
    return Decoded(rows, found, rest.malformed, refusals, numbers[rest.refused_lines])
