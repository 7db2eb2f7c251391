"""Arguments, and the choice of command. Each command imports its own libraries, so that --help is quick."""

import argparse
import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailrace import __version__
from tailrace.ipc.imports import do_without_extras, lasting_imports
from tailrace.model.errors import SqlError, StartupError
from tailrace.model.sizes import format_size, parse_size

if TYPE_CHECKING:
    from tailrace.cli.address import Address

DEFAULT_PORTS = {"port": 5433, "ingress-port": 5533, "egress-port": 5534, "http-port": 5580}
_LEAST_MEMORY = 512 << 20
_READING_FLAGS = {
    "format": "csv, json or text (default: found from the first line)",
    "delimiter": "default: found from the first rows",
    "quote": 'default: "',
    "null": "what stands for NULL (default: an empty field)",
    "encoding": "such as latin1 or utf-16 (default: utf8, or as a byte order mark says)",
    "decimal": "the decimal mark, . or ,",
    "datestyle": "MDY, DMY or YMD, for dates such as 03/04/2026",
    "time_format": "epoch, epoch_ms, epoch_us, epoch_ns, or a strptime pattern",
}


def main() -> int:
    status = _run(_parser().parse_args())
    if any(thread.daemon for thread in threading.enumerate()):
        # It may be inside Arrow, whose threads would then wait for the dying interpreter, and it for them.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    return status


def _run(arguments: argparse.Namespace) -> int:
    try:
        status: int = arguments.run(arguments)
    except StartupError as error:
        print(f"tailrace: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tailrace", description="Standing SQL queries over streams, for PostgreSQL clients."
    )
    parser.add_argument("--version", action="version", version=f"tailrace {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    _add_serve(commands)
    _add_send(commands)

    watch = _client_command(commands, "watch", "show a query's rows as they come", _watch)
    watch.add_argument("query", metavar="QUERY", help="a SELECT, or a stream's name")
    watch.add_argument("--format", choices=("csv", "json"), help="default: a live table on a terminal, and else csv")

    backup = _client_command(commands, "backup", "copy a running server's data into a new data folder", _backup)
    backup.add_argument("folder", metavar="DIR", type=Path, help="the folder to make")

    commands.add_parser("demo", help="run a server on simulated trades, and show a live VWAP").set_defaults(run=_demo)
    commands.add_parser("simulate", help="write the demo's trades as CSV, until stopped").set_defaults(run=_simulate)
    return parser


def _add_serve(commands: Any) -> None:
    serve = commands.add_parser(
        "serve", help="run the server", epilog="Each flag has an environment variable: TAILRACE_PORT and so on."
    )
    serve.set_defaults(run=_serve)

    def flag(name: str, metavar: str, kind: Callable[[str], object], default: object, purpose: str) -> None:
        purpose += "" if default is None else f" (default: {default})"
        default = os.environ.get(f"TAILRACE_{name.upper().replace('-', '_')}") or default
        serve.add_argument(f"--{name}", metavar=metavar, type=kind, default=default, help=purpose)

    flag("data", "DIR", Path, "tailrace-data", "the data folder")
    flag("host", "ADDRESS", str, "127.0.0.1", "the address to listen on; beyond loopback it needs a password")
    purposes = ("for SQL; 0 takes a free port", "for rows as CSV", "for results as CSV", "for the console and metrics")
    for (name, port), purpose in zip(DEFAULT_PORTS.items(), purposes, strict=True):
        flag(name, "N", _port, port, purpose)
    flag("init", "FILE.sql", Path, None, "SQL to run if the database is empty")
    flag("functions", "MODULE", str, None, "a module or .py file of functions marked with @tailrace.function")
    flag("snapshot-rows", "N", _count, 1_000_000, "save a query's windows after this many rows, to bound recovery")
    flag("password", "TEXT", str, None, "the administrator's; other users can see a flag, so prefer the variable")
    flag("password-file", "FILE", Path, None, "the same, from a file's first line")
    flag("tls-cert", "FILE.pem", str, None, "the certificate chain for all ports")
    flag("tls-key", "FILE.pem", str, None, "its private key, unless that is in the same file")
    flag("max-connections", "N", _count, 1000, "to the SQL port")
    flag("authentication-timeout", "SECONDS", _count, 60, "for a new connection to say who it is")
    flag("files", "DIR", Path, None, "the folder that file: sources and sinks may use")
    flag("http-hosts", "NAME,...", _host_names, None, "other names by which the HTTP port is reached")
    flag("memory-limit", "SIZE", _memory, None, "for all processes together, such as 4GB")
    flag("log-format", "text|json", _log_format, "text", "of the lines on standard error")


def _add_send(commands: Any) -> None:
    send = _client_command(commands, "send", "send a file or a pipe into a stream", _send)
    send.add_argument("stream", metavar="STREAM")
    send.add_argument("file", metavar="FILE", nargs="?", help="CSV or JSON Lines, also as gzip, or Parquet; or a pipe")
    send.add_argument("--create", action="store_true", help="make the stream from the header and the first rows")
    send.add_argument("--speed", metavar="N", type=_rate, help="replay at N times the pace of the rows' own times")
    send.add_argument("--time-column", metavar="NAME", help="for those two (default: the one most nearly in order)")
    send.add_argument("--producer", metavar="ID", help="skip the rows that were delivered under this name before")
    send.add_argument("--retry", metavar="SECONDS", type=_rate, default=60, help="to mend a connection (default: 60)")
    reading = send.add_argument_group("how the rows are written")
    reading.add_argument("--header", action="store_const", const="true", help="skip the first line, whatever it names")
    for name, purpose in _READING_FLAGS.items():
        reading.add_argument(f"--{name.replace('_', '-')}", metavar="TEXT", help=purpose)


def _client_command(
    commands: Any, name: str, purpose: str, run: Callable[[argparse.Namespace], int]
) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(name, help=purpose, description=purpose.capitalize() + ".")
    command.set_defaults(run=run)
    server = command.add_argument_group("the server", "Each has an environment variable, as TAILRACE_PASSWORD is one.")
    for flag, metavar, default, meaning in (
        ("host", "ADDRESS", "127.0.0.1", "its address"),
        ("port", "N", DEFAULT_PORTS["port"], "its SQL port"),
        ("ingress-port", "N", DEFAULT_PORTS["ingress-port"], "its port for rows"),
        ("user", "NAME", None, "the role to connect as"),
        ("tls-ca", "FILE.pem", None, "use TLS, and trust these certificates, or with 'system' the machine's"),
    ):
        value = os.environ.get(f"TAILRACE_{flag.upper().replace('-', '_')}") or default
        kind, meaning = _port if metavar == "N" else str, meaning + f" (default: {default})" * bool(default)
        server.add_argument(f"--{flag}", metavar=metavar, type=kind, default=value, help=meaning)
    return command


def _rate(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text, re.ASCII) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _memory(text: str) -> int:
    with suppress(SqlError):
        if (size := parse_size(text)) >= _LEAST_MEMORY:
            return size
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a whole number of MB or GB, from {format_size(_LEAST_MEMORY)} up"
    )


