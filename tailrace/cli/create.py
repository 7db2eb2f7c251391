"""`tailrace send --create`: making a stream for a file."""

import shlex

import psycopg

from tailrace.cli.address import Address, explained
from tailrace.cli.proposal.event_time import Survey
from tailrace.cli.proposal.proposing import Proposal
from tailrace.cli.sheets.sheet import column_names
from tailrace.cli.target import written_flags
from tailrace.duck.quoting import as_written, literal
from tailrace.model.times import DAY, HOUR, MINUTE, SECOND, format_duration, format_instant

_ROUND_LENGTHS = [
    *(SECOND // 1000, SECOND // 100, SECOND // 10),
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 5, 10, 30)),
    *(HOUR, 2 * HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY),
]


def definition(stream: str, proposal: Proposal) -> str:
    marks, times = " CQTIME", proposal.times
    if times and times.disorder:
        slack = next((length for length in _ROUND_LENGTHS if length >= times.disorder), times.disorder)
        marks += f" SLACK '{format_duration(slack)}'"
    lines = [f"{as_written(c.name)} {c.type}{marks * (c.name == proposal.time_column)}" for c in proposal.columns]
    if proposal.time_column is None:
        stamp = column_names([*(each.name for each in proposal.columns), "received_at"], str)[-1]
        lines.append(f"{stamp} timestamptz CQTIME SYSTEM")
    options = f"WITH (send_flags = {literal(written_flags(proposal.flags))})"
    return f"CREATE STREAM {stream} (\n    " + ",\n    ".join(lines) + f"\n) TYPE ARCHIVED {options};"


def create_stream(address: Address, statement: str) -> bool:
    """Return False if it was there already."""
    with address.sql() as sql:
        try:
            sql.execute(statement.encode())
        except psycopg.errors.DuplicateTable:
            return False
        except psycopg.Error as error:
            raise explained(error) from None
    return True


def suggestion(stream: str, times: Survey | None) -> str:
    """Return a command that shows the rows in about ten windows."""
    span = times.newest - times.oldest if times else 100 * SECOND
    size = max([_ROUND_LENGTHS[0], *(each for each in _ROUND_LENGTHS if 10 * each <= span)])
    start = f" START AT '{format_instant(times.oldest // size * size + size)}'" if times else ""
    window = f"< VISIBLE '{format_duration(size)}' ADVANCE '{format_duration(size)}'{start} >"
    query = f"SELECT window_end(), count(*) FROM {stream} {window}"
    return "tailrace watch " + (f'"{query}"' if not {*'"$`\\!'} & {*query} else shlex.quote(query))
