"""What a file's first rows say about the stream that could hold it. Python reads them one by one, as they are few."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import MAX_TITLE_LINES, Decoder
from tailrace.formats.text.headers import DELIMITERS, plain_name
from tailrace.formats.values.parse import parse_values
from tailrace.formats.values.time_formats import EPOCHS
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import StartupError
from tailrace.model.feeds import TextLayout
from tailrace.model.times import Int64s, instants
from tailrace.model.types import SqlType

_SAMPLE_ROWS = 20_000
# A column keeps its type in spite of a few bad values, which are then reported.
_MOST = 0.9
Texts = dict[str, list[str]]
Declared = Mapping[str, SqlType | None]


@dataclass(frozen=True)
class Proposal:
    """`options` are those that the rows have shown to be needed. `notes` are for the user."""

    columns: tuple[Column, ...]
    time_column: str | None
    layout: TextLayout
    options: dict[str, str]
    notes: list[str]


class TimeReader:
    """Reads nothing of a feed but its rows' times."""

    def __init__(self, proposal: Proposal) -> None:
        self._name = proposal.time_column
        columns = tuple(c if c.name == self._name else Column(c.name, types.TEXT) for c in proposal.columns)
        self._decoder = Decoder(columns, replace(proposal.layout, encoding="utf-8"), on_port=True)

    def read(self, chunk: bytes) -> Iterator[tuple[Int64s, Int64s]]:
        """Yield lines and their times."""
        for event in self._decoder.feed(chunk):
            if isinstance(event, Decoded) and event.rows.num_rows:
                yield event.row_lines, instants(event.rows[self._name])


def propose(sample: bytes, is_all: bool, layout: TextLayout, time_column: str | None, declared: Declared) -> Proposal:
    notes: list[str] = []
    try:
        text = (sample if is_all else sample[: sample.rfind(b"\n") + 1]).decode()
    except UnicodeDecodeError:
        raise StartupError("the file is not UTF-8; give --encoding, such as latin1 or win1252") from None
    texts, nested = _json_texts(text) if layout.json else (_csv_texts(text, layout, notes), set())
    if not any(texts.values()):
        raise StartupError("no rows were found to learn the columns from")
    wanted = time_column and next((name for name in texts if plain_name(name) == plain_name(time_column)), None)
    if time_column and not wanted:
        raise StartupError(f'there is no column "{time_column}", but only {", ".join(texts)}')
    options = _time_options(texts, layout, wanted)
    layout = replace(layout, date_order=options.get("datestyle", layout.date_order))
    layout = replace(layout, time_format=options.get("time_format", layout.time_format))
    kinds = {
        name: types.JSONB if name in nested else _type_of(name, each, layout, wanted, declared.get(name))
        for name, each in texts.items()
    }
    times = [name for name, kind in kinds.items() if kind.is_timestamp] or [n for n in kinds if kinds[n] == types.DATE]
    if wanted and wanted not in times and kinds[wanted] != types.DATE:
        raise StartupError(f'column "{wanted}" has values such as {texts[wanted][:1]}; give --time-format for them')
    chosen = wanted or max(times, key=lambda name: _order(texts[name], layout), default=None)
    columns = tuple(
        Column(name, kind if kind.is_timestamp else types.TIMESTAMP, not_null=True)
        if name == chosen
        else Column(name, kind)
        for name, kind in kinds.items()
    )
    if chosen is None:
        notes.append("No column has times, so rows are stamped as they arrive. --time-column names one.")
    elif kinds[chosen] == types.DATE:
        notes.append(f'Column "{chosen}" has only dates, so each row\'s time is midnight.')
    return Proposal(columns, chosen, layout, options, notes)


def _csv_texts(text: str, layout: TextLayout, notes: list[str]) -> Texts:
    def rows_by(delimiter: str) -> list[list[str]]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, quotechar=layout.quote):
                if any(row):
                    rows.append(row)
                if len(rows) == _SAMPLE_ROWS:
                    break
        return rows

    def usual_width(rows: list[list[str]]) -> tuple[int, int]:
        return (Counter(map(len, rows)).most_common(1) or [(0, 0)])[0]

    def merit(delimiter: str) -> tuple[bool, int, bool]:
        width, count = usual_width(splits[delimiter])
        # With decimal commas, a comma cuts evenly too.
        return width > 1, count, delimiter != ","

    splits = {each: rows_by(each) for each in (DELIMITERS if layout.finds_delimiter else layout.delimiter)}
    rows = splits[max(splits, key=merit)]
    width = usual_width(rows)[0]
    rows, names = [row for row in rows if len(row) == width], [f"c{number + 1}" for number in range(width)]
    for index, row in enumerate(rows[: MAX_TITLE_LINES + 1]):
        if 2 * sum(map(bool, row)) > width or layout.header:
            has_number = any(re.fullmatch(r"[\W\d_T]*\d[\W\d_TZ]*", field) for field in row)
            if layout.header or not (has_number or _count(row, types.TIMESTAMP, replace(layout, date_order="MDY"))):
                names, index = [plain_name(field) for field in row], index + 1
            else:
                notes.append("The first row has numbers or times, so it is taken for data. If not, give --header.")
            rows = rows[index:]
            break
    notes += [
        f"Column {i + 1} has no name, and is left out."
        for i, name in enumerate(names)
        if not name and any(row[i] for row in rows)
    ]
    if repeated := next((name for name in names if name and names.count(name) > 1), None):
        raise StartupError(f'the header names "{repeated}" twice')
    return {
        name: [row[i] for row in rows if row[i].strip() not in ("", layout.null)]
        for i, name in enumerate(names)
        if name
    }


