"""The egress port's readers, as sessions that pg_stat_activity lists and that can be signalled."""

from tailrace.ipc.link import Call, Link
from tailrace.ipc.messages import ListReader
from tailrace.ipc.tasks import first_of
from tailrace.model.definitions import ADMINISTRATOR, Role, RoleName
from tailrace.model.errors import canceled, terminated
from tailrace.server.clients.client import WirelessClient
from tailrace.server.database import Database


class Readers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._clients: dict[tuple[Link, int], WirelessClient] = {}

    async def attend(self, call: Call, reader: ListReader) -> None:
        """Answer once the reader is to end, or has ended."""
        roles = (each for each in self._database.catalog if isinstance(each, Role) and each.oid == reader.role)
        # Its role may just have been dropped.
        role = next(roles, Role(reader.role, RoleName(""))) if reader.role else ADMINISTRATOR
        self._clients[call.link, reader.number] = client = WirelessClient(lambda _: None)
        client.user, client.peer.address, client.peer.port = role.name.name, reader.address, reader.port
        with self._database.activities.listing(client, role, "egress reader") as activity:
            activity.begin(reader.text)
            await first_of(client.cancel_requested, client.peer.lost, call.link.closed)
        del self._clients[call.link, reader.number]
        call.reply(terminated() if client.is_terminated else canceled())

    async def note_end(self, link: Link, number: int) -> None:
        if client := self._clients.get((link, number)):
            client.peer.lost.set()
