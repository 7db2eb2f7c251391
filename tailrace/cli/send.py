"""`tailrace send`: a file or a pipe into a stream or table."""

import asyncio
import hashlib
import re
import uuid
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn

from tailrace.cli.address import Address
from tailrace.cli.arguments import ENVELOPE_FLAGS, FILE_FLAGS
from tailrace.cli.create import create_stream, definition, suggestion
from tailrace.cli.delivery import OUTCOMES, Delivery, row_count
from tailrace.cli.inputs import Input
from tailrace.cli.proposal.proposing import Proposal, as_it_is, flags_for
from tailrace.cli.rewriting import copy_options, rewritten
from tailrace.cli.segments import Segment, segments
from tailrace.cli.sheets.opening import encoding_of, find_format
from tailrace.cli.sheets.sheet import NoRowsError
from tailrace.cli.sheets.typed_files import parquet_sheet
from tailrace.cli.sheets.xml_elements import find_row, row_note
from tailrace.cli.studying import study
from tailrace.cli.target import Target, copy_line, describe
from tailrace.formats.layouts import layout_of
from tailrace.model.errors import SqlError, StartupError, not_built
from tailrace.model.times import format_instant

REFUSED_ROWS_STATUS = 3
_SHOWN_REFUSALS = 100


@dataclass
class _Shipment:
    """`options` are for COPY. With the content, the `settings` tell whether these rows were sent before."""

    pieces: Iterator[Segment]
    options: dict[str, str]
    settings: str
    advice: str = ""


@dataclass
class _Report:
    """What the user is told on the way. Of a file's refused rows, only the first are shown."""

    source: Input
    console: Console = field(
        default_factory=lambda: Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    )
    shown: int = 0

    def note(self, text: str) -> None:
        self.console.print(text)

    def fault(self, line: int | None, text: str) -> None:
        if line is None:
            self.note(text)
        elif self.shown < _SHOWN_REFUSALS or self.source.size is None:
            self.shown += 1
            self.note(f"line {line}: {_with_flags(text)}")


def run(arguments: Namespace) -> int:
    if arguments.op is not None and arguments.create:
        raise StartupError("--op is for a table with a primary key, and --create makes a stream")
    address, source = Address(arguments), Input(None if arguments.file in (None, "-") else Path(arguments.file))
    report = _Report(source)
    try:
        return _deliver(arguments, address, _shipment(arguments, address, source, report), report)
    except SqlError as error:
        raise StartupError(_with_flags(error.as_line())) from None


def _deliver(arguments: Namespace, address: Address, shipment: _Shipment, report: _Report) -> int:
    source, options = report.source, shipment.options | ({} if arguments.op is None else {"op": arguments.op})
    if source.size and not arguments.producer:
        # Rows that were refused for a wrong flag must not count as delivered when the flag has been mended.
        options["digest"] = hashlib.sha256(f"{source.digest()} {shipment.settings}".encode()).hexdigest()[:32]
    options["producer"] = arguments.producer or f"send {uuid.uuid4()}"

    def first_line(offset: int) -> str:
        return copy_line(address, arguments.stream, options | {"offset": str(offset)})

    delivery = Delivery(
        address, first_line, report.fault, arguments.retry, options.get("format", "csv") in ("csv", "text")
    )
    asyncio.run(_with_progress(delivery, shipment.pieces, source, report.console))
    totals = delivery.totals
    refused = totals["rejected"] + totals["late"]
    if refused > report.shown:
        report.note(f"and {refused - report.shown:,} more; SELECT * FROM tcq_rejected shows the latest")
    if delivery.was_resumed and totals["duplicate"]:
        report.note("The duplicates had arrived as the connection broke. If any was refused, tcq_rejected shows it.")
    elif "digest" in options and totals["duplicate"]:
        report.note("This file was sent before. To count its rows again, give --producer with a new name.")
    names = [*OUTCOMES, *(name for name in ("behind", "missed") if totals[name])]
    print(" ".join(f"{name}={totals[name]}" for name in names))
    if shipment.advice:
        report.note(shipment.advice)
    return REFUSED_ROWS_STATUS if refused or report.shown else 0


