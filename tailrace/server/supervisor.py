"""`tailrace serve`: start everything in order, watch it, and stop it in order."""

import asyncio
import logging
import signal
import sys
import time
from collections.abc import Iterable
from dataclasses import replace

import uvloop

from tailrace.catalog.folder import DataFolder
from tailrace.duck.functions import load_functions
from tailrace.ipc import messages
from tailrace.ipc.channels import RuntimeClient
from tailrace.ipc.link import Call, Link
from tailrace.ipc.peer import Listener, is_loopback
from tailrace.ipc.process import DISK_FULL_STATUS, Assignment, set_up_process
from tailrace.ipc.tasks import first_of, in_background
from tailrace.lifeline import fate
from tailrace.model.connectors import Site
from tailrace.model.errors import SqlError, SqlState, StartupError, disk_full, internal, shutting_down
from tailrace.pgwire import backend
from tailrace.server.children import Children
from tailrace.server.connection import SqlPort
from tailrace.server.database import Database
from tailrace.server.health import Monitor
from tailrace.server.init_script import run_script
from tailrace.server.options import (
    Options,
    address_of,
    check_ray,
    files_folder,
    listen,
    listening_address,
    read_text,
    security,
)
from tailrace.server.readers import Readers
from tailrace.server.web.port import HttpPort
from tailrace.sql.statements.planner import plan_feed, plan_reader

log = logging.getLogger(__name__)

_SESSION_PATIENCE = 5.0
_STOP_PATIENCE = 120.0
# For a child that makes no progress while the server stops. A feed's Python function is given up sooner than that.
_STUCK_PATIENCE = 12.0
# In the last checkpoint, it takes a while before a large state can be written.
_SAVING_PATIENCE = 60.0
_WATCH_EVERY = 0.5
_ORPHAN_PATIENCE = 5.0
_LONGEST_PAUSE = 1.0
# Of recoveries in a row. A full disk does not count: that one is waited out.
_MOST_FAILURES = 10
_PORT_ROLES = ("ingress", "egress")
# Planning recurses a few frames for each level of a statement, and a chain of ORs is one level for each.
_RECURSION_LIMIT = 5000


def serve(options: Options) -> int:
    """Run until stopped, and return the exit status."""
    set_up_process("server", options.logs_json)
    sys.setrecursionlimit(_RECURSION_LIMIT)
    logging.getLogger("sqlglot").setLevel(logging.CRITICAL)
    supervisor = _Supervisor(options)
    try:
        return uvloop.run(supervisor.run())
    finally:
        supervisor.children.kill()


