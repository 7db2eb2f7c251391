"""`tailrace send`: a file or a pipe into a stream or table."""

import asyncio
import hashlib
import itertools
import re
import sys
import uuid
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from tailrace.cli.address import Address
from tailrace.cli.arguments import READING_FLAGS
from tailrace.cli.create import create_stream, suggestion, survey
from tailrace.cli.delivery import OUTCOMES, Delivery, row_count
from tailrace.cli.inputs import Input
from tailrace.cli.proposal import TimeReader, propose
from tailrace.cli.segments import Segment, paced, segments
from tailrace.duck.quoting import literal
from tailrace.formats.layouts import layout_of
from tailrace.model.errors import SqlError, StartupError
from tailrace.model.times import format_instant

REFUSED_ROWS_STATUS = 3
_SHOWN_REFUSALS = 100


def run(arguments: Namespace) -> int:
    address, source = Address(arguments), Input(None if arguments.file in (None, "-") else Path(arguments.file))
    given = {name: getattr(arguments, name) for name in ("header", *READING_FLAGS)}
    options = {name: value for name, value in given.items() if value is not None}
    if arguments.op is not None and arguments.create:
        raise StartupError("--op is for a table with a primary key, and --create makes a stream")
    digest = source.digest() if source.size and not arguments.producer else None
    try:
        pieces, advice = _prepare(arguments, source, options)
    except SqlError as error:
        raise StartupError(error.as_line()) from None
    # The text is UTF-8 by now.
    options.pop("encoding", None)
    options |= {"encoding": "utf8"} if "row" in options else {}
    options |= {} if arguments.op is None else {"op": arguments.op}
    if digest:
        # Rows that were refused for a wrong flag must not count as delivered when the flag has been mended.
        options["digest"] = hashlib.sha256(f"{digest} {sorted(options.items())} {given}".encode()).hexdigest()[:32]
    options["producer"] = arguments.producer or f"send {uuid.uuid4()}"
    options |= {name: value for name, value in (("user", address.user), ("password", address.password)) if value}

    def first_line(offset: int) -> str:
        given = "".join(f"{name} {literal(value)}, " for name, value in options.items())
        return f"COPY {arguments.stream} FROM STDIN ({given}OFFSET {offset})"

    console, shown = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True), 0

    def report(line: int | None, fault: str) -> None:
        nonlocal shown
        shown += line is not None
        if line is None or shown <= _SHOWN_REFUSALS or source.size is None:
            console.print(fault if line is None else f"line {line}: {_with_flags(fault)}")

    delivery = Delivery(address, first_line, report, arguments.retry)
    asyncio.run(_with_progress(delivery, pieces, source, console))
    totals = delivery.totals
    refused = totals["rejected"] + totals["late"]
    if (unshown := refused - (shown if source.size is None else min(shown, _SHOWN_REFUSALS))) > 0:
        console.print(f"and {unshown:,} more; SELECT * FROM tcq_rejected shows the latest")
    if delivery.was_resumed and totals["duplicate"]:
        console.print("The duplicates had arrived as the connection broke. If any was refused, tcq_rejected shows it.")
    elif digest and totals["duplicate"]:
        console.print("This file was sent before. To count its rows again, give --producer with a new name.")
    names = [*OUTCOMES, *(name for name in ("behind", "missed") if totals[name])]
    print(" ".join(f"{name}={totals[name]}" for name in names))
    if advice:
        console.print(advice)
    return REFUSED_ROWS_STATUS if refused or shown else 0


def _prepare(arguments: Namespace, source: Input, options: dict[str, str]) -> tuple[Iterator[Segment], str]:
    """Add to COPY's `options` what the input shows. Return its segments, and what to say at the end."""
    if "format" not in options and options.keys() & {"row", "pattern"}:
        options["format"] = "xml" if "row" in options else "log"
    layout = layout_of(options, "csv", finds_delimiter=True)
    if source.is_parquet and options:
        raise StartupError(f"--{min(options).replace('_', '-')} is not for Parquet")
    if source.is_parquet:
        options["header"] = "match"
        layout = layout_of(options, "csv", finds_delimiter=True)
    elif "format" not in options and source.sample(layout, 1)[0].lstrip().startswith(b"{"):
        options["format"] = "json"
        layout = layout_of(options, "csv")
    if not (arguments.create or arguments.speed):
        return segments(source.chunks(layout), layout), ""
    sample, is_all = source.sample(layout)
    proposal = propose(sample, is_all, layout, arguments.time_column, source.types)
    options |= proposal.options
    for name, value in proposal.options.items():
        print(f"Going by the first rows, it is read with --{name.replace('_', '-')} {value}.", file=sys.stderr)
    advice, last = "", list[Segment]()
    if arguments.create:
        times = survey(proposal, itertools.chain(source.chunks(layout) if source.size else [sample], [b"\n"]))
        if create_stream(Address(arguments), arguments.stream, proposal, times):
            advice = f"Next:  {suggestion(arguments.stream, times)}"
            if times and times.disorder and (source.size or is_all):
                # Or the last rows would wait out the slack for ever.
                last.append(Segment(f"\\advance {format_instant(times.newest)}\n".encode(), 0, 1))
    pieces = segments(source.chunks(layout), layout)
    if arguments.speed:
        if proposal.time_column is None:
            raise StartupError("--speed needs a column of times; name it with --time-column")
        pieces = paced(pieces, TimeReader(proposal), arguments.speed)
    return itertools.chain(pieces, last), advice


def _with_flags(fault: str) -> str:
    """give the option TIME_FORMAT -> give --time-format"""
    return re.sub(r"the option ([A-Z_]+)", lambda option: "--" + option[1].lower().replace("_", "-"), fault)


async def _with_progress(delivery: Delivery, pieces: Iterator[Segment], source: Input, console: Console) -> None:
    parts = (TextColumn("{task.fields[rows]:,} rows"), BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*parts, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar, running = progress.add_task("", total=source.size, rows=0), asyncio.create_task(delivery.run(pieces))
        while not (await asyncio.wait([running], timeout=0.1))[0]:
            progress.update(bar, completed=delivery.bytes_done(source.done), rows=row_count(delivery.totals))
    await running
