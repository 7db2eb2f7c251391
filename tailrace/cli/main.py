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
    flag("host", "ADDRESS", str, "127.0.0.1", "the loopback address to listen on")
    purposes = ("for SQL; 0 takes a free port", "for rows as CSV", "for results as CSV", "reserved for the console")
    for (name, port), purpose in zip(DEFAULT_PORTS.items(), purposes, strict=True):
        flag(name, "N", _port, port, purpose)
    flag("init", "FILE.sql", Path, None, "SQL to run if the database is empty")
    flag("functions", "MODULE", str, None, "a module or .py file of functions marked with @tailrace.function")
    flag("files", "DIR", Path, None, "not supported yet")

    commands.add_parser("demo", help="run a server on simulated trades, and show a live VWAP").set_defaults(run=_demo)
    return parser


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def _serve(arguments: argparse.Namespace) -> int:
    from tailrace.server.supervisor import Options, serve

    if arguments.files:
        raise StartupError("--files is not supported yet")
    ports = {"sql": arguments.port, "ingress": arguments.ingress_port, "egress": arguments.egress_port}
    return serve(Options(arguments.data, arguments.host, ports, arguments.init, arguments.functions))


def _demo(_: argparse.Namespace) -> int:
    from tailrace.cli.demo import demo

    return demo(DEFAULT_PORTS)
