"""What the first lines of CSV say about the rest: its delimiter, and which field is which column."""

import re
from collections.abc import Sequence

from tailrace.formats.csv_rows import UNWANTED
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.types import TEXT

DELIMITERS = ",;\t|"


def plain_name(name: str) -> str:
    """
    >>> plain_name(' Trade Time (UTC)')
    'trade_time_utc'
    """
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_") or name.strip()


def split_fields(line: str, delimiter: str, quote: str | None) -> list[str]:
    fields = [""]
    for index, part in enumerate(line.rstrip("\r\n").split(quote) if quote else [line.rstrip("\r\n")]):
        first, *others = [part] if index % 2 else part.split(delimiter)
        fields[-1] += first
        fields += others
    return fields


def named_columns(names: Sequence[str], columns: Sequence[Column]) -> list[Column | None]:
    """A name is matched exactly, else ignoring case, else ignoring punctuation too."""
    exact, lower, plain = ({key(each.name): each for each in columns} for key in (str, str.lower, plain_name))
    return [exact.get(n.strip()) or lower.get(n.strip().lower()) or plain.get(plain_name(n)) for n in names]


def header_fields(names: Sequence[str], columns: Sequence[Column], least: int = 2) -> tuple[Column, ...] | None:
    """Return the fields of the rows below a header, or None if these names are none.

    A header has only the columns' names, or all of them and others. A line that is neither, but has at `least` some of
    the names, raises if the rows would be misread by position. With a `least` of 0 it always raises.
    """
    found = named_columns(names, columns)
    known = [column for column in found if column]
    if len(set(known)) < min(least, len(columns)):
        return None
    strangers = [name for name, column in zip(names, found, strict=True) if not column and name.strip()]
    missing = [column for column in columns if column not in known]
    needed = [column for column in missing if column.not_null and column.default is None]
    if len(set(known)) < len(known):
        problem = f'names column "{next(each.name for each in known if known.count(each) > 1)}" twice'
    elif strangers and missing:
        problem = f'has "{strangers[0][:100]}", which is no column, and lacks "{missing[0].name}"'
    elif needed or not known:
        problem = f'lacks column "{(needed or missing)[0].name}"'
    else:
        return tuple(column or Column(f"{UNWANTED}{index}", TEXT) for index, column in enumerate(found))
    if not least or any(each and columns.index(each) != index for index, each in enumerate(found)):
        hint = "Give the file and the stream the same names."
        raise SqlError(SqlState.BAD_COPY_FORMAT, f"the header {problem}", hint=hint)
    return None


def header_pattern(names: Sequence[str]) -> bytes:
    """Return a pattern for lines that may be the same names again, in any order."""
    words = {word for name in names for word in re.findall("[a-z0-9]+", name.lower())}
    return f"(?i)^(?:[^a-z0-9]|{'|'.join(sorted(words)) or '_'})*$".encode()
