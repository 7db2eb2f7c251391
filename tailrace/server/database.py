"""What all sessions share: the catalog, the planner and the way to the runtime."""

import asyncio
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from tailrace.catalog.catalog import Catalog
from tailrace.ingress.feed import Credit
from tailrace.ipc.channels import RuntimeClient
from tailrace.ipc.messages import Load, Resume
from tailrace.model.definitions import ActiveTable, Relation, Stream
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.plans import QueryPlan
from tailrace.sql.plan_streams import plan_stored

P = ParamSpec("P")
T = TypeVar("T")


class Database:
    def __init__(self, runtime: RuntimeClient) -> None:
        self.runtime = runtime
        self.credit = Credit()
        self.catalog = Catalog()
        self.ddl_lock = asyncio.Lock()
        """Held from checking a change against the catalog until the catalog has it."""
        self._oids = itertools.count(1)
        self._planner = ThreadPoolExecutor(1, "planner")

    async def open(self) -> None:
        definitions = await self.runtime.link.request(Load())
        self.catalog = Catalog(definitions)
        self._oids = itertools.count(self.catalog.last_oid + 1)
        running: list[tuple[Relation, QueryPlan | None]] = []
        for each in self.catalog:
            if isinstance(each, Stream | ActiveTable):
                try:
                    plan = (
                        await self.think(plan_stored, each, each.derivation, self.catalog) if each.derivation else None
                    )
                except SqlError as error:
                    hint = (
                        "If it is a Python function, give --functions."
                        if error.state is SqlState.UNDEFINED_FUNCTION
                        else None
                    )
                    raise SqlError(error.state, f'{each.kind} "{each.name}": {error.message}', hint=hint) from error
                running.append((each, plan))
        await self.runtime.link.request(Resume(running))

    def new_oid(self) -> int:
        return next(self._oids)

    async def think(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Parse or plan off the event loop, so that a long statement holds up no one's results."""
        try:
            return await asyncio.wrap_future(self._planner.submit(work, *args, **kwargs))
        except RecursionError:
            raise SqlError(SqlState.TOO_COMPLEX, "the statement is nested too deeply") from None
