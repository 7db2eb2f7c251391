"""Arguments, and the choice of command. Each command imports its own libraries, so that --help is quick."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from tailrace import __version__
from tailrace.model.errors import StartupError

DEFAULT_PORTS = {"port": 5433, "ingress-port": 5533, "egress-port": 5534, "http-port": 5580}


def main() -> int:
    arguments = _parser().parse_args()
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
    purposes = ("for SQL; 0 takes a free port", "for rows as CSV", "for results as CSV", "reserved for the console")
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
    flag("files", "DIR", Path, None, "not supported yet")

    backup = commands.add_parser("backup", help="copy a running server's data into a new data folder")
    backup.set_defaults(run=_backup)
    backup.add_argument("folder", metavar="DIR", type=Path, help="the folder to make")
    backup.add_argument("--host", default=os.environ.get("TAILRACE_HOST") or "127.0.0.1", help="the server's address")
    sql_port = os.environ.get("TAILRACE_PORT") or DEFAULT_PORTS["port"]
    backup.add_argument("--port", metavar="N", type=_port, default=sql_port, help="its SQL port (default: %(default)s)")

    commands.add_parser("demo", help="run a server on simulated trades, and show a live VWAP").set_defaults(run=_demo)
    return parser


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _serve(arguments: argparse.Namespace) -> int:
    from tailrace.server.access import Limits
    from tailrace.server.supervisor import Options, serve

    if arguments.files:
        raise StartupError("--files is not supported yet")
    ports = {"sql": arguments.port, "ingress": arguments.ingress_port, "egress": arguments.egress_port}
    limits = Limits(arguments.max_connections, arguments.authentication_timeout)
    running = (arguments.init, arguments.functions, arguments.snapshot_rows)
    security = (_password(arguments), arguments.tls_cert, arguments.tls_key)
    return serve(Options(arguments.data, arguments.host, ports, *running, *security, limits))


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


def _backup(arguments: argparse.Namespace) -> int:
    from tailrace.cli.backup import backup

    backup(arguments.folder, arguments.host, arguments.port)
    return 0


def _demo(_: argparse.Namespace) -> int:
    from tailrace.cli.demo import demo

    return demo(DEFAULT_PORTS)
