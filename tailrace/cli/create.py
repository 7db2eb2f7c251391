"""`tailrace send --create`: making a stream for a file."""

import shlex
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import psycopg

from tailrace.cli.address import Address, explained
from tailrace.cli.proposal import Proposal, TimeReader
from tailrace.duck.quoting import as_written
from tailrace.model.times import DAY, FOREVER, HOUR, MINUTE, SECOND, format_duration, format_instant

_ROUND_LENGTHS = [
    *(SECOND // 1000, SECOND // 100, SECOND // 10),
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 5, 10, 30)),
    *(HOUR, 2 * HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY),
]


@dataclass
class Survey:
    """A feed's times. `disorder` is the most by which a row is behind an earlier one."""

    oldest: int = FOREVER
    newest: int = -FOREVER
    disorder: int = 0


def survey(proposal: Proposal, chunks: Iterable[bytes]) -> Survey | None:
    found, reader, horizon = Survey(), TimeReader(proposal), time.time_ns() // 1000 + DAY
    for chunk in chunks if proposal.time_column else ():
        for _, given in reader.read(chunk):
            # The server refuses rows from the future, so they move no clock.
            if len(times := given[given <= horizon]):
                newest = np.maximum(np.maximum.accumulate(times), found.newest)
                disorder = max(found.disorder, int((newest - times).max()))
                found = Survey(min(found.oldest, int(times.min())), int(newest[-1]), disorder)
    return found if found.oldest <= found.newest else None


def create_stream(address: Address, stream: str, proposal: Proposal, times: Survey | None) -> bool:
    """Return False if it was there already."""
    time_column, marks = proposal.time_column, " CQTIME"
    if times and times.disorder:
        slack = next((length for length in _ROUND_LENGTHS if length >= times.disorder), times.disorder)
        marks += f" SLACK '{format_duration(slack)}'"
    lines = [f"{as_written(c.name)} {c.type}{marks if c.name == time_column else ''}" for c in proposal.columns]
    if time_column is None:
        lines.append("received_at timestamptz CQTIME SYSTEM")
    statement = f"CREATE STREAM {stream} (\n    " + ",\n    ".join(lines) + "\n) TYPE ARCHIVED;"
    with address.sql() as sql:
        try:
            sql.execute(statement.encode())
        except psycopg.errors.DuplicateTable:
            print(f"{stream} exists already, and stays as it is.", file=sys.stderr)
            return False
        except psycopg.Error as error:
            raise explained(error) from None
    print(statement, *proposal.notes, sep="\n", file=sys.stderr)
    return True


def suggestion(stream: str, times: Survey | None) -> str:
    """Return a command that shows the rows in about ten windows."""
    span = times.newest - times.oldest if times else 100 * SECOND
    size = max([_ROUND_LENGTHS[0], *(each for each in _ROUND_LENGTHS if 10 * each <= span)])
    start = f" START AT '{format_instant(times.oldest // size * size + size)}'" if times else ""
    window = f"< VISIBLE '{format_duration(size)}' ADVANCE '{format_duration(size)}'{start} >"
    query = f"SELECT window_end(), count(*) FROM {stream} {window}"
    return "tailrace watch " + (f'"{query}"' if not {*'"$`\\!'} & {*query} else shlex.quote(query))
