"""`tailrace watch`: a query's rows, or a relation as it changes, as a live table on a terminal.

Anywhere else it writes CSV or JSON Lines.
"""

import csv
import heapq
import math
import re
import select
import sys
import time
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import psycopg
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from tailrace.cli.address import Address, explained
from tailrace.model.errors import one_line

_PAGE_ROWS = 4096
_REDRAW_SECONDS = 0.1
_MOST_SHOWN = 500
_NAME = r'(?:[\w$]+|"[^"]+")'
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")
_WAITING = "waiting for rows"
_Row = list[str]
_Ordered = tuple[float, str]
"""A cell as it sorts: numbers by their values, and then all else by its text."""


def run(arguments: Namespace) -> None:
    query = arguments.query.strip().rstrip(";")
    with closing(Address(arguments).sql()) as sql, suppress(KeyboardInterrupt):
        sql.add_notice_handler(
            lambda notice: print(f"{notice.severity}: {one_line(notice.message_primary or '')}", file=sys.stderr)
        )
        try:
            is_drawn = arguments.format is None and sys.stdout.isatty()
            content: _Latest | _Present = _Latest()
            if re.fullmatch(rf"{_NAME}(\.{_NAME})?", name := query):
                query = f"SELECT * FROM {name} < NOW >"
                if not _is_stream(sql, name):
                    query = f"TABLE {name}"
                    if is_drawn and _can_follow(sql, name):
                        query, content = f"SUBSCRIBE {name} WITH (PROGRESS)", _Present()
            options = "FORMAT json" if arguments.format == "json" else "FORMAT csv, HEADER"
            pages = _pages(sql, f"COPY (\n{query}\n) TO STDOUT ({options})")
            _show(pages, content) if is_drawn else _write(pages)
        except psycopg.Error as error:
            raise explained(error) from None


def _is_stream(sql: psycopg.Connection[Any], name: str) -> bool:
    try:
        sql.execute(f"EXPLAIN SELECT * FROM {name} < NOW >".encode())
    except psycopg.ProgrammingError:
        return False
    return True


def _can_follow(sql: psycopg.Connection[Any], name: str) -> bool:
    """A view that is recursive, for example, cannot be followed. Preparing the statement does not start it."""
    sql.pgconn.prepare(b"", f"SUBSCRIBE {name}".encode())
    return sql.pgconn.describe_prepared(b"").status == psycopg.pq.ExecStatus.COMMAND_OK


def _pages(sql: psycopg.Connection[Any], statement: str) -> Iterator[list[bytes]]:
    """Yield the rows that have come, now and then even if that is none. psycopg's own COPY cannot tell a pause."""
    link = sql.pgconn
    link.send_query(statement.encode())
    while link.flush() or link.is_busy():
        select.select([link.socket], [], [], _REDRAW_SECONDS)
        link.consume_input()
    result, size = link.get_result(), 0
    while result and result.status == psycopg.pq.ExecStatus.COPY_OUT and size >= 0:
        page: list[bytes] = []
        while len(page) < _PAGE_ROWS and (size := (row := link.get_copy_data(1))[0]) > 0:
            page.append(bytes(row[1]))
        yield page
        if size == 0 and select.select([link.socket], [], [], _REDRAW_SECONDS)[0]:
            link.consume_input()
    result = link.get_result() if size < 0 else result
    if result and result.status != psycopg.pq.ExecStatus.COMMAND_OK:
        raise psycopg.errors.error_from_result(result)


def _write(pages: Iterator[list[bytes]]) -> None:
    for page in pages:
        sys.stdout.buffer.writelines(page)
        sys.stdout.buffer.flush()


class _Latest:
    """A query's newest rows."""

    def __init__(self) -> None:
        self.version = 0
        self._lines = deque[bytes](maxlen=_MOST_SHOWN)

    def names(self, header: bytes) -> _Row:
        return _cells([header])[0]

    def take(self, page: list[bytes]) -> None:
        self._lines.extend(page)
        self.version += len(page)

    def shown(self, most: int) -> tuple[list[_Row], str]:
        """Return rows and a caption."""
        rows, count = _cells(list(self._lines)[-most:]), self.version
        return rows, f"the last {len(rows)} of {count:,} rows" if count > len(rows) else "" if count else _WAITING


class _Present:
    """The rows that a subscription with PROGRESS adds up to, as of its latest whole commit."""

    def __init__(self) -> None:
        self.version = 0
        self._rows = Counter[tuple[_Ordered, ...]]()
        self._changes: list[list[str]] = []

    def names(self, header: bytes) -> _Row:
        return _cells([header])[0][1:]

    def take(self, page: list[bytes]) -> None:
        for change in _cells(page):
            if change[0] != "0":
                self._changes.append(change)
                continue
            for diff, *cells in self._changes:
                self._rows[row := tuple(map(_ordered, cells))] += int(diff)
                if not self._rows[row]:
                    del self._rows[row]
            self._changes, self.version = [], self.version + 1

    def shown(self, most: int) -> tuple[list[_Row], str]:
        """They are sorted, so that a row keeps its place while its later columns change."""
        first, count = heapq.nsmallest(most, self._rows.elements()), self._rows.total()
        caption = f"the first {most} of {count:,} rows" if count > most else "" if count else "no rows"
        return [[text for _, text in row] for row in first], caption if self.version else _WAITING


def _ordered(cell: str) -> _Ordered:
    return float(cell) if _NUMBER.fullmatch(cell) else math.inf, cell


def _cells(lines: list[bytes]) -> list[_Row]:
    return list(csv.reader(line.decode() for line in lines))


def _table(names: _Row, rows: list[_Row], caption: str) -> Group:
    table = Table()
    for index, name in enumerate(names):
        is_number = all(re.fullmatch(r"[-+.\de]*", row[index]) for row in rows if row)
        table.add_column(Text(one_line(name)), justify="right" if is_number else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(one_line(cell)) for cell in row))
    return Group(table, Text(caption))


def _show(pages: Iterator[list[bytes]], content: _Latest | _Present) -> None:
    console, header, drawn, due = Console(), b"", -1, 0.0

    def table() -> Group:
        return _table(content.names(header), *content.shown(max(1, console.height - 7)))

    csv.field_size_limit(sys.maxsize)
    with Live(console=console, auto_refresh=False) as live:
        try:
            for page in pages:
                header = header or (page.pop(0) if page else b"")
                content.take(page)
                if header and content.version != drawn and (began := time.monotonic()) >= due:
                    live.update(table(), refresh=True)
                    # A large relation is drawn less often, so that there is time to read its changes.
                    drawn, due = content.version, began + max(_REDRAW_SECONDS, 3 * (time.monotonic() - began))
        finally:
            if header:
                live.update(table())
