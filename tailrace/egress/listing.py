"""Having the server list a reader in pg_stat_activity, and ending it when it is signalled there."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.ipc.channels import Channel
from tailrace.ipc.link import Link
from tailrace.ipc.messages import ListReader, ReaderEnded
from tailrace.ipc.peer import Peer
from tailrace.model.errors import SqlError


@contextmanager
def listed(peer: Peer, channel: Channel, text: str, server: Link) -> Iterator[None]:
    def end(signalled: asyncio.Future[None]) -> None:
        if not signalled.cancelled() and isinstance(error := signalled.exception(), SqlError):
            channel.cancel(error)
            channel.close()
            peer.writable.set()

    role = channel.permit.role if channel.permit else 0
    signalled = server.request(ListReader(channel.number, role, text, peer.address, peer.port))
    signalled.add_done_callback(end)
    try:
        yield
    finally:
        signalled.cancel()
        server.send(ReaderEnded(channel.number))
