"""The part of CREATE and DROP that reaches a database which is followed."""

import asyncio
import importlib
from types import ModuleType

from tailrace.catalog.catalog import Catalog
from tailrace.model.connectors import replica_of
from tailrace.model.definitions import Connector, Definition
from tailrace.server.clients.client import Client
from tailrace.server.database import Database
from tailrace.sql.statements.connectors import job_of


async def check(new: Definition, client: Client, database: Database) -> None:
    if isinstance(new, Connector) and replica_of(new) and database.site.runs_connectors:
        job = job_of(new, database.catalog, database.site)
        client.notify(*await (await _upkeep()).check(job))


async def drop_slots(before: Catalog, client: Client, database: Database) -> None:
    """Drop those of the replicas that have lost their last source since the catalog was as `before`."""
    staying = set(map(replica_of, database.catalog))
    gone = {replica: each for each in before if (replica := replica_of(each)) and replica not in staying}
    for source in gone.values():
        assert isinstance(source, Connector)
        client.notify(*await (await _upkeep()).drop_slot(job_of(source, before, database.site)))


async def _upkeep() -> ModuleType:
    """It loads PostgreSQL's driver, which most servers never need."""
    return await asyncio.to_thread(importlib.import_module, "tailrace.connectors.replication.upkeep")
