"""What the first lines of CSV say about the rest: its delimiter, and which field is which column."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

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
    found, draws = best_matches(names, columns)
    if draws:
        raise SqlError(SqlState.AMBIGUOUS_COLUMN, draws[0], hint="Give the column its exact name on both sides.")
    return found


def best_matches(names: Sequence[str], columns: Sequence[Column]) -> tuple[list[Column | None], list[str]]:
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


class Reading(NamedTuple):
    """The fields of the rows below a header, and what is wrong with it. It may be usable even so."""

    fields: tuple[Column, ...]
    problem: str | None
    is_usable: bool


def reading_of(names: Sequence[str], columns: Sequence[Column]) -> Reading:
    """A sound header has only the columns' names, or all of them and others."""
    found, draws = best_matches(names, columns)
    strangers = [name for name, column in zip(names, found, strict=True) if not column and name.strip()]
    missing = [column for column in columns if column not in found]
    needed = [column for column in missing if column.needs_value]
    problem = None
    if draws:
        problem = f"is ambiguous: {draws[0]}"
    elif strangers and missing:
        problem = f'has "{strangers[0][:100]}", which is no column, and lacks "{(needed or missing)[0].name}"'
    elif needed or not any(found):
        problem = f'lacks column "{(needed or missing)[0].name}"'
    fields = tuple(column or Column(f"{UNWANTED}{index}", TEXT) for index, column in enumerate(found))
    return Reading(fields, problem, any(found) and not (draws or needed))


def header_fields(names: Sequence[str], columns: Sequence[Column], least: int = 2) -> tuple[Column, ...] | None:
    """Return the fields of the rows below a first header, or None if these names are no sound one.

    A line that is none, but has at `least` some of the names, raises if the rows would be misread by position. With a
    `least` of 0 it always raises.
    """
    found, draws = best_matches(names, columns)
    if len(set(filter(None, found))) < min(least, len(columns)):
        return None
    fields, problem, _ = reading_of(names, columns)
    if problem is None:
        return fields
    if draws or not least or any(each and columns.index(each) != index for index, each in enumerate(found)):
        hint = "Give the file and the stream the same names."
        raise SqlError(SqlState.BAD_COPY_FORMAT, f"the header {problem}", hint=hint)
    return None


def words_of(names: Sequence[str]) -> set[str]:
    return {word for name in names for word in re.findall("[a-z0-9]+", name.lower())}


def names_pattern(columns: Sequence[Column]) -> str:
    """Match a field that may be a column's name, in any case and punctuation. It is for bytes, valid UTF-8 or not."""
    punctuation = r"[^a-z0-9\n]"

    def spelled(character: str) -> str:
        if character == "_":
            return f"{punctuation}+"
        return re.escape(character) if character.isascii() else f"(?:{character}|{character.upper()})"

    names = ("".join(map(spelled, plain_name(column.name))) for column in columns)
    return f"(?i:{punctuation}*(?:{'|'.join(names)}){punctuation}*)"


def header_pattern(columns: Sequence[Column], delimiters: str) -> bytes:
    """Match text with a line in which two fields, or the only one, may be names."""
    name, delimiter = names_pattern(columns), f"[{re.escape(delimiters)}]"
    names = name if len(columns) == 1 else f"{name}{delimiter}(?:.*{delimiter})?{name}"
    return f"(?m)(?:^|{delimiter}){names}(?:{delimiter}|$)".encode()
