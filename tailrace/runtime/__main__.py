"""The runtime's event loop, which only routes: to the engine, the one-time workers or the feeds of tables."""

import logging
import os
import time
from pathlib import Path
from typing import NoReturn

from tailrace.ipc.imports import lasting_imports

with lasting_imports():
    from tailrace.catalog.folder import OWNER_ONLY_UMASK, DataFolder
    from tailrace.cluster.local import LocalLauncher
    from tailrace.cluster.pool import Pool
    from tailrace.cluster.worker import Launcher
    from tailrace.duck.connection import Connection
    from tailrace.duck.functions import load_functions
    from tailrace.duck.own_functions import ROOM
    from tailrace.ipc import messages
    from tailrace.ipc.link import Call, Link, LinkEnd
    from tailrace.ipc.process import Assignment, exit_status, on_handed_over, run_child
    from tailrace.ipc.tasks import in_background
    from tailrace.model import system
    from tailrace.model.errors import SqlError, SqlState, in_doubt
    from tailrace.model.sizes import STEP_BYTES
    from tailrace.runtime.nodes.sources import Services
    from tailrace.runtime.one_time import OneTimeRunner
    from tailrace.runtime.preemption import fiber, jobs
    from tailrace.runtime.preemption.suspects import SUSPECTS
    from tailrace.runtime.preemption.watchdog import WATCHDOG
    from tailrace.runtime.pulse import health_of
    from tailrace.runtime.scheduler import LinkClosed, Scheduler
    from tailrace.runtime.storage.database import Storage
    from tailrace.runtime.tables.feeds import TableFeeds
    from tailrace.runtime.tables.replicas import Replicas

log = logging.getLogger(__name__)

_PARTING_SECONDS = 0.2
_PATIENCE = 2.0


class _Runtime:
    def __init__(self, assignment: Assignment, launcher: Launcher) -> None:
        budget = assignment.budget
        self.storage = Storage(DataFolder(Path(assignment.data)), budget)
        WATCHDOG.start(budget, self.storage.cache)
        ROOM.claim = WATCHDOG.claim
        SUSPECTS.open(self.storage.folder.crashes)
        self._links: dict[Link, str] = {}
        self.pool = pool = Pool(launcher, assignment.workers, fiber.wait_for)
        self._services = Services(self.storage, Connection.in_memory(budget.private), self._fail, budget.state, pool)
        WATCHDOG.trim_pages = self._services.spill_files.trim
        self.scheduler = Scheduler(self._services, assignment.snapshot_rows, self._outgoing)
        pool.charge, pool.wake = fiber.charge, self.scheduler.gate.wake
        self._one_time = OneTimeRunner(self._services, self.scheduler.gate)
        self._table_feeds = TableFeeds(self._services, self.scheduler.gate, self._server)
        self._replicas = Replicas(
            self._services, self.scheduler.gate, self._server, min(budget.work // 4, STEP_BYTES // 2)
        )
        self.storage.commits.fail = self._services.spill_files.fail = self._fail

    async def serve(self, role: str, end: LinkEnd) -> None:
        """Serve another process until it is gone."""
        self._links[link := await Link.open(end, self._route)] = role
        await link.closed.wait()
        del self._links[link]
        self.scheduler.gate.put(Call(link, None, LinkClosed()))

    def _route(self, call: Call) -> None:
        match message := call.message:
            case messages.Ping():
                call.reply()
            case messages.CheckHealth():
                call.reply(health_of(self.scheduler.pulse, self._services.writer.pulse, self.storage.folder))
            case messages.Load():
                call.reply(self.storage.definitions())
            case messages.ListOutdated():
                call.reply([each.oid for each in self.storage.outdated_definitions()])
            case messages.SetWorkers():
                try:
                    self.pool.resize(message.count)
                    call.reply()
                except SqlError as error:
                    call.reply(error)
            case messages.ConnectorNews():
                self._services.journal.note_connector(message.connector, message.row)
            case messages.Inspect() if message.table not in system.OF_THE_PLAN:
                call.reply(self.scheduler.inspector.read(message.table))
            case messages.AwaitResults() if not self._services.following.may_hold_up(
                () if message.downstream else message.oids
            ):
                call.reply([])
            case messages.Execute():
                self._one_time.execute(call, message)
            case messages.CopyRows():
                self._one_time.copy_rows(call, message)
            case messages.FeedTable():
                self._table_feeds.put(call, message)
            case messages.Replicate() | messages.ReadReplica():
                self._replicas.put(call, message)
            case messages.EndTransaction():
                self._one_time.end_transaction(call, message)
            case messages.Cancel() if self._one_time.cancel(call.link, message.channel):
                pass
            case _:
                self.scheduler.gate.put(call)

    def _server(self) -> Link:
        return next(link for link, role in self._links.items() if role == "server")

    def _outgoing(self) -> list[tuple[object, ...]]:
        return [(f"runtime to {role}", *link.fullness) for link, role in list(self._links.items())]

    def _fail(self, error: SqlError) -> NoReturn:
        """Memory is ahead of the disk, and only recovery can bring the two together. Not for the loop's thread."""
        log.critical("cannot use the data folder: %r", error.detail or error.message)
        for link in list(self._links):
            link.announce_end(in_doubt(error))
        time.sleep(_PARTING_SECONDS)
        os._exit(exit_status(error))


async def _refuse(end: LinkEnd, error: SqlError) -> NoReturn:
    """Tell the server why the folder cannot be used, and end without closing the database, which would write to it."""
    link = await Link.open(end, lambda call: call.reply(error if isinstance(call.message, messages.Load) else None))
    await link.closed.wait()
    os._exit(0)


def _launcher(assignment: Assignment) -> Launcher:
    if assignment.ray is None:
        return LocalLauncher(assignment)
    # Each of Ray's 20 tries to reach a head takes 40 s. It reads this when it is imported.
    os.environ.setdefault("RAY_NUM_REDIS_GET_RETRIES", "1")
    # Ray is optional, and slow to import.
    from tailrace.cluster.remote.launcher import RayLauncher

    return RayLauncher(assignment)


async def main(assignment: Assignment) -> None:
    if assignment.functions:
        load_functions(assignment.functions)
    os.umask(OWNER_ONLY_UMASK)
    try:
        runtime = _Runtime(assignment, _launcher(assignment))
    except SqlError as error:
        if error.state is not SqlState.DATA_LOST:
            raise
        await _refuse(assignment.links["server"], error)
    on_handed_over(assignment.listener, lambda role, end: in_background(runtime.serve(role, end)))
    await runtime.serve("server", assignment.links["server"])
    # If the server has died instead, the engine may be in mid-query, and the next start recovers.
    if runtime.scheduler.has_stopped and jobs.have_ended(_PATIENCE):
        runtime.storage.close()
        runtime.pool.close(_PATIENCE)


if __name__ == "__main__":
    run_child("runtime", main)
