"""What CREATE SOURCE and DROP SOURCE do in the other database. A failure there is only a warning here."""

import asyncio
from collections.abc import Sequence

import psycopg

from tailrace.connectors.interface import ConnectorError
from tailrace.connectors.postgres.session import connected
from tailrace.connectors.replication import slots
from tailrace.connectors.replication.mapping import Mapping
from tailrace.connectors.replication.shape import describe
from tailrace.connectors.running import description_of
from tailrace.model.connectors import Job
from tailrace.model.errors import Notice, SqlError, warning

_SECONDS = 5.0
_FAILURES = (ConnectorError, SqlError, psycopg.Error, OSError)


async def check(job: Job) -> Sequence[Notice]:
    """Tell at once what the source is about to find."""
    try:
        async with asyncio.timeout(_SECONDS), connected(job.url) as session:
            version = await slots.check_server(session)
            shape = await describe(session, version, job.options["publication"], job.options["table"])
            return list(map(warning, Mapping(job, shape).notes))
    except _FAILURES as error:
        hint = "The source tries again until that is mended. See tcq_connectors."
        return [warning(job.without_secrets(description_of(error)), hint=hint)]


async def drop_slot(job: Job) -> Sequence[Notice]:
    slot, cause = slots.slot_name(job), "connectors are off"
    try:
        if job.site.runs_connectors:
            async with asyncio.timeout(_SECONDS), connected(job.url) as session:
                await slots.drop_slot(session, slot)
            return []
    except _FAILURES as error:
        cause = job.without_secrets(description_of(error))
    hint = (
        f"It keeps PostgreSQL's log from being removed. If it is there, run SELECT pg_drop_replication_slot('{slot}')."
    )
    return [warning(f"could not drop the replication slot {slot}: {cause}", hint=hint)]
