"""What the first lines of CSV are: its delimiter, its header, and the titles and units around that.

Python reads these lines one by one, as they are few.
"""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from tailrace.cli.sheets.sheet import NoRowsError, listed, shown
from tailrace.cli.sheets.words import MISSING_MARKERS, is_named_as_time
from tailrace.formats.text.headers import DELIMITERS, plain_name
from tailrace.formats.values.time_shapes import read_shape
from tailrace.model.errors import StartupError
from tailrace.model.feeds import TextLayout

_MOST_ROWS = 1000
_DIGITS = r"(9{1,3}([ \u00a0\u202f]999)+([.,]9*)?|[.,]?9[9.,']*)"
"""Other spaces than those before groups of three stand between numbers."""
_NUMBER = re.compile(rf"[-+(\u2212$€£]{{0,2}} ?{_DIGITS}(e[+-]?9+)?[ \u00a0\u202f]?[-)%€]?")
_COMMENT_MARK = re.compile(r"#fields:?|[#%]+", re.IGNORECASE)
"""It may stand before a header, above no field: `#Fields: date time`."""
_LOG_LINE = re.compile(r"\[?(?:\d{4}[-/]\d\d[-/]\d\d[ T]|\w{3} [ \d]\d )\d\d:\d\d\S* +[^,;|\t]*[a-z]{3}", re.IGNORECASE)


class Kind(Enum):
    EMPTY, WORD, NUMBER, TIME = range(4)


class Row(NamedTuple):
    line: int
    cells: list[str]
    kinds: list[Kind]

    def kind_at(self, place: int) -> Kind:
        return self.kinds[place] if place < len(self.kinds) else Kind.EMPTY


@dataclass(frozen=True)
class Preamble:
    """`header` has a name for each field, which may be empty. With `is_padded`, spaces line the fields up."""

    delimiter: str
    header: list[str]
    first_line: int
    """That of the first row of data."""
    is_padded: bool
    has_plain_quotes: bool
    """Its writer quotes nothing, as is usual with tabs, so a quote is a character like any other."""
    notes: list[str] = field(default_factory=list)


