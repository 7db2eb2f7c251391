"""`tailrace serve`: start everything in order, watch it, and stop it in order."""

import asyncio
import ipaddress
import logging
import signal
import socket
import ssl
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import uvloop

from tailrace.catalog.folder import DataFolder
from tailrace.duck.functions import load_functions
from tailrace.ipc import messages
from tailrace.ipc.channels import RuntimeClient
from tailrace.ipc.link import Call, Link
from tailrace.ipc.peer import Listener, first_of, in_background
from tailrace.ipc.process import DISK_FULL_STATUS, Assignment, set_up_process
from tailrace.ipc.tls import server_context
from tailrace.model.errors import SqlError, SqlState, StartupError, disk_full, internal, shutting_down
from tailrace.pgwire import backend
from tailrace.server.access import Access, Limits
from tailrace.server.children import Children, fate
from tailrace.server.database import Database
from tailrace.server.init_script import read_script, run_script
from tailrace.server.startup import SqlPort
from tailrace.sql.plan_connectors import plan_sink
from tailrace.sql.planner import plan_feed, plan_reader

log = logging.getLogger(__name__)

_SESSION_PATIENCE = 5.0
_STOP_PATIENCE = 120.0
_ORPHAN_PATIENCE = 5.0
_LONGEST_PAUSE = 1.0
# Of recoveries in a row. A full disk does not count: that one is waited out.
_MOST_FAILURES = 10
_PORT_ROLES = ("ingress", "egress")
# Planning recurses a few frames for each level of a statement, and a chain of ORs is one level for each.
_RECURSION_LIMIT = 5000
_PORT_FLAGS = {"sql": "--port", "ingress": "--ingress-port", "egress": "--egress-port"}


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


def serve(options: Options) -> int:
    """Run until stopped, and return the exit status."""
    set_up_process("server", options.functions)
    sys.setrecursionlimit(_RECURSION_LIMIT)
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
    script = read_script(options.init) if options.init else None
    if options.functions:
        load_functions(options.functions)
    folder = DataFolder(options.data.absolute())
    address = _listening_address(options)
    tls, access = _security(options)
    files = _files_folder(options)
    lock = folder.claim()
    sockets = {name: _listen(address, port, name) for name, port in options.ports.items()}
    ready = " ".join(f"{name}={_address(listening)}" for name, listening in sockets.items())
    shared = (options.functions, options.snapshot_rows, options.certificate, options.key)
    children = Children(
        Assignment(str(folder.path), {}, -1, *shared, options.limits.authentication_seconds), lock, sockets
    )
    database, limits = Database(RuntimeClient(folder.scratch), access, files), options.limits
    # Those that have not authenticated, or only cancel, must find room too.
    crowded = backend.error_response(SqlError(SqlState.TOO_MANY_CONNECTIONS, "too many clients already"), "FATAL")
    sessions = Listener(SqlPort(database, limits).serve, tls, 2 * limits.connections + 1000, crowded)
    try:
        return uvloop.run(_Supervisor(options, script, children, database, sessions).run(sockets["sql"], ready))
    finally:
        children.kill()


