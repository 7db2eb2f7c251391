"""Running a command. Each imports its own libraries, so that --help is quick."""

import argparse
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.cli.arguments import DEFAULT_PORTS, READING_FLAGS, new_parser
from tailrace.ipc.imports import do_without_extras, lasting_imports
from tailrace.model.errors import StartupError

if TYPE_CHECKING:
    from tailrace.cli.address import Address


def main() -> int:
    status = _run(new_parser().parse_args())
    if any(thread.daemon for thread in threading.enumerate()):
        # It may be inside Arrow, whose threads would then wait for the dying interpreter, and it for them.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    return status


def _run(arguments: argparse.Namespace) -> int:
    commands = {
        "serve": _serve,
        "send": _send,
        "watch": _watch,
        "backup": _backup,
        "demo": _demo,
        "simulate": _simulate,
    }
    try:
        return commands[arguments.command](arguments)
    except StartupError as error:
        print(f"tailrace: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _serve(arguments: argparse.Namespace) -> int:
    if arguments.functions is None:
        do_without_extras()
    with lasting_imports():
        from tailrace.server.clients.access import Limits
        from tailrace.server.options import Options, given_password
        from tailrace.server.supervisor import serve

    ports = {"sql": arguments.port, "ingress": arguments.ingress_port, "egress": arguments.egress_port}
    ports["http"], names = arguments.http_port, arguments.http_hosts or ()
    limits = Limits(arguments.max_connections, arguments.authentication_timeout)
    running = (arguments.init, arguments.functions, arguments.snapshot_rows)
    security = (given_password(arguments.password, arguments.password_file), arguments.tls_cert, arguments.tls_key)
    more = {"http_hosts": names, "memory_limit": arguments.memory_limit, "logs_json": arguments.log_format == "json"}
    more["runs_connectors"] = arguments.connectors == "on"
    return serve(Options(arguments.data, arguments.host, ports, *running, *security, limits, arguments.files, **more))


def _address(arguments: argparse.Namespace) -> "Address":
    from tailrace.cli.address import Address

    return Address(arguments.host, arguments.port, arguments.ingress_port, arguments.user, arguments.tls_ca)


def _send(arguments: argparse.Namespace) -> int:
    do_without_extras()
    with lasting_imports():
        from tailrace.cli.send import Request, send

    given = {name: getattr(arguments, name) for name in ("header", *READING_FLAGS)}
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
