"""`tailrace serve`: start everything in order, watch it, and stop it in order."""

import asyncio
import ipaddress
import logging
import signal
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

import uvloop

from tailrace.catalog.folder import DataFolder
from tailrace.duck.functions import load_functions
from tailrace.ipc import messages
from tailrace.ipc.channels import RuntimeClient
from tailrace.ipc.link import Call, Link
from tailrace.ipc.peer import Listener, first_of, in_background
from tailrace.ipc.process import set_up_process
from tailrace.model.errors import SqlError, StartupError, internal
from tailrace.server.children import Children
from tailrace.server.connection import SqlPort
from tailrace.server.database import Database
from tailrace.server.init_script import read_script, run_script
from tailrace.sql.planner import plan_feed, plan_reader

log = logging.getLogger(__name__)

_SESSION_PATIENCE = 5.0
_STOP_PATIENCE = 120.0
# Planning recurses a few frames for each level of a statement, and a chain of ORs is one level for each.
_RECURSION_LIMIT = 5000
_PORT_FLAGS = {"sql": "--port", "ingress": "--ingress-port", "egress": "--egress-port"}


@dataclass(frozen=True)
class Options:
    data: Path
    host: str
    ports: dict[str, int]
    init: Path | None = None
    functions: str | None = None


def serve(options: Options) -> int:
    """Run until stopped, and return the exit status."""
    set_up_process("server")
    sys.setrecursionlimit(_RECURSION_LIMIT)
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
    script = read_script(options.init) if options.init else None
    if options.functions:
        load_functions(options.functions)
    folder = DataFolder(options.data.absolute())
    address = _loopback_address(options.host)
    lock = folder.claim()
    sockets = {name: _listen(address, port, name) for name, port in options.ports.items()}
    ready = " ".join(f"{name}={_address(listening)}" for name, listening in sockets.items())
    children = Children(folder.path, lock, sockets, options.functions)
    try:
        return uvloop.run(_Supervisor(options, script, folder, children).run(sockets["sql"], ready))
    finally:
        children.kill()


class _Supervisor:
    def __init__(self, options: Options, script: str | None, folder: DataFolder, children: Children) -> None:
        self._options = options
        self._script = script
        self._children = children
        self._database = Database(RuntimeClient(folder.scratch))
        self._sessions = Listener(SqlPort(self._database).serve)
        self._links: dict[str, Link] = {}
        self._stop_requested = asyncio.Event()

    async def run(self, sql_socket: socket.socket, ready: str) -> int:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop_requested.set)
        await self._database.runtime.connect(self._children.ends["runtime"])
        self._links["runtime"] = self._database.runtime.link
        for role in ("ingress", "egress"):
            self._links[role] = await Link.open(
                self._children.ends[role], lambda call: in_background(self._resolve(call))
            )

        life = asyncio.create_task(self._live(sql_socket, ready))
        death = asyncio.create_task(first_of(*(link.closed for link in self._links.values())))
        await asyncio.wait([life, death], return_when=asyncio.FIRST_COMPLETED)
        death.cancel()
        if dead := [role for role, link in self._links.items() if link.closed.is_set()]:
            life.cancel()
            await asyncio.gather(life, return_exceptions=True)
            log.critical("the %s process %s, so the server stops", dead[0], await self._children.fate(dead[0]))
            await self._stop()
            return 1
        try:
            life.result()
        finally:
            stopped_well = await self._stop()
        return 0 if stopped_well else 1

    async def _live(self, sql_socket: socket.socket, ready: str) -> None:
        try:
            await self._database.open()
        except SqlError as error:
            raise StartupError(f"cannot resume from the data folder: {error.as_line()}") from error
        if self._options.init and self._script is not None:
            await run_script(self._options.init, self._script, self._database)
        await asyncio.gather(*(self._links[role].request(messages.Ping()) for role in ("ingress", "egress")))
        await self._sessions.start(sql_socket)
        print(f"tailrace ready {ready}", flush=True)
        await self._stop_requested.wait()

    async def _stop(self) -> bool:
        """Inputs first, so that the runtime saves all that was read, and readers get all that it made."""
        log.info("stopping")
        try:
            async with asyncio.timeout(_STOP_PATIENCE):
                await asyncio.gather(self._stop_child("ingress"), self._sessions.stop(_SESSION_PATIENCE))
                await self._stop_child("runtime")
                await self._stop_child("egress")
        except TimeoutError:
            log.critical("the children did not stop within %d s, and are killed", _STOP_PATIENCE)
            return False
        for link in self._links.values():
            link.close()
        return await self._children.join()

    async def _stop_child(self, role: str) -> None:
        try:
            await self._links[role].request(messages.Stop())
        except SqlError as error:
            if not self._links[role].closed.is_set():
                log.error("the %s process did not stop cleanly: %s", role, error)

    async def _resolve(self, call: Call) -> None:
        """Plan the first line of a connection to the ingress or egress port."""
        planner = plan_feed if isinstance(call.message, messages.ResolveFeed) else plan_reader
        try:
            call.reply(await self._database.think(planner, call.message.first_line, self._database.catalog))
        except SqlError as error:
            call.reply(error)
        except Exception as error:
            log.exception("a first line could not be planned")
            call.reply(internal(error))


def _loopback_address(host: str) -> str:
    try:
        addresses = [str(info[4][0]) for info in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError) as error:
        raise StartupError(f'cannot listen on "{host}": it is no known address') from error
    if not all(ipaddress.ip_address(address).is_loopback for address in addresses):
        raise StartupError(
            f'cannot listen on "{host}": the server has no passwords yet, so it listens on loopback only'
        )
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
