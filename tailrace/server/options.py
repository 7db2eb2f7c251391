"""What `tailrace serve` was asked for, checked and turned into sockets, folders and certificates."""

import importlib.util
import ipaddress
import logging
import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from tailrace.ipc.budget import Budget
from tailrace.ipc.tls import server_context
from tailrace.model.errors import SqlError, StartupError
from tailrace.server.clients.access import Access, Limits

log = logging.getLogger(__name__)

_RAY_PATIENCE = 5.0
_PORT_FLAGS = {"sql": "--port", "ingress": "--ingress-port", "egress": "--egress-port", "http": "--http-port"}


@dataclass(frozen=True)
class Options:
    data: Path
    host: str
    ports: dict[str, int]
    init: Path | None
    functions: str | None
    snapshot_rows: int
    password: str | None = field(repr=False)
    certificate: str | None
    key: str | None
    limits: Limits
    files: Path | None
    http_hosts: tuple[str, ...]
    budget: Budget
    logs_json: bool
    runs_connectors: bool
    workers: int
    ray: str | None


def check_ray(address: str) -> None:
    """Ray itself would take a minute to find that nothing listens there."""
    if importlib.util.find_spec("ray") is None:
        raise StartupError("--ray needs Ray: run pip install '.[cluster]' in Tailrace's checkout")
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _RAY_PATIENCE).close()
    except (OSError, UnicodeError) as error:
        reason = (getattr(error, "strerror", None) or str(error)).lower()
        raise StartupError(f"cannot reach the Ray cluster at {address}: {reason}") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    try:
        return path.read_text(encoding)
    except (OSError, UnicodeDecodeError) as error:
        raise StartupError(f'cannot read "{path}": {getattr(error, "strerror", "it is not UTF-8")}') from None


def given_password(text: str | None, file: Path | None) -> str | None:
    password = read_text(file).partition("\n")[0].removesuffix("\r") if file else text
    if password == "":
        raise StartupError("the password is empty")
    return password


def files_folder(options: Options) -> str | None:
    if options.files is None:
        return None
    files, data = options.files.resolve(), options.data.resolve()
    if not files.is_dir():
        raise StartupError(f'--files: "{options.files}" is not a folder')
    if files.is_relative_to(data) or data.is_relative_to(files):
        raise StartupError("--files and --data must be apart, or a sink could write into the database")
    return str(files)


def security(options: Options) -> tuple[ssl.SSLContext | None, Access]:
    if options.key and not options.certificate:
        raise StartupError("--tls-key needs --tls-cert")
    try:
        tls = server_context(options.certificate, options.key) if options.certificate else None
        return tls, Access(options.password, tls is not None)
    except OSError as error:
        raise StartupError(
            f'cannot use the certificate "{options.certificate}" and its key: {error.strerror}'
        ) from error
    except SqlError as error:
        raise StartupError(error.message) from error


def listening_address(options: Options) -> str:
    host = options.host
    try:
        addresses = [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError) as error:
        raise StartupError(f'cannot listen on "{host}": it is no known address') from error
    if not all(ipaddress.ip_address(address).is_loopback for address in addresses):
        if options.password is None:
            raise StartupError(f'listening on "{host}" needs a password: give --password-file or TAILRACE_PASSWORD')
        if options.certificate is None:
            log.warning(
                "without --tls-cert, rows and the passwords of the CSV and HTTP ports cross the network in the clear"
            )
    return min(addresses, key=lambda address: ":" in address)


def listen(address: str, port: int, name: str) -> socket.socket:
    try:
        return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0].lower()
        raise StartupError(
            f"cannot listen on {address}:{port}: {reason}; choose another with {_PORT_FLAGS[name]}"
        ) from error


def address_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
