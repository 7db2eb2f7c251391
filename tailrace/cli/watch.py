"""`tailrace watch`: a query's rows as a live table on a terminal, and as CSV or JSON Lines anywhere else."""

import csv
import re
import select
import sys
import time
from argparse import Namespace
from collections import deque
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


def run(arguments: Namespace) -> None:
    query = arguments.query.strip().rstrip(";")
    with closing(Address(arguments).sql()) as sql, suppress(KeyboardInterrupt):
        sql.add_notice_handler(
            lambda notice: print(f"{notice.severity}: {one_line(notice.message_primary or '')}", file=sys.stderr)
        )
        try:
            if re.fullmatch(rf"{_NAME}(\.{_NAME})?", query):
                query = _all_rows(sql, query)
            options = "FORMAT json" if arguments.format == "json" else "FORMAT csv, HEADER"
            pages = _pages(sql, f"COPY (\n{query}\n) TO STDOUT ({options})")
            _show(pages) if arguments.format is None and sys.stdout.isatty() else _write(pages)
        except psycopg.Error as error:
            raise explained(error) from None


def _all_rows(sql: psycopg.Connection[Any], name: str) -> str:
    """Of a stream, the new ones."""
    try:
        sql.execute(f"EXPLAIN SELECT * FROM {name} < NOW >".encode())
    except psycopg.ProgrammingError:
        return f"TABLE {name}"
    return f"SELECT * FROM {name} < NOW >"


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


def _show(pages: Iterator[list[bytes]]) -> None:
    console, latest, header, count, drawn = Console(), deque[bytes](maxlen=_MOST_SHOWN), b"", 0, (0.0, -1)

    def table() -> Group:
        lines = [header, *list(latest)[-max(1, console.height - 7) :]]
        names, *rows = csv.reader(line.decode() for line in lines)
        caption = (
            f"the last {len(rows)} of {count:,} rows" if count > len(rows) else "" if count else "waiting for rows"
        )
        result = Table()
        for index, name in enumerate(names):
            is_number = all(re.fullmatch(r"[-+.\de]*", row[index]) for row in rows if row)
            result.add_column(Text(one_line(name)), justify="right" if is_number else "left", no_wrap=True)
        for row in rows:
            result.add_row(*(Text(one_line(cell)) for cell in row))
        return Group(result, Text(caption))

    csv.field_size_limit(sys.maxsize)
    with Live(console=console, auto_refresh=False) as live:
        try:
            for page in pages:
                header = header or (page.pop(0) if page else b"")
                latest.extend(page)
                count += len(page)
                if header and count != drawn[1] and time.monotonic() - drawn[0] >= _REDRAW_SECONDS:
                    live.update(table(), refresh=True)
                    drawn = time.monotonic(), count
        finally:
            if header:
                live.update(table())