def read_preamble(text: str, layout: TextLayout) -> Preamble:
    splits = {each: _rows(text, each, layout) for each in (DELIMITERS if layout.finds_delimiter else layout.delimiter)}
    delimiter = max(splits, key=lambda each: _merit(splits[each], each))
    if layout.finds_delimiter and not _merit(splits[delimiter], delimiter)[1]:
        spaced = _rows(re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r?$)", "", text).replace("\t", " "), " ", layout)
        width, share = _usual_width(spaced[len(spaced) // 2 :])
        values = _merit(spaced, " ")[1]
        if width > 1 and max(share, values) > 0.9 and values > _value_share(splits[delimiter]):
            delimiter, splits[" "] = " ", spaced
    if not (rows := splits[delimiter]):
        raise NoRowsError
    if (
        2 * sum(_LOG_LINE.match(delimiter.join(row.cells)) is not None for row in rows) > len(rows)
        and delimiter != " "
        and not _value_share(rows)
    ):
        example = r"'^(?<ts>\S+ \S+) (?<message>.*)'"
        raise StartupError(f"the lines start with a time, as a log's do; name their parts, as in --pattern {example}")
    header, data = _header_and_data(rows, layout.header)
    if not data:
        raise NoRowsError
    notes = []
    if skipped := [row for row in rows if row.line < data[0].line and row is not header]:
        where = f"Line{'s' * (len(skipped) > 1)} {listed([row.line for row in skipped])}"
        start = shown(delimiter.join(skipped[0].cells).strip(delimiter))
        notes.append(f"{where}, above the rows, {'are' if skipped[1:] else 'is'} left out: {start}.")
    if header is None:
        notes.append("The first row has numbers or times, so it is taken for data. If not, give --header.")
    names = _aligned(header.cells if header else [], data, notes)
    is_padded = delimiter == " " and layout.finds_delimiter
    lines = [line for line in text.split("\n", data[0].line + 20)[data[0].line - 1 : -1] if delimiter in line]
    is_padded |= bool(lines) and all(re.search(f"{re.escape(delimiter)}(?![ \r]|$)", each) is None for each in lines)
    has_plain_quotes = (
        delimiter == "\t" and layout.quote == '"' and '"' in text and not re.search(r'(?m)(^|\t) *"', text)
    )
    return Preamble(delimiter, names, data[0].line, is_padded, has_plain_quotes, notes)


def _rows(text: str, delimiter: str, layout: TextLayout) -> list[Row]:
    lines = (line.replace("\r", "") for line in io.StringIO(text, newline="\n"))
    skips_spaces = layout.finds_delimiter or delimiter != " "
    reader = csv.reader(lines, delimiter=delimiter, quotechar=layout.quote, skipinitialspace=skips_spaces)
    rows, line = [], 1
    with suppress(csv.Error):
        for cells in islice(reader, _MOST_ROWS):
            if any(map(str.strip, cells)):
                rows.append(Row(line, cells, [Kind.EMPTY if each == layout.null else kind_of(each) for each in cells]))
            line = reader.line_num + 1
    return rows


def kind_of(cell: str) -> Kind:
    text = cell.strip().lower()
    return Kind.EMPTY if text in MISSING_MARKERS else _kind_of_shape(re.sub(r"\d", "9", text[:81]))


@lru_cache(4096)
def _kind_of_shape(shape: str) -> Kind:
    if "9" not in shape:
        return Kind.WORD
    if not shape.isdecimal() and (read_shape(shape, True, "DMY") or read_shape(shape, False, None)):
        # 10.03.04 is a date, but 1 234,50 and 12,5.25 are none.
        return Kind.NUMBER if re.fullmatch(r"[9.]{1,7}[ ,][9 .,]*", shape) and shape.count(".") < 2 else Kind.TIME
    return Kind.NUMBER if _NUMBER.fullmatch(shape) or re.fullmatch(r"9999-99", shape) else Kind.WORD


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """Also return the share of the rows that have it. Lines of prose may outnumber the rows, so they weigh less."""
    weights = Counter[int]()
    for row in rows:
        values = row.kinds.count(Kind.NUMBER) + 2 * row.kinds.count(Kind.TIME)
        weights[len(row.cells)] += 1 if len(row.cells) == 1 else 2 + 10 * min(values, 3)
    width = max(weights, key=lambda each: (weights[each], each), default=0)
    return width, sum(len(row.cells) == width for row in rows) / max(1, len(rows))


def _value_share(rows: list[Row]) -> float:
    """Return how much of the text is in fields that are whole numbers or times."""
    sizes = [(len(cell), kind) for row in rows for cell, kind in zip(row.cells, row.kinds, strict=True)]
    in_values = sum(size for size, kind in sizes if kind in (Kind.NUMBER, Kind.TIME))
    return round(in_values / max(1, sum(size for size, _ in sizes)), 1)


def _merit(rows: list[Row], delimiter: str) -> tuple[bool, float, float, bool]:
    """The right delimiter leaves numbers and times whole. With decimal commas, a comma cuts evenly too."""
    width, share = _usual_width(rows)
    if width < 2 or (share < 0.5 and not _value_share([row for row in rows if len(row.cells) == width])):
        return False, 0, 0, delimiter == ","
    return True, _value_share(rows), share, delimiter != ","


def _header_and_data(rows: list[Row], is_first: bool) -> tuple[Row | None, list[Row]]:
    if is_first:
        return rows[0], rows[1:]
    width = _usual_width(rows)[0]
    wide = [row for row in rows if 2 * len(row.cells) > width]
    dated = [row for row in wide if Kind.TIME in row.kinds and Kind.NUMBER in row.kinds] or wide
    typed = _typed_places(dated[len(dated) // 2 :], width)
    titles = _count_of_titles(rows, typed, width)
    start = next((i for i, row in enumerate(rows) if i >= titles and _is_data(row, typed, width)), len(rows))
    candidates = [row for row in rows[:start] if _may_be_header(row, typed, width)]
    if not typed:
        # Where all is text, the first full row names the columns.
        candidates = [row for row in candidates if len(row.cells) >= width][:1]
    if not candidates:
        return None, rows[next((i for i, row in enumerate(rows) if i == start or _may_be_data(row, typed, width)), 0) :]
    times = [place for place, kind in typed.items() if kind == Kind.TIME]

    def merit(row: Row) -> tuple[bool, bool, int, bool]:
        """A row of groups or units repeats itself or has gaps, and so has fewer names than the header."""
        names = {cell.strip() for cell in row.cells[:width]} - {""}
        names_time = any(is_named_as_time(plain_name(cell)) for place in times for cell in row.cells[place : place + 1])
        names_values = any(row.kind_at(place) != Kind.EMPTY for place in typed)
        return abs(len(row.cells) - width) <= 1, names_values, len(names), names_time

    best = max(candidates, key=merit)
    # Files that were joined each have their header, and maybe in another order.
    header = next(row for row in candidates if sorted(row.cells) == sorted(best.cells))
    below = rows.index(header) + 1
    while below < start and _has_units(rows[below], typed):
        below += 1
    return header, rows[below:]


def _count_of_titles(rows: list[Row], typed: dict[int, Kind], width: int) -> int:
    """Return how many rows stand above a header of words, or 0 if one of them is like the rows below.

    A title such as `From:;01.03.2024` may have its value where the rows have theirs.
    """
    numbers = [place for place, kind in typed.items() if kind == Kind.NUMBER]
    for index, row in enumerate(rows):
        if all(row.kind_at(place) == Kind.WORD for place in typed) and _may_be_header(row, typed, width):
            return index
        has_numbers = any(row.kind_at(place) == Kind.NUMBER for place in numbers)
        is_caption = row.kinds[0] == Kind.WORD and len(row.kinds) - row.kinds.count(Kind.EMPTY) <= 2 < width
        if not is_caption and (has_numbers or not numbers) and _is_data(row, typed, width):
            break
    return 0


def _typed_places(rows: list[Row], width: int) -> dict[int, Kind]:
    """Return the fields that mostly hold numbers or times."""
    found = {}
    for place in range(width):
        kinds = Counter(row.kind_at(place) for row in rows)
        kind = max((Kind.TIME, Kind.NUMBER), key=kinds.__getitem__)
        if kinds[kind] and (kinds[kind] >= kinds[Kind.WORD] or (kind == Kind.TIME and len(rows) < 10)):
            found[place] = kind
    return found


def _is_data(row: Row, typed: dict[int, Kind], width: int) -> bool:
    """It has its time, or in a file with none mostly numbers, where the rows below have theirs."""
    fits = {place for place, kind in typed.items() if row.kind_at(place) == kind}
    words = [place for place in typed if row.kind_at(place) == Kind.WORD]
    times = {place for place, kind in typed.items() if kind == Kind.TIME}
    has_values = bool(fits & times) if times else 2 * len(fits) > len(typed)
    return has_values and len(fits) >= max(1, len(words)) and 2 * len(row.cells) > width and not _names_years(row)


def _names_years(row: Row) -> bool:
    """A wide table has a column for each year."""
    numbers = [cell.strip() for cell, kind in zip(row.cells, row.kinds, strict=True) if kind == Kind.NUMBER]
    if len(numbers) < 2 or row.kinds[0] != Kind.WORD or not all(re.fullmatch(r"(19|20)\d\d", each) for each in numbers):
        return False
    return numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))] and Kind.TIME not in row.kinds


def _has_units(row: Row, typed: dict[int, Kind]) -> bool:
    """Such a row has words or dashes above numbers or times. With no time to tell by, it also has none above text."""
    words = {place for place, kind in enumerate(row.kinds) if kind == Kind.WORD}
    is_plausible = (
        Kind.TIME in typed.values() or row.cells[0].startswith("#") or (bool(words) and words <= typed.keys())
    )
    return is_plausible and (not words or bool(words & typed.keys())) and not {Kind.NUMBER, Kind.TIME} & {*row.kinds}


def _may_be_data(row: Row, typed: dict[int, Kind], width: int) -> bool:
    """A first row with a bad or missing time is to be refused as one, and not left out as a title."""
    values = sum(row.kind_at(place) in (Kind.NUMBER, Kind.TIME) for place in typed)
    return values > 0 and len(row.cells) >= width and 2 * sum(map(bool, row.cells)) >= width


def _may_be_header(row: Row, typed: dict[int, Kind], width: int) -> bool:
    filled = [cell for cell in row.cells if cell.strip()]
    is_wide = 2 * len(filled) > width or (len(row.cells) >= width - 1 > 0 and row.cells[-1].strip() != "" and width < 3)
    # A name may look like a value, as a date does above a column of counts.
    fits = sum(row.kind_at(place) == kind for place, kind in typed.items())
    times = [place for place, kind in typed.items() if kind == Kind.TIME and row.kind_at(place) == Kind.WORD]
    names_time = any(is_named_as_time(plain_name(row.cells[place])) for place in times) and Kind.TIME not in row.kinds
    has_letters = Kind.WORD in row.kinds and any(map(str.isalpha, "".join(filled)))
    is_named = 2 * fits < len(typed) - 1 or not fits if typed else has_letters
    is_short = names_time and len(filled) == len(row.cells) > 1 and Kind.NUMBER not in row.kinds
    return is_short or (is_wide and (is_named or names_time or _names_years(row)))


def _aligned(header: list[str], data: list[Row], notes: list[str]) -> list[str]:
    """Return a name for each field. R writes none for its row names, and other programs none for their last fields."""
    width = _usual_width(data)[0]
    # Where most rows drop their empty last fields, the others show the full width.
    for size, count in sorted(Counter(len(row.cells) for row in data).items()):
        is_padding = not any("".join(row.cells[width:]).strip() for row in data if len(row.cells) == size)
        if size > width and (is_padding or (not header and count > max(1, len(data) // 100))):
            width = size
    if len(header) == width + 1 and _COMMENT_MARK.fullmatch(header[0]) and header[-1].strip():
        return header[1:]
    full = [row for row in data if len(row.cells) == width]
    if not header or len(header) >= width or all(not row.cells[-1].strip() for row in full):
        return header + [""] * (width - len(header))

    def timed_names(names: list[str]) -> int:
        return sum(
            is_named_as_time(plain_name(n)) and kind == Kind.TIME for n, kind in zip(names, full[0].kinds, strict=False)
        )

    shift = timed_names(["", *header]) - timed_names(header)
    has_row_names = len({row.cells[0] for row in full}) == len(full)
    if len(header) == width - 1 and (shift > 0 or (shift == 0 and has_row_names)):
        notes.append(
            "The header is short by one name, so the first field is taken for the rows' names, as R writes it."
        )
        return ["", *header]
    notes.append(f"The header names only the first {len(header)} of {width} fields.")
    return header + [""] * (width - len(header))
