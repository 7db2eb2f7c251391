"""The commands' flags, their environment variables, and the checks of their values."""

import argparse
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tailrace import __version__
from tailrace.model.errors import SqlError
from tailrace.model.sizes import LEAST_MEMORY, format_size, parse_size

DEFAULT_PORTS = {"port": 5433, "ingress-port": 5533, "egress-port": 5534, "http-port": 5580}
READING_FLAGS = {
    "format": "csv, json, text, xml, log or avro (default: found from the first line)",
    "row": "the element of XML that is a row, or the key of the JSON array that has the rows",
    "pattern": "for a log, a regular expression whose named groups are columns (default: an access log)",
    "delimiter": "default: found from the first rows",
    "quote": 'default: "',
    "null": "what stands for NULL (default: an empty field)",
    "encoding": "such as latin1 or utf-16 (default: utf8, or as a byte order mark says)",
    "decimal": "the decimal mark, . or ,",
    "thousands": "the separator of thousands: a comma, a point, an apostrophe or a space",
    "missing": "what else stands for NULL among numbers and times, such as NA,?,-999",
    "datestyle": "MDY, DMY or YMD, for dates such as 03/04/2026",
    "time_format": "epoch, epoch_ms, excel, compact, a strptime pattern and others; by column as 'a=epoch; b=excel'",
}
ENVELOPE_FLAGS = {
    "envelope": "debezium, if the rows are its change events",
    "source_table": "if the events are of several tables, the one to take, such as public.orders",
    "decimal_handling": "for events with no schema, Debezium's decimal.handling.mode: precise or string",
    "binary_handling": "likewise, its binary.handling.mode: bytes, base64 or hex",
}
FILE_FLAGS = ("header", "short_rows", "time_column", *READING_FLAGS)
"""All that say how a file is read."""


