"""Refusing input while the disk is nearly full, so that commits, checkpoints and DROP still have room."""

import shutil

from tailrace.model.errors import disk_full
from tailrace.model.sizes import format_size
from tailrace.runtime.storage.database import Storage

RESERVE_BYTES = 128 << 20


def check_room(storage: Storage, extra_bytes: int = 0) -> None:
    disk = shutil.disk_usage(storage.folder.path)
    free, reserve = disk.free - extra_bytes, min(RESERVE_BYTES, disk.total // 4)
    # Blocks inside the database file can take rows, but not its write-ahead log.
    if free < reserve // 2 or (free < reserve and free + storage.reusable_bytes() < reserve):
        raise disk_full(f"Less than {format_size(reserve)} would be left.")
