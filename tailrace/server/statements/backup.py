"""BACKUP: a consistent copy of the data folder, sent to the client as a tar archive."""

import asyncio
import shutil
import tarfile
from pathlib import Path

from tailrace.catalog.folder import DataFolder
from tailrace.ipc.messages import MakeBackup
from tailrace.pgwire import backend
from tailrace.server.clients.client import Client
from tailrace.server.database import Database

_CHUNK_BYTES = 1 << 20


async def send_backup(client: Client, database: Database) -> str:
    made = database.runtime.link.request(MakeBackup())
    try:
        copy = DataFolder(Path(await client.wait_for(made)))
        client.send(backend.copy_out_response(1, binary=True))
        # The marker comes last, so that a copy that was cut short is no data folder.
        for path in (copy.database, *copy.snapshots.iterdir(), copy.last_commit, copy.marker):
            await _send_file(client, path, path.relative_to(copy.path))
        client.send(backend.copy_bytes(bytes(2 * tarfile.BLOCKSIZE)) + backend.COPY_DONE)
    finally:
        made.add_done_callback(_discard)
    return "BACKUP"


async def _send_file(client: Client, path: Path, name: Path) -> None:
    header, status = tarfile.TarInfo(str(name)), path.stat()
    header.size, header.mtime, header.mode = status.st_size, int(status.st_mtime), 0o600
    client.send(backend.copy_bytes(header.tobuf()))
    with path.open("rb") as file:
        while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
            client.send(backend.copy_bytes(chunk + bytes(-len(chunk) % tarfile.BLOCKSIZE)))
            await client.flush()
            client.check_interrupts()


def _discard(made: "asyncio.Future[str]") -> None:
    if made.exception() is None:
        shutil.rmtree(made.result(), ignore_errors=True)