def new_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tailrace", description="Standing SQL queries over streams, for PostgreSQL clients."
    )
    parser.add_argument("--version", action="version", version=f"tailrace {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    _add_serve(commands)
    _add_send(commands)

    watch = _client_command(commands, "watch", "show a query's rows as they come")
    watch.add_argument("query", metavar="QUERY", help="a SELECT, a SUBSCRIBE, or the name of a stream, table or view")
    watch.add_argument("--format", choices=("csv", "json"), help="default: a live table on a terminal, and else csv")

    backup = _client_command(commands, "backup", "copy a running server's data into a new data folder")
    backup.add_argument("folder", metavar="DIR", type=Path, help="the folder to make")

    commands.add_parser("demo", help="run a server on simulated trades, and show a live VWAP")
    commands.add_parser("simulate", help="write the demo's trades as CSV, until stopped")
    return parser


def _add_serve(commands: Any) -> None:
    serve = commands.add_parser(
        "serve", help="run the server", epilog="Each flag has an environment variable: TAILRACE_PORT and so on."
    )
    flag = partial(_add_flag, serve)
    flag("data", "DIR", Path, "tailrace-data", "the data folder")
    flag("host", "ADDRESS", str, "127.0.0.1", "the address to listen on; beyond loopback it needs a password")
    purposes = ("for SQL; 0 takes a free port", "for rows as CSV", "for results as CSV", "for the console and metrics")
    for (name, port), purpose in zip(DEFAULT_PORTS.items(), purposes, strict=True):
        flag(name, "N", _port, port, purpose)
    flag("init", "FILE.sql", Path, None, "SQL to run if the database is empty")
    flag("functions", "MODULE", str, None, "a module or .py file of functions marked with @tailrace.function")
    flag("workers", "N", _count, None, "processes for standing queries (default: 1, which is the runtime itself)")
    flag("ray", "ADDRESS", _ray_address, None, "HOST:PORT of a Ray cluster's head; workers run there, one for each CPU")
    flag("snapshot-rows", "N", _count, 1_000_000, "save a query's windows after this many rows, to bound recovery")
    flag("password", "TEXT", str, None, "the administrator's; other users can see a flag, so prefer the variable")
    flag("password-file", "FILE", Path, None, "the same, from a file's first line")
    flag("tls-cert", "FILE.pem", str, None, "the certificate chain for all ports")
    flag("tls-key", "FILE.pem", str, None, "its private key, unless that is in the same file")
    flag("max-connections", "N", _count, 1000, "to the SQL port")
    flag("authentication-timeout", "SECONDS", _count, 60, "for a new connection to say who it is")
    flag("files", "DIR", Path, None, "the folder that file: sources and sinks may use")
    flag("connectors", "on|off", _either("on", "off"), "on", "off runs no source or sink, as for trying a copy")
    flag("http-hosts", "NAME,...", _host_names, None, "other names by which the HTTP port is reached")
    flag("memory-limit", "SIZE", _memory, None, "for all processes together (default: 3/4 of the machine or cgroup)")
    flag("state-memory", "SIZE", _size, None, "for the standing queries' state, which spills to disk past that")
    flag(
        "spool-limit",
        "SIZE",
        _size,
        None,
        "of disk for unread results, on the SQL and egress ports each (default: 2GB)",
    )
    flag("log-format", "text|json", _either("text", "json"), "text", "of the lines on standard error")


def _add_send(commands: Any) -> None:
    send = _client_command(commands, "send", "send a file or a pipe into a stream or table")
    send.add_argument("stream", metavar="STREAM", help="or a table")
    send.add_argument("file", metavar="FILE", nargs="?", help="CSV, JSON, XML, a log, Avro or Parquet; or a pipe")
    send.add_argument("--create", action="store_true", help="make a stream that fits the rows")
    send.add_argument("--speed", metavar="N", type=_rate, help="replay at N times the pace of the rows' own times")
    send.add_argument("--time-column", metavar="NAME", help="for those two; also DATE,TIME or none (default: found)")
    send.add_argument("--producer", metavar="ID", help="skip the rows that were delivered under this name before")
    send.add_argument("--retry", metavar="SECONDS", type=_rate, default=60, help="to mend a connection (default: 60)")
    send.add_argument("--op", metavar="NAME", help="the field that says whether a table's row is written or deleted")
    reading = send.add_argument_group("how the rows are written")
    reading.add_argument("--header", action="store_const", const="true", help="skip the first line, whatever it names")
    reading.add_argument("--short-rows", action="store_const", const="true", help="a row may lack its last fields")
    for name, purpose in (READING_FLAGS | ENVELOPE_FLAGS).items():
        reading.add_argument(f"--{name.replace('_', '-')}", metavar="TEXT", help=purpose)


def _client_command(commands: Any, name: str, purpose: str) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(name, help=purpose, description=purpose.capitalize() + ".")
    server = command.add_argument_group("the server", "Each has an environment variable, as TAILRACE_PASSWORD is one.")
    flag = partial(_add_flag, server)
    flag("host", "ADDRESS", str, "127.0.0.1", "its address")
    flag("port", "N", _port, DEFAULT_PORTS["port"], "its SQL port")
    flag("ingress-port", "N", _port, DEFAULT_PORTS["ingress-port"], "its port for rows")
    flag("user", "NAME", str, None, "the role to connect as")
    flag("tls-ca", "FILE.pem", str, None, "use TLS, and trust these certificates, or with 'system' the machine's")
    return command


def _add_flag(to: Any, name: str, metavar: str, kind: Callable[[str], object], default: object, purpose: str) -> None:
    """Its environment variable takes the place of its default."""
    purpose += "" if default is None else f" (default: {default})"
    variable = os.environ.get(f"TAILRACE_{name.upper().replace('-', '_')}")
    to.add_argument(f"--{name}", metavar=metavar, type=kind, default=variable or default, help=purpose)


def _rate(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text, re.ASCII) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _ray_address(text: str) -> str:
    """Given "local" or nothing, Ray would start a cluster, and given "auto", it would take any that it finds."""
    found = re.fullmatch(r"([\w.-]+|\[[\da-f:.]+\]):(\d+)", text, re.ASCII | re.IGNORECASE)
    if not (found and _port(found[2])):
        raise argparse.ArgumentTypeError(f"{text!r} is not the HOST:PORT of a running cluster; Tailrace starts none")
    return text


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except SqlError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of kB, MB or GB") from None


def _memory(text: str) -> int:
    with suppress(SqlError):
        if (size := parse_size(text)) >= LEAST_MEMORY:
            return size
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of MB or GB, from {format_size(LEAST_MEMORY)} up")


def _host_names(text: str) -> tuple[str, ...]:
    names = tuple(text.replace(",", " ").split())
    if odd := next((name for name in names if not re.fullmatch(r"[\w.-]+", name)), None):
        raise argparse.ArgumentTypeError(f"{odd!r} is not a host's name alone, with no scheme or port")
    return names


def _either(one: str, other: str) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if text not in (one, other):
            raise argparse.ArgumentTypeError(f"{text!r} is neither {one} nor {other}")
        return text

    return checked