class _Supervisor:
    def __init__(self, options: Options) -> None:
        """Check the options, and claim the folder and the ports. Nothing runs yet."""
        self._init, limits = options.init, options.limits
        self._budget = options.budget
        self._script = read_text(options.init, "utf-8-sig") if options.init else ""
        if options.functions:
            load_functions(options.functions).end_idle_workers()
        if options.ray:
            check_ray(options.ray)
        self._folder = folder = DataFolder(options.data.absolute())
        address = listening_address(options)
        tls, access = security(options)
        site = Site(files_folder(options), runs_connectors=options.runs_connectors)
        lock = folder.claim()
        self._sockets = {name: listen(address, port, name) for name, port in options.ports.items()}
        shared = (options.functions, options.snapshot_rows, options.certificate, options.key)
        running = (limits.authentication_seconds, options.budget, options.logs_json, options.workers)
        common = Assignment(str(folder.path), {}, -1, *shared, *running, ray=options.ray)
        self.children = Children(common, lock, self._sockets)
        self._database = Database(RuntimeClient(folder.scratch, options.budget), access, site)
        # Those that have not authenticated, or only cancel, must find room too.
        crowded = backend.error_response(SqlError(SqlState.TOO_MANY_CONNECTIONS, "too many clients already"), "FATAL")
        self._sessions = Listener(SqlPort(self._database, limits).serve, tls, 2 * limits.connections + 1000, crowded)
        self._http = HttpPort(self._database, options, is_loopback(address), self.children.process_ids)
        self._readers = Readers(self._database)
        self._links: dict[str, Link] = {}
        self._stop_requested = asyncio.Event()

    async def run(self) -> int:
        # Under nohup, the server is meant to outlive its terminal.
        hangups = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
        for number in (signal.SIGTERM, signal.SIGINT, *hangups):
            asyncio.get_running_loop().add_signal_handler(number, self._stop_requested.set)
        in_background(self._end_stuck_children())
        try:
            await self._live()
        finally:
            self._stop_requested.set()
            stopped_well = await self._stop()
        return 0 if stopped_well else 1

    async def _live(self) -> None:
        if not await self._recover(is_first=True):
            return
        self._database.site = replace(self._database.site, folder_id=self._folder.adopt())
        if self._init:
            await run_script(self._init, self._script, self._database)
        await self._open_ports(_PORT_ROLES)
        await self._sessions.start(self._sockets["sql"])
        self._http.start(self._sockets["http"])
        ready = " ".join(f"{name}={address_of(listening)}" for name, listening in self._sockets.items())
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
            log.error("the %s process %s, and is started again", role, fate(status := await self.children.reap(role)))
            await first_of(self._stop_requested, timeout=_LONGEST_PAUSE if status > 0 else 0)
            await self._start(role)
        await self._open_ports(dead)
        return True

    async def _recover(self, is_first: bool) -> bool:
        """Start all children, again and again if need be. Return False if the server is to stop instead."""
        failures = 0
        while not self._stop_requested.is_set():
            runtime = RuntimeClient(self._folder.scratch, self._budget)
            await runtime.connect(self.children.start("runtime"))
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
        self._links[role] = await Link.open(self.children.start(role), self._receive)
        self._database.ports[role] = self._links[role]

    async def _open_ports(self, roles: Iterable[str]) -> None:
        async with self._database.ddl_lock:
            await self._database.run_connectors()
        # A child that dies meanwhile is noticed by its link.
        await asyncio.gather(*(self._links[role].request(messages.Ping()) for role in roles), return_exceptions=True)

    async def _end_all(self) -> int:
        """Return the status of the runtime, which has ended. The others tell their clients, and follow it."""
        statuses = [await self.children.reap(role, _ORPHAN_PATIENCE) for role in ("runtime", *_PORT_ROLES)]
        return statuses[0]

    async def _stop(self) -> bool:
        """Inputs first, so that the runtime saves all that was read, and readers get all that it made."""
        log.info("stopping")
        self.children.close_ports()
        self._database.report_outage(shutting_down())
        await self._ask("ingress", messages.RunConnectors([], drain=True))
        clients = (self._sessions.stop(_SESSION_PATIENCE), self._http.stop())
        await asyncio.gather(self._ask("ingress", messages.Stop()), *clients)
        await self._ask("egress", messages.RunConnectors([], drain=True))
        await self._ask("runtime", messages.Stop())
        await self._ask("egress", messages.Stop())
        for link in self._links.values():
            link.close()
        return not any([await self.children.reap(role) for role in self._links])

    async def _end_stuck_children(self) -> None:
        """Once the server is to stop, kill what holds that up. A checkpoint that goes on writing may take any time."""
        await self._stop_requested.wait()
        monitor, deadline = Monitor(), time.monotonic() + _STOP_PATIENCE
        while True:
            await asyncio.sleep(_WATCH_EVERY)
            links = {role: link for role, link in self._links.items() if not link.closed.is_set()}
            stalls = await monitor.stalls(links)
            if is_saving := monitor.is_saving and "runtime" in links:
                deadline = max(deadline, time.monotonic() + _SAVING_PATIENCE)
            for stall in stalls:
                if stall.seconds > (_SAVING_PATIENCE if is_saving and stall.role == "runtime" else _STUCK_PATIENCE):
                    log.critical("%s, so it is killed", stall)
                    self.children.end(stall.role)
            for role in links if time.monotonic() > deadline else ():
                log.critical("the %s process did not stop in time, and is killed", role)
                self.children.end(role)

    async def _ask(self, role: str, step: messages.Request[None]) -> None:
        try:
            if role in self._links:
                await self._links[role].request(step)
        except SqlError as error:
            if not self._links[role].closed.is_set():
                log.error("the %s process did not stop cleanly: %s", role, error)

    def _receive(self, call: Call) -> None:
        match call.message:
            case messages.ListReader() as reader:
                in_background(self._readers.attend(call, reader))
            case messages.ReaderEnded(number):
                in_background(self._readers.note_end(call.link, number))
            case _:
                in_background(self._resolve(call))

    async def _resolve(self, call: Call) -> None:
        """Plan the first line of a connection to the ingress or egress port."""
        message, database = call.message, self._database
        planner = plan_feed if isinstance(message, messages.ResolveFeed) else plan_reader
        try:
            database.access.check_transport(message.is_private)
            call.reply(await database.think(planner, message.first_line, database.catalog, database.access.check))
        except SqlError as error:
            call.reply(error)
        except Exception as error:
            log.exception("a first line could not be planned")
            call.reply(internal(error))