def _json_texts(text: str) -> tuple[Texts, set[str]]:
    """Also return the keys that have objects or arrays."""
    texts: Texts = {}
    nested = set()
    for line in text.split("\n")[:_SAMPLE_ROWS]:
        with suppress(ValueError, AttributeError, TypeError, RecursionError):
            members = json.loads(line, parse_float=str, parse_int=str)
            if clash := next((key for key in members if key != key.lower() and key.lower() in members), None):
                raise StartupError(f'the keys "{clash}" and "{clash.lower()}" cannot both be columns')
            for key, value in members.items():
                texts.setdefault(key.lower(), []).extend([] if value is None else [str(value)])
                nested |= {key.lower()} if isinstance(value, dict | list) else set()
    return texts, nested


def _count(texts: Iterable[str], kind: SqlType, layout: TextLayout) -> int:
    values = parse_values(pa.array(texts, pa.string()), kind, layout)
    return len(values) - int(values.null_count)


def _time_options(texts: Texts, layout: TextLayout, wanted: str | None) -> dict[str, str]:
    if layout.time_format or layout.date_order:
        return {}
    has_times = False
    for name, values in texts.items():
        plain, *ordered = (_count(values, types.TIMESTAMP, replace(layout, date_order=o)) for o in (None, "MDY", "DMY"))
        is_time = values and max(plain, *ordered) >= _MOST * len(values) and not values[0].strip().isdecimal()
        has_times |= bool(is_time) and wanted in (None, name)
        if is_time and plain < max(ordered):
            if ordered[0] == ordered[1] or not plain:
                raise StartupError(f'column "{name}" has dates such as {values[0]!r}; give --datestyle MDY, DMY or YMD')
            return {"datestyle": "MDY" if ordered[0] > ordered[1] else "DMY"}
    for name, values in texts.items() if not has_times else ():
        is_named = name == wanted or (not wanted and _is_named_as_time(name))
        if is_named and values and (digits := re.fullmatch(r"([12]\d{9}(?:\d{3})*)(\.\d+)?", values[0].strip())):
            return {"time_format": [*EPOCHS][min(3, (len(digits[1]) - 10) // 3)]}
    return {}


def _is_named_as_time(name: str) -> bool:
    return bool(re.search(r"time|date|epoch|(^|_)(t|ts|at)($|_)", name))


def _type_of(name: str, texts: list[str], layout: TextLayout, wanted: str | None, declared: SqlType | None) -> SqlType:
    def fits(kind: SqlType) -> bool:
        return _count(texts, kind, layout) >= _MOST * len(texts)

    def any_like(pattern: str) -> bool:
        return any(re.search(pattern, text.strip(), re.IGNORECASE) for text in texts)

    if not texts or declared not in (None, types.TEXT):
        return declared or types.TEXT
    if {text.strip().lower() for text in texts} <= {"true", "false", "t", "f"} and any_like("true|false"):
        return types.BOOLEAN
    is_number = fits(types.DOUBLE)
    if fits(types.TIMESTAMP) and (not is_number or name == wanted or _is_named_as_time(name)):
        elsewhere = replace(layout, zone="Asia/Tokyo")
        here, there = (parse_values(pa.array(texts), types.TIMESTAMPTZ, each) for each in (layout, elsewhere))
        has_zones = pc.any(pc.equal(here, there)).as_py()
        is_date = not layout.time_format and not any_like(r":|\dT\d|\d{9}")
        return types.DATE if is_date else types.TIMESTAMPTZ if has_zones else types.TIMESTAMP
    if declared:
        return declared
    # A leading zero or plus marks a code, which is no quantity.
    if is_number and not any_like(r"^0\d|^\+\d{7,}$"):
        if _count(texts, types.BIGINT, layout) == _count(texts, types.DOUBLE, layout):
            return types.BIGINT
        if all(text.strip().isdecimal() for text in texts):
            return types.TEXT
        return types.NUMERIC if any(_has_more_than_a_double(text.replace(",", ".")) for text in texts) else types.DOUBLE
    with_commas = replace(layout, decimal=",")
    if not is_number and not layout.json and _count(texts, types.DOUBLE, with_commas) >= _MOST * len(texts):
        example = next(text for text in texts if "," in text)
        advice = "if that is a decimal comma, give --decimal ,"
        raise StartupError(f'column "{name}" has numbers such as {example!r}; {advice}')
    return next((kind for kind in (types.TIME, types.INET) if not is_number and fits(kind)), types.TEXT)


def _has_more_than_a_double(text: str) -> bool:
    with suppress(ValueError, ArithmeticError):
        return (exact := Decimal(text)).is_finite() and exact != Decimal(repr(float(text)))
    return False


def _order(texts: list[str], layout: TextLayout) -> tuple[int, float]:
    """The stream's time is the one that most rows have, and then the one that is most nearly in order."""
    times = parse_values(pa.array(texts), types.TIMESTAMP, layout).drop_null().cast(pa.int64()).to_numpy()
    return len(times), float(np.mean(np.diff(times) >= 0)) if len(times) > 1 else 1.0
