"""--init: a file of SQL that sets up an empty database."""

import logging
from pathlib import Path

from tailrace.ipc.messages import Undefine
from tailrace.model.definitions import ADMINISTRATOR
from tailrace.model.errors import SqlError, SqlState, StartupError
from tailrace.model.feeds import FeedTarget
from tailrace.server.clients.client import WirelessClient
from tailrace.server.clients.portals import Portal
from tailrace.server.database import Database
from tailrace.server.statements.session import Session
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements.commands import Continuous, CopyOut

log = logging.getLogger(__name__)


async def run_script(path: Path, text: str, database: Database) -> None:
    """If it fails, all that it made is dropped, so that the next start runs it again."""
    if any(database.catalog):
        log.info('the database is not empty, so "%s" is not run', path)
        return
    session = Session(
        WirelessClient(lambda each: log.info("%s: %r", each.severity, each.message)), database, ADMINISTRATOR
    )
    number = 0
    try:
        for statement in await database.think(parse, text):
            number += 1
            portal = Portal(await session.plan(statement))
            if isinstance(portal.command, Continuous | FeedTarget | CopyOut):
                raise SqlError(SqlState.WRONG_OBJECT_TYPE, "a continuous SELECT or a COPY needs a client")
            session.portals.add("", portal)
            await session.run(portal)
            await session.finish_implicit()
    except SqlError as error:
        await session.close()
        if made := list(database.catalog):
            await database.runtime.link.request(Undefine(made, erase=True))
        place = f"line {text.count(chr(10), 0, error.position - 1) + 1}" if error.position else f"statement {number}"
        raise StartupError(f"{path}, {place}: {error.as_line()}") from error
    await session.close()