class _Supervisor:
    def __init__(
        self, options: Options, script: str | None, children: Children, database: Database, sessions: Listener
    ) -> None:
        self._options = options
        self._script = script
        self._children = children
        self._scratch = DataFolder(options.data.absolute()).scratch
        self._database = database
        self._sessions = sessions
        self._links: dict[str, Link] = {}
        self._stop_requested = asyncio.Event()

    async def run(self, sql_socket: socket.socket, ready: str) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop_requested.set)
        try:
            await self._live(sql_socket, ready)
        finally:
            stopped_well = await self._stop()
        return 0 if stopped_well else 1

    async def _live(self, sql_socket: socket.socket, ready: str) -> None:
        if not await self._recover(is_first=True):
            return
        if self._options.init and self._script is not None:
            await run_script(self._options.init, self._script, self._database)
        await self._open_ports(_PORT_ROLES)
        await self._sessions.start(sql_socket)
        print(f"tailrace ready {ready}", flush=True)
        while await self._replace_the_dead():
            pass

    async def _replace_the_dead(self) -> bool:
        """Wait for a child to end, and replace it. Return False when the server is to stop."""
        await first_of(self._stop_requested, *(link.closed for link in self._links.values()))
        dead = [role for role in _PORT_ROLES if self._links[role].closed.is_set()]
        if self._stop_requested.is_set():
            return False
        if self._links["runtime"].closed.is_set():
            log.error("the runtime process %s, and is started again", fate(await self._end_all()))
            if not await self._recover(is_first=False):
                return False
            await self._open_ports(_PORT_ROLES)
            return True
        for role in dead:
            log.error("the %s process %s, and is started again", role, fate(status := await self._children.reap(role)))
            await first_of(self._stop_requested, timeout=_LONGEST_PAUSE * (status > 0))
            await self._start(role)
        await self._open_ports(dead)
        return True

    async def _recover(self, is_first: bool) -> bool:
        """Start all children, again and again if need be. Return False if the server is to stop instead."""
        failures = 0
        while not self._stop_requested.is_set():
            runtime = RuntimeClient(self._scratch)
            await runtime.connect(self._children.start("runtime"))
            self._links["runtime"] = runtime.link
            for role in _PORT_ROLES:
                await self._start(role)
            try:
                await self._database.open(runtime)
                return True
            except SqlError as error:
                if not runtime.link.closed.is_set():
                    raise StartupError(f"cannot resume from the data folder: {error.as_line()}") from error
            status = await self._end_all()
            is_full = status == DISK_FULL_STATUS
            failures += not is_full
            if failures >= _MOST_FAILURES or (is_first and status > 0):
                raise StartupError(
                    disk_full().message if is_full else f"the runtime process {fate(status)} in recovery"
                )
            log.error("the runtime process %s in recovery, and is started again", fate(status))
            if is_full:
                self._database.report_outage(disk_full())
            await first_of(self._stop_requested, timeout=_LONGEST_PAUSE * (1 if is_full else failures / _MOST_FAILURES))
        return False

    async def _start(self, role: str) -> None:
        self._links[role] = await Link.open(self._children.start(role), lambda call: in_background(self._resolve(call)))
        self._database.ports[role] = self._links[role]

    async def _open_ports(self, roles: Iterable[str]) -> None:
        async with self._database.ddl_lock:
            await self._database.run_connectors()
        # A child that dies meanwhile is noticed by its link.
        await asyncio.gather(*(self._links[role].request(messages.Ping()) for role in roles), return_exceptions=True)

    async def _end_all(self) -> int:
        """Return the status of the runtime, which has ended. The others tell their clients, and follow it."""
        statuses = [await self._children.reap(role, _ORPHAN_PATIENCE) for role in ("runtime", *_PORT_ROLES)]
        return statuses[0]

    async def _stop(self) -> bool:
        """Inputs first, so that the runtime saves all that was read, and readers get all that it made."""
        log.info("stopping")
        self._children.close_ports()
        self._database.report_outage(shutting_down())
        try:
            async with asyncio.timeout(_STOP_PATIENCE):
                await self._ask("ingress", messages.RunConnectors([]))
                await asyncio.gather(self._ask("ingress", messages.Stop()), self._sessions.stop(_SESSION_PATIENCE))
                await self._ask("egress", messages.RunConnectors([], drain=True))
                await self._ask("runtime", messages.Stop())
                await self._ask("egress", messages.Stop())
        except TimeoutError:
            log.critical("the children did not stop within %d s, and are killed", _STOP_PATIENCE)
            return False
        for link in self._links.values():
            link.close()
        return not any([await self._children.reap(role) for role in self._links])

    async def _ask(self, role: str, step: messages.Request[None]) -> None:
        try:
            if role in self._links:
                await self._links[role].request(step)
        except SqlError as error:
            if not self._links[role].closed.is_set():
                log.error("the %s process did not stop cleanly: %s", role, error)

    async def _resolve(self, call: Call) -> None:
        """Plan a sink's query, or the first line of a connection to the ingress or egress port."""
        message, database = call.message, self._database
        planner = plan_feed if isinstance(message, messages.ResolveFeed) else plan_reader
        try:
            if isinstance(message, messages.ResolveSink):
                call.reply(await database.think(plan_sink, message.job, message.after, database.catalog))
            else:
                database.access.check_transport(message.is_private)
                call.reply(await database.think(planner, message.first_line, database.catalog, database.access.check))
        except SqlError as error:
            call.reply(error)
        except Exception as error:
            log.exception("a first line could not be planned")
            call.reply(internal(error))


def _files_folder(options: Options) -> str | None:
    if options.files is None:
        return None
    files, data = options.files.resolve(), options.data.resolve()
    if not files.is_dir():
        raise StartupError(f'--files: "{options.files}" is not a folder')
    if files.is_relative_to(data) or data.is_relative_to(files):
        raise StartupError("--files and --data must be apart, or a sink could write into the database")
    return str(files)


def _security(options: Options) -> tuple[ssl.SSLContext | None, Access]:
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


def _listening_address(options: Options) -> str:
    host = options.host
    try:
        addresses = [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError) as error:
        raise StartupError(f'cannot listen on "{host}": it is no known address') from error
    if not all(ipaddress.ip_address(address).is_loopback for address in addresses):
        if options.password is None:
            raise StartupError(f'listening on "{host}" needs a password: give --password-file or TAILRACE_PASSWORD')
        if options.certificate is None:
            log.warning("without --tls-cert, rows and the passwords of the CSV ports cross the network in the clear")
    return min(addresses, key=lambda address: ":" in address)


def _listen(address: str, port: int, name: str) -> socket.socket:
    try:
        return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0].lower()
        raise StartupError(
            f"cannot listen on {address}:{port}: {reason}; choose another with {_PORT_FLAGS[name]}"
        ) from error


def _address(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