def _shipment(arguments: Namespace, address: Address, source: Input, report: _Report) -> _Shipment:
    """Make the stream, if that is asked for."""
    given = {name: value for name in (*FILE_FLAGS, *ENVELOPE_FLAGS) if (value := getattr(arguments, name)) is not None}
    target = describe(address, arguments.stream)
    flags = flags_for(given, target)
    kind = find_format(source, flags)
    if kind == "parquet" and (others := given.keys() - {"time_column"}):
        raise StartupError(f"--{min(others).replace('_', '-')} is not for Parquet")
    if given.keys() & ENVELOPE_FLAGS:
        if arguments.create or arguments.speed:
            raise StartupError("--create and --speed are for rows, and not for change events")
        if kind == "avro":
            raise not_built("sending change events as Avro", "Give the file to COPY or POST, with FORMAT avro.")
        return _as_written(source, given.get("format", "json"), given, report)
    is_made = target is not None and target.flags is not None
    is_wrapped = kind == "json" and "row" in flags
    if not (arguments.create or arguments.speed or is_made or is_wrapped or kind == "avro"):
        return _as_written(source, kind, flags, report)
    try:
        sheet, proposal = study(source, kind, flags, target, is_paced=bool(arguments.speed))
    except NoRowsError:
        if target is None:
            raise
        report.note(f"No rows were found in {source.name}.")
        return _Shipment(iter(()), {}, "")
    advice = ""
    if (
        arguments.create
        and target is None
        and create_stream(address, statement := definition(arguments.stream, proposal))
    ):
        report.note(statement)
        advice = f"Next:  {suggestion(arguments.stream, proposal.times)}"
    elif arguments.create:
        report.note(f"{arguments.stream} exists already, and stays as it is.")
    for note in proposal.notes:
        report.note(note)
    pieces = rewritten(sheet, proposal, report.note, arguments.speed)
    if source.size and (advice or is_made):
        pieces = _with_heartbeat(pieces, proposal, target)
    # A flag that the stream keeps is the same whether or not it is given again.
    kept = proposal.flags if advice else (target and target.flags) or {}
    settings = repr(sorted((name, value) for name, value in given.items() if kept.get(name) != value))
    return _Shipment(pieces, copy_options(proposal), settings, advice)


def _as_written(source: Input, kind: str, given: dict[str, str], report: _Report) -> _Shipment:
    """The server reads the text itself, by the rules of any feed."""
    settings = repr(sorted(given.items()))
    if kind == "parquet":
        proposal = as_it_is(sheet := parquet_sheet(source, keeps_names=True))
        return _Shipment(rewritten(sheet, proposal, report.note), copy_options(proposal), settings)
    options = {name: value for name, value in given.items() if name != "time_column"} | {"format": kind}
    if kind == "xml" and "row" not in options:
        source.hold(encoding_of(given), fewest_lines=2)
        options["row"] = find_row(source.head(encoding_of(given), is_cut=False))
        report.note(row_note(options["row"]))
    layout = layout_of(options, "csv", finds_delimiter=True)
    # The text is UTF-8 by the time that it is sent.
    options["encoding"] = "utf8"
    chunks = source.raw(to_the_end=True) if kind == "xml" else source.chunks(layout)
    return _Shipment(segments(chunks, layout), options, settings)


def _with_heartbeat(pieces: Iterator[Segment], proposal: Proposal, target: Target | None) -> Iterator[Segment]:
    """Without it, the last rows would wait out the slack for ever."""
    yield from pieces
    if (times := proposal.times) and (target.has_slack if target else times.disorder):
        yield Segment(f"\\advance {format_instant(times.newest)}\n".encode(), 0, 1)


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
