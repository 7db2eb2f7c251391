"""What all sessions share: the catalog, the planner and the way to the runtime."""

import asyncio
import copy
import itertools
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import ParamSpec, TypeVar

from tailrace.catalog.catalog import Catalog
from tailrace.ingress.feed import new_credits
from tailrace.ipc.channels import RuntimeClient
from tailrace.ipc.link import Link
from tailrace.ipc.messages import Feeding, ListOutdated, Load, Resume, Roles, RunConnectors, SetWorkers, Upgrade
from tailrace.model.connectors import Site
from tailrace.model.definitions import ActiveTable, MaterializedView, Role, SinkConnector, SourceConnector, Stream
from tailrace.model.errors import SqlError, SqlState
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import ViewPlan
from tailrace.server.clients.access import Access
from tailrace.server.clients.activity import Activities
from tailrace.server.clients.client import Client
from tailrace.server.copies import Copies
from tailrace.sql.statements.connectors import job_of
from tailrace.sql.statements.streams import plan_stored
from tailrace.sql.statements.upgrade import blamed, plan_upgrade
from tailrace.sql.statements.views import plan_stored_view

log = logging.getLogger(__name__)

# They share one core, but a long statement leaves the short ones a turn.
_PLANNERS = 8
_NOTED_TABLES = 100_000
P = ParamSpec("P")
T = TypeVar("T")


class Database:
    def __init__(self, runtime: RuntimeClient, access: Access, site: Site) -> None:
        self.site = site
        self.ports: dict[str, Link] = {}
        """The links to the ingress and egress processes."""
        self.access = access
        self.runtime = runtime
        self.credits = new_credits()
        self.catalog = Catalog()
        self.copies = Copies()
        self.activities = Activities()
        self.ddl_lock = asyncio.Lock()
        """Held from checking a change against the catalog until the catalog has it."""
        self._workers: int | None = None
        """What ALTER SYSTEM has set, which outlasts a runtime."""
        self._oids = itertools.count(1)
        self._places = itertools.count(1)
        self._changed_at: dict[int, int] = {}
        self._outage: SqlError | None = None
        self._news = asyncio.Event()
        self._planner = ThreadPoolExecutor(_PLANNERS, "planner")

    async def open(self, runtime: RuntimeClient) -> None:
        """Have a new runtime resume what is stored. Sessions get to use it only after that."""
        async with self.ddl_lock:
            catalog = Catalog(await runtime.link.request(Load()))
            if outdated := await runtime.link.request(ListOutdated()):
                upgraded = await self.think(plan_upgrade, catalog, outdated)
                await runtime.link.request(Upgrade(upgraded.definitions, upgraded.logged))
                catalog = catalog.changed(upgraded.definitions)
                for warning in upgraded.warnings:
                    log.warning("%s", warning)
            standing = [each for each in catalog if isinstance(each, Stream | ActiveTable)]
            plans = [(each, await self._plan_again(each, catalog)) for each in standing]
            sinks = [(each, catalog.relation_of(each)) for each in catalog if isinstance(each, SinkConnector)]
            if self._workers:
                await runtime.link.request(SetWorkers(self._workers))
            await runtime.link.request(Resume(list(plans), sinks))
            self.runtime, self.catalog = runtime, catalog
            runtime.note_feeding, self.copies.fed = self._note_feeding, Counter()
            self._oids = itertools.count(max(self.new_oid(), catalog.last_oid + 1))
        self.report_outage(None)

    async def set_workers(self, count: int | None) -> None:
        await self.runtime.link.request(SetWorkers(count))
        self._workers = count

    def report_outage(self, error: SqlError | None) -> None:
        """While the runtime is away, statements wait for it, unless there is an error to give them."""
        self._outage = error
        self._news.set()
        self._news = asyncio.Event()

    async def wait_for_runtime(self, client: Client) -> None:
        while self.runtime.link.closed.is_set():
            if self._outage:
                raise copy.copy(self._outage)
            await client.wait(self._news)

    async def change_catalog(self, client: Client, change: Callable[[], Awaitable[T]]) -> T:
        """Run it under the lock. Once begun it outlives a cancel, so the catalog keeps in step with the runtime."""

        async def locked() -> T:
            try:
                return await change()
            finally:
                self.ddl_lock.release()

        await client.acquire(self.ddl_lock)
        return await client.see_through(locked())

    async def _plan_again(self, stored: Stream | ActiveTable, catalog: Catalog) -> QueryPlan | ViewPlan | None:
        try:
            if isinstance(stored, MaterializedView):
                return await self.think(plan_stored_view, stored, catalog)
            return await self.think(plan_stored, stored, stored.derivation, catalog) if stored.derivation else None
        except SqlError as error:
            raise blamed(error, stored) from error

    async def run_connectors(self, afresh: Iterable[int] = ()) -> None:
        """Have those of the catalog run, and no others."""
        afresh = frozenset(afresh)
        for role, kind in (("egress", SinkConnector), ("ingress", SourceConnector)):
            jobs = [job_of(each, self.catalog, self.site) for each in self.catalog if isinstance(each, kind)]
            # A process that has died is told when it is replaced.
            with suppress(SqlError):
                await self.ports[role].request(RunConnectors(jobs, afresh))

    async def announce_roles(self) -> None:
        """Tell each process that serves clients of the catalog's roles, so that what has lost its rights ends."""
        roles = [replace(each, verifier=None) for each in self.catalog if isinstance(each, Role)]
        self.runtime.note_roles(roles)
        # A process that has died has no clients.
        await asyncio.gather(*(link.request(Roles(roles)) for link in self.ports.values()), return_exceptions=True)

    def note_change(self, oids: Iterable[int]) -> int:
        """Note a commit to these tables, and return its place among all such notes."""
        place = next(self._places)
        self._changed_at.update(dict.fromkeys(oids, place))
        if len(self._changed_at) > _NOTED_TABLES:
            self._changed_at = {each.oid: self._changed_at.get(each.oid, 0) for each in self.catalog}
        return place

    def has_changed(self, oids: Iterable[int], since: int) -> bool:
        return any(self._changed_at.get(oid, 0) > since or oid in self.copies.fed for oid in oids)

    def _note_feeding(self, news: Feeding) -> None:
        self.note_change([news.table])
        self.copies.drop([news.table])
        self.copies.fed += Counter({news.table: 1 if news.is_fed else -1})

    def new_oid(self) -> int:
        return next(self._oids)

    async def think(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Parse or plan off the event loop, so that a long statement holds up no one's results."""
        try:
            return await asyncio.wrap_future(self._planner.submit(work, *args, **kwargs))
        except RecursionError:
            raise SqlError(SqlState.TOO_COMPLEX, "the statement is nested too deeply") from None