def _host_names(text: str) -> tuple[str, ...]:
    names = tuple(text.replace(",", " ").split())
    if odd := next((name for name in names if not re.fullmatch(r"[\w.-]+", name)), None):
        raise argparse.ArgumentTypeError(f"{odd!r} is not a host's name alone, with no scheme or port")
    return names


def _log_format(text: str) -> str:
    if text not in ("text", "json"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither text nor json")
    return text


def _serve(arguments: argparse.Namespace) -> int:
    if arguments.functions is None:
        do_without_extras()
    with lasting_imports():
        from tailrace.server.access import Limits
        from tailrace.server.options import Options
        from tailrace.server.supervisor import serve

    ports = {"sql": arguments.port, "ingress": arguments.ingress_port, "egress": arguments.egress_port}
    ports["http"], names = arguments.http_port, arguments.http_hosts or ()
    limits = Limits(arguments.max_connections, arguments.authentication_timeout)
    running = (arguments.init, arguments.functions, arguments.snapshot_rows)
    security = (_password(arguments), arguments.tls_cert, arguments.tls_key)
    more = {"http_hosts": names, "memory_limit": arguments.memory_limit, "logs_json": arguments.log_format == "json"}
    return serve(Options(arguments.data, arguments.host, ports, *running, *security, limits, arguments.files, **more))


def _password(arguments: argparse.Namespace) -> str | None:
    password: str | None = arguments.password
    if path := arguments.password_file:
        try:
            password = path.read_text().partition("\n")[0].removesuffix("\r")
        except (OSError, UnicodeDecodeError) as error:
            raise StartupError(f'cannot read "{path}": {getattr(error, "strerror", "it is not UTF-8")}') from None
    if password == "":
        raise StartupError("the password is empty")
    return password


def _address(arguments: argparse.Namespace) -> "Address":
    from tailrace.cli.address import Address

    return Address(arguments.host, arguments.port, arguments.ingress_port, arguments.user, arguments.tls_ca)


def _send(arguments: argparse.Namespace) -> int:
    with lasting_imports():
        from tailrace.cli.send import Request, send

    given = {name: getattr(arguments, name) for name in ("header", *_READING_FLAGS)}
    options = {name: value for name, value in given.items() if value is not None}
    path = None if arguments.file in (None, "-") else Path(arguments.file)
    how = (arguments.producer, arguments.create, arguments.speed, arguments.time_column, arguments.retry)
    return send(Request(arguments.stream, path, options, *how), _address(arguments))


def _watch(arguments: argparse.Namespace) -> int:
    with lasting_imports():
        from tailrace.cli.watch import watch

    return watch(arguments.query, arguments.format, _address(arguments))


def _backup(arguments: argparse.Namespace) -> int:
    with lasting_imports():
        from tailrace.cli.backup import backup

    backup(arguments.folder, _address(arguments))
    return 0


def _demo(_: argparse.Namespace) -> int:
    with lasting_imports():
        from tailrace.cli.demo import demo

    return demo(DEFAULT_PORTS)


def _simulate(_: argparse.Namespace) -> int:
    with lasting_imports():
        from tailrace.cli.simulate import simulate

    return simulate()
