"""What the first lines of CSV say about the rest: its delimiter, and which field is which column."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from tailrace.formats.text.csv_rows import UNWANTED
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


_SPELLINGS: tuple[Callable[[str], str], ...] = (str, str.strip, lambda name: name.strip().lower(), plain_name)
"""Ways to compare names, from the strictest."""


def split_fields(line: str, delimiter: str, quote: str | None) -> list[str]:
    fields = [""]
    for index, part in enumerate(line.rstrip("\r\n").split(quote) if quote else [line.rstrip("\r\n")]):
        first, *others = [part] if index % 2 else part.split(delimiter)
        fields[-1] += first
        fields += others
    return fields


def named_columns(names: Sequence[str], columns: Sequence[Column]) -> list[Column | None]:
    """Return the column that each name stands for. Only the best of the names for a column gets it.

    An exact name wins, then one that differs in case, then one that differs in punctuation. A draw is an error.

    >>> [column and column.name for column in named_columns(["_id", "ID"], [Column("id", TEXT)])]
    [None, 'id']
    """
    found, draws = _best_matches(names, columns)
    if draws:
        raise SqlError(SqlState.AMBIGUOUS_COLUMN, draws[0], hint="Give the column its exact name on both sides.")
    return found


def _best_matches(names: Sequence[str], columns: Sequence[Column]) -> tuple[list[Column | None], list[str]]:
    """Return each name's column, and a description of each draw."""
    found: list[Column | None] = [None] * len(names)
    draws, unnamed = [], list(columns)
    for spelling in _SPELLINGS:
        places: dict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(names):
            if found[index] is None:
                places[spelling(name)].append(index)
        candidates: dict[str, list[Column]] = defaultdict(list)
        for column in unnamed:
            candidates[spelling(column.name)].append(column)
        unnamed = [column for column in unnamed if spelling(column.name) not in places]
        for spelled, (column, *rivals) in candidates.items():
            matching = [names[index][:100] for index in places[spelled]]
            if len(matching) > 1:
                draws.append(f'"{matching[0]}" and "{matching[1]}" both name column "{column.name}"')
            elif matching and rivals:
                draws.append(f'"{matching[0]}" names both column "{column.name}" and column "{rivals[0].name}"')
            for index in places[spelled]:
                found[index] = column
    return found, draws


def header_fields(names: Sequence[str], columns: Sequence[Column], least: int = 2) -> tuple[Column, ...] | None:
    """Return the fields of the rows below a header, or None if these names are none.

    A header has only the columns' names, or all of them and others. A line that is neither, but has at `least` some of
    the names, raises if the rows would be misread by position. With a `least` of 0 it always raises.
    """
    found, draws = _best_matches(names, columns)
    known = [column for column in found if column]
    if len(set(known)) < min(least, len(columns)):
        return None
    strangers = [name for name, column in zip(names, found, strict=True) if not column and name.strip()]
    missing = [column for column in columns if column not in known]
    needed = [column for column in missing if column.needs_value]
    if draws:
        problem = f"is ambiguous: {draws[0]}"
    elif strangers and missing:
        problem = f'has "{strangers[0][:100]}", which is no column, and lacks "{missing[0].name}"'
    elif needed or not known:
        problem = f'lacks column "{(needed or missing)[0].name}"'
    else:
        return tuple(column or Column(f"{UNWANTED}{index}", TEXT) for index, column in enumerate(found))
    if draws or not least or any(each and columns.index(each) != index for index, each in enumerate(found)):
        hint = "Give the file and the stream the same names."
        raise SqlError(SqlState.BAD_COPY_FORMAT, f"the header {problem}", hint=hint)
    return None


def words_of(names: Sequence[str]) -> set[str]:
    return {word for name in names for word in re.findall("[a-z0-9]+", name.lower())}


def header_pattern(names: Sequence[str]) -> bytes:
    """Return a pattern for lines that may be the same names again, in any order."""
    return f"(?i)^(?:[^a-z0-9]|{'|'.join(sorted(words_of(names))) or '_'})*$".encode()
