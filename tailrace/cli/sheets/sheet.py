"""What all sheets have in common."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tailrace.formats.decoders import decoder_for
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import Event
from tailrace.formats.text.headers import plain_name
from tailrace.formats.values.render import render_columns
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import StartupError
from tailrace.model.feeds import TextLayout
from tailrace.model.times import UTC
from tailrace.model.types import SqlType

MOST_COLUMNS = 1600
_LONGEST_NAME_BYTES = 58
"""This leaves room for a number in PostgreSQL's 63."""


class NoRowsError(StartupError):
    def __init__(self) -> None:
        super().__init__("no rows were found to learn the columns from")


@dataclass(frozen=True)
class Sheet:
    """`read` goes through the part of the input that can be read again, or with `to_the_end` through all of it."""

    names: list[str]
    read: Callable[[bool, bool], Iterator[Event]]
    """It takes `to_the_end`, and whether short rows are filled with NULL rather than refused."""
    has_names: bool = True
    """False if the names are only c1, c2 and so on."""
    delimiter: str | None = None
    """That of CSV. Other formats have no title rows or totals, and write numbers as programs do."""
    declared: dict[str, SqlType] = field(default_factory=dict)
    optional: frozenset[str] = frozenset()
    """Columns that are dropped unless they hold the event time: values from inside JSON's objects."""
    unnamed: frozenset[str] = frozenset()
    """Columns that the header has no name for."""
    is_whole: bool = True
    """False if more rows follow than can be read again, as in a live pipe."""
    notes: list[str] = field(default_factory=list)
    flags: dict[str, str] = field(default_factory=dict)
    """What was found out, and holds for later files too."""

    def batches(self, short_rows: bool = True) -> Iterator[Decoded]:
        return (event for event in self.read(False, short_rows) if isinstance(event, Decoded))


def column_names(given: Sequence[str], spelling: Callable[[str], str] = plain_name) -> list[str]:
    """
    >>> column_names(["", "MM", "mm", "#"])
    ['c1', 'mm', 'mm_2', 'c4']
    """
    if len(given) > MOST_COLUMNS:
        raise StartupError(f"the rows have over {MOST_COLUMNS} columns")
    names: list[str] = []
    for place, each in enumerate(given, 1):
        stem = spelling(each).lstrip("#").encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore") or f"c{place}"
        name, count = stem, 1
        while name in names:
            count += 1
            name = f"{stem}_{count}"
        names.append(name)
    return names


def decoded(
    chunks: Iterable[bytes],
    fields: dict[str, str],
    layout: TextLayout,
    shift: int = 0,
    arrays: Collection[str] = (),
    is_whole: bool = True,
) -> Iterator[Event]:
    """Read the `fields`, each as text under its new name. `shift` is added to the lines.

    The chunks are UTF-8, except for XML. Unless it `is_whole`, their last row may be cut off, and is not read.
    """
    columns = tuple(Column(name, types.TEXT.as_array if name in arrays else types.TEXT) for name in fields)
    decoder = decoder_for(
        columns, layout if layout.format == "xml" else replace(layout, encoding="utf-8"), on_port=True
    )

    def events() -> Iterator[Event]:
        for chunk in chunks:
            yield from decoder.feed(chunk)
        yield from decoder.finish(clean=True) if is_whole else ()

    for event in events():
        if isinstance(event, Decoded):
            refusals = [replace(each, line=(each.line or 0) + shift) for each in event.refusals]
            rows = event.rows
            if arrays and rows.num_columns:
                rows = pa.table(render_columns(rows, columns, UTC), names=[*fields])
            rows = with_columns(rows, fields)
            yield Decoded(rows, event.row_lines + shift, event.malformed, refusals, event.refused_lines + shift)
        else:
            yield replace(event, line=event.line + shift)


def with_columns(rows: pa.Table, fields: dict[str, str]) -> pa.Table:
    """Give the `fields` their new names and order. One that the rows lack is NULL."""
    known, nulls = set(rows.column_names), pa.nulls(len(rows), pa.string())
    return pa.table({new: rows[old] if old in known else nulls for old, new in fields.items()})


def texts(rows: pa.Table, name: str) -> pa.StringArray:
    column = rows[name]
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def listed(items: Sequence[object], most: int = 5) -> str:
    """
    >>> listed([1, 2, 3]), listed([1, 2, 3], most=2)
    ('1, 2 and 3', '1, 2 and 1 more')
    """
    *others, last = [*map(str, items[:most]), *([f"{len(items) - most:,} more"] if len(items) > most else [])]
    return f"{', '.join(others)} and {last}" if others else last


def quoted_names(names: Sequence[str]) -> str:
    return listed([f'"{name}"' for name in names], most=6)


def shown(text: str) -> str:
    """Quote a value for a message, with no control characters."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
