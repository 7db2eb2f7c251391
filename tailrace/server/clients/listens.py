"""LISTEN: a stream's rows as notifications, each one JSON object."""

import asyncio

from tailrace.formats.values.render import concatenated
from tailrace.ipc.channels import PAGE_ROWS, Channel
from tailrace.model.errors import SqlError, SqlState, warning
from tailrace.pgwire import backend
from tailrace.server.clients.client import Client

MAX_LISTENS = 1000


class Listens:
    def __init__(self) -> None:
        self.channels: dict[str, Channel] = {}

    @property
    def news(self) -> list[asyncio.Event]:
        return [channel.changed for channel in self.channels.values()]

    def check_room(self) -> None:
        if len(self.channels) >= MAX_LISTENS:
            raise SqlError(SqlState.LIMIT_EXCEEDED, f"a session listens to at most {MAX_LISTENS} streams")

    def stop(self, name: str | None) -> None:
        for each in list(self.channels) if name is None else {name} & self.channels.keys():
            self.channels.pop(each).close()

    async def deliver(self, client: Client) -> None:
        """Send what has come so far, and no more, so that a busy stream cannot keep the session from its client."""
        for name, channel in list(self.channels.items()):
            channel.changed.clear()
            client.pass_on_notices(channel)
            left = channel.spool.rows
            while left and not client.peer.lost.is_set():
                payloads = channel.take(min(left, PAGE_ROWS)).column(0).combine_chunks()
                client.send(concatenated(backend.notifications(client.process_id, name, payloads)))
                left -= len(payloads)
                await client.flush()
            if channel.ended and not channel.spool.rows:
                if channel.error:
                    client.notify(warning(f'LISTEN "{name}" has ended: {channel.error.message}', channel.error.state))
                self.stop(name)
